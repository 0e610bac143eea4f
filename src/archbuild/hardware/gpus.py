"""GPUs: NVIDIA compute capabilities, AMD GPU targets, and the product names that stand for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from archbuild.hardware.facts import AMD, NVIDIA, PLATFORMS, Platform, Release

_MEMORY_SIZE = r"[0-9.]+ (?:gb|g|q|c)"
"""As in "80GB" and "144G", in the slice "1g.5gb" of a shared GPU, and in the virtual GPUs "24Q" and "40C"."""
_BOUND_TO_CPU = NVIDIA["bound-to-cpu"]
_LEAST_SHARED_MEMORY: int = NVIDIA["blocks"]["shared-memory"]
_LINES_KNOWN_BY_NUMBER = ("rtx", "gtx")
"""People call a GeForce by its four digits alone."""


@dataclass(frozen=True, order=True)
class Gpu:
    """One kind of GPU, as a compiler sees it. Many products may share one."""

    platform: Platform
    number: int
    """89 for 8.9; the GPU target's digits read as hexadecimal for AMD. It orders the GPUs of one vendor."""
    variant: str = ""
    """The rest of an AMD GPU target's name, as in gfx1250-strict."""
    architecture: str = field(default="", compare=False)
    products: tuple[str, ...] = field(default=(), compare=False)
    label: str = field(default="", compare=False)
    """How messages name it beside its number."""
    tegra: bool = field(default=False, compare=False)
    """Whether it is part of a Jetson chip. Such a GPU shares SASS with no other."""
    first_cuda: Mapping[str, Release] = field(default_factory=dict, compare=False)
    """The first release that emits each suffix; the plain image is under the empty one."""
    last_cuda: Release | None = field(default=None, compare=False)
    first_rocm: str | None = field(default=None, compare=False)
    shared_memory: int = field(default=_LEAST_SHARED_MEMORY, compare=False)
    """The most KiB that one block can have."""
    registers: int = field(default=NVIDIA["blocks"]["registers"], compare=False)
    """On NVIDIA, the most that one block can have."""
    partitions: int = field(default=NVIDIA["blocks"]["partitions"], compare=False)

    @property
    def major(self) -> int:
        return self.number // 10

    @property
    def minor(self) -> int:
        return self.number % 10

    @property
    def schedules_threads_apart(self) -> bool:
        """Whether the threads of a warp, the group that shares one instruction stream, may take different paths."""
        return self.platform == "cuda" and self.number >= int(NVIDIA["independent-scheduling"]["since"])

    @property
    def cpu(self) -> str | None:
        """The CPU architecture that all of its products come with, if there is one."""
        is_bound = self.tegra or (self.products and set(self.products) <= set(_BOUND_TO_CPU["products"]))
        return _BOUND_TO_CPU["cpu"] if is_bound else None

    @property
    def known(self) -> bool:
        """Whether archbuild's data has it. A new compiler may offer others."""
        return self in _KNOWN

    @property
    def described(self) -> str:
        return f"{self} ({self.label})" if self.label else str(self)

    def largest_block(self, registers: int) -> int:
        """The most threads in a block of a kernel that takes so many registers, as cuda_occupancy.h works it out."""
        limits = NVIDIA["blocks"]
        per_warp = -(-max(registers, 1) * limits["warp"] // limits["register-unit"]) * limits["register-unit"]
        warps = self.registers // per_warp // self.partitions * self.partitions
        return int(min(warps * limits["warp"], limits["threads"]))

    def __str__(self) -> str:
        match self.platform:
            case "cuda":
                return f"{self.major}.{self.minor}"
            case "hip":
                return f"gfx{self.number:x}{self.variant}"


UNKNOWN_GPU = Gpu("cuda", 999)
"""Stands for the GPUs that are yet to come. They run plain PTX, and have the limits that every GPU has."""


class FormerNumber(NamedTuple):
    """The number that a renamed GPU used to have, and the last CUDA release that used it."""

    number: int
    until: Release


def _capability_number(text: str) -> int:
    return int(text.replace(".", ""))


def _with_facts(gpu: Gpu, facts: Mapping[str, Any]) -> Gpu:
    products = tuple(facts.get("products", ()))
    firsts = {"": facts.get("first"), "a": facts.get("a"), "f": facts.get("f")}
    return replace(
        gpu,
        architecture=facts.get("architecture", ""),
        products=products,
        label=facts.get("label", products[0] if products else ""),
        tegra=facts.get("tegra", False),
        first_cuda={suffix: Release.parse(first) for suffix, first in firsts.items() if first},
        last_cuda=Release.parse(facts["last"]) if "last" in facts else None,
        first_rocm=facts.get("rocm"),
        shared_memory=facts.get("shared-memory", AMD["shared-memory"] if gpu.platform == "hip" else gpu.shared_memory),
        registers=facts.get("registers", gpu.registers),
        partitions=facts.get("partitions", gpu.partitions),
    )


def _of_gpu_target(gpu_target: str) -> Gpu:
    digits, dash, variant = gpu_target.removeprefix("gfx").partition("-")
    return Gpu("hip", int(digits, 16), dash + variant)


_NVIDIA: dict[int, Gpu] = {}
"""By number, a former one too."""
FORMER_NUMBERS: dict[Gpu, FormerNumber] = {}
for _name, _facts in NVIDIA["gpus"].items():
    _each = _with_facts(Gpu("cuda", _capability_number(_name)), _facts)
    _NVIDIA[_each.number] = _each
    if _was := _facts.get("was"):
        FORMER_NUMBERS[_each] = FormerNumber(_capability_number(_was["number"]), Release.parse(_was["until"]))
        _NVIDIA[FORMER_NUMBERS[_each].number] = _each

_AMD = {name: _with_facts(_of_gpu_target(name), facts) for name, facts in AMD["gpus"].items()}
_KNOWN = frozenset({*_NVIDIA.values(), *_AMD.values()})
_BY_PLATFORM = {platform: sorted(gpu for gpu in _KNOWN if gpu.platform == platform) for platform in PLATFORMS}


def nvidia_gpu(number: int) -> Gpu:
    """The GPU with this number, now or formerly. One that the data lacks follows the general rules."""
    return _NVIDIA.get(number) or Gpu("cuda", number)


def amd_gpu(gpu_target: str) -> Gpu:
    """The GPU with a name such as "gfx942". One that the data lacks follows the general rules."""
    return _AMD.get(gpu_target) or _of_gpu_target(gpu_target)


def gpu_named(name: str) -> Gpu | None:
    """The GPU that `str` gives this name for, as a manifest holds it. None for any other text."""
    if re.fullmatch(r"[0-9]{1,3}\.[0-9]", name):
        return nvidia_gpu(_capability_number(name))
    return amd_gpu(name) if re.fullmatch(r"gfx[0-9a-f]{3,4}(?:-(?!generic)[a-z]+)?", name) else None


def known_gpus(platform: Platform) -> list[Gpu]:
    """The platform's GPUs in archbuild's data, oldest first."""
    return list(_BY_PLATFORM[platform])


class _Index(NamedTuple):
    """The products by key, and patterns for the words that a name may have besides."""

    products: dict[str, Gpu]
    leading_brand: re.Pattern[str]
    trailing_variant: re.Pattern[str]
    architectures: frozenset[str]


def _key(name: str) -> str:
    """Both "RTX3090" and "rtx-3090" give "rtx 3090"."""
    return " ".join(re.findall(r"[a-z]+|[0-9.]+|[^\s_-]", name.casefold()))


def _all_products() -> dict[str, Gpu]:
    products = {}
    for platform in PLATFORMS:
        for gpu in known_gpus(platform):
            products.update(dict.fromkeys(gpu.products, gpu))
    return products


@cache
def _index() -> _Index:
    products = {_key(name): gpu for name, gpu in _all_products().items()}
    brands = "|".join(map(_key, NVIDIA["brands"] + AMD["brands"]))
    variants = "|".join(map(_key, NVIDIA["variants"] + AMD["variants"]))
    return _Index(
        products,
        leading_brand=re.compile(rf"^(?:{brands}) "),
        trailing_variant=re.compile(rf" (?:{variants}|{_MEMORY_SIZE})$"),
        architectures=frozenset(_key(gpu.architecture) for gpu in products.values() if gpu.architecture),
    )


def _ever_shorter(key: str, extra_word: re.Pattern[str]) -> list[str]:
    """The key, and then the key with one more extra word taken off each time."""
    forms = [key]
    while extra_word.search(forms[-1]):
        forms.append(extra_word.sub("", forms[-1], count=1))
    return forms


def find_product(name: str) -> Gpu | None:
    """The name may hold the product's own architecture too, as "RTX 5090 Blackwell" does."""
    key = _key(name)
    if gpu := _look_up(key):
        return gpu
    for architecture in _index().architectures:
        if f" {architecture}" in key:
            gpu = _look_up(re.sub(rf" {re.escape(architecture)}\b", "", key))
            if gpu and _key(gpu.architecture) == architecture:
                return gpu
    return None


def cpu_of_product(name: str) -> str | None:
    """The CPU architecture that a product comes with, if it has no choice."""
    if any(f" {_key(product)} " in f" {_key(name)} " for product in _BOUND_TO_CPU["products"]):
        return str(_BOUND_TO_CPU["cpu"])
    gpu = find_product(name)
    return gpu.cpu if gpu else None


def _look_up(key: str) -> Gpu | None:
    """The longest form wins, since a brand can matter: a Quadro RTX 6000 is not an RTX 6000 Ada."""
    index = _index()
    for unbranded in _ever_shorter(key, index.leading_brand):
        for form in _ever_shorter(unbranded, index.trailing_variant):
            spellings = [form]
            if re.match(r"[0-9]{4}\b", form):
                spellings += [f"{line} {form}" for line in _LINES_KNOWN_BY_NUMBER]
            for spelling in spellings:
                if spelling in index.products:
                    return index.products[spelling]
    return None


def product_names() -> list[str]:
    """Every product in the data, for suggestions."""
    return list(_all_products())


def products_with_words_of(name: str) -> list[str]:
    """The products that a name with a number may be short for, as "RTX 6000" is for several different GPUs."""
    words = set(_ever_shorter(_key(name), _index().leading_brand)[-1].split())
    if not any(word.isdigit() and len(word) > 2 for word in words):
        return []
    return [product for product in product_names() if words <= set(_key(product).split())]
