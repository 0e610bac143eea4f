"""Spreads the reading of fatbins over the cores. It is pure Python, so that takes processes."""

import gc
import io
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from archbuild.binaries.bounded import Packed, Window
from archbuild.binaries.contents import Entry, Fatbin
from archbuild.errors import ArchbuildError

if TYPE_CHECKING:
    from concurrent.futures import Future, ProcessPoolExecutor

_Result = TypeVar("_Result")

_WORTH_A_POOL = 2 * 2**20
"""Fewer bytes than these are read in less time than it takes to start Python."""
_BYTES_WAITING = 16 * 2**20
"""For each worker. A job holds its fatbin's bytes, and the other workers need enough to get past a slow one."""


class Workers:
    """A pool that starts with the first large binary, and ends with `close`."""

    def __init__(self, count: int = 1) -> None:
        # Windows takes no more than 61, and one process could not feed that many anyway.
        self._count = min(count, 32)
        self._pool: ProcessPoolExecutor | None = None

    def map(self, work: Callable[[Fatbin], _Result], fatbins: Sequence[Fatbin]) -> Iterator[_Result]:
        """Gives the results in order. `work` and its results must be fit for pickle."""
        if self._count < 2 or len(fatbins) < 2 or sum(map(_size_of, fatbins)) < _WORTH_A_POOL:
            return map(work, fatbins)
        return self._in_parallel(work, fatbins)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _in_parallel(self, work: Callable[[Fatbin], _Result], fatbins: Sequence[Fatbin]) -> Iterator[_Result]:
        from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
        from multiprocessing import get_context

        # A fork would copy the locks of the progress bar's thread.
        self._pool = self._pool or ProcessPoolExecutor(self._count, get_context("spawn"), _start_worker)
        pending: deque[tuple[Future[_Result], int]] = deque()
        waiting = 0
        try:
            for fatbin in fatbins:
                while waiting > _BYTES_WAITING * self._count:
                    job, size = pending.popleft()
                    waiting -= size
                    yield job.result()
                pending.append((self._pool.submit(work, _in_memory(fatbin)), size := _size_of(fatbin)))
                waiting += size
            while pending:
                yield pending.popleft()[0].result()
        except BrokenProcessPool:
            fix = "If memory ran out, set MAX_JOBS to fewer processes."
            raise ArchbuildError(f"A process that reads GPU code was killed.\n{fix}") from None


def _size_of(fatbin: Fatbin) -> int:
    return sum(entry.size for entry in fatbin.entries)


def _start_worker() -> None:
    # Ctrl-C is for the main process to report.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Reading makes many small objects and no cycles.
    gc.set_threshold(100_000)


def _in_memory(fatbin: Fatbin) -> Fatbin:
    """A copy that needs no open file."""

    @cache
    def copied(window: Window) -> Window:
        return Window(io.BytesIO(window.read(0, window.size)), 0, window.size)

    def moved(entry: Entry) -> Entry:
        payload = entry.payload
        if not payload:
            return entry
        if isinstance(holder := payload.holder, Packed):
            return replace(entry, payload=replace(payload, holder=replace(holder, window=copied(holder.window))))
        own = copied(holder.part(payload.offset, payload.size, "an image"))
        return replace(entry, payload=replace(payload, holder=own, offset=0))

    return replace(fatbin, entries=tuple(map(moved, fatbin.entries)), extent=None)
