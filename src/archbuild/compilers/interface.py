"""The `Compiler`, which `plan`, `flags` and `check` use, and the `BuildCompiler`, which a hook builds with."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar, NamedTuple

from archbuild.compilers.commands import Family
from archbuild.compilers.host import HostCompiler
from archbuild.compilers.options import Options, Role, Syntax
from archbuild.errors import ArchbuildError
from archbuild.hardware.images import Image
from archbuild.model.build import OptionList, Purpose
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Compression
from archbuild.model.toolkit import Toolkit
from archbuild.model.tuning import Sharing


class Stage(Enum):
    """How far a probe compiles a source."""

    PREPROCESSED = auto()
    LISTING = auto()
    """The GPU's part, as PTX or AMD assembly."""
    LISTING_WITH_LINES = auto()
    """The same, with the source line that each instruction comes from. That takes longer."""
    MACHINE_CODE = auto()
    """The GPU's part, assembled."""
    OBJECT = auto()
    """The whole source, with its host part."""


@dataclass(frozen=True)
class CompileJob:
    """One source to compile."""

    source: str
    output: str
    options: Sequence[str]
    """Written for the GPU compiler."""
    cxx_options: Sequence[str] = ()
    """Written for a host compiler, and yet to be put into the GPU compiler's spelling."""


class CompressionChoice(NamedTuple):
    """What the project's `compress` comes to with one compiler."""

    options: tuple[str, ...] = ()
    remark: str = ""
    """The rest of a sentence that starts with the setting."""


class Runtime(NamedTuple):
    """The library through which host code launches kernels."""

    cxx_options: tuple[str, ...] = ()
    """What a host source needs in order to include its headers."""
    directories: tuple[Path, ...] = ()


class Obstacle(NamedTuple):
    """Why a compiler that can be planned for cannot go further."""

    stops: Purpose
    summary: str
    fix: str


