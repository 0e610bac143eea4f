"""Gets options through nvcc unharmed, and works out which of the user's settings for nvcc is in force.

nvcc runs each of its steps through a shell, and splits many values at commas. So some options must be escaped, and some
paths cannot be given to it at all.
https://docs.nvidia.com/cuda/cuda-compiler-driver-nvcc/#command-option-types-and-notation
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from archbuild.compilers import cxx
from archbuild.compilers.commands import NVCC_APPEND, NVCC_PREPEND
from archbuild.compilers.host import HostChoices, HostCompiler
from archbuild.compilers.options import Option, Role
from archbuild.compilers.request import Setup
from archbuild.compilers.splitting import split_as_nvcc
from archbuild.compilers.syntax import NVCC
from archbuild.errors import ArchbuildError
from archbuild.machine.process import command_line
from archbuild.machine.resources import is_windows
from archbuild.model.build import OptionList

_NO_OPTIONS = OptionList("")


def from_cxx_option(option: Option) -> list[str]:
    """Puts an option that was written for the host's compiler into nvcc's spelling."""
    if option.role in (Role.DEFINE, Role.UNDEFINE):
        # nvcc hands a macro to a shell between double quotes. To that of Windows, these characters mean nothing.
        macro = _list_item(option.value if is_windows() else re.sub(r"[\\$`]", r"\\\g<0>", option.value))
        return [cxx.define_option(macro) if option.role is Role.DEFINE else cxx.undefine_option(macro)]
    if option.role is Role.INCLUDE_DIR:
        return [cxx.include_option(option.value)]
    if option.role is Role.SYSTEM_INCLUDE_DIR:
        return ["-isystem", option.value]
    if option.role is Role.PRE_INCLUDE:
        return ["-include", option.value]
    if option.role is Role.STANDARD:
        # A standard of C is meant for the extension's other files, and nvcc has no GNU dialects.
        return [f"-std={option.value.replace('gnu++', 'c++')}"] if "++" in option.value else []
    if option.role is Role.EITHER_SIDE or (option.role is Role.OPTIMISATION and option.value in ("0", "1", "2", "3")):
        return list(option.arguments)
    return [f"-Xcompiler={_list_item(command_line([argument]))}" for argument in option.arguments]


def _list_item(text: str) -> str:
    """nvcc splits the value of most options at commas, and takes quotes and backslashes as guarding those."""
    return re.sub(r'[\\,"]', r"\\\g<0>", text)


def refuse_unfit_paths(source: str, directories: Sequence[str]) -> None:
    """Raises ArchbuildError if nvcc would garble the path of the source, or of one of its include directories."""
    _refuse_characters(source.replace(os.sep, "/"), r'\$[\w({$@*#?!-]|[`"\\]|,(?=[^/]*$)')
    # The source's absolute path is there too, but only as a label, where a plain variable does no harm.
    _refuse_characters(os.path.realpath(source), r'\$[({]|[`"]')
    for directory in directories:
        # A comma in what names no directory is meant to part several.
        _refuse_characters(directory, r'[`",]' if os.path.isdir(directory) else r"[`]")


def _refuse_characters(path: str, pattern: str) -> None:
    if fault := re.search(pattern, path):
        raise ArchbuildError(
            f"nvcc cannot take the path {path}, because of the character {fault[0][0]} in it.\n"
            "Rename the file or directory, or build from a copy elsewhere."
        )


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
        # CMake puts CUDAHOSTCXX at the start of the command, where it overrides the prepended options alone.
        # https://cmake.org/cmake/help/latest/envvar/CUDAHOSTCXX.html
        # That is also what people want: conda sets those for them, and CUDAHOSTCXX is what they set themselves.
        return self.hosts.named or _host_in(self.prepended) or self.hosts.unasked


def _host_in(options: OptionList) -> HostCompiler | None:
    return HostCompiler.in_option(NVCC.parse(options.arguments).last(Role.HOST_COMPILER), options.location)
