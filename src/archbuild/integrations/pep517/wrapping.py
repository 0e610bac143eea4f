"""What the PEP 517 wrappers add to the backend that they wrap."""

import json
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import ParamSpec, TypeVar

from archbuild import pipeline as api
from archbuild.compilers import discovery
from archbuild.compilers import nvcc_wheels as wheels
from archbuild.config.settings import read_settings
from archbuild.errors import ArchbuildError, exiting_on_error, suggestion
from archbuild.hardware.facts import PLATFORMS
from archbuild.integrations.announce import raise_warnings
from archbuild.integrations.frontend import RELAY_VARIABLE, TARGETS_OPTION, TARGETS_VARIABLE
from archbuild.wording import series

ConfigSettings = dict[str, str | list[str]] | None

_P = ParamSpec("_P")
_R = TypeVar("_R")
_STOCK_BACKEND = "setuptools.build_meta"
_VARIABLES = {
    "archbuild.targets": TARGETS_VARIABLE,
    "archbuild.platform": "ARCHBUILD_PLATFORM",
    "archbuild.strict": "ARCHBUILD_STRICT",
}


@contextmanager
def changed_environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def wrapped(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    """Puts the `archbuild.*` settings into effect and gives the others. A user's mistake ends the process cleanly."""
    with exiting_on_error(), tempfile.TemporaryDirectory(prefix="archbuild-") as folder:
        ours, theirs = _split(config_settings or {})
        relay = Path(folder, "warnings.json")
        with changed_environment({**ours, RELAY_VARIABLE: str(relay)}):
            yield theirs or None
        if relay.exists():
            raise_warnings(json.loads(relay.read_text(encoding="utf-8")))


def hook(
    theirs: Callable[_P, _R], context: Callable[[ConfigSettings], AbstractContextManager[ConfigSettings]] = wrapped
) -> Callable[_P, _R]:
    """A backend's hook, run within `context`, which gives the settings that are left for it."""

    @wraps(theirs)
    def ours(*arguments: _P.args, **named: _P.kwargs) -> _R:
        call = signature(theirs).bind(*arguments, **named)
        with context(call.arguments.get("config_settings")) as call.arguments["config_settings"]:
            return theirs(*call.args, **call.kwargs)

    return ours


def refuse_ignored_settings() -> None:
    """setuptools' own backend drops `-C archbuild.*` without a word, and shows them to no plugin but on the stack."""
    for frame, _ in traceback.walk_stack(None):
        settings = frame.f_locals.get("config_settings") if frame.f_globals.get("__name__") == _STOCK_BACKEND else None
        for key in settings or ():
            if key.partition(".")[0] == "archbuild":
                raise ArchbuildError(
                    f"-C {key} has no effect under {_STOCK_BACKEND}.\n"
                    'Set build-backend = "archbuild.hooks.setuptools", or use a variable such as ARCHBUILD_TARGETS.'
                )


def _split(config_settings: Mapping[str, str | list[str]]) -> tuple[dict[str, str], dict[str, str | list[str]]]:
    ours, theirs = {}, {}
    for key, value in config_settings.items():
        values = [value] if isinstance(value, str) else value
        if key in _VARIABLES:
            ours[_VARIABLES[key]] = ";".join(values) if key == "archbuild.targets" else values[-1]
        elif key.partition(".")[0] == "archbuild":
            hint = suggestion(key, _VARIABLES, f"The settings are {series(_VARIABLES)}.")
            raise ArchbuildError(f"-C {key}: unknown setting.\n{hint}")
        else:
            theirs[key] = value
    return ours, theirs


def current_request() -> api.Request:
    return api.Request(targets=(TARGETS_OPTION, os.environ.get(TARGETS_VARIABLE, "")))


def toolkit_requirements() -> list[str]:
    """NVIDIA's compiler wheels, if the project asks for them and the machine has no compiler that it could use."""
    settings, request = read_settings(Path.cwd()), current_request()
    platform = api.choose_platform(settings, request)
    if settings.fetch_toolkit is None or platform == "hip":
        return []
    if any(next(discovery.candidates(each, os.environ), None) for each in ([platform] if platform else PLATFORMS)):
        return []
    return [f"{wheels.REQUIREMENT}{settings.fetch_toolkit}"]
