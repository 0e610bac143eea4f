"""A compiler, and the machine that it runs on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.gpus import FORMER_NUMBERS, Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image, in_order
from archbuild.hardware.releases import THREADS_SINCE, cuda_architectures


@dataclass(frozen=True)
class Clang:
    """What is known only of a clang, be it behind hipcc."""

    program: Path
    runtime: Path | None = None
    """The folder of HIP's headers and library."""
    device_libraries: Path | None = None
    lacks_device_libraries: bool = False
    """It can then say what it would build, but not build."""
    without_library: frozenset[str] = frozenset()
    """The processors that it lists, but that its device libraries lack."""
    compresses: bool = False
    needs_code_object_option: bool = False
    needs_spirv_backend: bool = False


@dataclass(frozen=True)
class Toolkit:
    platform: Platform
    version: Release | None
    """None only for a HIP compiler that finds no HIP runtime."""
    architectures: frozenset[str]
    """What the compiler offers, as it spells them: "90a", "gfx942"."""
    compiler: Path | None = None
    """None when the toolkit stands for a release in the data."""
    origin: str = ""
    """How it was found, such as "CUDA_HOME"."""
    root: Path | None = None
    default_architecture: str | None = None
    foreign_parts: tuple[tuple[str, Release], ...] = ()
    """The parts that come from another release than the compiler."""
    driver: Literal["nvcc", "hipcc", "clang"] = "nvcc"
    """Whose options the compiler takes."""
    banner: str = ""
    """Its answer to --version."""
    options: tuple[str, ...] = ()
    """What every compile needs, such as the place of the device libraries."""
    environment: tuple[tuple[str, str], ...] = ()
    host_options: tuple[str, ...] = ()
    """What host code needs in order to include the runtime's headers."""
    library_dirs: tuple[Path, ...] = ()
    clang: Clang | None = None

    @classmethod
    def from_data(cls, release: Release) -> "Toolkit":
        return cls("cuda", release, cuda_architectures(release))

    @property
    def release(self) -> Release:
        """The version for comparisons, in which an unknown one meets no minimum."""
        return self.version or Release(0, 0)

    @property
    def has_threads(self) -> bool:
        return self.driver == "nvcc" and self.release >= THREADS_SINCE

    @property
    def plain_images(self) -> tuple[Image, ...]:
        """The machine code that it emits without a suffix, oldest GPU first."""
        if self.platform == "hip":
            return in_order(image for image in map(AmdImage, self.architectures) if not image.jit)
        return in_order(CudaImage(int(name)) for name in self.architectures if name.isdigit())

    def spelling(self, image: Image) -> Image | None:
        """The image under the name that this toolkit has for it, or None if it cannot emit it."""
        if isinstance(image, AmdImage):
            return image if image.processor in self.architectures else None
        assert isinstance(image, CudaImage)
        former = FORMER_NUMBERS.get(image.gpu)
        numbers = (image.gpu.number, former[0]) if former else (image.number,)
        return next((replace(image, number=n) for n in numbers if f"{n}{image.suffix}" in self.architectures), None)

    def __str__(self) -> str:
        if self.platform == "cuda":
            return f"{self.clang.program.name} with CUDA {self.version}" if self.clang else f"CUDA {self.version}"
        runtime = f"HIP {self.version}" if self.version else "no HIP runtime found"
        return f"{self.compiler.name} ({runtime})" if self.compiler else runtime


@dataclass(frozen=True)
class Machine:
    """What the planner may know of the build's surroundings."""

    arm: bool = False
    gpus: tuple[Gpu, ...] = ()
    target_ids: tuple[AmdImage, ...] = ()
    """The AMD GPUs again, with their modes."""
    driver: Release | None = None
    """The newest CUDA version that the driver supports."""
    ci: bool = False
    cibuildwheel: bool = False
    other_toolkits: tuple[Toolkit, ...] = ()
    outside_flags: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Compiler options that do not come from the plan, each list with the setting that holds it."""
