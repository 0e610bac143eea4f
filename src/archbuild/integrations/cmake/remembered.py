"""What archbuild remembers in a build directory, so that a later configure comes to the same commands."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from archbuild import log
from archbuild.compilers.interface import BuildCompiler
from archbuild.config.lists import LIST_VARIABLES
from archbuild.files import write_if_changed
from archbuild.hardware.facts import language_of
from archbuild.integrations.cmake.description import GPU_LANGUAGES, Description
from archbuild.integrations.config_settings import TARGETS_VARIABLE
from archbuild.machine import proc

_ENVIRONMENT_FILE = "CMakeFiles/archbuild-environment.json"
_OF_SCHEDULE = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS", "NVCC_THREADS")
_REMEMBERED = (*LIST_VARIABLES, TARGETS_VARIABLE, "ARCHBUILD_PLATFORM", "ARCHBUILD_PROJECT_DIR", *_OF_SCHEDULE)
_NOT_FROM_ENVIRONMENT = [f"CMAKE_{language}_ARCHITECTURES" for language in GPU_LANGUAGES]
"""CMake itself reads these only as its own variables."""

_OF_BUILD_TOOLS = ("--regenerate-during-build", "--check-build-system")
"""The options with which Ninja and make have CMake configure again."""
_NEAR_ANCESTORS = 5


def environment(cmake: Description) -> dict[str, str]:
    """The environment, with the settings of the last configure for the variables that it lacks.

    Ninja and make configure again by themselves, from any shell, and that must not change the targets. Whoever else
    runs CMake gets the environment as it is. Where the caller cannot be seen, scikit-build-core is still known by
    rewriting CMakeInit.txt for each build that it starts.
    """
    remembered = _read(cmake.binary_dir / _ENVIRONMENT_FILE)
    if remembered.pop("stamp", None) != _stamp(cmake) or started_by_build_tool() is False:
        remembered = {}
    for name in remembered.keys() - os.environ.keys():
        log.debug("%s is '%s', as it was when this directory was last configured.", name, remembered[name])
    return remembered | {name: value for name, value in os.environ.items() if name not in _NOT_FROM_ENVIRONMENT}


def keep_environment(cmake: Description, environ: Mapping[str, str], of_project: Iterable[str]) -> None:
    """Stores the variables that choose the plan. `of_project` are those that the project's table names."""
    to_remember = {name: environ[name] for name in (*_REMEMBERED, *of_project) if name in environ}
    write_if_changed(cmake.binary_dir / _ENVIRONMENT_FILE, json.dumps({**to_remember, "stamp": _stamp(cmake)}))


def _stamp(cmake: Description) -> str:
    initial_cache = cmake.binary_dir / "CMakeInit.txt"
    return str(initial_cache.stat().st_mtime_ns) if initial_cache.exists() else ""


def users_architectures(cmake: Description, environ: Mapping[str, str], compiler: BuildCompiler) -> dict[str, str]:
    """CMake's own cache entry for the list, unless it still holds what CMake put there for want of one.

    CMake fills it in when it first examines the compiler: from CUDAARCHS, from this machine's GPUs, or with the
    compiler's default. Those may change later, so the verdict on the first value is kept.
    """
    language = language_of(compiler.toolkit.platform)
    name = f"CMAKE_{language}_ARCHITECTURES"
    variable = cmake.variables.get(name)
    value = variable.value if variable and variable.may_be_made_up else ""
    path = cmake.binary_dir / "CMakeFiles" / "archbuild-first-environment.json"
    first = {"CUDAARCHS": environ.get("CUDAARCHS", "")} | _read(path)
    if value and name not in first:
        has_examined_compiler = any(path.parent.glob(f"*/CMake{language}Compiler.cmake"))
        could_be_cmakes = value == first["CUDAARCHS"] or compiler.default_architectures().issuperset(value.split(";"))
        first[name] = value if has_examined_compiler and could_be_cmakes else ""
    elif value and first[name] != value:
        first[name] = ""  # It has been edited, and stays the user's even if it is changed back.
    write_if_changed(path, json.dumps(first))

    if value and first[name] == value:
        log.debug("%s is skipped, since '%s' is what CMake puts there.", name, value)
        return {}
    return {name: value} if value else {}


def _read(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_text(encoding="utf-8")))
    return {}


def started_by_build_tool() -> bool | None:
    """Whether it was Ninja or make, rather than a person or a script. None where processes cannot be seen."""
    for process in islice(proc.lineage(), 1, _NEAR_ANCESTORS):
        if os.path.basename(process.arguments[0]).startswith(("cmake", "ccmake")):
            return any(option in process.arguments for option in _OF_BUILD_TOOLS)
    return None


def python_dir() -> Path | None:
    """The working directory of the nearest Python above CMake, not counting the script in which PyPI wraps CMake."""
    for process in islice(proc.lineage(), 1, _NEAR_ANCESTORS):
        names = [os.path.basename(argument) for argument in process.arguments[:2]]
        if names[0].startswith(("python", "pypy")) and "cmake" not in names and process.directory:
            return Path(process.directory)
    return None
