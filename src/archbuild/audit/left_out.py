"""Finds calls of code that the plan has left out. A module with one links, and then cannot be imported.

A symbol that no library supplies raises the suspicion. The compiler settles it, by compiling the host code of the files
that were left out. Their text only says which files to try first.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from archbuild.audit.promises import LeftOut
from archbuild.audit.recompiling import Recompiler
from archbuild.binaries.host_object import HostObject, Symbol
from archbuild.binaries.mangling import is_surely_a_function, last_name, plain_name, unversioned
from archbuild.binaries.shared_library import SharedLibrary
from archbuild.compilers import cxx
from archbuild.compilers.commands import CompileCommand
from archbuild.digests import fingerprint
from archbuild.errors import CheckFailed
from archbuild.files import package_dir_of, relative, text_or_nothing
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.records import ObjectRecord
from archbuild.planning.not_built import way_to_build
from archbuild.wording import agree, lines, series, some_files

_MAKES_A_MODULE = frozenset({"PYBIND11_MODULE", "NB_MODULE", "PyMODINIT_FUNC"})
_ENOUGH_FOR_A_MESSAGE = 8
"""Once the build is sure to fail, no more files than this are compiled to name the other symbols."""


class Stub(NamedTuple):
    """A function to define in the place of a left-out file's."""

    symbol: str
    message: str
    is_hidden: bool


class _Definitions(NamedTuple):
    """What one left-out file would have offered to the others. Thrust's and CUB's namespaces are unversioned."""

    functions: Mapping[str, Symbol] = {}
    data: Collection[str] = ()
    failure: str = ""
    """Why that is not known."""

    def has(self, symbol: str) -> bool:
        return unversioned(symbol) in self.functions or unversioned(symbol) in self.data


