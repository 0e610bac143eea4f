"""Tells CMake which compiler to enable, and what it must know to accept it."""

import shlex
from collections.abc import Iterator

from archbuild.compilers.nvcc_wheels import linkable_compiler
from archbuild.integrations.cmake.description import LANGUAGES
from archbuild.integrations.cmake.script import as_list, command
from archbuild.model.toolkit import Toolkit


def describe_compiler(toolkit: Toolkit) -> Iterator[str]:
    compiler, root, options, clang = linkable_compiler(toolkit), toolkit.root, list(toolkit.options), toolkit.clang
    if compiler != toolkit.compiler:
        root = compiler.parents[1]
    if clang and toolkit.platform == "hip":
        root = clang.runtime
        if toolkit.driver == "hipcc":
            # CMake refuses hipcc, so it gets the clang behind it, and what hipcc would pass on.
            compiler = clang.program
            places = {"--rocm-path": clang.runtime, "--rocm-device-lib-path": clang.device_libraries}
            options += [f"{option}={path}" for option, path in places.items() if path]
            options.append(f"--hip-version={toolkit.version}")
    # Debian keeps HIP's CMake package under the folder of the machine's architecture, where CMake does not look yet.
    packages = root.glob("lib/*/cmake/hip-lang") if root and toolkit.platform == "hip" else ()
    yield command("set", "language", LANGUAGES[toolkit.platform])
    yield command("set", "compiler", compiler.as_posix())
    yield command("set", "root", root.as_posix() if root else "")
    yield command("set", "options", shlex.join(options))
    yield command("set", "package_dirs", as_list(folder.parent.as_posix() for folder in packages))
