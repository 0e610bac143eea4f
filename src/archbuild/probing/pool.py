"""Runs the compiles of `check` and `init`, as many at once as the machine allows."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from archbuild.compilers.interface import Compiler
from archbuild.errors import ArchbuildError
from archbuild.generated.header import write_header
from archbuild.machine import process, schedule
from archbuild.model.plan import Plan

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Progress = Callable[[str, float], None]
"""Takes what is being worked on, and the fraction done."""

_MORE_THAN_ANY_MACHINE_HAS_CORES = 1024


class Compiled(NamedTuple):
    """How one compile went."""

    errors: str
    """What the compiler said, if it failed."""
    seconds: float


class CompilePool:
    """What the probes of all files share: a compiler, a folder, and a bound on the compiles that run at once."""

    def __init__(self, plan: Plan, compiler: Compiler, folder: Path, progress: Progress) -> None:
        self.plan = plan
        self.compiler = compiler
        self.folder = folder
        self._progress = progress
        self._fraction_done = 0.0
        plenty_of_work = [schedule.Load(1)] * _MORE_THAN_ANY_MACHINE_HAS_CORES
        self._jobs = schedule.for_this_machine(plenty_of_work, os.environ, own_threads=1).jobs
        # Work is spread at several levels, so the bound is on the compilers, not on the threads that wait for them.
        self._slots = threading.Semaphore(self._jobs)
        write_header(plan, folder)

    def run(self, command: Sequence[str], title: str) -> Compiled:
        with self._slots:
            self._progress(title, self._fraction_done)
            try:
                finished = process.run(command, self.compiler.environment(os.environ))
            except process.NoAnswer as problem:
                raise ArchbuildError(problem.describe(command[0])) from None
        if finished.succeeded:
            return Compiled("", finished.seconds)
        return Compiled(finished.output.strip() or f"status {finished.status}", finished.seconds)

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item], *, counted: bool = False) -> list[_Result]:
        """Does the work for all items at once. With `counted`, the progress bar follows these items."""
        items = list(items)
        threads = ThreadPoolExecutor(self._jobs)
        try:
            results = []
            for result in threads.map(work, items):
                results.append(result)
                if counted:
                    self._fraction_done = len(results) / len(items)
            return results
        finally:
            threads.shutdown(cancel_futures=True)


@contextmanager
def compile_pool(plan: Plan, compiler: Compiler, progress: Progress) -> Iterator[CompilePool]:
    with tempfile.TemporaryDirectory(prefix="archbuild-") as folder:
        yield CompilePool(plan, compiler, Path(folder), progress)