@dataclass(frozen=True, eq=False)
class Compiler(ABC):
    """A program, with its host compiler, its options from the environment, and the machine that it compiles for."""

    syntax: ClassVar[Syntax]
    defers_to_assembler: ClassVar[bool] = False
    """Whether it writes any instruction into the listing, and leaves refusing it to the assembler. Then one listing
    serves all images with the same preprocessed source."""
    optimises_host_alone: ClassVar[bool] = False
    """Whether its level of optimisation is that of the host's code, and leaves the GPU's as it is."""
    preprocessed_suffix: ClassVar[str] = ""
    """A probe takes a file with this suffix for preprocessed text, which saves it that step. Empty if none does."""
    shares_front_ends: ClassVar[bool] = False
    """Whether it can assemble one architecture's listing for later ones, and so translate a source fewer times."""
    takes_one_image: ClassVar[bool] = False
    """Whether each image takes a command of its own."""

    toolkit: Toolkit
    banner: str = field(default="", kw_only=True)
    """Its answer to --version."""
    parts: tuple[Path, ...] = field(default=(), kw_only=True)
    """The files behind its program that generate code, any of which may be replaced by itself."""
    runtime: Runtime = field(default=Runtime(), kw_only=True)
    obstacle: Obstacle | None = field(default=None, kw_only=True)
    takes_random_seed: bool = field(default=False, kw_only=True)
    """Whether it puts a random number into some symbols, and has an option that replaces that number."""
    main_host: HostCompiler | None = field(default=None, kw_only=True)
    """The host compiler that it was asked with. None if it has no other, or is left to its default."""

    # What it is

    @property
    def program(self) -> Path:
        """A release from the data has none, and is never `ready_for` more than a plan."""
        assert self.toolkit.program
        return self.toolkit.program

    @property
    def identity(self) -> Path:
        """A path that is the same for two ways of starting one compiler."""
        return self.program

    @property
    def tool_dirs(self) -> list[Path]:
        """The directories of the programs that came with the compiler, such as its disassembler."""
        return [self.program.parent]

    @property
    @abstractmethod
    def common_options(self) -> list[OptionList]:
        """The options that the user's settings add to every compile."""

    def host_compiler(self, options: Sequence[str] = ()) -> HostCompiler | None:
        """The other compiler that it starts for a source with these options, if it is told of one."""
        return None

    def doubts(self) -> list[Diagnostic]:
        """Reasons to expect a build to fail, which the project may yet have seen to."""
        return []

    def ready_for(self, purpose: Purpose, build_dir: Path | None = None) -> "Compiler":
        """The compiler as it must be started for this purpose. Raises ArchbuildError if it cannot serve.

        A caller whose process ends before the build does gives a `build_dir`, for anything that must stay.
        """
        if purpose is not Purpose.PLAN and not self.toolkit.program:
            raise ArchbuildError(
                f"--toolkit cuda-{self.toolkit.version} is only data, and this command compiles.\nGive a compiler."
            )
        if self.obstacle and purpose >= self.obstacle.stops:
            raise ArchbuildError(f"{self.obstacle.summary}\n{self.obstacle.fix}")
        return self

    # Reading options

    def parse(self, arguments: Iterable[str], directory: Path = Path()) -> Options:
        return self.syntax.parse(arguments, directory)

    @abstractmethod
    def in_effect(self, options: Sequence[str]) -> Options:
        """All that the compiler gets for a source with these options, in order: the common ones too."""

    def programs_behind(self, command: Sequence[str]) -> list[str]:
        """The compilers that one of its commands starts."""
        return [command[0]]

    def options_after_preprocessing(self, command: Sequence[str]) -> list[str]:
        """The options of a probe's command that still matter once the preprocessed text is known."""
        for_preprocessor = (
            Role.DEFINE,
            Role.UNDEFINE,
            Role.INCLUDE_DIR,
            Role.SYSTEM_INCLUDE_DIR,
            Role.PRE_INCLUDE,
        )
        of_this_run = (Role.ARCHITECTURE, Role.INPUT, Role.OUTPUT, Role.LANGUAGE_EXTENSION)
        return self.parse(command).expanded().without(*for_preprocessor, *of_this_run).arguments

    def check_source(
        self, name: str, images: Sequence[Image], options: Sequence[OptionList], purpose: Purpose
    ) -> Iterator[Diagnostic]:
        """Reports what these images need beyond the compiler. Raises ArchbuildError if the options rule them out."""
        return iter(())

    def check_paths(self, source: str, directories: Sequence[str] = ()) -> None:  # noqa: B027
        """Raises ArchbuildError for a path that the compiler would garble. Most take any path."""

    # Spelling options

    @abstractmethod
    def image_options(self, images: Sequence[Image], options: Sequence[str] = ()) -> list[str]:
        """The options that emit exactly these images, from a source that has `options` too."""

    def sharing_options(self, images: Sequence[Image], shared: Sharing) -> list[str]:
        """The same as `image_options`, with runs of cicc shared. It needs `shares_front_ends`."""
        raise NotImplementedError

    @abstractmethod
    def compression(self, mode: Compression) -> CompressionChoice:
        """The options for the project's `compress` setting."""

    def as_text(self, options: Sequence[str]) -> list[str]:
        """Escapes what the compiler would let a shell expand. Most start no shell."""
        return list(options)

    @abstractmethod
    def pre_include_option(self, header: str) -> str:
        """The option, in one argument, that includes a header before a source's first line."""

    def pre_include_options(self, header: str) -> list[str]:
        """The same in a spelling that clangd and clang-tidy read too, from compile_commands.json."""
        return [self.pre_include_option(header)]

    # Writing commands

    @abstractmethod
    def probe_command(self, job: CompileJob, image: Image, stage: Stage) -> list[str]:
        """Compiles for one image, whatever architectures the options name."""

    def errors_despite_success(self, output: str) -> bool:
        """Whether a probe that has exited with 0 has failed all the same, by what it said."""
        return False

    def likely_options(self) -> list[str]:
        """Options that only permit more, for a probe of a source whose real options are not known."""
        return []

    def assemble_command(self, job: CompileJob, image: Image) -> list[str]:
        """Assembles PTX. Only a compiler whose probes end with that is asked."""
        raise NotImplementedError

    @abstractmethod
    def environment(self, environ: Mapping[str, str], threads: int = 1) -> dict[str, str]:
        """The environment for its commands, which hold every option already. `threads` is for each of them."""


