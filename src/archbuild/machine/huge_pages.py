"""Lets compilers keep their heap in huge pages of memory.

A compiler touches a gigabyte or more, in pages of 4 KiB that the kernel and the processor must each keep track of. With
pages of 2 MiB, most of that work goes away. Many Linux systems give those only to a program that asks, which glibc does
from 2.35 on if it is told to. Other systems ignore the variable. What the compiler writes does not change.
"""

from collections.abc import Mapping

VARIABLE = "GLIBC_TUNABLES"
_TUNABLE = "glibc.malloc.hugetlb"
SETTING = f"{_TUNABLE}=1"
"""The variable is a list of settings between colons. Of two with one name, the later counts."""


def with_huge_pages(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment for a compiler. A value that the user has given the setting stands, and 0 turns it off."""
    given = environ.get(VARIABLE, "")
    if f"{_TUNABLE}=" in given:
        return dict(environ)
    return {**environ, VARIABLE: f"{given}:{SETTING}" if given else SETTING}
