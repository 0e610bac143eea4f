"""GPUs: NVIDIA compute capabilities and AMD processors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from archbuild.hardware.facts import AMD, NVIDIA, Platform, Release


@dataclass(frozen=True, order=True)
class Gpu:
    platform: Platform
    number: int
    """89 for 8.9; the processor's digits read as hexadecimal for AMD. It orders the GPUs of one vendor."""
    architecture: str = field(default="", compare=False)
    products: tuple[str, ...] = field(default=(), compare=False)
    label: str = field(default="", compare=False)
    tegra: bool = field(default=False, compare=False)
    first_cuda: Mapping[str, Release] = field(default_factory=dict, compare=False)
    """The first release that emits each suffix; the plain image is under the empty one."""
    last_cuda: Release | None = field(default=None, compare=False)
    first_rocm: str | None = field(default=None, compare=False)

    @property
    def major(self) -> int:
        return self.number // 10

    @property
    def minor(self) -> int:
        return self.number % 10

    @property
    def known(self) -> bool:
        return self in _KNOWN

    @property
    def described(self) -> str:
        return f"{self} ({self.label})" if self.label else str(self)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}" if self.platform == "cuda" else f"gfx{self.number:x}"


def capability_number(text: str) -> int:
    return int(text.replace(".", ""))


def _gpu(platform: Platform, number: int, facts: Mapping[str, Any]) -> Gpu:
    products = tuple(facts.get("products", ()))
    firsts = {"": facts.get("first"), "a": facts.get("a"), "f": facts.get("f")}
    return Gpu(
        platform,
        number,
        architecture=facts.get("architecture", ""),
        products=products,
        label=facts.get("label", products[0] if products else ""),
        tegra=facts.get("tegra", False),
        first_cuda={suffix: Release.parse(first) for suffix, first in firsts.items() if first},
        last_cuda=Release.parse(facts["last"]) if "last" in facts else None,
        first_rocm=facts.get("rocm"),
    )


_NVIDIA = {capability_number(name): _gpu("cuda", capability_number(name), v) for name, v in NVIDIA["gpus"].items()}
_AMD = {name: _gpu("hip", int(name[3:], 16), facts) for name, facts in AMD["gpus"].items()}
_KNOWN = frozenset({*_NVIDIA.values(), *_AMD.values()})

FORMER_NUMBERS: Mapping[Gpu, tuple[int, Release]] = {
    _NVIDIA[capability_number(name)]: (capability_number(facts["was"]["number"]), Release.parse(facts["was"]["until"]))
    for name, facts in NVIDIA["gpus"].items()
    if "was" in facts
}
"""For a renamed GPU, its old number and the last release that used it."""

_BY_ANY_NUMBER = _NVIDIA | {number: gpu for gpu, (number, _) in FORMER_NUMBERS.items()}


def nvidia_gpu(number: int) -> Gpu:
    """The GPU with this number, now or formerly. One that the data lacks follows the general rules."""
    return _BY_ANY_NUMBER.get(number) or Gpu("cuda", number)


def amd_gpu(processor: str) -> Gpu:
    return _AMD.get(processor) or Gpu("hip", int(processor[3:], 16))


def known_gpus(platform: Platform) -> list[Gpu]:
    return sorted(gpu for gpu in _KNOWN if gpu.platform == platform)
