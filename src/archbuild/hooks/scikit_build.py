"""A PEP 517 backend: scikit-build-core's, with `-C archbuild.*`, `fetch-toolkit` and warnings that pip shows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archbuild import pipeline as api
from archbuild.compilers import discovery
from archbuild.compilers import nvcc_wheels as wheels
from archbuild.config.settings import read_settings
from archbuild.integrations.frontend import SHOWN_VARIABLE, what_is_shown
from archbuild.integrations.listening import explaining_failures
from archbuild.integrations.pep517.wrapping import (
    ConfigSettings,
    changed_environment,
    current_request,
    hook,
    toolkit_requirements,
    wrapped,
)

try:
    from scikit_build_core import build as _backend
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}. Add "scikit-build-core" to build-system.requires.', name=error.name) from None

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


@contextmanager
def _building(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    shown = {SHOWN_VARIABLE: what_is_shown(os.environ)}
    with (
        wrapped(config_settings) as others,
        changed_environment(shown | _compiler_for_cmake(others)),
        explaining_failures(),
    ):
        yield others


def _compiler_for_cmake(config_settings: ConfigSettings) -> dict[str, str]:
    """For a project that enables CUDA itself: CMake looks in neither CUDA_HOME nor NVIDIA's wheels."""
    platform = api.choose_platform(read_settings(Path.cwd()), current_request())
    cmake_options = f"{config_settings} {os.environ.get('CMAKE_ARGS')} {os.environ.get('SKBUILD_CMAKE_DEFINE')}"
    if (
        platform == "hip"
        or os.environ.get("CUDACXX")
        or "CMAKE_CUDA_COMPILER" in cmake_options.replace("_COMPILER_", "")
    ):
        return {}
    toolkit = discovery.find_toolkit("cuda", os.environ)
    return {"CUDACXX": str(wheels.linkable_compiler(toolkit))} if toolkit else {}


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    with wrapped(config_settings) as others:
        return [*toolkit_requirements(), *_backend.get_requires_for_build_wheel(others)]


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    with wrapped(config_settings) as others:
        return [*toolkit_requirements(), *_backend.get_requires_for_build_editable(others)]


get_requires_for_build_sdist = hook(_backend.get_requires_for_build_sdist)
build_sdist = hook(_backend.build_sdist)
build_wheel = hook(_backend.build_wheel, _building)
build_editable = hook(_backend.build_editable, _building)

# scikit-build-core offers these only where the metadata cannot depend on the build's outcome.
if hasattr(_backend, "prepare_metadata_for_build_wheel"):
    __all__ += ["prepare_metadata_for_build_editable", "prepare_metadata_for_build_wheel"]
    prepare_metadata_for_build_wheel = hook(_backend.prepare_metadata_for_build_wheel)
    prepare_metadata_for_build_editable = hook(_backend.prepare_metadata_for_build_editable)
