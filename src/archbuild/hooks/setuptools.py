"""A PEP 517 backend: setuptools', with `-C archbuild.*`, `fetch-toolkit` and ninja."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from archbuild.hooks.wrapping import ConfigSettings, changed_environment, toolkit_requirements, wrapped
from archbuild.toolkits import discovery, wheels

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
def _running_setup(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    with wrapped(config_settings) as others, changed_environment(_home_for_torch()):
        yield others


def _home_for_torch() -> dict[str, str]:
    """torch does not look in NVIDIA's wheels, and cannot even describe an extension without a CUDA_HOME."""
    if toolkit_requirements():
        return {"CUDA_HOME": str(Path("toolkit-not-fetched-yet").absolute())}
    first = next(discovery.candidates("cuda", os.environ), None)
    if not first or first.origin != discovery.WHEELS:
        return {}
    return {"CUDA_HOME": str(wheels.linkable_compiler(discovery.open_toolkit(first, "cuda", os.environ)).parents[1])}


def _requirements(theirs: Callable[[ConfigSettings], list[str]], config_settings: ConfigSettings) -> list[str]:
    with wrapped(config_settings):
        ours = [*toolkit_requirements(), *([] if shutil.which("ninja") else ["ninja"])]
    with _running_setup(config_settings) as others:
        return [*ours, *theirs(others)]


def get_requires_for_build_sdist(config_settings: ConfigSettings = None) -> list[str]:
    with _running_setup(config_settings) as others:
        return _backend.get_requires_for_build_sdist(others)


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    return _requirements(_backend.get_requires_for_build_wheel, config_settings)


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    return _requirements(_backend.get_requires_for_build_editable, config_settings)


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: ConfigSettings = None) -> str:
    with _running_setup(config_settings) as others:
        return _backend.prepare_metadata_for_build_wheel(metadata_directory, others)


def prepare_metadata_for_build_editable(metadata_directory: str, config_settings: ConfigSettings = None) -> str:
    with _running_setup(config_settings) as others:
        return _backend.prepare_metadata_for_build_editable(metadata_directory, others)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    with _running_setup(config_settings) as others:
        return _backend.build_sdist(sdist_directory, others)


def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    with _running_setup(config_settings) as others:
        return _backend.build_wheel(wheel_directory, others, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    with _running_setup(config_settings) as others:
        return _backend.build_editable(wheel_directory, others, metadata_directory)
