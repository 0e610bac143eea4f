"""Turns CMake's variables and the environment into a request."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from archbuild import pipeline as api
from archbuild.compilers.discovery import Candidate
from archbuild.config.lists import LIST_VARIABLES
from archbuild.config.settings import FILE_NAME, has_table
from archbuild.errors import ArchbuildError
from archbuild.files import write_if_changed
from archbuild.hardware.facts import Platform
from archbuild.integrations.cmake.description import LANGUAGES, Description
from archbuild.integrations.frontend import TARGETS_OPTION, TARGETS_VARIABLE
from archbuild.model.project import Settings
from archbuild.model.toolkit import Toolkit

_REMEMBERED = (*LIST_VARIABLES, TARGETS_VARIABLE, "ARCHBUILD_PLATFORM", "ARCHBUILD_PROJECT_DIR")
_CMAKE_LISTS = ("CMAKE_CUDA_ARCHITECTURES", "CMAKE_HIP_ARCHITECTURES")


def find_project(build: Description, request: api.Request) -> Path:
    if named := build.value("ARCHBUILD_PROJECT_DIR") or request.environ.get("ARCHBUILD_PROJECT_DIR"):
        return api.project_root(build.source_dir / named)
    starts = [build.calling_dir, *(target.source_dir for target in build.targets.values() if target.managed)]
    nearest = (next(filter(has_table, (start, *start.parents)), None) for start in dict.fromkeys(starts))
    roots = list(dict.fromkeys(filter(None, nearest)))
    cure = "Set the CMake variable ARCHBUILD_PROJECT_DIR to the folder whose pyproject.toml this build follows."
    if len(roots) > 1:
        raise ArchbuildError(f"Both {roots[0]} and {roots[1]} have [tool.archbuild], and a build has one plan.\n{cure}")
    above = (folder for folder in (build.source_dir, *build.source_dir.parents) if (folder / FILE_NAME).exists())
    root = next(iter(roots), None) or next(above, None)
    if not root and build.value("SKBUILD"):
        raise ArchbuildError(f"There is no pyproject.toml at or above {build.source_dir}.\n{cure}")
    return api.project_root(root or build.source_dir)


def make_request(build: Description) -> api.Request:
    environ = _environment(build)
    for name in ("ARCHBUILD_PLATFORM", "ARCHBUILD_STRICT"):
        if build.value(name):
            environ[name] = build.value(name)
    for name in LIST_VARIABLES:
        variable = build.variables.get(name)
        if variable and variable.from_user and name != "ARCHBUILD_TARGETS":
            environ[name] = variable.value
    options = (
        (TARGETS_OPTION, environ.get(TARGETS_VARIABLE)),
        ("-DARCHBUILD_TARGETS", build.value("ARCHBUILD_TARGETS")),
    )
    return api.Request(targets=next(((option, text) for option, text in options if text), None), environ=environ)


def with_given_compiler(request: api.Request, build: Description, settings: Settings) -> api.Request:
    """Pins the request to the compiler that CMake has, if it has one."""
    given: list[Platform] = [platform for platform, name in LANGUAGES.items() if name in build.languages]
    given = given or [platform for platform, name in LANGUAGES.items() if build.value(f"CMAKE_{name}_COMPILER")]
    request = replace(request, build_platform=given[0] if len(given) == 1 else None)
    platform = api.choose_platform(settings, request) or next(iter(given), None)
    if not platform or not given:
        return request
    if platform not in given:
        raise ArchbuildError(
            f"ARCHBUILD_PLATFORM is {platform}, but CMake is set up for {LANGUAGES[given[0]]}.\n"
            "Unset it, or use archbuild_enable_language() in a fresh build folder."
        )
    compiler = build.value(f"CMAKE_{LANGUAGES[platform]}_COMPILER")
    if not compiler:
        raise ArchbuildError(
            f"{LANGUAGES[platform]} is not enabled in {build.calling_dir}.\nEnable it at the top level."
        )
    program, *options = compiler.split(";")
    flags = [*options, *api.split_flags(build.value(f"CMAKE_{LANGUAGES[platform]}_FLAGS"))]
    if platform == "cuda" and (home := build.value("CMAKE_CUDA_COMPILER_LIBRARY_ROOT")):
        flags.insert(0, f"--cuda-path={home}")
    return replace(request, build_platform=platform, toolkit=Candidate("CMake", program, tuple(flags)))


def with_edited_architectures(request: api.Request, build: Description, toolkit: Toolkit) -> api.Request:
    """CMake's own cache entry counts as the user's only once it differs from what CMake would put there."""
    variable = build.variables.get("CMAKE_CUDA_ARCHITECTURES")
    made_up = (toolkit.default_architecture, _first_seen(build, request).get("CUDAARCHS"))
    if not variable or variable.value in made_up:
        return request
    return replace(request, environ={**request.environ, "CMAKE_CUDA_ARCHITECTURES": variable.value})


def _first_seen(build: Description, request: api.Request) -> dict[str, str]:
    """CMake copies CUDAARCHS to its cache once. That copy must not outrank the variable when it changes later."""
    path = build.binary_dir / "CMakeFiles" / "archbuild-first-environment.json"
    if not path.exists():
        write_if_changed(path, json.dumps({"CUDAARCHS": request.environ.get("CUDAARCHS", "")}))
    return _read_object(path)


def _environment(build: Description) -> dict[str, str]:
    """The environment, with the settings of the last configure for the variables that it lacks.

    Ninja configures again by itself, from any shell, and that must not change the targets. scikit-build-core rewrites
    CMakeInit.txt for each build that it starts, and such a build remembers nothing.
    """
    path, initial_cache = (
        build.binary_dir / "CMakeFiles" / "archbuild-environment.json",
        build.binary_dir / "CMakeInit.txt",
    )
    stamp = str(initial_cache.stat().st_mtime_ns) if initial_cache.exists() else ""
    remembered = _read_object(path)
    if remembered.pop("stamp", None) != stamp:
        remembered = {}
    environ = remembered | {name: value for name, value in os.environ.items() if name not in _CMAKE_LISTS}
    write_if_changed(
        path, json.dumps({"stamp": stamp} | {name: environ[name] for name in _REMEMBERED if name in environ})
    )
    return environ


def _read_object(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_text(encoding="utf-8")))
    return {}


def option_words(text: str) -> tuple[str, ...]:
    """The options in a CMake list or string, with generator expressions opened up."""
    return api.split_flags(re.sub(r"\$<[A-Z_]+:[^<>]*>:|\$<|SHELL:|[;>]", " ", text.replace("$<COMMA>", ",")))
