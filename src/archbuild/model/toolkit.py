"""What the planner knows of a compiler: its language, its release, and the images that it can emit."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.gpus import FORMER_NUMBERS, Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image, in_order, own_images
from archbuild.hardware.releases import cuda_architectures


class Language(NamedTuple):
    """How a language's files are known, and how a comment starts in them."""

    name: str
    suffixes: tuple[str, ...]
    comment: str


CXX = Language("C++", (".cu", ".hip"), "//")
MOJO = Language("Mojo", (".mojo",), "#")


def language_of_file(name: str) -> Language:
    """Headers and host sources count as C++, whatever their suffixes."""
    return MOJO if name.endswith(MOJO.suffixes) else CXX


class ChoosingVariables(NamedTuple):
    """The variables with which a user chooses a platform's compiler, the strongest first."""

    compiler: str
    homes: tuple[str, ...]
    """Those that name a toolkit's directory."""


def choosing_variables(platform: Platform) -> ChoosingVariables:
    match platform:
        case "cuda":
            return ChoosingVariables("CUDACXX", ("CUDA_HOME", "CUDA_PATH"))
        case "hip":
            return ChoosingVariables("HIPCXX", ("ROCM_PATH", "ROCM_HOME", "HIP_PATH"))


class ChosenBy(Enum):
    """What chose a compiler, which decides how a user can choose another."""

    TOOLKIT_OPTION = auto()
    COMPILER_VARIABLE = auto()
    HOME_VARIABLE = auto()
    CMAKE = auto()
    WHEELS = auto()
    SEARCH = auto()


class Origin(NamedTuple):
    """Where a compiler was found."""

    chosen_by: ChosenBy
    label: str
    """For display alone, such as "CUDA_HOME"."""

    def __str__(self) -> str:
        return self.label


TOOLKIT_OPTION = Origin(ChosenBy.TOOLKIT_OPTION, "--toolkit")


@dataclass(frozen=True)
class Toolkit:
    """A compiler with the tools and headers that go with it, or a CUDA release as archbuild's data describes it."""

    platform: Platform
    version: Release | None
    """That of CUDA or HIP. None for a HIP compiler that finds no HIP runtime, and for Mojo, which needs neither."""
    architectures: frozenset[str]
    """What the compiler offers, as it spells them: "90a", "gfx942"."""
    program: Path | None = None
    """None when the toolkit stands for a release in the data."""
    origin: Origin = TOOLKIT_OPTION
    root: Path | None = None
    compiler_name: str = ""
    """How messages name the compiler. nvcc goes by its CUDA release alone."""
    cpu: str = "x86_64"
    """The CPU architecture that host code is compiled for, which in a cross build is not this machine's."""
    foreign_parts: tuple[tuple[str, Release], ...] = ()
    """The parts that come from another release than the compiler."""
    ptx_needs_sass: bool = False
    """Whether it embeds PTX only beside the SASS that it assembles from it, as clang does."""
    withheld: tuple[tuple[str, str], ...] = ()
    """Architectures that the compiler lists but cannot build, each with a sentence that says why."""
    language: Language = CXX
    plain_means_specific: bool = False
    """Whether it builds the `a` image when it is asked for a plain one that it lacks, as Mojo does."""

    @classmethod
    def from_data(cls, release: Release) -> "Toolkit":
        return cls("cuda", release, cuda_architectures(release))

    @property
    def is_cuda_or_hip(self) -> bool:
        """False for another maker's compiler, such as Mojo's, to which the releases of CUDA and HIP mean nothing."""
        return self.language == CXX

    @property
    def release(self) -> Release:
        """The version for comparisons, in which an unknown one meets no minimum."""
        return self.version or Release(0, 0)

    @property
    def plain_images(self) -> tuple[Image, ...]:
        """The machine code that it emits without a suffix, oldest GPU first."""
        match self.platform:
            case "cuda":
                return in_order(CudaImage(int(name)) for name in self.architectures if name.isdigit())
            case "hip":
                return in_order(image for image in map(AmdImage, self.architectures) if not image.jit)

    @property
    def machine_code(self) -> tuple[Image, ...]:
        """All the machine code that it emits, with a suffix or without, oldest GPU first."""
        match self.platform:
            case "cuda":
                return in_order(filter(None, map(CudaImage.named, self.architectures)))
            case "hip":
                return self.plain_images

    @property
    def nameable_images(self) -> tuple[Image, ...]:
        """The plain machine code for which `spelling` has an answer: one image for each GPU that it builds for."""
        if not self.plain_means_specific or self.platform != "cuda":
            return self.plain_images
        return in_order({CudaImage(int(name.rstrip("af"))) for name in self.architectures})

    def own_machine_code(self, gpu: Gpu) -> list[Image]:
        """The images of the GPU's own that it can emit, the most capable last."""
        spelt = [self.spelling(image) for image in own_images(gpu) if not image.jit]
        return sorted(set(filter(None, spelt)), key=lambda image: image.rank)

    def spelling(self, image: Image) -> Image | None:
        """The image under the name that this toolkit has for it, or None if it cannot emit it."""
        spellings = [image]
        if isinstance(image, CudaImage) and image.gpu in FORMER_NUMBERS:
            numbers = (image.gpu.number, FORMER_NUMBERS[image.gpu].number)
            spellings = [replace(image, number=number) for number in numbers]
        if self.plain_means_specific and isinstance(image, CudaImage) and not (image.suffix or image.ptx):
            spellings.append(replace(image, suffix="a"))
        return next((each for each in spellings if each.architecture in self.architectures), None)

    def __str__(self) -> str:
        if not self.is_cuda_or_hip:
            return self.compiler_name
        match self.platform:
            case "cuda":
                release = f"CUDA {self.version}"
                return f"{self.compiler_name} with {release}" if self.compiler_name else release
            case "hip":
                runtime = f"HIP {self.version}" if self.version else "no HIP runtime found"
                return f"{self.compiler_name} ({runtime})" if self.compiler_name else runtime