@dataclass(frozen=True)
class DeviceLinkJob:
    """Relocatable objects to join."""

    name: str
    """What they belong to, for messages."""
    objects: Sequence[str]
    archives: Sequence[str]
    """Other libraries, which may hold relocatable code too."""
    output: str
    images: Sequence[Image]
    compression: Sequence[str]
    source_options: Sequence[str]
    """Those that the objects were compiled with."""
    options: Sequence[str] = ()
    """The project's own, for the link."""


class DeviceLinkCommand(NamedTuple):
    """How to run a device link, and what the ordinary link then takes."""

    command: list[str]
    inputs: list[str]
    replaces_objects: bool
    """Whether the output holds the host code of the objects too, so that they must not be linked again."""


class SortedOptions(NamedTuple):
    """Options, by the compiler that they are written for."""

    own: list[str]
    for_host: list[str]


class ForCMake(NamedTuple):
    """What CMake must be told in order to accept the compiler."""

    program: Path
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}
    """CMake's variables that should be set, unless the project has set them."""
    package_dirs: tuple[Path, ...] = ()
    note: str = ""
    """What the user must be told, if the program is not the one that they chose."""


class BuildCompiler(Compiler):
    """A compiler whose objects setuptools or CMake can link into a Python extension."""

    family: ClassVar[Family]
    """How the compile wrapper must treat its commands."""

    # Reading a project's options

    def sort_shared_options(self, arguments: Sequence[str]) -> SortedOptions:
        """Sorts a list that a project gives to all of its compilers alike, and that is written for the host's."""
        options = self.parse(arguments)
        for_gpu_alone = (Role.ARCHITECTURE, Role.HOST_COMPILER, Role.RELOCATABLE)
        return SortedOptions(options.only(*for_gpu_alone).arguments, options.without(*for_gpu_alone).arguments)

    def options_in(self, command: Sequence[str], source: str, given: Sequence[str]) -> list[str]:
        """The options of a command that another tool wrote, when it was handed the options `given`.

        What that tool chose by itself must not override the user's settings, so those choices are left out.
        """
        asked_for = self.parse(given).items
        arguments: list[str] = []
        for option in self.parse(command[1:]).without(Role.COMPILE_ONLY, Role.OUTPUT).items:
            is_its_own_choice = option.role in (Role.HOST_COMPILER, Role.RELOCATABLE) and option not in asked_for
            if not is_its_own_choice and option.arguments != (source,):
                arguments += option.arguments
        return arguments

    # Spelling options

    def host_compiler_options(self, options: Sequence[str]) -> list[str]:
        """The options that name the host compiler, for a command that another tool writes."""
        return []

    @abstractmethod
    def host_only_options(self, image: Image) -> list[str]:
        """The options for an object whose symbols are real, with as little work as possible on its one image."""

    @abstractmethod
    def device_link_options(
        self, images: Sequence[Image], source_options: Sequence[str], relocatable: bool
    ) -> list[str]:
        """What to add to the link of GPU code, where a build system writes that command itself."""

    def device_link_task(self, options: Sequence[str]) -> list[str] | None:
        """The project's options for a device link, with the one that asks for it. None if it takes no such step."""
        return None

    # Writing commands

    @abstractmethod
    def compile_command(self, job: CompileJob) -> list[str]:
        """The command that compiles a source into an object."""

    @abstractmethod
    def device_link_command(self, job: DeviceLinkJob) -> DeviceLinkCommand:
        """The command that joins the relocatable GPU code of several objects."""

    @abstractmethod
    def runtime_libraries(self, linked_already: Sequence[str], *, relocatable: bool) -> list[str]:
        """The libraries that a binary with its GPU code must add to those that it has."""

    # Using several cores

    def thread_options(self, threads: int) -> list[str]:
        """The options that give a compile its threads."""
        return []

    def most_threads(self, images: int) -> int:
        """How many threads it can keep busy on a source with this many images."""
        return 1

    # Working with CMake

    @abstractmethod
    def default_architectures(self) -> frozenset[str]:
        """What CMake may take for this compiler's list of architectures, when it is given none."""

    @abstractmethod
    def for_cmake(self) -> ForCMake:
        """What CMake must be told before it enables the language."""
