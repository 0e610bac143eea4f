"""The `BuildCompiler`: what a compiler must do besides planning and probing, before a hook can build with it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from archbuild.compilers.commands import Family
from archbuild.compilers.interface import CompileJob, Compiler
from archbuild.compilers.options import Role
from archbuild.hardware.images import Image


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
    package_folders: tuple[Path, ...] = ()
    note: str = ""
    """What the user must be told, if the program is not the one that they chose."""


class BuildCompiler(Compiler):
    """A compiler whose objects setuptools or CMake can link into a Python extension."""

    family: ClassVar[Family]
    """How the compile wrapper must treat its commands."""

    # Reading a project's options

    def sort_shared_options(self, words: Sequence[str]) -> SortedOptions:
        """Sorts a list that a project gives to all of its compilers alike, and that is written for the host's."""
        options = self.parse(words)
        for_gpu_alone = (Role.ARCHITECTURE, Role.HOST_COMPILER, Role.RELOCATABLE)
        return SortedOptions(options.only(*for_gpu_alone).words, options.without(*for_gpu_alone).words)

    def options_in(self, command: Sequence[str], source: str, given: Sequence[str]) -> list[str]:
        """The options of a command that another tool wrote, when it was handed the options `given`.

        What that tool chose by itself must not outrank the user's settings, so those choices are left out.
        """
        asked_for = self.parse(given).items
        words: list[str] = []
        for option in self.parse(command[1:]).without(Role.COMPILE_ONLY, Role.OUTPUT).items:
            is_its_own_choice = option.role in (Role.HOST_COMPILER, Role.RELOCATABLE) and option not in asked_for
            if not is_its_own_choice and option.words != (source,):
                words += option.words
        return words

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