class LeftOutSymbols:
    """Tells which left-out files define a symbol, for one binary."""

    def __init__(
        self, files: Sequence[LeftOut], records: Sequence[ObjectRecord], recompiler: Recompiler | None, root: Path
    ) -> None:
        """`records` are those of the binary's objects. They lend their commands."""
        self._files = files
        self._records = records
        self._recompiler = recompiler
        self._root = root
        self._names_in = cache(lambda path: frozenset(re.findall(r"\w+", text_or_nothing(path))))
        self._definitions: dict[str, _Definitions] = {}

    def check(self, binary: Path, library_dirs: Sequence[str], own_files: Collection[str]) -> Iterator[Diagnostic]:
        """`own_files` names the binary's own sources, of which one may have held Python's entry point."""
        library = SharedLibrary.open(binary)
        if not library:
            return
        unsupplied = [symbol for symbol in library.undefined() if not library.is_supplied(symbol, library_dirs)]
        suspects = self._suspects_for(unsupplied)
        entry_point = f"PyInit_{binary.name.partition('.')[0]}"
        if not library.defines(entry_point):
            own = [file for file in self._files if file.name in own_files]
            suspects[entry_point] = self._mentioning(own, {entry_point, *_MAKES_A_MODULE})

        owners, failures = self._settle(suspects)
        if holders := owners.pop(entry_point, None):
            fix = "Move the module's definition to a file that is always built"
            yield _dropped(f"Python starts {binary.name} by {entry_point}", holders, fix)
        yield from _report_calls(binary, owners)
        if not owners and not holders:
            yield from _report_unsettled(binary, suspects, failures)

    def stubs_for(self, binary: Path, library_dirs: Sequence[str], own_files: Collection[str]) -> list[Stub]:
        """For a binary that was linked with its symbols unresolved. Raises CheckFailed for one that cannot be stubbed.

        An inline function or a template gets a stub only if it is missed, since any file may have a real copy.
        """
        library = SharedLibrary(binary)
        own = [file for file in self._files if file.stub_message and file.name in own_files]
        self._compile(own)
        stubs = {}
        for file in own:
            for symbol in self._definitions[file.name].functions.values():
                # Python could not catch what an entry point throws.
                if not (symbol.is_weak or symbol.name.startswith("PyInit_") or library.defines(symbol.name)):
                    stubs[symbol.name] = Stub(symbol.name, file.stub_message, symbol.is_hidden)
        stubs = {name: stub for name, stub in stubs.items() if not library.is_supplied(name, library_dirs)}

        unsupplied = [name for name in library.undefined() if not library.is_supplied(name, library_dirs)]
        owners, failures = self._settle(self._suspects_for(unsupplied), in_full=True)
        called = library.called() if failures else set()
        for name, files in owners.items():
            if not (owner := next((file for file in files if file.stub_message), None)):
                continue
            definitions = self._definitions[owner.name]
            function = definitions.functions.get(unversioned(name))
            if not function and not (definitions.failure and (name in called or is_surely_a_function(name))):
                raise CheckFailed(_not_a_function(binary, name, owner, definitions.failure))
            stubs[name] = Stub(name, owner.stub_message, is_hidden=not function or function.is_hidden)
        return sorted(stubs.values())

    def _suspects_for(self, symbols: Sequence[str]) -> dict[str, list[LeftOut]]:
        """For each symbol, the files that may define it, the likeliest first.

        A name may be pasted together, so that is every file, unless an installed header declares the name too. Such a
        symbol is usually a library's that only the user's machine has, as the driver's are.
        """
        of_libraries = self._in_installed_headers(set(map(last_name, symbols)))
        suspects = {}
        for symbol in symbols:
            name = last_name(symbol)
            likely = self._mentioning(self._files, {name})
            suspects[symbol] = likely if name in of_libraries else _once([*likely, *self._files])
        return suspects

    def _mentioning(self, files: Sequence[LeftOut], names: set[str]) -> list[LeftOut]:
        in_itself = [file for file in files if not names.isdisjoint(self._names_in(file.path))]
        in_a_header = [file for file in files if any(names & self._names_in(path) for path in file.headers)]
        return _once([*in_itself, *in_a_header])

    def _in_installed_headers(self, names: set[str]) -> set[str]:
        found: set[str] = set()
        read = {os.path.join(record.directory, path) for record in self._records for path in record.files}
        for path in map(Path, map(os.path.realpath, sorted(read) if names else ())):
            if not path.is_relative_to(self._root) or package_dir_of(path.relative_to(self._root)):
                text = text_or_nothing(str(path))
                found.update(name for name in names - found if name in text and name in self._names_in(str(path)))
            if found == names:
                break
        return found

    def _settle(
        self, suspects: dict[str, list[LeftOut]], *, in_full: bool = False
    ) -> tuple[dict[str, list[LeftOut]], dict[str, str]]:
        """Returns the files that define each symbol, and by name those that did not compile, with what was said."""
        owners: dict[str, list[LeftOut]] = defaultdict(list)
        failures: dict[str, str] = {}
        tried: set[str] = set()
        jobs = self._recompiler.jobs if self._recompiler else 1
        while in_full or not (owners and len(tried) >= _ENOUGH_FOR_A_MESSAGE):
            pending = [file for symbol, files in suspects.items() if symbol not in owners for file in files]
            batch = _once([file for file in pending if file.name not in tried])[:jobs]
            if not batch:
                break
            tried.update(file.name for file in batch)
            self._compile(batch)
            for file in batch:
                for symbol in filter(self._definitions[file.name].has, suspects):
                    owners[symbol].append(file)
                if failure := self._definitions[file.name].failure:
                    failures[file.name] = failure
        # Where the compiler cannot tell, as when it is too old for the file, the file's own text must do.
        for symbol, files in suspects.items():
            names = {last_name(symbol), *(_MAKES_A_MODULE if symbol.startswith("PyInit_") else ())}
            naming = [file for file in files if file.name in failures and names & self._names_in(file.path)]
            if symbol not in owners and naming:
                owners[symbol] = naming
        return dict(owners), failures

    def _compile(self, files: Sequence[LeftOut]) -> None:
        new = [file for file in files if file.name not in self._definitions]
        with ThreadPoolExecutor(self._recompiler.jobs if self._recompiler else 1) as executor:
            self._definitions.update(zip((file.name for file in new), executor.map(self._defined_by, new), strict=True))

    def _defined_by(self, file: LeftOut) -> _Definitions:
        """The object is kept for the next build."""
        alike = [record for record in self._records if (record.family != "host") == file.on_gpu]
        if not alike or not self._recompiler:
            return _Definitions(failure="no command is known for it")
        lender = max(alike, key=lambda record: len(os.path.commonpath([record.source, file.path])))
        source = cxx.source_argument(relative(file.path, Path(lender.directory)))

        def derive(command: CompileCommand, output: str) -> CompileCommand:
            return command.with_architectures([]).on_source(source, output, file.options)

        output = self._recompiler.run(lender, f"{fingerprint([file.path])}.o", derive)
        if isinstance(output, str):
            return _Definitions(failure=output)
        host = HostObject.open(output)
        if not host:
            return _Definitions()
        # It is compiled for another list than its callers, which Thrust and CUB put into symbols.
        offered = {
            unversioned(symbol.name): symbol for symbol in host.symbols if symbol.section and not symbol.is_local
        }
        functions = {name: symbol for name, symbol in offered.items() if host.is_code(symbol.section)}
        return _Definitions(functions, offered.keys() - functions.keys())


