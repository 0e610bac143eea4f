"""Compiles a source again, with the command in its object's record, to settle what the audit suspects.

Each compile goes through the wrapper, which keeps its result for as long as nothing that it read has changed.
"""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from archbuild import log
from archbuild.binaries.host_object import HostObject
from archbuild.compilers import cxx
from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.failures import OUT_OF_MEMORY, was_cut_short
from archbuild.compilers.listings import Listing, read_listing
from archbuild.compilers.preprocessed import Line, is_own, lines_only_in, own_lines, read_output
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.files import relative
from archbuild.hardware.images import Image
from archbuild.machine import process, schedule
from archbuild.model.records import ObjectRecord
from archbuild.wrapper.workspace import Workspace, command_of

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Recompiler:
    """Runs the extra compiles of one audit, no more of them at once than the machine can take."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.jobs = schedule.most_jobs(os.environ)
        self._slots = threading.Semaphore(self.jobs)
        self._locks: dict[Path, threading.Lock] = {}

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        with ThreadPoolExecutor(self.jobs) as executor:
            return list(executor.map(work, items))

    def run(
        self, record: ObjectRecord, name: str, derive: Callable[[CompileCommand, str], CompileCommand]
    ) -> Path | str:
        """The output of a command, or the compiler's first error. `derive` makes it of the record's, and a path."""
        directory = Path(record.directory)
        original = command_of(record)
        output = self._workspace.for_audits / f"{fingerprint([record.directory, original.output or ''])}-{name}"
        command = derive(original, relative(output, directory))
        with self._locks.setdefault(output, threading.Lock()), self._slots:
            if self._workspace.has_compiled(command, os.environ):
                return output
            log.debug("The audit compiles %s again, for %s.", command.source, name)
            output.parent.mkdir(exist_ok=True)
            script = self._workspace.prefix((), command.family)
            finished = process.run([*script, *command.arguments], os.environ, directory=directory)
        if finished.succeeded:
            return output if output.exists() else "the compiler wrote no output"
        # To take that for a refusal of the source would be to let a fault pass.
        if was_cut_short(finished.status, finished.output):
            raise ArchbuildError(f"The audit's compile of {command.source} did not finish.\n{OUT_OF_MEMORY}")
        errors = [line.strip() for line in finished.output.splitlines() if "error" in line or "fatal" in line]
        return errors[0] if errors else f"the compiler ended with status {finished.status}"


class Variants:
    """One object's source, as it would compile for other images, or with its assertions."""

    def __init__(
        self, recompiler: Recompiler, record: ObjectRecord, options: Mapping[str, Sequence[str]], foreign: Sequence[str]
    ) -> None:
        """`options` has those of each image, by its name. `foreign` has the toolkit's and the system's directories."""
        self._recompiler = recompiler
        self._record = record
        self._options = options
        self._foreign = tuple(foreign)
        self.errors: dict[Image, str] = {}
        """What the compiler said of each image that it refused."""
        self._own_lines = cache(self._read_own_lines)

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        return self._recompiler.map(work, items)

    def is_own(self, path: str) -> bool:
        return is_own(self._located(path), self._foreign)

    def lines_only_in(self, image: Image, others: Sequence[Image]) -> list[Line]:
        own, *theirs = (self._own_lines(each.machine_code) for each in (image, *others))
        return lines_only_in(own, theirs) if all(theirs) else []

    def listing_with_lines(self, image: Image, *, with_assertions: bool = False) -> Listing | None:
        text = self._text(image, with_assertions=with_assertions, preprocess=False)
        return read_listing(text, image.platform, self._located) if text else None

    def preprocessed(self, image: Image, *, with_assertions: bool = False) -> str:
        """Empty if the preprocessor refuses it."""
        return self._text(image, with_assertions=with_assertions, preprocess=True)

    def without_inlining(self) -> HostObject | None:
        output = self._recompiler.run(self._record, "not-inlined.o", CompileCommand.without_inlining)
        return HostObject.open(output) if isinstance(output, Path) else None

    def _text(self, image: Image, *, with_assertions: bool, preprocess: bool) -> str:
        name = str(image.machine_code)
        options = [*self._options.get(name, ()), *([cxx.WITH_ASSERTIONS] if with_assertions else [])]

        def derive(command: CompileCommand, output: str) -> CompileCommand:
            return command.for_one_image(options, output, preprocess=preprocess)

        file_name = f"{name.replace(':', '_')}{'_asserts' if with_assertions else ''}.{'ii' if preprocess else 's'}"
        output = self._recompiler.run(self._record, file_name, derive) if name in self._options else "it has no options"
        if isinstance(output, Path):
            return read_output(output)
        if not with_assertions:
            self.errors[image.machine_code] = output
        return ""

    def _read_own_lines(self, image: Image) -> Mapping[Line, int]:
        return own_lines(self.preprocessed(image), self._foreign, image, cache(self._located))

    def _located(self, path: str) -> str:
        """The compile ran in another directory, and may have reached the toolkit through a link."""
        return path if path.startswith("<") else os.path.realpath(os.path.join(self._record.directory, path))
