"""Reads what the preprocessor shows under -dD and -dI: which line includes what, and each macro's definitions.

https://gcc.gnu.org/onlinedocs/cpp/Preprocessor-Output.html
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from archbuild.analysis.umbrellas import is_internal, umbrella_names
from archbuild.compilers.preprocessed import unescaped
from archbuild.sources.lexer import DIRECTIVE, without_comments, without_comments_and_strings
from archbuild.tune.edits import Site

_SHOWN = re.compile(
    r"""\n\#(?: [ ](?P<line>\d+)[ ]"(?P<path>.*)"(?:[ ](?P<flag>[12]))?
            | define[ ](?P<defined>\w+)(?P<body>.*)
            | undef[ ](?P<undefined>\w+)
            | include(?:_next)?[ ](?P<bracket>[<"])(?P<header>[^>"\n]*) )""",
    re.VERBOSE,
)
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")


class Provider(NamedTuple):
    """How a definition came in."""

    header: str
    """The public header that brings it, as an #include would spell it."""
    site: Site | None
    """The umbrella header that this was within."""


class Definition(NamedTuple):
    """A macro's state from some point of the preprocessor's output on."""

    position: int
    body: str | None
    """None if it is undefined."""
    provider: Provider


class Use(NamedTuple):
    """A macro that the project's code depends on."""

    macro: str
    file: str = ""
    line: int = 0
    """That of the #if which tests it. Without one, the macro is only named, and its last definition counts."""
    inclusion: int = 0
    """A file may be included more than once."""


@dataclass
class Directives:
    """What one pass has shown."""

    paths: set[str] = field(default_factory=set)
    """All files that were read, as the compiler spells them."""
    own_files: set[str] = field(default_factory=set)
    sites: dict[Site, None] = field(default_factory=dict)
    """In the order in which they were reached."""
    uses: dict[Use, Definition] = field(default_factory=dict)
    """Those of macros that are defined."""


@dataclass
class _Inclusion:
    """One visit of the preprocessor to a file."""

    name: str | None
    """None unless the file is the project's."""
    provider: Provider
    marks: list[tuple[int, int]] = field(default_factory=list)
    """Line numbers, each with the position in the output at which that line was still to come."""


def read_directives(text: str, own_name: Callable[[str], str | None], code_of: Callable[[str], str]) -> Directives:
    """`own_name` gives a path's name if it is the project's, and `code_of` that file's text before any edit."""
    result = Directives()
    history: dict[str, list[Definition]] = defaultdict(list)
    stack = [_Inclusion(None, Provider("", None))]
    visits = [*stack]
    next_provider = stack[0].provider
    line = counted_to = 0
    for shown in _SHOWN.finditer(text := f"\n{text}"):
        here = stack[-1]
        if shown["path"] is not None:
            result.paths.add(path := unescaped(shown["path"]))
            _follow_marker(stack, visits, shown["flag"], own_name(path), next_provider)
            line, counted_to = int(shown["line"]) - 1, shown.end()
            stack[-1].marks.append((line + 1, shown.end()))
            continue
        if here.name:
            line, counted_to = line + text.count("\n", counted_to, shown.end()), shown.end()
            here.marks.append((line + 1, shown.end()))
        if header := shown["header"]:
            next_provider = _provider_of(header, shown["bracket"], here, line)
            result.sites |= {next_provider.site: None} if here.name and next_provider.site else {}
        else:
            history[shown["defined"] or shown["undefined"]].append(
                Definition(shown.end(), shown["body"], here.provider)
            )

    own = [visit for visit in visits if visit.name]
    result.own_files = {visit.name for visit in own if visit.name}
    result.uses = dict(_uses(own, history, code_of))
    return result


def _follow_marker(
    stack: list[_Inclusion], visits: list[_Inclusion], flag: str | None, name: str | None, provider: Provider
) -> None:
    """Flag 1 enters a file, and 2 returns to one. The source itself is entered with neither."""
    if flag == "2" and len(stack) > 1:
        stack.pop()
    elif flag == "1" or (name and len(stack) == 1 and not stack[0].name):
        stack[len(stack) if flag else 0 :] = [_Inclusion(name, provider)]
        visits.append(stack[-1])


def _provider_of(header: str, bracket: str, includer: _Inclusion, line: int) -> Provider:
    if includer.name:
        return Provider(header, Site(includer.name, line, header) if header in umbrella_names() else None)
    # A name between quotes may be found only from the file that holds it.
    is_public = bracket == "<" and not is_internal(header)
    return includer.provider._replace(header=header) if is_public else includer.provider


def _uses(
    visits: list[_Inclusion], history: Mapping[str, list[Definition]], code_of: Callable[[str], str]
) -> Iterator[tuple[Use, Definition]]:
    seen: dict[str, int] = defaultdict(int)
    for visit in visits:
        assert visit.name
        seen[visit.name] += 1
        tests, names = _scan(code_of(visit.name))
        for line, tested in tests:
            position = max((position for first, position in visit.marks if first <= line), default=0)
            for macro, definition in _definitions_behind(tested, history, position).items():
                yield Use(macro, visit.name, line, seen[visit.name]), definition
        for macro in names & history.keys():
            if history[macro][-1].body is not None:
                yield Use(macro), history[macro][-1]


def _definitions_behind(
    names: frozenset[str], history: Mapping[str, list[Definition]], position: int
) -> dict[str, Definition]:
    """Those in force at a position, for some names and for the macros that those expand to."""
    found: dict[str, Definition] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        definitions = history.get(name, [])
        count = bisect_right(definitions, position, key=lambda definition: definition.position)
        if name not in found and count and (body := definitions[count - 1].body) is not None:
            found[name] = definitions[count - 1]
            pending += _NAME.findall(body)
    return found


@cache
def _scan(code: str) -> tuple[list[tuple[int, frozenset[str]]], frozenset[str]]:
    """Each conditional's line with the names in it, and all names in the file."""
    text = without_comments(code)
    tests = [
        (text.count("\n", 0, directive.start()) + 1, frozenset(_NAME.findall(directive["rest"])))
        for directive in DIRECTIVE.finditer(text)
        if directive["keyword"] in _CONDITIONALS
    ]
    return tests, frozenset(_NAME.findall(without_comments_and_strings(code)))
