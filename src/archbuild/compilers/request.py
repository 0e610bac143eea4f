"""What a build says about its compiler, before that compiler is found and asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archbuild.compilers.host import HostChoices
from archbuild.compilers.splitting import split_as_shell
from archbuild.compilers.torch_choice import Torch, installed_torch
from archbuild.hardware.facts import Platform, Release, language_of
from archbuild.model.build import BuildSystem, OptionList
from archbuild.model.project import Flags
from archbuild.model.toolkit import Origin


@dataclass(frozen=True)
class SourceOptions:
    """What one kind of source has on its command line, beyond what every source has."""

    of_build: tuple[OptionList, ...] = ()
    declared: tuple[Flags, ...] = ()
    """The project's flags, and those of its groups."""

    def for_toolkit(self, platform: Platform, release: Release) -> list[OptionList]:
        """The lists of options, in the order of the command line. Declared flags may depend on the release."""
        declared = [
            OptionList(f"`flags` of {each.location}", each.for_toolkit(platform, release)) for each in self.declared
        ]
        return [*self.of_build, *declared]


@dataclass(frozen=True)
class Setup:
    """All that bears on how a compiler is started."""

    environ: Mapping[str, str]
    hosts: HostChoices
    build_flags: Mapping[Platform, OptionList] | None = None
    """The options for every source, from a build system that has read CUDAFLAGS or HIPFLAGS itself."""
    sources: Sequence[SourceOptions] = ()
    cuda_home: str = ""
    """The CUDA toolkit that the build system has chosen to go with a clang."""
    is_for_torch: bool = False
    """Whether torch's extension builder chooses the toolkit."""
    torch: Torch | None = None
    """The torch of such a build, if it is installed here."""

    @classmethod
    def under(cls, system: BuildSystem, environ: Mapping[str, str]) -> "Setup":
        """The setup of a build that has nothing but the environment to go by."""
        hosts = HostChoices.under(system, environ)
        if system is BuildSystem.TORCH:
            return cls(environ, hosts, is_for_torch=True, torch=installed_torch())
        return cls(environ, hosts)

    @property
    def torch_cuda(self) -> Release | None:
        """The CUDA release that the build's torch is made for."""
        return self.torch.cuda if self.torch else None

    def flags(self, platform: Platform) -> OptionList:
        """The options that the user has set for every source of the platform."""
        if self.build_flags and platform in self.build_flags:
            return self.build_flags[platform]
        name = f"{language_of(platform)}FLAGS"
        return OptionList(name, split_as_shell(self.environ.get(name, "")))


@dataclass(frozen=True)
class Program:
    """A compiler that has been found, and has answered no more than who it is."""

    path: Path
    origin: Origin
    options: OptionList
    """Any that follow its name in the setting, as CMake allows in CUDACXX and HIPCXX."""
    banner: str
    """Its answer to --version."""
