"""Reads switches and counts from environment variables, and sets variables for a block."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from archbuild.errors import ArchbuildError

_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off")


def switch_in(environ: Mapping[str, str], name: str) -> bool | None:
    """One of archbuild's own switches; None if it is unset or empty."""
    text = environ.get(name, "")
    word = text.strip().casefold()
    if not word:
        return None
    if word not in (*_YES, *_NO):
        raise ArchbuildError(f"{name} is '{text}'.\nSet it to 1 or 0.")
    return word in _YES


def is_set(environ: Mapping[str, str], name: str) -> bool:
    """Another tool's switch, which may hold anything."""
    return environ.get(name, "").casefold() not in ("", "0", "false")


def count_in(environ: Mapping[str, str], name: str) -> int | None:
    """A whole number; None if the variable is unset or empty."""
    text = environ.get(name, "").strip()
    if not text:
        return None
    if not (text.isascii() and text.isdigit()):
        raise ArchbuildError(f"{name} is '{text}'.\nSet it to a whole number, or unset it.")
    return int(text)


@contextmanager
def changed_environment(changes: Mapping[str, str]) -> Iterator[None]:
    """Sets variables of this process until the block ends."""
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
