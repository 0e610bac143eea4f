"""The one parser of compiler options.

Scanning arguments one at a time goes wrong, since a value may look like an option: in `-Xptxas -O3`, the `-O3` is not
nvcc's. So each compiler has a `Syntax`, which knows the options that take a value, and all their spellings.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.splitting import ARGUMENT_WITH_QUOTES, split_as_shell

_MAX_FILE_DEPTH = 8
"""An options file may name another, or itself."""


class Role(Enum):
    """What an option is for, whichever way a compiler spells it."""

    ARCHITECTURE = auto()
    CODE_OBJECT_VERSION = auto()
    COMPILE_ONLY = auto()
    DEFINE = auto()
    DEPENDENCIES = auto()
    """Asks for the dependency file, which lists the headers that a compile has read."""
    DEPENDENCY_FILE = auto()
    DEPENDENCY_TARGET = auto()
    DEVICE_LINK = auto()
    EITHER_SIDE = auto()
    """A switch that a host compiler and nvcc both have, such as the one for debug information."""
    HOST_COMPILER = auto()
    HOST_CPU = auto()
    INCLUDE_DIR = auto()
    INPUT = auto()
    """An argument that is no option."""
    LANGUAGE = auto()
    LANGUAGE_EXTENSION = auto()
    LINK_TIME_OPTIMISATION = auto()
    NO_RUNTIME_HEADERS = auto()
    OFFLOAD_DRIVER = auto()
    """Chooses between clang's two ways of keeping GPU code in an object, of which a link reads only one."""
    OPTIMISATION = auto()
    OPTIONS_FILE = auto()
    OUTPUT = auto()
    PRE_INCLUDE = auto()
    QUOTE_INCLUDE_DIR = auto()
    RELOCATABLE = auto()
    SIDE_OUTPUT = auto()
    """Has a compile write some file beside its result, such as its intermediate files."""
    STANDARD = auto()
    SYSTEM_INCLUDE_DIR = auto()
    TEMPLATE_STUBS = auto()
    THREADS = auto()
    TOOLCHAIN = auto()
    """Changes which headers, libraries or tools the compiler finds, so every question to it must have this too."""
    UNDEFINE = auto()
    OTHER = auto()


class Form(Enum):
    """How an option takes its value."""

    SWITCH = auto()
    """It takes none."""
    SEPARATE = auto()
    """In the next argument, or after an equals sign."""
    JOINED = auto()
    """Right after its name, or after an equals sign, but never in the next argument."""
    JOINED_OR_SEPARATE = auto()
    OPEN_NAME = auto()
    """In the next argument, and the name itself may go on, as in -Xarch_gfx90a."""


class Rule(NamedTuple):
    """Some names of options that have one role and one form."""

    role: Role
    form: Form
    names: str
    """Parted by spaces."""
    means: str = ""
    """The value that a switch stands for."""


class Option(NamedTuple):
    """One option with its value, or one input."""

    role: Role
    value: str
    arguments: tuple[str, ...]
    """As it was written: one argument, or two."""
    in_file: tuple["Option", ...] = ()
    """For an options file, what it holds."""

    @property
    def path(self) -> str:
        """The value without the double quotes that nvcc allows around a path."""
        is_quoted = len(self.value) > 1 and self.value[0] == self.value[-1] == '"'
        return self.value[1:-1] if is_quoted else self.value

    @property
    def macro_names(self) -> list[str]:
        """The macros that it defines or undefines. nvcc takes several in one option, separated by commas."""
        if self.role not in (Role.DEFINE, Role.UNDEFINE):
            return []
        return re.findall(r"(?:^|,)\s*([A-Za-z_]\w*)", self.value) or [self.value]

    def with_value(self, value: str) -> "Option":
        """The same option in the same spelling, with another value."""
        last_argument = self.arguments[-1].removesuffix(self.value) + value
        return self._replace(value=value, arguments=(*self.arguments[:-1], last_argument))

    def __str__(self) -> str:
        return " ".join(self.arguments)


