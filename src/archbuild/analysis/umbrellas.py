"""The umbrella headers that `tune` knows, and the lighter sets of headers that might replace each."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from archbuild.hardware.facts import tomllib

_MOST_HEADERS = 12
"""A longer list is no small edit."""


@cache
def _facts() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("umbrellas.toml").read_text(encoding="utf-8"))


@cache
def umbrella_names() -> list[str]:
    """As an #include spells them, the heaviest first."""
    return list(_facts()["umbrellas"])


def umbrellas_among(paths: Collection[str]) -> list[str]:
    return [name for name in umbrella_names() if any(path.endswith(f"/{name}") for path in paths)]


def is_vendored(name: str) -> bool:
    """Whether a file's path from the project's root marks it as someone else's."""
    return not set(_facts()["vendored"]).isdisjoint(name.casefold().split("/")[:-1])


def is_internal(header: str) -> bool:
    return bool(re.search(_facts()["internal"], header))


def candidates_for(umbrella: str, code: str, files_read: Collection[str]) -> Iterator[tuple[str, ...]]:
    """The sets that might serve some code, lightest first. `files_read` are the paths that its compiles read today."""
    for name in _facts()["umbrellas"][umbrella]:
        facts = _facts()["sets"][name]
        if re.search(facts["unless"], code):
            continue
        more = [header for header, pattern in facts.get("extras", {}).items() if re.search(pattern, code)]
        if "operator" in facts:
            more += map(facts["operator-header"].format, sorted(set(re.findall(facts["operator"], code))))
        # What no compile reads today cannot be needed, and may not exist.
        endings = {header: f"/{header}" for header in more}
        known = [header for header, ending in endings.items() if any(path.endswith(ending) for path in files_read)]
        if len(known) < _MOST_HEADERS:
            yield (*facts["headers"], *known)
