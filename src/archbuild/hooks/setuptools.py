"""A PEP 517 backend: setuptools', with `-C archbuild.*`, `fetch-toolkit` and ninja."""

from archbuild.integrations.config_settings import ConfigSettings
from archbuild.integrations.pep517 import around_setuptools, around_setuptools_metadata, hook, setuptools_requirements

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


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    return setuptools_requirements(_backend.get_requires_for_build_wheel, config_settings)


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    return setuptools_requirements(_backend.get_requires_for_build_editable, config_settings)


get_requires_for_build_sdist = hook(_backend.get_requires_for_build_sdist, around_setuptools_metadata)
prepare_metadata_for_build_wheel = hook(_backend.prepare_metadata_for_build_wheel, around_setuptools_metadata)
prepare_metadata_for_build_editable = hook(_backend.prepare_metadata_for_build_editable, around_setuptools_metadata)
build_sdist = hook(_backend.build_sdist, around_setuptools_metadata)
build_wheel = hook(_backend.build_wheel, around_setuptools)
build_editable = hook(_backend.build_editable, around_setuptools)
