"""Host compilers for nvcc that can be told apart. Each is a script in front of the real g++."""

import os
import re
from pathlib import Path

from support import toolchains
from support.projects import script, write


def marked(directory, name):
    """One that writes a line to `<its path>.log` each time that it is started."""
    real = toolchains.program("g++").resolve()
    return script(directory / name, f'echo "$*" >>"$0.log"\nexec {real} "$@"')


def was_started(compiler):
    return Path(f"{compiler}.log").exists()


def unfit_for_nvcc(directory):
    """A mock for a GCC that is too new: it compiles and links C++, and fails whatever nvcc asks of it."""
    real = toolchains.program("g++").resolve()
    # nvcc's temporary files have this in their names.
    refusal = "case \"$*\" in *tmpxft_*) echo 'unsupported GNU version' >&2; exit 1;; esac"
    return script(directory / "unfit++", f'{refusal}\nexec {real} "$@"')


def from_the_future(directory):
    """A mock for a GCC that is too new, which the toolkit's own headers refuse."""
    real = toolchains.program("g++").resolve()
    return script(directory / "future++", f'exec {real} -U__GNUC__ -D__GNUC__=99 "$@"')


def with_newer_glibc(directory):
    """A mock for a system with glibc 2.42, which declares rsqrt as CUDA does, but with noexcept."""
    real = toolchains.program("g++").resolve()
    header = "#include_next <bits/mathcalls.h>\nextern double rsqrt(double) noexcept(true);\n"
    write(directory, {"glibc/bits/mathcalls.h": header})
    return script(directory / "glibc++", f'exec {real} -isystem {directory}/glibc "$@"')


def path_without_plain_gcc(directory):
    """A PATH with every program of the real one, except the host compilers that have no version in their names."""
    directory.mkdir()
    for entry in filter(os.path.isdir, os.environ["PATH"].split(os.pathsep)):
        for name in set(os.listdir(entry)).difference(os.listdir(directory)):
            if not re.fullmatch(r"gcc|g\+\+|cc|c\+\+", name):
                (directory / name).symlink_to(Path(entry, name))
    return directory
