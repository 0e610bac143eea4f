"""Has a project's build write down its compile commands, and stop before it compiles. `tune` needs the real ones."""

import os
import shutil
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from archbuild.compilers import database
from archbuild.config.settings import FILE_NAME, has_table
from archbuild.errors import ArchbuildError
from archbuild.files import text_or_nothing
from archbuild.machine import process
from archbuild.sources.build_system import names_scikit_build

_SETUP_WITHOUT_SCRIPT = "import setuptools; setuptools.setup()"
_SCIKIT_BUILD = "from archbuild.hooks.scikit_build import build_wheel; build_wheel('.')"
_NO_TARGET = "archbuild_only_configures"
"""scikit-build-core cannot be asked to stop after configuring, but it does stop at a target that does not exist."""


def uses_setuptools(root: Path) -> bool:
    """Whether setuptools itself compiles the project's extensions, with archbuild's hook."""
    script = text_or_nothing(str(root / "setup.py"))
    runs_cmake = os.path.isfile(root / "CMakeLists.txt") and "cmake" in script.casefold()
    has_extensions = bool(script) or "ext-modules" in text_or_nothing(str(root / FILE_NAME))
    has_hook = has_table(root) or "archbuild" in script
    return has_extensions and has_hook and not runs_cmake and not names_scikit_build(root)


def has_a_build(root: Path) -> bool:
    return uses_setuptools(root) or names_scikit_build(root) or os.path.isfile(root / "CMakeLists.txt")


def describe_build(root: Path, variables: Mapping[str, str]) -> Path | None:
    """Gives the directory of the compile_commands.json. It stays, since the commands name generated headers in it.

    None if the build runs to its end and compiles nothing through archbuild.
    """
    directory = root / database.DESCRIBED
    # What an earlier run has left must not pass for this one's answer. What CMake has downloaded may stay.
    for name in (database.NAME, "CMakeCache.txt"):
        (directory / name).unlink(missing_ok=True)
    shutil.rmtree(directory / "CMakeFiles", ignore_errors=True)

    environ = {**os.environ, **variables, "ARCHBUILD_STRICT": "0", "ARCHBUILD_TTY": "0", "GITHUB_ACTIONS": ""}
    command: list[str]
    if uses_setuptools(root):
        name = "setuptools"
        start = ["setup.py"] if os.path.isfile(root / "setup.py") else ["-c", _SETUP_WITHOUT_SCRIPT]
        command = [sys.executable, *start, "build_ext", f"--build-temp={directory}", f"--build-lib={directory / 'lib'}"]
        environ[database.DESCRIBE_VARIABLE] = str(directory)
    elif names_scikit_build(root):
        name = "scikit-build-core"
        command = [sys.executable, "-c", _SCIKIT_BUILD]
        environ |= {"SKBUILD_BUILD_DIR": _without_fields(directory), "SKBUILD_BUILD_TARGETS": _NO_TARGET}
    else:
        name = "CMake"
        package = Path(__file__).parents[1]
        command = [
            *_cmake(),
            f"-B{directory}",
            f"-Darchbuild_ROOT={package}",
            f"-DARCHBUILD_PYTHON={sys.executable}",
            ".",
        ]

    fix = "Install the build's requirements here, or build once and name its commands with --compile-commands."
    try:
        finished = process.run(command, environ, directory=root)
    except process.NoAnswer as problem:
        raise ArchbuildError(f"{problem.describe(command[0])}\n{fix}") from None
    if os.path.isfile(directory / database.NAME):
        return directory
    if not finished.succeeded:
        failure = process.NoAnswer("did not give archbuild the commands of this build", finished.output)
        raise ArchbuildError(f"{failure.describe(name)}\n{fix}")
    return None


def _without_fields(directory: Path) -> str:
    """scikit-build-core fills in what stands between braces."""
    return str(directory).replace("{", "{{").replace("}", "}}")


def _cmake() -> list[str]:
    """An environment that is not activated has its CMake off the PATH."""
    return [sys.executable, "-m", "cmake"] if not shutil.which("cmake") and find_spec("cmake") else ["cmake"]
