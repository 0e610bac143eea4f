"""Reads the records that cmake/describe.cmake writes, and works out which sources end up in which target."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from archbuild.files import location
from archbuild.hardware.facts import PLATFORMS, language_of
from archbuild.integrations.cmake import handover
from archbuild.integrations.cmake.expressions import Expressions
from archbuild.integrations.cmake.script import is_true, literal
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES

GPU_LANGUAGES = tuple(map(language_of, PLATFORMS))

_EVALUATED_SETTINGS = (
    *("COMPILE_FLAGS", "COMPILE_OPTIONS", "INCLUDE_DIRECTORIES"),
    *("INTERFACE_COMPILE_OPTIONS", "INTERFACE_INCLUDE_DIRECTORIES"),
)
_MAY_HOLD_EXPRESSIONS = ("links", "list", "setting", "source")
_OBJECTS_OF = "archbuild-objects-of="
_HELP_OF_MADE_UP_LISTS = (
    "CUDA architectures",
    "HIP architectures",
    "AMD GPU targets to compile for",
    "GPU targets to compile for",
)


class Variable(NamedTuple):
    """A variable that is set."""

    value: str
    help_text: str
    """That of the cache entry which holds the value. It is the one trace of who made the entry."""

    @property
    def may_be_made_up(self) -> bool:
        """Whether it is a list that CMake or HIP's package fills in by itself when the user gives none."""
        return self.help_text in _HELP_OF_MADE_UP_LISTS


@dataclass(frozen=True)
class CMakeSource:
    """One source of a target, with the properties that it has in the target's directory."""

    spelt: str
    """The absolute path by which CMake knows it."""
    path: Path
    entry: str
    """The item of the target's list that names it, which may be a generator expression. Empty in a file set."""
    in_expression: bool
    """Whether a generator expression names it."""
    is_undecided: bool
    """Whether that expression may yet leave it out."""
    language: str
    generated: bool
    compile_options: str
    compile_flags: str

    @property
    def on_gpu(self) -> bool:
        if self.language:
            return self.language in GPU_LANGUAGES
        return self.path.suffix in GPU_SUFFIXES

    @property
    def compiled(self) -> bool:
        return self.on_gpu or bool(self.language) or self.path.suffix in HOST_SUFFIXES


@dataclass(eq=False)
class CMakeTarget:
    """A library or a program of the project. It is managed if the project has called archbuild_apply() for it."""

    name: str
    type: str
    managed: bool
    source_dir: Path
    binary_dir: Path
    separable: bool
    resolves_device_symbols: bool | None
    links: list[str] = field(default_factory=list)
    interface_links: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    """Its properties, and the variables of its directory, that bear on compiles."""
    sources: list[CMakeSource] = field(default_factory=list)
    interface_sources: list[CMakeSource] = field(default_factory=list)

    @property
    def is_binary(self) -> bool:
        return self.type in ("EXECUTABLE", "MODULE_LIBRARY", "SHARED_LIBRARY")


@dataclass
class Description:
    """A CMake project, as far as it has been read when it asks."""

    source_dir: Path
    calling_dir: Path
    binary_dir: Path
    languages: list[str]
    device_link_takes_options: bool
    generator: str
    variables: dict[str, Variable] = field(default_factory=dict)
    own_variables: dict[str, str] = field(default_factory=dict)
    """Those of the project's `target-variables` that CMake has been asked for, set or not."""
    queries: list[str] = field(default_factory=list)
    targets: dict[str, CMakeTarget] = field(default_factory=dict)
    expressions: Expressions = field(default_factory=Expressions)

    @property
    def scratch(self) -> Path:
        return self.binary_dir / "archbuild"

    @property
    def managed(self) -> list[CMakeTarget]:
        return [target for target in self.targets.values() if target.managed]

    @property
    def has_several_configurations(self) -> bool:
        """Whether one build directory serves Debug, Release and the others."""
        return self.generator != "Ninja" and not self.generator.endswith("Makefiles")

    @property
    def has_installer(self) -> bool:
        """Whether it builds a Python package, and so may run under pip or uv."""
        return bool(self.value("SKBUILD") or os.environ.get(handover.VARIABLE))

    def value(self, name: str) -> str:
        return self.variables[name].value if name in self.variables else ""


