"""A PEP 517 backend: setuptools', with `-C archbuild.*`, `fetch-toolkit` and ninja."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from archbuild.compilers import discovery
from archbuild.compilers import nvcc_wheels as wheels
from archbuild.integrations.pep517.wrapping import (
    ConfigSettings,
    changed_environment,
    hook,
    toolkit_requirements,
    wrapped,
)

try:
    from setuptools import build_meta as _backend
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}. Add "setuptools" to build-system.requires.', name=error.name) from None

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


@contextmanager
def _building(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    with wrapped(config_settings) as others, changed_environment(_home_for_torch()):
        yield others


@contextmanager
def _describing(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    """torch cannot even describe an extension without a CUDA_HOME, and the toolkit may be yet to come."""
    with _building(config_settings) as others:
        placeholder = {"CUDA_HOME": str(Path("toolkit-not-fetched-yet").absolute())} if toolkit_requirements() else {}
        with changed_environment(placeholder):
            yield others


def _home_for_torch() -> dict[str, str]:
    """torch does not look in NVIDIA's wheels."""
    first = next(discovery.candidates("cuda", os.environ), None)
    if not first or first.origin != discovery.WHEELS:
        return {}
    return {"CUDA_HOME": str(wheels.linkable_compiler(discovery.open_toolkit(first, "cuda", os.environ)).parents[1])}


def _requirements(theirs: Callable[[ConfigSettings], list[str]], config_settings: ConfigSettings) -> list[str]:
    with wrapped(config_settings):
        ours = [*toolkit_requirements(), *([] if shutil.which("ninja") else ["ninja"])]
    with _describing(config_settings) as others:
        return [*ours, *theirs(others)]


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    return _requirements(_backend.get_requires_for_build_wheel, config_settings)


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    return _requirements(_backend.get_requires_for_build_editable, config_settings)


get_requires_for_build_sdist = hook(_backend.get_requires_for_build_sdist, _describing)
prepare_metadata_for_build_wheel = hook(_backend.prepare_metadata_for_build_wheel, _describing)
prepare_metadata_for_build_editable = hook(_backend.prepare_metadata_for_build_editable, _describing)
build_sdist = hook(_backend.build_sdist, _describing)
build_wheel = hook(_backend.build_wheel, _building)
build_editable = hook(_backend.build_editable, _building)
