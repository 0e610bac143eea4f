"""Plain CMake builds of small projects."""

import sys
from pathlib import Path

import archbuild
from support import toolchains
from support.plans import pyproject
from support.projects import run, write

START = """
cmake_minimum_required(VERSION 3.25)
project(test LANGUAGES CXX)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(archbuild 0.1 CONFIG REQUIRED)
archbuild_enable_language()
"""


class CMakeProject:
    def __init__(self, root, lists, files, settings, *, release="newest", generator="Ninja", start=START, env=None):
        self.root, self.out = root, root.with_name(f"{root.name}-out")
        self.cmake, self.generator = toolchains.cmake(release), generator
        self.env = {"CUDA_HOME": toolchains.cuda_home("13.0")} if env is None else env
        write(root, {"CMakeLists.txt": start + lists, "pyproject.toml": pyproject(settings), **files})

    def configure(self, *options, env=None, ok=True):
        package = Path(archbuild.__file__).parent
        common = ("-G", self.generator, f"-Darchbuild_ROOT={package}", f"-DARCHBUILD_PYTHON={sys.executable}")
        if "Ninja" in self.generator:
            common += (f"-DCMAKE_MAKE_PROGRAM={toolchains.program('ninja')}",)
        return run(
            self.cmake, "-S", self.root, "-B", self.out, *common, *options, env=self.env | (env or {}), ok=ok
        ).output

    def build(self, ok=True, install=True):
        """A build that succeeds is also installed, which checks it against the plan."""
        output = run(self.cmake, "--build", self.out, "-j2", env=self.env, ok=ok).output
        return output + (self.install() if ok and install else "")

    def install(self, *options, ok=True):
        return run(
            self.cmake, "--install", self.out, "--prefix", self.out / "prefix", *options, env=self.env, ok=ok
        ).output

    def library(self, name):
        (found,) = self.out.rglob(f"lib{name}.so")
        return found
