"""Shows what a long build is compiling. Ninja is silent until a compile ends, and pip and uv hide it altogether."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from archbuild.integrations.announce import write_to_terminal
from archbuild.wording import series
from archbuild.wrapper.compiling import command_in_progress
from archbuild.wrapper.workspace import Workspace

_QUIET_SECONDS = 3
"""A build that ends sooner shows nothing."""
_SECONDS_BETWEEN_LINES = 30


@contextmanager
def showing_progress(workspaces: Callable[[], Sequence[Workspace]]) -> Iterator[None]:
    """On a terminal, a status line is redrawn each second. Behind an installer, a line goes to its terminal at times.

    An installer redraws its own spinner, so a second live line would garble it.
    """
    stop = threading.Event()
    watcher = threading.Thread(target=_watch, args=(_Watched(workspaces), stop), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()


class _Watched:
    """The compiles that have started since this was made."""

    def __init__(self, workspaces: Callable[[], Sequence[Workspace]]) -> None:
        self._workspaces = workspaces
        self._start = time.time()
        self._earlier = sum(each.count_compiles() for each in workspaces())

    def in_words(self) -> str:
        """Empty while nothing is being compiled."""
        running: list[tuple[float, str]] = []
        started = -self._earlier
        # A compile may end, and CMake may register its directory, at any moment.
        with suppress(OSError, ValueError):
            for workspace in self._workspaces():
                started += workspace.count_compiles()
                running += filter(
                    None, map(self._compile_in, workspace.directory.glob(workspace.scratch_for("*").name))
                )
        if not running:
            return ""
        now = time.time()
        names = series((f"{name} ({now - since:.0f} s)" for since, name in sorted(running)), limit=2)
        return f"{now - self._start:.0f} s, {max(0, started - len(running))} done, compiling {names}"

    def _compile_in(self, scratch: Path) -> tuple[float, str] | None:
        with suppress(OSError, ValueError):
            command, since = command_in_progress(scratch)
            # An older directory was left by a compile that was killed.
            if since > self._start - 1:
                return since, os.path.basename(command.source or "a file")
        return None


def _watch(watched: _Watched, stop: threading.Event) -> None:
    if stop.wait(_QUIET_SECONDS):
        return
    if not sys.stdout.isatty():
        while not stop.is_set():
            text = watched.in_words()
            if text and not write_to_terminal([text]):
                return
            stop.wait(_SECONDS_BETWEEN_LINES if text else 1)
        return

    from rich.console import Console
    from rich.text import Text

    with Console(soft_wrap=True).status("", refresh_per_second=2) as status:
        while not stop.is_set():
            status.update(Text(watched.in_words(), no_wrap=True, overflow="ellipsis"))
            stop.wait(1)
