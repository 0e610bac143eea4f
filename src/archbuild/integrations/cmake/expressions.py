"""Has CMake evaluate a project's generator expressions, which it would otherwise do only after archbuild has planned.

They go through file(GENERATE) in a tiny second project, which has the same configuration, platform and compilers' names
but no targets: https://cmake.org/cmake/help/latest/command/file.html#generate
An item that needs the real targets stays undecided, and what it does then shows in the audit.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from archbuild import log
from archbuild.files import write_if_changed
from archbuild.integrations.cmake.script import command
from archbuild.machine import process

_NEEDS_REAL_TARGETS = re.compile(r"\$<(?:TARGET_|LINK_|\w+_LINK\b|COMPILE_FEATURES|INSTALL_PREFIX|SOURCE_|FILE_SET_)")
_SEPARATOR = "\x1e"
_PROJECT = """\
cmake_minimum_required(VERSION 3.25)
set(CMAKE_MODULE_PATH "${{CMAKE_SOURCE_DIR}}")
project(expressions LANGUAGES {languages})
{variables}
add_library(head INTERFACE)
file(GENERATE OUTPUT "values-$<COMPILE_LANGUAGE>" INPUT expressions TARGET head)
"""
_LANGUAGE_MODULES = {
    "CMakeDetermine{0}Compiler.cmake": (
        'set(CMAKE_{0}_COMPILER "${{CMAKE_COMMAND}}")\nset(CMAKE_{0}_COMPILER_ENV_VAR _UNUSED)\n'
        'file(WRITE "${{CMAKE_PLATFORM_INFO_DIR}}/CMake{0}Compiler.cmake" "")\n'
    ),
    "CMake{0}Information.cmake": "",
    "CMakeTest{0}Compiler.cmake": "",
}
"""With these in the place of its own, CMake enables a language without the seconds that it takes to test a compiler.

https://gitlab.kitware.com/cmake/cmake/-/blob/master/Modules/CMakeAddNewLanguage.txt
"""


class Item(NamedTuple):
    """One item of a CMake list."""

    text: str
    is_decided: bool = True
    """If not, the text is still the generator expression."""


@dataclass(frozen=True)
class Expressions:
    """CMake's value for each generator expression, by the language that is being compiled."""

    values: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def ask_cmake(
        cls,
        texts: Iterable[str],
        cmake: str,
        scratch: Path,
        languages: Sequence[str],
        variables: Mapping[str, str],
    ) -> "Expressions":
        """`variables` are those that expressions read. Without CMAKE_BUILD_TYPE, the configuration is not known."""
        items = dict.fromkeys(item for text in texts if "$<" in text for item in _split(text) if "$<" in item)
        asked = [item for item in items if not _NEEDS_REAL_TARGETS.search(item)]
        if "CMAKE_BUILD_TYPE" not in variables:
            asked = [item for item in asked if "$<CONFIG" not in item]
        if not asked or not languages:
            return cls()

        shutil.rmtree(scratch, ignore_errors=True)
        settings = "".join(command("set", name, value) for name, value in variables.items())
        write_if_changed(scratch / "CMakeLists.txt", _PROJECT.format(languages=" ".join(languages), variables=settings))
        write_if_changed(scratch / "expressions", _SEPARATOR.join([*asked, ""]))
        for language in languages:
            for name, text in _LANGUAGE_MODULES.items():
                write_if_changed(scratch / name.format(language), text.format(language))
        # Nothing is built, so any program will do for make. The user's toolchain file and generator must stay out.
        arguments = [cmake, "-S.", "-Bout", "-GUnix Makefiles", f"-DCMAKE_MAKE_PROGRAM={cmake}"]
        environ = {name: value for name, value in os.environ.items() if not name.startswith("CMAKE_")}
        succeeded = process.run(arguments, environ, directory=scratch).succeeded

        values = {}
        for language in languages if succeeded else ():
            answers = os.fsdecode((scratch / "out" / f"values-{language}").read_bytes()).split(_SEPARATOR)[:-1]
            if len(answers) == len(asked):
                values[language] = dict(zip(asked, answers, strict=True))
        log.debug("CMake has evaluated %d of %d generator expressions.", len(asked) if values else 0, len(items))
        return cls(values)

    def items(self, text: str, language: str = "") -> Iterator[Item]:
        """The items that are left of a list. The language matters only to options."""
        values = self.values.get(language) or next(iter(self.values.values()), {})
        for item in _split(text):
            if "$<" not in item:
                yield Item(item)
            elif item in values:
                yield from map(Item, _split(values[item]))
            else:
                yield Item(item, is_decided=False)


def _split(text: str) -> list[str]:
    """Splits a list at the semicolons that are outside every generator expression."""
    items = []
    start = depth = 0
    for token in re.finditer(r"\$<|>|(?<!\\);", text):
        if token[0] != ";":
            depth = depth + 1 if token[0] == "$<" else max(0, depth - 1)
        elif not depth:
            items.append(text[start : token.start()])
            start = token.end()
    return list(filter(None, [*items, text[start:]]))
