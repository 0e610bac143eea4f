"""An import-linter contract: only one package may spell a compiler's options.

Imports cannot show that, so this contract reads the string literals of every other module.
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output

import archbuild
from archbuild.compilers.syntax import CLANG, NVCC

_SOURCES = Path(archbuild.__file__).parent


class Spelling(NamedTuple):
    """An option, and the place where it stands."""

    module: str
    line: int
    option: str


class OptionSpelling(Contract):
    """Broken by an option outside the package `home`, unless `allowed` lists it as another program's."""

    home = fields.StringField()
    allowed = fields.ListField(subfield=fields.StringField())
    """Each entry is a module, a colon, and the options that it may spell."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        allowed = {}
        for entry in self.allowed:
            module, _, options = entry.partition(":")
            allowed[module] = options.split()
        found = []
        for path in sorted(_SOURCES.rglob("*.py")):
            module = ".".join(path.relative_to(_SOURCES.parent).with_suffix("").parts)
            if not module.startswith(f"{self.home}."):
                spellings = spellings_in(module, path.read_text(encoding="utf-8"))
                found += [each for each in spellings if each.option not in allowed.get(module, ())]
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for module, line, option in check.metadata["found"]:
            output.print_error(f"{module} spells {option} in line {line}. Ask the Compiler for it.")


def spellings_in(module: str, source: str) -> Iterator[Spelling]:
    """The literals that start with a compiler's option. One within a sentence is only being talked about."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            match = re.match(r"--?[A-Za-z][\w-]*", node.value)
            if match and _may_be_a_compilers(match[0]):
                yield Spelling(module, node.lineno, match[0])


def _may_be_a_compilers(name: str) -> bool:
    """Any option with one dash may be. Those with two are mostly archbuild's own, so the tables decide."""
    return not name.startswith("--") or NVCC.knows(name) or CLANG.knows(name)
