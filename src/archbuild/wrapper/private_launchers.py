"""Keeps each object's launches on its own fatbin, when objects with different images are linked together.

A kernel template's host stub, and any inline or template function that launches a kernel, is a weak symbol. The linker
keeps one copy, which is tied to one object's fatbin. So each such symbol gets a suffix that stands for the object's
images. Objects with the same images still share a copy, as they would under one global list.
https://developer.nvidia.com/blog/cuda-c-compiler-updates-impacting-elf-visibility-and-linkage/
"""

from pathlib import Path

from archbuild.binaries.host_object import HostObject
from archbuild.binaries.launchers import Launchers
from archbuild.compilers.commands import CompileCommand
from archbuild.digests import fingerprint


def make_launchers_private(command: CompileCommand, output: Path) -> None:
    host = HostObject.open(output)
    if host and (symbols := Launchers(host).separable()):
        # Demanglers show a suffix of this form as a clone of the function.
        content = host.with_suffix_on(symbols, f".images_{fingerprint(sorted(command.architecture_options))}")
        # The object may be a hard link into a compile cache.
        output.unlink()
        output.write_bytes(content)
