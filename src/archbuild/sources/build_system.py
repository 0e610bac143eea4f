"""Tells from a project's files what builds it, so that a command can take the compiler that a build would."""

import os
import re
from pathlib import Path

from archbuild.config.table import Table
from archbuild.files import read_text, text_or_nothing
from archbuild.model.build import BuildSystem
from archbuild.sources.globs import Tree

ADD_REQUIREMENT = 'Add "archbuild @ file:///path/to/archbuild" to build-system.requires, with the path of your clone.'

_SCIKIT_BUILD = re.compile(r"build-backend\s*=.*scikit_build(?!_core\.setuptools)")
_PACKAGE_TABLE = re.compile(r"(?m)^\s*\[\s*(?:project|build-system|tool\.(?:poetry|scikit-build|setuptools))\b")


def describes_a_package(root: Path) -> bool:
    """Whether the directory's pyproject.toml holds more than the settings of tools such as linters."""
    return os.path.isfile(root / "pyproject.toml") and bool(_PACKAGE_TABLE.search(read_text(root / "pyproject.toml")))


def names_scikit_build(root: Path) -> bool:
    """Whether scikit-build-core is the project's backend, by itself or within archbuild's wrapper."""
    return os.path.isfile(root / "pyproject.toml") and bool(_SCIKIT_BUILD.search(read_text(root / "pyproject.toml")))


def build_system_of(root: Path) -> BuildSystem:
    """setuptools is the guess for a project with no sign of another, since it needs no file of its own."""
    if os.path.isfile(root / "setup.py") and "cpp_extension" in read_text(root / "setup.py"):
        return BuildSystem.TORCH
    if os.path.isfile(root / "CMakeLists.txt") or names_scikit_build(root):
        return BuildSystem.CMAKE
    return BuildSystem.SETUPTOOLS


def lacks_requirement(root: Path) -> bool:
    """Whether pip would build the project in an isolated environment that has no archbuild."""
    system = Table.load(root / "pyproject.toml", "pyproject.toml").table("build-system")
    if "requires" not in system and not os.path.isfile(root / "setup.py"):
        return False
    return not any(re.match(r"(?i)\s*archbuild(?![\w.-])", each) for each in system.strings("requires"))


def cmake_never_calls_archbuild(tree: Tree) -> bool:
    """Whether CMake compiles the project's GPU code, and none of its files names archbuild outside a comment."""
    names = [name for name in tree.under().all if name.endswith(("CMakeLists.txt", ".cmake"))]
    if "CMakeLists.txt" not in names or not (names_scikit_build(tree.root) or "cmake" in _setup_script(tree.root)):
        return False
    return not any(re.search(r"(?im)^[^#\n]*archbuild", text_or_nothing(str(tree.root / name))) for name in names)


def _setup_script(root: Path) -> str:
    return text_or_nothing(str(root / "setup.py")).casefold()
