"""The user's settings for nvcc, in the order in which they outrank each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from archbuild.compilers.commands import NVCC_APPEND, NVCC_PREPEND
from archbuild.compilers.host import HostChoices, HostCompiler
from archbuild.compilers.options import Role
from archbuild.compilers.request import Setup
from archbuild.compilers.syntax import NVCC
from archbuild.compilers.words import split_as_nvcc
from archbuild.model.build import OptionList

_NO_OPTIONS = OptionList("")


def without_folded_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """nvcc reads two variables itself. Their options go into the commands, where ninja and caches see them change."""
    return {name: value for name, value in environ.items() if name not in (NVCC_PREPEND, NVCC_APPEND)}


@dataclass(frozen=True)
class NvccSettings:
    """Every source's options, each list where it stands on the command line. Of two that clash, the later wins."""

    prepended: OptionList
    own: OptionList
    """Those that follow the compiler's name in CUDACXX."""
    flags: OptionList
    appended: OptionList
    hosts: HostChoices

    @classmethod
    def of(cls, setup: Setup, own: OptionList = _NO_OPTIONS) -> "NvccSettings":
        prepended = OptionList(NVCC_PREPEND, split_as_nvcc(setup.environ.get(NVCC_PREPEND, "")))
        appended = OptionList(NVCC_APPEND, split_as_nvcc(setup.environ.get(NVCC_APPEND, "")))
        return cls(prepended, own, setup.flags("cuda"), appended, setup.hosts)

    def around(self, of_source: Sequence[OptionList]) -> list[OptionList]:
        """All the lists of a source that has some of its own."""
        return [self.prepended, self.own, self.flags, *of_source, self.appended]

    def host_for(self, of_source: Sequence[OptionList]) -> HostCompiler | None:
        """The host compiler of a source: the user's strongest choice, or else the build's."""
        for options in reversed([self.own, self.flags, *of_source, self.appended]):
            if host := _host_in(options):
                return host
        # CMake puts CUDAHOSTCXX at the start of the command, where it outranks the prepended options alone.
        # That is also what people want: conda sets those for them, and CUDAHOSTCXX is what they set themselves.
        return self.hosts.named or _host_in(self.prepended) or self.hosts.unasked


def _host_in(options: OptionList) -> HostCompiler | None:
    return HostCompiler.in_option(NVCC.parse(options.words).last(Role.HOST_COMPILER), options.place)
