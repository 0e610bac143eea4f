"""Runs the compiles of `check`, `init` and `tune`, as many at once as the machine allows."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from archbuild.analysis.store import Store
from archbuild.compilers import cxx
from archbuild.compilers.failures import OUT_OF_MEMORY, was_cut_short
from archbuild.compilers.interface import Compiler
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.machine import process, schedule
from archbuild.model.plan import Plan
from archbuild.model.records import MACROS_HEADER
from archbuild.outputs.header import render_header, write_headers

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Compiled(NamedTuple):
    """How one compile went."""

    errors: str
    """What the compiler said, if it failed."""
    seconds: float


class Progress(Protocol):
    """Shows the user how far the work is."""

    def show(self, title: str) -> None: ...

    def file_is_done(self, number: int, total: int, outcome: str) -> None: ...

    def close(self) -> None: ...


class CompilePool:
    """What the probes of all files share: a compiler, earlier results, and a bound on the compiles that run at once."""

    def __init__(self, plan: Plan, compiler: Compiler, directory: Path, progress: Progress) -> None:
        self.plan = plan
        self.compiler = compiler
        self.directory = directory
        self.store = Store(compiler)
        self.options_for_macros = self._write_headers()
        """They give a source the plan's macros and header, and are written for a host compiler."""
        self._progress = progress
        self._jobs = schedule.most_jobs(os.environ)
        # Work is spread at several levels, so the bound is on the compilers, not on the threads that wait for them.
        self._slots = threading.Semaphore(self._jobs)

    def run(self, command: Sequence[str], title: str, *, threads: int = 1, directory: Path | None = None) -> Compiled:
        with self._slots:
            self._progress.show(title)
            try:
                environ = self.compiler.environment(os.environ, threads)
                finished = process.run(command, environ, directory=directory)
            except process.NoAnswer as problem:
                raise ArchbuildError(problem.describe(command[0])) from None
        if finished.succeeded and not self.compiler.errors_despite_success(finished.output):
            return Compiled("", finished.seconds)
        # To take that for a refusal of the source would be to advise leaving a GPU out.
        if was_cut_short(finished.status, finished.output):
            raise ArchbuildError(f"The compile of {title} did not finish.\n{OUT_OF_MEMORY}")
        return Compiled(finished.output.strip() or f"status {finished.status}", finished.seconds)

    def end_progress(self) -> None:
        """Clears the terminal's last line, so that results can be printed."""
        self._progress.close()

    def threads_for(self, files: int) -> int:
        """The threads that each compile may have, when each of this many files has one compile at a time."""
        return max(1, self._jobs // max(1, files))

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Does the work for all items at once."""
        # A thread also reads results or waits for another's, and no core should be idle meanwhile.
        return self._map(work, items, threads=2 * self._jobs)

    def map_by_job(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Like `map`, but an item starts only when there is a core for it."""
        return self._map(work, items, threads=self._jobs)

    def for_each_file(
        self, work: Callable[[_Item], _Result], files: Sequence[_Item], outcome: Callable[[_Item, _Result], str]
    ) -> list[_Result]:
        """Like `map`, for a command's files. It reports each as soon as it is done."""
        numbers = count(1)
        reporting = threading.Lock()

        def work_and_report(file: _Item) -> _Result:
            result = work(file)
            with reporting:
                self._progress.file_is_done(next(numbers), len(files), outcome(file, result))
            return result

        return self.map_by_job(work_and_report, files)

    def _map(self, work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int) -> list[_Result]:
        executor = ThreadPoolExecutor(threads)
        try:
            return list(executor.map(work, items))
        finally:
            executor.shutdown(cancel_futures=True)

    def _write_headers(self) -> list[str]:
        """Their directory is named after their text, so that the commands are the same in the next run."""
        directory = self.store.directory / f"include-{fingerprint([render_header(self.plan)])}"
        write_headers(self.plan, directory)
        os.utime(directory)
        own_macros = cxx.options_for_macros(self.plan.macros_in_every_command)
        return [cxx.include_option(directory), *cxx.pre_include_options(MACROS_HEADER), *own_macros]


@contextmanager
def compile_pool(plan: Plan, compiler: Compiler, progress: Progress) -> Iterator[CompilePool]:
    with tempfile.TemporaryDirectory(prefix="archbuild-") as directory:
        pool = CompilePool(plan, compiler, Path(directory), progress)
        try:
            yield pool
        finally:
            pool.store.prune()
