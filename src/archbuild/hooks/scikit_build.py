"""A PEP 517 backend: scikit-build-core's, with `-C archbuild.*`, `fetch-toolkit` and warnings that pip shows."""

from archbuild.integrations.config_settings import ConfigSettings
from archbuild.integrations.pep517 import around_scikit_build, checking_the_wheel, hook, scikit_build_requirements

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


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    return scikit_build_requirements(_backend.get_requires_for_build_wheel, config_settings)


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    return scikit_build_requirements(_backend.get_requires_for_build_editable, config_settings)


get_requires_for_build_sdist = hook(_backend.get_requires_for_build_sdist)
build_sdist = hook(_backend.build_sdist)
build_wheel = hook(checking_the_wheel(_backend.build_wheel), around_scikit_build)
build_editable = hook(checking_the_wheel(_backend.build_editable), around_scikit_build)

# scikit-build-core offers these only where the metadata cannot depend on the build's outcome.
if hasattr(_backend, "prepare_metadata_for_build_wheel"):
    __all__ += ["prepare_metadata_for_build_editable", "prepare_metadata_for_build_wheel"]
    prepare_metadata_for_build_wheel = hook(_backend.prepare_metadata_for_build_wheel)
    prepare_metadata_for_build_editable = hook(_backend.prepare_metadata_for_build_editable)
