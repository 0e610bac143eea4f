"""Reads switches and counts from environment variables, and sets variables for a block or for a compiler."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from archbuild.errors import ArchbuildError

_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off")

_GLIBC_TUNABLES = "GLIBC_TUNABLES"
_HUGE_PAGES = "glibc.malloc.hugetlb"
_HUGE_PAGES_ON = f"{_HUGE_PAGES}=1"
"""The variable is a list of settings between colons. Of two with one name, the later counts."""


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


def with_huge_pages(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment for a compiler, which then keeps its heap in huge pages. The user's own setting stands.

    A compiler touches a gigabyte or more, in 4 KiB pages that the kernel and the CPU must each keep track of. With
    2 MiB pages, most of that work goes away. Many Linux systems give those only to a program that asks, which glibc
    does from 2.35 on if it is told to. Other systems ignore the variable. The compiler's output does not change.
    https://www.gnu.org/software/libc/manual/html_node/Memory-Allocation-Tunables.html
    """
    given = environ.get(_GLIBC_TUNABLES, "")
    if f"{_HUGE_PAGES}=" in given:
        return dict(environ)
    return {**environ, _GLIBC_TUNABLES: f"{given}:{_HUGE_PAGES_ON}" if given else _HUGE_PAGES_ON}