class Options(NamedTuple):
    """A parsed command line, or a part of one."""

    items: tuple[Option, ...]

    @property
    def arguments(self) -> list[str]:
        return [argument for option in self.items for argument in option.arguments]

    def find(self, *roles: Role) -> list[Option]:
        """The options with these roles in order, those within options files too."""
        found = []
        for option in self.items:
            if option.role in roles:
                found.append(option)
            if option.in_file:
                found += Options(option.in_file).find(*roles)
        return found

    def last(self, role: Role) -> Option | None:
        """The one that counts, where a compiler takes the last of several."""
        found = self.find(role)
        return found[-1] if found else None

    def only(self, *roles: Role) -> "Options":
        return Options(tuple(self.find(*roles)))

    def without(self, *roles: Role) -> "Options":
        return Options(tuple(option for option in self.items if option.role not in roles))

    def without_macros(self, names: Collection[str]) -> "Options":
        """Drops the options that concern only these macros."""
        kept = [each for each in self.items if not (each.macro_names and set(each.macro_names).issubset(names))]
        return Options(tuple(kept))

    def expanded(self) -> "Options":
        """The options, with the content of each options file in that file's place."""
        items: list[Option] = []
        for option in self.items:
            items += Options(option.in_file).expanded().items if option.in_file else [option]
        return Options(tuple(items))

    def with_only_last(self, *roles: Role) -> "Options":
        """Drops each option with one of these roles that a later one overrides."""
        last = {option.role: option for option in self.items}
        return Options(tuple(each for each in self.items if each.role not in roles or each is last[each.role]))

    def with_first(self, added: "Options") -> "Options":
        """Puts an option before all others that have its role; at the end, if none has."""
        (option,) = added.items
        roles = [each.role for each in self.items]
        position = roles.index(option.role) if option.role in roles else len(roles)
        return Options((*self.items[:position], option, *self.items[position:]))

    @property
    def relocatable(self) -> bool:
        """Whether the GPU code is compiled for a later device link."""
        option = self.last(Role.RELOCATABLE)
        return option is not None and option.value == "true"

    @property
    def threads(self) -> int | None:
        option = self.last(Role.THREADS)
        return int(option.value) if option and option.value.isdecimal() else None

    @property
    def include_dirs(self) -> list[str]:
        """The include directories, in the order in which a compiler searches them."""
        options = [*self.find(Role.INCLUDE_DIR), *self.find(Role.SYSTEM_INCLUDE_DIR)]
        return [option.path for option in options]

    def renaming_include_dirs(self, rename: Callable[[str], str | None]) -> "Options":
        """Gives each include directory the name that `rename` has for it, or drops it if that is None."""
        items = []
        for option in self.items:
            if option.role not in (Role.INCLUDE_DIR, Role.SYSTEM_INCLUDE_DIR):
                items.append(option)
            elif (directory := rename(option.path)) is not None:
                items.append(option if directory == option.path else option.with_value(directory))
        return Options(tuple(items))


class Syntax:
    """The options of one kind of compiler. Any other is taken for a single argument, and passed on as it is."""

    def __init__(self, *rules: Rule, allows_space_after_letter: bool = False) -> None:
        self._rules = {name: rule for rule in rules for name in rule.names.split()}
        open_ended = (Form.JOINED, Form.JOINED_OR_SEPARATE, Form.OPEN_NAME)
        prefixes = [name for name, rule in self._rules.items() if rule.form in open_ended]
        # The longest name comes first, so that -isystem-after is not taken for -isystem.
        self._prefixes = tuple(sorted(prefixes, key=len, reverse=True))
        self._allows_space_after_letter = allows_space_after_letter

    def knows(self, name: str) -> bool:
        """Whether it has a rule for the option of exactly this name."""
        return name in self._rules or f"{name}=" in self._rules

    def parse(self, arguments: Iterable[str], directory: Path = Path()) -> Options:
        """Parses a command's arguments.

        `directory` is where the command runs, from which the path of an options file starts.
        """
        return Options(self._parse(arguments, directory, depth=0))

    def _parse(self, arguments: Iterable[str], directory: Path, depth: int) -> tuple[Option, ...]:
        options = []
        remaining = iter(arguments)
        for argument in remaining:
            option = self._next_option(argument, remaining)
            # A file that is not there is the compiler's to report. The build may also be about to write it.
            if option.role is Role.OPTIONS_FILE and depth < _MAX_FILE_DEPTH and os.path.isfile(directory / option.path):
                in_file = split_as_shell(os.fsdecode((directory / option.path).read_bytes()))
                option = option._replace(in_file=self._parse(in_file, directory, depth + 1))
            options.append(option)
        return tuple(options)

    def _next_option(self, argument: str, remaining: Iterator[str]) -> Option:
        name, equals_sign, value = argument.partition("=")
        rule = self._rules.get(name)
        if not rule and argument.startswith(self._prefixes):
            prefix = next(filter(argument.startswith, self._prefixes))
            rule = self._rules[prefix]
            if rule.form is not Form.OPEN_NAME:
                return Option(rule.role, argument.removeprefix(prefix), (argument,))
        if not rule:
            return (
                Option(Role.OTHER, "", (argument,))
                if argument.startswith("-")
                else Option(Role.INPUT, argument, (argument,))
            )

        if rule.form is Form.SWITCH:
            return Option(rule.role, rule.means, (argument,))
        if rule.form is Form.JOINED or (equals_sign and rule.form is not Form.OPEN_NAME):
            return Option(rule.role, value, (argument,))
        following = next(remaining, None)
        if following is None:
            return Option(rule.role, "", (argument,))
        return Option(rule.role, following, (argument, following))

    def split(self, text: str) -> list[str]:
        """Splits a group's `flags` that are written as one string, at each space that another option follows.

        All else is left as it is, quotes and backslashes too, since no shell is involved. One more space counts: that
        between an option and its value, where the compiler would refuse the two as one argument.
        """
        matches = list(ARGUMENT_WITH_QUOTES.finditer(text))
        starts: list[int] = []
        ends: list[int] = []
        awaits_value = False
        for match in matches:
            starts_option = bool(re.match(r"-[-A-Za-z#]", match[0]))
            if not starts or starts_option or awaits_value:
                starts.append(match.start())
                ends.append(match.end())
            else:
                ends[-1] = match.end()
            awaits_value = not awaits_value and self._needs_value_apart(match[0])
        return [text[start:end] for start, end in zip(starts, ends, strict=True)]

    def _needs_value_apart(self, argument: str) -> bool:
        rule = self._rules.get(argument)
        if not rule or rule.form in (Form.SWITCH, Form.JOINED):
            return False
        return not (self._allows_space_after_letter and rule.form is Form.JOINED_OR_SEPARATE and len(argument) == 2)
