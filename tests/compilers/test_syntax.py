"""The tables of options, against the real compilers' help texts."""

import re

import pytest
from support import toolchains
from support.projects import run

from archbuild.compilers.syntax import CLANG, NVCC

VALUE_NOT_IN_HELP = ("--dependency-output", "--qpp-config")
"""Given alone, each of these makes nvcc ask for an argument."""


def takes_the_next_argument(syntax, name):
    return len(syntax.parse([name, "-O3"]).items) == 1


@pytest.mark.parametrize("release", toolchains.NVCC_RELEASES)
def test_nvcc(release):
    help_text = run(toolchains.nvcc(release), "--help").stdout
    entries = re.findall(r"(?m)^(--[\w-]+)(.*?)\s*\((-[\w-]+)\)\s*$", help_text)
    assert len(entries) > 100
    wrong = [
        name
        for long_name, value, short_name in entries
        for name in (long_name, short_name)
        if takes_the_next_argument(NVCC, name) != bool(value or long_name in VALUE_NOT_IN_HELP)
    ]
    assert wrong == []


def test_clang():
    help_text = run(toolchains.program("clang++-22"), "--help-hidden").stdout
    entries = re.findall(r"(?m)^  (--?[\w+-]+)( <|\s\s|$)", help_text)
    assert len(entries) > 500
    assert [name for name, after in entries if takes_the_next_argument(CLANG, name) != (after == " <")] == []
