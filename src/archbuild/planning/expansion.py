"""Turns a target list into one platform's targets, and refuses architectures that do not exist."""

from collections.abc import Iterable

from archbuild.errors import ArchbuildError, suggestion
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import AMD_MODES, AmdImage, CudaImage, Image
from archbuild.model.target import Keyword, Target, TargetList
from archbuild.model.toolkit import Machine, Toolkit
from archbuild.wording import series

_VENDORS = {"cuda": "NVIDIA", "hip": "AMD"}


def expand(targets: TargetList, toolkit: Toolkit, machine: Machine) -> tuple[Target, ...]:
    expanded: list[Target] = []
    for entry in targets.entries:
        if not isinstance(entry, Target):
            expanded += _expand_keyword(entry, targets.origin, toolkit, machine)
        elif entry.platform == toolkit.platform:
            check_exists([entry], toolkit)
            expanded.append(entry)
    if not expanded:
        raise ArchbuildError(
            f"{targets.origin} names no {_VENDORS[toolkit.platform]} GPU, so {toolkit} has nothing to build.\n"
            "Add one to the list, or choose the other platform with ARCHBUILD_PLATFORM."
        )
    return tuple(dict.fromkeys(expanded))


def _expand_keyword(keyword: Keyword, origin: str, toolkit: Toolkit, machine: Machine) -> list[Target]:
    if keyword == "native":
        if not machine.gpus:
            example = "8.0;9.0" if toolkit.platform == "cuda" else "gfx90a;gfx942"
            raise ArchbuildError(
                f"{origin} asks for 'native', but no {_VENDORS[toolkit.platform]} GPU is visible on this machine.\n"
                f"Name the GPUs in that setting instead, or set ARCHBUILD_TARGETS, for example to '{example}'."
            )
        return [Target.for_gpu(gpu, keyword, origin) for gpu in machine.gpus]
    if toolkit.platform == "hip":
        sold = [image for image in toolkit.plain_images if image.gpu and image.gpu.products]
        return [Target(image, text=keyword, place=origin) for image in sold]
    plain = [i for i in toolkit.plain_images if isinstance(i, CudaImage) and (machine.arm or not i.gpu.tegra)]
    majors = [image for image in plain if image.gpu.minor == 0 and image.number == image.gpu.number]
    newest = next((image for image in reversed(majors) if not image.gpu.tegra), plain[-1])
    chosen = plain if keyword == "all" else [plain[0], *majors]
    return [
        Target(image, CudaImage(image.number, ptx=True) if image == newest else None, text=keyword, place=origin)
        for image in dict.fromkeys(chosen)
    ]


def universe(toolkit: Toolkit) -> list[Gpu]:
    """The GPUs that the data or the compiler knows."""
    return sorted({*known_gpus(toolkit.platform), *(image.gpu for image in toolkit.plain_images if image.gpu)})


def check_exists(targets: Iterable[Target], toolkit: Toolkit) -> None:
    """The other platform's entries are left to the compiler that can judge them."""
    for target in targets:
        image = target.images[0]
        if image.platform == toolkit.platform and not toolkit.spelling(image) and (fault := _fault(image, toolkit)):
            raise ArchbuildError(f"{target.place}: '{target.text}' {fault}")


def _fault(image: Image, toolkit: Toolkit) -> str | None:
    if isinstance(image, AmdImage):
        if image.processor in AMD_MODES:
            return None
        hint = suggestion(image.processor, AMD_MODES, "`archbuild gpus` lists the known ones.")
        return f"is no processor that archbuild or {toolkit} knows.\n{hint}"
    assert isinstance(image, CudaImage)
    gpu, gpus = image.gpu, universe(toolkit)
    if gpu not in gpus:
        if gpu > gpus[-1]:
            return None
        # "12" most likely means 12.0.
        near = [g for g in gpus if g.number == gpu.number * 10] or [min(gpus, key=lambda g: abs(g.number - gpu.number))]
        return f"is no GPU that archbuild or {toolkit} knows.\nDid you mean '{near[0]}'? `archbuild gpus` lists them."
    if gpu.known and image.suffix not in gpu.first_cuda:
        forms = series((f"'{gpu}{suffix}'" for suffix in gpu.first_cuda), word="or")
        return f"does not exist: no CUDA release has an '{image.suffix}' form of {gpu}.\nDid you mean {forms}?"
    return None
