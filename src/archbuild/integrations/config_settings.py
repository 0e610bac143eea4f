"""The settings that a user gives as `pip install -C archbuild.NAME=VALUE`."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from archbuild.errors import ArchbuildError
from archbuild.near_misses import suggestion
from archbuild.pipeline import Request
from archbuild.wording import series

ConfigSettings = dict[str, str | list[str]] | None
"""As PEP 517 gives them to a backend. A key that was given several times has a list."""

TARGETS_OPTION = "-C archbuild.targets"
TARGETS_VARIABLE = "_ARCHBUILD_CONFIG_TARGETS"
"""Carries that option from a wrapper backend to the build that it starts."""

_VARIABLES = {
    "archbuild.targets": TARGETS_VARIABLE,
    "archbuild.platform": "ARCHBUILD_PLATFORM",
    "archbuild.strict": "ARCHBUILD_STRICT",
}


class SortedSettings(NamedTuple):
    """The settings of one build, by whom they are for."""

    variables: dict[str, str]
    """archbuild's, as the environment variables that carry them."""
    others: dict[str, str | list[str]]


def is_ours(key: str) -> bool:
    return key.partition(".")[0] == "archbuild"


def refuse_under_stock_backend(keys: Iterable[str], backend: str) -> None:
    """A backend that is not wrapped would drop archbuild's settings without a word."""
    for key in filter(is_ours, keys):
        raise ArchbuildError(
            f"-C {key} has no effect under {backend}.\n"
            'Set build-backend = "archbuild.hooks.setuptools", or use a variable such as ARCHBUILD_TARGETS.'
        )


def sort_settings(config_settings: Mapping[str, str | list[str]]) -> SortedSettings:
    settings = SortedSettings({}, {})
    for key, value in config_settings.items():
        if not is_ours(key):
            settings.others[key] = value
            continue
        if key not in _VARIABLES:
            hint = suggestion(key, _VARIABLES, f"The settings are {series(_VARIABLES)}.")
            raise ArchbuildError(f"-C {key}: unknown setting.\n{hint}")
        values = [value] if isinstance(value, str) else value
        # Lists add up. For any other setting, the last one counts.
        settings.variables[_VARIABLES[key]] = ";".join(values) if key == "archbuild.targets" else values[-1]
    return settings


def current_request() -> Request:
    """The request of a build in this process, with the list that a wrapper backend has passed on."""
    return Request(targets=(TARGETS_OPTION, os.environ.get(TARGETS_VARIABLE, "")))