def read_description(path: Path) -> Description:
    first, *records = _with_facts(list(_records(path)))
    _, source_dir, calling_dir, binary_dir, languages, policy, generator = first
    directories = Path(source_dir), Path(calling_dir), Path(binary_dir)
    cmake = Description(
        *directories, languages.split(";"), device_link_takes_options=policy == "NEW", generator=generator
    )
    for record in records:
        match record:
            case ["variable", name, value, help_text]:
                cmake.variables[name] = Variable(value, help_text)
            case ["own-variable", name, value]:
                cmake.own_variables[name] = value
            case ["query", group]:
                cmake.queries.append(group)
            case _:
                pass  # It describes a target.
    cmake.expressions = _evaluate(cmake, records)
    _read_targets(cmake, records)
    return cmake


def _read_targets(cmake: Description, records: Sequence[list[str]]) -> None:
    """A record belongs to the target before it, and a source to the list before it."""
    aliases = {record[1]: record[2] for record in records if record[0] == "alias"}
    for record in records:
        match record:
            case ["target", name, *fields]:
                target = cmake.targets[name] = _target(name, *fields)
            case ["links", own, passed_on]:
                target.links += _names_in(own, cmake.expressions, aliases)
                target.interface_links += _names_in(passed_on, cmake.expressions, aliases)
            case ["setting", name, value]:
                target.settings[name] = value
            case ["list", held_in, text]:
                sources = _SourceList(target, held_in, text, cmake.expressions)
                target.links += [aliases.get(name, name) for name in sources.object_libraries]
            case ["source", *fields]:
                sources.add(*fields)
            case _:
                pass  # It has been read already.


def _with_facts(records: list[list[str]]) -> list[list[str]]:
    """Puts what CMake has said about targets in the place of the expressions that ask, so that the rest can be decided.

    A "fact" record has such an expression and its value, and follows the records of the target that holds it.
    """
    facts: dict[str, str] = {}
    rewritten = []
    for record in reversed(records):
        if record[0] == "fact":
            facts[record[1]] = literal(record[2]).replace("\\$<SEMICOLON>", "$<SEMICOLON>")
        elif record[0] in _MAY_HOLD_EXPRESSIONS:
            rewritten.append([_answered(text, facts, record[1]) if "$<" in text else text for text in record])
        else:
            rewritten.append(record)
        if record[0] == "target":
            facts = {}
    return rewritten[::-1]


def _answered(text: str, facts: Mapping[str, str], held_in: str) -> str:
    def answer(lookup: re.Match[str]) -> str:
        # With no target named, an INTERFACE property asks about each target that uses it.
        is_about_others = held_in.startswith("INTERFACE") and "PROPERTY" in lookup[0] and "," not in lookup[0]
        return f"$<1:{facts[lookup[0]]}>" if lookup[0] in facts and not is_about_others else lookup[0]

    text = re.sub(r"\$<TARGET_OBJECTS:([^<>]+)>", rf"$<1:{_OBJECTS_OF}\1>", text).replace("$<LINK_ONLY:", "$<1:")
    return re.sub(r"\$<TARGET_\w+:[^<>]+>", answer, text)


def _evaluate(cmake: Description, records: Sequence[list[str]]) -> Expressions:
    texts = [text for record in records if record[0] in ("links", "list") for text in record[1:]]
    texts += [record[2] for record in records if record[0] == "setting" and record[1] in _EVALUATED_SETTINGS]
    texts += [text for record in records if record[0] == "source" for text in record[-2:]]
    variables = {record[1]: record[2] for record in records if record[0] == "context"}
    if cmake.has_several_configurations:
        variables.pop("CMAKE_BUILD_TYPE", None)
    languages = [language for language in GPU_LANGUAGES if language in cmake.languages]
    program = variables.pop("CMAKE_COMMAND", "")
    return Expressions.ask_cmake(texts, program, cmake.scratch / "expressions", languages, variables)


def _names_in(links: str, expressions: Expressions, aliases: Mapping[str, str]) -> list[str]:
    """What a link list names. An expression that is not decided may link all that it names."""
    items = [item.text for item in expressions.items(links)]
    names = [name for item in items for name in re.findall(r"[\w.+-]+(?:::[\w.+-]+)*", item)]
    return [aliases.get(name, name) for name in names]


