"""The compiler options that a plan gives besides its images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from archbuild.hardware.facts import AMD
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.hardware.releases import COMPRESS_MODE_DRIVER, COMPRESS_MODE_SINCE
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Compression, Group
from archbuild.model.toolkit import Toolkit


def with_unavoidable_images(images: frozenset[Image], toolkit: Toolkit) -> frozenset[Image]:
    """Clang embeds PTX only beside the SASS that it assembles from it."""
    ptx = (image for image in images if isinstance(image, CudaImage) and image.ptx and toolkit.clang)
    return images | {replace(image, ptx=False) for image in ptx}


def image_flags(images: Sequence[Image], toolkit: Toolkit) -> list[str]:
    clang = toolkit.clang
    if not clang:
        return [image.flag for image in images]
    if toolkit.platform == "cuda":
        # Before version 19, clang embeds every image's PTX unless it is told not to.
        return [
            *(f"--offload-arch={image}" for image in images if not image.jit),
            "--no-cuda-include-ptx=all",
            *(f"--cuda-include-ptx={str(image).replace('compute', 'sm')}" for image in images if image.jit),
        ]
    flags = [image.flag for image in images]
    if clang.needs_code_object_option and any(isinstance(image, AmdImage) and image.generic for image in images):
        flags.append(f"-mcode-object-version={AMD['generic-code-object']['version']}")
    if clang.needs_spirv_backend and any(image.jit for image in images):
        flags.append("-use-spirv-backend")
    return flags


def group_flags(group: Group, toolkit: Toolkit) -> Iterator[str]:
    for entry in group.flags:
        if entry.platform == toolkit.platform and (not entry.versions or str(toolkit.release) in entry.versions):
            yield from entry.flags


def compression(mode: Compression | None, toolkit: Toolkit) -> tuple[tuple[str, ...], list[Diagnostic]]:
    def note(text: str) -> list[Diagnostic]:
        return [Diagnostic.of("note", "compression", f'compress = "{mode}" {text}')]

    if mode is None:
        return (), []
    if toolkit.clang and toolkit.clang.compresses and mode != "none":
        return ("--offload-compress",), note(f"makes code that needs ROCm {AMD['compression']['rocm']} or later.")
    if toolkit.clang:
        return (), [] if mode == "none" else note(f"has no effect with {toolkit}.")
    if mode == "none":
        return ("-Xfatbin=--compress=false",), []
    if toolkit.release < COMPRESS_MODE_SINCE:
        return (), note(f"has no effect with {toolkit}: it needs CUDA {COMPRESS_MODE_SINCE} or later.")
    flags = ("-Xfatbin=-compress-all", f"--compress-mode={mode}")
    return flags, note(f"makes code that needs driver {COMPRESS_MODE_DRIVER} or later.")
