"""Turns a target list into one platform's targets, and refuses architectures that do not exist."""

from collections.abc import Iterable
from dataclasses import replace

from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform, vendor_of
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import RETIRED_GPU_TARGETS, AmdImage, CudaImage
from archbuild.hardware.releases import is_cuda_version
from archbuild.model.build import Machine
from archbuild.model.target import Keyword, Target, TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.near_misses import did_you_mean
from archbuild.wording import series


def expand(targets: TargetList, toolkit: Toolkit, machine: Machine) -> tuple[Target, ...]:
    """The list's targets for the toolkit's platform, with each keyword replaced by what it stands for."""
    expanded: list[Target] = []
    for entry in targets.entries:
        if not isinstance(entry, Target):
            expanded += _expand_keyword(entry, targets.origin, toolkit, machine)
        elif entry.platform == toolkit.platform:
            check_exists([entry], toolkit)
            expanded.append(entry)
    if not expanded:
        raise ArchbuildError(
            f"{targets.origin} names no {vendor_of(toolkit.platform)} GPU, so {toolkit} has nothing to build.\n"
            "Add one to the list, or choose the other platform with ARCHBUILD_PLATFORM."
        )
    return tuple(dict.fromkeys(expanded))


def with_newest_ptx(targets: tuple[Target, ...]) -> tuple[Target, ...]:
    """Adds plain PTX for the newest listed GPU. That of an `a` or `f` image would run on no later generation."""
    sass = {target: target.sass for target in targets if isinstance(target.sass, CudaImage)}
    if not sass:
        return targets
    newest = max(sass, key=lambda target: (sass[target].gpu, not sass[target].suffix))
    ptx = CudaImage(sass[newest].number, ptx=True)
    if any(target.ptx == ptx for target in targets):
        return targets
    if sass[newest].suffix:
        return (*targets, Target(None, ptx, text=str(ptx), location=newest.location))
    return tuple(replace(target, ptx=ptx) if target == newest else target for target in targets)


def _expand_keyword(keyword: Keyword, origin: str, toolkit: Toolkit, machine: Machine) -> list[Target]:
    if keyword == "native":
        if not machine.gpus:
            raise ArchbuildError(
                f"{origin} asks for 'native', but no {vendor_of(toolkit.platform)} GPU is visible on this machine.\n"
                "Name the GPUs in that setting instead, or set ARCHBUILD_TARGETS, "
                f"for example to '{_example_list(toolkit.platform)}'."
            )
        return [Target.for_gpu(gpu, keyword, origin) for gpu in machine.gpus]
    match toolkit.platform:
        case "cuda":
            return _all_as_nvcc_means_it(keyword, origin, toolkit)
        case "hip":
            # Clang also offers GPU targets that were never sold.
            sold = [image for image in toolkit.plain_images if image.gpu and image.gpu.products]
            return [Target(image, text=keyword, location=origin) for image in sold]


def _example_list(platform: Platform) -> str:
    match platform:
        case "cuda":
            return "8.0;9.0"
        case "hip":
            return "gfx90a;gfx942"


def _all_as_nvcc_means_it(keyword: Keyword, origin: str, toolkit: Toolkit) -> list[Target]:
    """`all` is every GPU, and `all-major` the oldest and each X.0. Both have the PTX of the newest X.0."""
    images = [image for image in toolkit.nameable_images if isinstance(image, CudaImage)]
    # A Tegra GPU shares its chip with an Arm CPU, so a binary for any other CPU could never meet one.
    if toolkit.cpu != "aarch64":
        images = [image for image in images if not image.gpu.tegra]
    # Under its former number, 10.1, the GPU 11.0 is no X.0.
    majors = [image for image in images if image.number % 10 == 0]
    newest = next((image for image in reversed(majors) if not image.gpu.tegra), images[-1])
    if keyword == "all-major":
        images = list(dict.fromkeys([images[0], *majors]))

    targets = []
    for image in images:
        ptx = CudaImage(image.number, ptx=True) if image == newest else None
        targets.append(Target(image, ptx, text=keyword, location=origin))
    return targets


def all_gpus(toolkit: Toolkit) -> list[Gpu]:
    """The GPUs that the data or the compiler knows, oldest first."""
    offered = {image.gpu for image in toolkit.plain_images if image.gpu}
    return sorted(offered.union(known_gpus(toolkit.platform)))


def check_exists(targets: Iterable[Target], toolkit: Toolkit) -> None:
    """Refuses a target that no toolkit could emit. The other platform's are left to a compiler that can judge them."""
    for target in targets:
        image = target.images[0]
        if image.platform != toolkit.platform or toolkit.spelling(image):
            continue
        match image:
            case CudaImage():
                fault = _fault_of_nvidia_image(image, toolkit)
            case AmdImage():
                fault = _fault_of_amd_image(image, toolkit)
        if fault:
            raise ArchbuildError(f"{target.location}: '{target.text}' {fault}")


def _fault_of_amd_image(image: AmdImage, toolkit: Toolkit) -> str | None:
    if image.known or image.gpu_target in RETIRED_GPU_TARGETS:
        return None
    # A name that is one digit off is another GPU target, so none is suggested.
    return f"is no GPU target that archbuild or {toolkit} knows.\n`archbuild gpus` lists the known ones."


def _fault_of_nvidia_image(image: CudaImage, toolkit: Toolkit) -> str | None:
    gpu = image.gpu
    gpus = all_gpus(toolkit)
    if gpu > gpus[-1]:
        return None  # It is taken for a GPU that is newer than both the toolkit and archbuild.
    if gpu not in gpus:
        return f"is no GPU that archbuild or {toolkit} knows.\n{_fix_for_unknown_number(gpu, gpus)}"
    if gpu.known and image.suffix not in gpu.first_cuda:
        forms = series((f"'{gpu}{suffix}'" for suffix in gpu.first_cuda), word="or")
        return f"does not exist: no CUDA release has an '{image.suffix}' form of {gpu}.\nDid you mean {forms}?"
    return None


def _fix_for_unknown_number(unknown: Gpu, gpus: list[Gpu]) -> str:
    """The nearest number is no fix, since it is another GPU."""
    fix = "`archbuild gpus` lists the GPUs, with their numbers."
    if is_cuda_version(unknown):
        return f"{unknown} is a CUDA version, not a GPU. {fix}"
    # "12" is read as 1.2, and most likely means 12.0.
    whole_number = [str(gpu) for gpu in gpus if gpu.number == unknown.number * 10]
    return f"{did_you_mean(whole_number)} {fix}".strip()