def _records(path: Path) -> Iterator[list[str]]:
    """Each line has a record's kind, and then its values in hexadecimal."""
    for line in path.read_text(encoding="ascii").splitlines():
        kind, *values = line.split(" ")
        yield [kind, *(os.fsdecode(bytes.fromhex(value)) for value in values)]


def _target(
    name: str, kind: str, managed: str, source_dir: str, binary_dir: str, separable: str, resolves: str
) -> CMakeTarget:
    resolves_device_symbols = is_true(resolves) if resolves else None
    directories = Path(source_dir), Path(binary_dir)
    return CMakeTarget(name, kind, is_true(managed), *directories, is_true(separable), resolves_device_symbols)


class _SourceList:
    """A target's property that lists sources, or one of its file sets."""

    def __init__(self, target: CMakeTarget, held_in: str, text: str, expressions: Expressions) -> None:
        is_passed_on = held_in.startswith("INTERFACE")
        self._sources = target.interface_sources if is_passed_on else target.sources
        self._is_file_set = held_in.endswith("SETS")
        items = list(expressions.items(text))
        self._plain = {item.text for item in Expressions().items(text) if item.is_decided}
        self._certain = {item.text for item in items if item.is_decided}
        undecided = ";".join(item.text for item in items if not item.is_decided)
        # A comma may be part of a name, or stand between an expression's arguments.
        self._possible = {*re.split(r"[;<>:]", undecided), *re.split(r"[;<>:,]", undecided)}
        self.object_libraries = (
            [] if is_passed_on else re.findall(rf"{_OBJECTS_OF}([^;>]+)", ";".join([*self._certain, undecided]))
        )

    def add(self, written: str, spelt: str, entry: str, language: str, generated: str, *properties: str) -> None:
        """Adds a source to the target, unless a generator expression has left it out.

        `written` is the path as the list has it. `properties` are the last fields of a CMakeSource.
        """
        if written not in self._certain and written not in self._possible:
            return
        # A file that is missing can only be one that the build will make.
        unreadable = is_true(generated) or not os.path.exists(spelt)
        conditions = written not in self._plain, written not in self._certain
        entry = "" if self._is_file_set else entry
        source = CMakeSource(spelt, location(Path(spelt)), entry, *conditions, language, unreadable, *properties)
        if source.compiled:
            self._sources.append(source)


def dependencies(cmake: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The targets whose usage requirements reach this one."""
    return _reached_from(cmake, target, lambda other: other.interface_links)


def sources_of(cmake: Description, target: CMakeTarget) -> list[CMakeSource]:
    """All that the target compiles: its own sources, and those that its dependencies hand to it."""
    if target.type == "INTERFACE_LIBRARY":
        return []
    by_path = {}
    for other in dependencies(cmake, target):
        by_path.update({source.path: source for source in other.interface_sources})
    by_path.update({source.path: source for source in target.sources})
    return list(by_path.values())


def gpu_sources_of(cmake: Description, target: CMakeTarget) -> list[CMakeSource]:
    return [source for source in sources_of(cmake, target) if source.on_gpu]


def parts_of(cmake: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The target, and the static and object libraries whose code is linked into it."""

    def onward(other: CMakeTarget) -> list[str]:
        # A shared library has taken in its private dependencies. A static one leaves them to whoever links it.
        return other.interface_links if other.is_binary else other.interface_links + other.links

    return [target, *(other for other in _reached_from(cmake, target, onward) if not other.is_binary)]


def links_device_code(target: CMakeTarget) -> bool:
    """Whether CMake gives the target a device link, if there is relocatable code in it."""
    if target.resolves_device_symbols is None or target.type == "OBJECT_LIBRARY":
        return target.is_binary
    return target.resolves_device_symbols


def unlinked_parts(cmake: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The parts whose relocatable code this target's device link takes, since they have had none of their own."""
    return [part for part in parts_of(cmake, target) if part is target or not links_device_code(part)]


def _reached_from(
    cmake: Description, start: CMakeTarget, onward: Callable[[CMakeTarget], list[str]]
) -> list[CMakeTarget]:
    found: dict[CMakeTarget, None] = {}
    pending = list(start.links)
    while pending:
        # A name may be that of a library from outside the project.
        target = cmake.targets.get(pending.pop())
        if target and target is not start and target not in found:
            found[target] = None
            pending += onward(target)
    return list(found)
