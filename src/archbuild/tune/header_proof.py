"""Proves that other headers leave a source as it was: its macros, its GPU code in every image, and its host code."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.failures import is_machine_failure
from archbuild.compilers.preprocessed import read_output
from archbuild.digests import digest
from archbuild.errors import ArchbuildError
from archbuild.files import package_dir_of, text_or_nothing
from archbuild.sources.lexer import without_comments_and_strings
from archbuild.tune.directives import Definition, Use, read_directives
from archbuild.tune.edits import Editor, Edits, Site
from archbuild.tune.host_code import digest_host_code
from archbuild.tune.trials import Failed, Outputs, Trials, TrialSource, passes_in

_PTX_WITHOUT_EFFECT = re.compile(r"(?m)^\s*(?:\.loc\s|\.file\s|//|\.global \.align 1 \.b8 _Z\w+\[1\];).*\n")
"""Line numbers, comments, and the empty tags that each header of Thrust or libcu++ defines, such as thrust::seq."""
_PTX_COUNTER = re.compile(r"\$str(?:\$\d+)?|__unnamed_\d+|\$L__\w+|__cuda_local_var_\d+_\d+")


class Objection(Exception):
    """Why an edit is not proved for a source. The text is a clause."""

    def __init__(self, reason: str, needed: Mapping[Site, set[str]] | None = None) -> None:
        super().__init__(reason)
        self.needed = needed or {}
        """The headers that would bring the missing macros back."""


@dataclass
class Survey:
    """What the preprocessor shows of a source, over all of its passes."""

    files: set[str] = field(default_factory=set)
    """The real paths of all that it reads."""
    own_files: set[str] = field(default_factory=set)
    sites: dict[Site, None] = field(default_factory=dict)
    uses: dict[tuple[str, Use], Definition] = field(default_factory=dict)
    """By pass and use."""


class HeaderProof:
    """Each check raises Objection if it fails. The project's files are never touched: trials compile in a copy."""

    def __init__(self, trials: Trials, editor: Editor) -> None:
        self._trials = trials
        self._editor = editor
        self._root = editor.root
        self._results: dict[str, Any] = {}
        self._own_name = cache(self._find_own_name)
        self.text_of = cache(lambda name: text_or_nothing(str(self._root / name)))
        self.seconds: dict[str, tuple[float, float]] = {}
        """By command, what the last proved edit found a compile to take before it and after it."""

    def code_of(self, name: str) -> str:
        return without_comments_and_strings(self.text_of(name))

    def survey(self, source: TrialSource, edits: Edits) -> Survey:
        """Raises Failed if the source cannot be preprocessed."""
        key = digest("survey", source.key, repr(sorted(edits.items())))
        if key not in self._results:
            self._results[key] = self._preprocess(source, edits)
        result: Survey = self._results[key]
        return result

    def check_macros(self, source: TrialSource, edits: Edits) -> None:
        """A test of a macro may have the same outcome without it today, and another after the next upgrade."""
        before = self.survey(source, {})
        try:
            after = self.survey(source, edits)
        except Failed as failure:
            raise Objection(f"{source.name} does not compile ({_first_error(failure)})") from None
        changed = []
        for key in sorted(before.uses.keys() | after.uses.keys()):
            old, new = before.uses.get(key), after.uses.get(key)
            if (old and old.body) != (new and new.body) and key[1].file in ("", *after.own_files):
                changed.append((key[1], old))
        needed = defaultdict(set)
        for _, old in changed:
            if old and old.provider.site in edits and old.provider.site:
                needed[old.provider.site].add(old.provider.header)
        if changed:
            raise Objection(f"{changed[0][0].macro} would have another value in {source.name}", needed)

    def check_compiles(self, source: TrialSource, edits: Edits) -> None:
        """One image is enough to show that a declaration is missing, which is how most sets fail."""
        if source.command.family != "nvcc":
            self._code(source, edits, threads=1)
            return

        def compile_one_image(command: CompileCommand, _: object) -> dict[str, Any]:
            with self._trials.scratch() as directory:
                first = command.architecture_options[0].split() if command.architecture_options else []
                self._trials.run(command.for_one_image(first, str(directory / "ptx"), preprocess=False), title)
            return {}

        title = f"{source.name}, with lighter headers"
        self._stored("compiles", source, edits, compile_one_image)

    def check_code(self, source: TrialSource, edits: Edits, threads: int) -> None:
        after, before = self._code(source, edits, threads), self._code(source, {}, threads)
        for image in sorted(before["gpu"].keys() | after["gpu"].keys(), reverse=True):
            if before["gpu"].get(image) != after["gpu"].get(image):
                raise Objection(f"{source.name} would have other GPU code, in {image}")
        for old, new in zip([*before["host"], ("", "")], [*after["host"], ("", "")], strict=False):
            if old[1] != new[1]:
                raise Objection(f"{source.name} would have other host code, in {old[0] or new[0]}")
        self.seconds[source.key] = before["seconds"], after["seconds"]

    def _preprocess(self, source: TrialSource, edits: Edits) -> Survey:
        survey = Survey()
        with self._in_copy(source, edits, moves_gpu_lines=False) as (command, real), self._trials.scratch() as kept:
            self._trials.run(command.preprocessing_each_pass(kept, with_directives=True), f"{source.name}, its headers")
            for name, path in passes_in(kept, command).items():
                shown = read_directives(read_output(path), lambda each: self._own_name(real(each)), self.text_of)
                survey.files.update(real(each) for each in shown.paths if not each.startswith("<"))
                survey.own_files |= shown.own_files
                survey.sites |= shown.sites
                survey.uses |= {(name, use): definition for use, definition in shown.uses.items()}
        return survey

    def _code(self, source: TrialSource, edits: Edits, threads: int) -> dict[str, Any]:
        title = f"{source.name}, with {'lighter' if edits else 'its own'} headers"

        def compile_it(command: CompileCommand, real: Callable[[str], str]) -> dict[str, Any]:
            def is_own(path: str) -> bool:
                return self._own_name(real(path)) is not None

            with self._trials.scratch() as directory:
                listing = directory / "host.s"
                if command.family != "nvcc":
                    seconds = self._trials.run(command.for_host_listing(listing), title)
                    return {"gpu": {}, "host": digest_host_code(read_output(listing), is_own), "seconds": seconds}
                with self._trials.compiled(command, title, threads, keep=not edits) as outputs:
                    self._trials.run(command.for_host_listing(listing, outputs.host_source), title)
                    host = digest_host_code(outputs.comparable(read_output(listing)), is_own)
                    return {"gpu": _gpu_code(outputs), "host": host, "seconds": sum(s.seconds for s in outputs.steps)}

        return self._stored("code", source, edits, compile_it)

    def _stored(
        self,
        kind: str,
        source: TrialSource,
        edits: Edits,
        work: Callable[[CompileCommand, Callable[[str], str]], dict[str, Any]],
    ) -> dict[str, Any]:
        """A look at the patch is often followed by --fix, which should not compile it all again."""
        store, given = self._trials.pool.store, source.command
        key = digest(kind, store.key_of_command(given.arguments, given.directory), repr(sorted(edits.items())))
        directories = [os.path.abspath(given.directory / each) for each in given.include_directories(os.environ)]
        result = self._results.get(key) or store.get_if_files_unchanged(key, directories)
        if not result:
            try:
                with self._in_copy(source, edits, moves_gpu_lines=True) as (command, real):
                    result = {"errors": "", **work(command, real)}
            except Failed as failure:
                result = {"errors": _first_error(failure)}
            store.put_watching_files(key, result, sorted(self.survey(source, edits).files), directories)
        self._results[key] = result
        if result["errors"]:
            how = "does not compile" if edits else "does not compile as it is"
            raise Objection(f"{source.name} {how} ({result['errors']})")
        return result

    @contextmanager
    def _in_copy(
        self, source: TrialSource, edits: Edits, *, moves_gpu_lines: bool
    ) -> Iterator[tuple[CompileCommand, Callable[[str], str]]]:
        """The command that compiles the edited source, and a function from its paths to the real ones of today."""
        given = source.command
        if not edits:
            yield given, cache(lambda path: os.path.realpath(given.directory / path))
            return
        inputs = [given.directory / path for path in given.include_directories({})]
        inputs += [(self._root / name).parent for name in self.survey(source, {}).own_files]
        directories = {path.resolve() for path in inputs if path.is_dir() and self._own_name(str(path.resolve()))}
        edited = {str(self._root / site.file): site.file for site in edits}
        with self._trials.scratch() as scratch:
            top = scratch.resolve()
            self._editor.copy(edits, top, {given.directory.resolve(), *directories}, moves_gpu_lines=moves_gpu_lines)

            def moved(path: str) -> str:
                is_own = os.path.isabs(path) and self._own_name(os.path.realpath(path))
                return f"{top}{path}" if is_own else path

            @cache
            def real(path: str) -> str:
                found = os.path.realpath(command.directory / path)
                if found in edited:
                    raise Objection(f"{source.name} reads {edited[found]} by a path that a trial cannot redirect")
                return found.removeprefix(str(top))

            command = given.within_copy(top, moved)
            yield command, real

    def _find_own_name(self, path: str) -> str | None:
        """The path from the project's root, unless it is outside that or belongs to an installed package."""
        name = f"{path}/".removeprefix(f"{self._root}/")
        if name.startswith("/") or "<" in name or package_dir_of(Path(name)):
            return None
        # A conda environment within the project may hold the toolkit and the C++ library.
        if any(_is_conda_environment(self._root / directory) for directory in Path(name).parents[:-1]):
            return None
        return name.rstrip("/") or os.curdir


@cache
def _is_conda_environment(directory: Path) -> bool:
    return os.path.isdir(directory / "conda-meta")


def _gpu_code(outputs: Outputs) -> dict[str, Any]:
    """The SASS alone does not show the data that a kernel refers to. The PTX does."""
    code: dict[str, Any] = {str(image): sorted(each) for image, each in outputs.sass(with_data=False).items()}
    for architecture, _, text in outputs.ptx():
        numbers: dict[str, int] = {}
        kept = _PTX_WITHOUT_EFFECT.sub("", outputs.comparable(text))
        pieces = _PTX_COUNTER.split(kept)
        counters = [str(numbers.setdefault(name, len(numbers))) for name in _PTX_COUNTER.findall(kept)]
        code[f"compute_{architecture}"] = digest(*pieces, *counters)
    return code


def _first_error(failure: Failed) -> str:
    """Raises ArchbuildError if the fault is the machine's, since that says nothing of the headers."""
    said = str(failure)
    if is_machine_failure(said):
        raise ArchbuildError(f"A compile failed for a reason outside the source:\n{said[-500:]}")
    found = re.search(r"error\b[^:\n]*: (.*)", said)
    return (found[1] if found else said.partition("\n")[0])[:120]