def _once(files: Sequence[LeftOut]) -> list[LeftOut]:
    return list({file.name: file for file in files}.values())


def _report_calls(binary: Path, owners: dict[str, list[LeftOut]]) -> Iterator[Diagnostic]:
    symbols_by_files = defaultdict(list)
    for symbol in sorted(owners):
        symbols_by_files[tuple(file.name for file in owners[symbol])].append(symbol)
    for symbols in symbols_by_files.values():
        files = owners[symbols[0]]
        macros = dict.fromkeys(macro for file in files for macro in file.macros)
        fix = "Do without it"
        if len(macros) == 1:
            fix = f"Put each use under `#ifdef {next(iter(macros))}`"
        elif macros:
            fix = f"Put each use under an #ifdef of its file's macro ({series(macros, limit=4)})"
        yield _dropped(f"{binary.name} refers to {_shown(symbols)}", files, f'{fix}, or set if-empty = "stub"')


def _report_unsettled(
    binary: Path, suspects: dict[str, list[LeftOut]], failures: dict[str, str]
) -> Iterator[Diagnostic]:
    symbols = [symbol for symbol, files in suspects.items() if any(file.name in failures for file in files)]
    if symbols:
        name, reason = next(iter(failures.items()))
        yield Diagnostic(
            "dropped-but-called",
            "warning",
            f"{binary.name} needs {_shown(symbols)}, which none of its libraries supplies.",
            tuple(failures),
            cost=f"{name} is left out and may define it. It could not be compiled to find out: {reason}",
            fix="Put each use under the #ifdef of that file's macro. If another library supplies it, link that one.",
        )


def _not_a_function(binary: Path, symbol: str, file: LeftOut, failure: str) -> str:
    what = f"may be data, and the file could not be compiled to find out: {failure}" if failure else "is data."
    return lines(
        f"{binary.name} refers to {_shown([symbol])}, from {file.name}, which is not built.",
        f'if-empty = "stub" can only stand in for functions, and that symbol {what}',
        f"Define it in a file that is always built, or put each use under `#ifdef {next(iter(file.macros))}`.",
    )


def _shown(symbols: Sequence[str]) -> str:
    names = [symbol if plain_name(symbol) == symbol else f"{plain_name(symbol)} ({symbol})" for symbol in symbols]
    return series(names, limit=4)


def _dropped(use: str, files: Sequence[LeftOut], fix: str) -> Diagnostic:
    count = len(files)
    names = tuple(file.name for file in files)
    return Diagnostic(
        "dropped-but-called",
        "error",
        f"{use}, from {some_files(names)}, which {agree(count, 'is', 'are')} not built.",
        names,
        cost="It would fail to load, or stop the program at that call.",
        fix=f"{fix}, or {way_to_build(any(file.lacks_toolkit for file in files))}.",
    )
