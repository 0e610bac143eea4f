"""Runs commands side by side, and holds the ratios."""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Cost:
    """What one run of a command took."""

    seconds: float
    cpu_seconds: float
    mebibytes: float
    """The peak of the largest process."""


@dataclass(frozen=True)
class Runs:
    """Several runs of one command."""

    costs: Sequence[Cost]

    @property
    def seconds(self) -> list[float]:
        return [cost.seconds for cost in self.costs]

    @property
    def cpu_seconds(self) -> list[float]:
        return [cost.cpu_seconds for cost in self.costs]

    @property
    def mebibytes(self) -> list[float]:
        return [cost.mebibytes for cost in self.costs]


@dataclass(frozen=True)
class Row:
    """The figures of some runs, beside a peer's from the same sitting. The ratio is that of their medians."""

    measure: str
    against: str
    ours: Sequence[float]
    theirs: Sequence[float]
    unit: str = "s"
    goal: float | None = None

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.theirs)

    def __str__(self) -> str:
        verdict = f"{self.goal:g}: {'met' if self.ratio <= self.goal else '**missed**'}" if self.goal else ""
        figures = map(self._with_spread, (self.ours, self.theirs))
        return f"| {' | '.join([self.measure, self.against, *figures, f'{self.ratio:.3g}', verdict])} |"

    def _with_spread(self, values: Sequence[float]) -> str:
        least, middle, most = map(_rounded, (min(values), median(values), max(values)))
        return f"{middle} {self.unit}" if least == most else f"{middle} {self.unit} ({least} to {most})"


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"


# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
_TIMER = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""
HEADING = "| Measure | Against | archbuild | Other | Ratio | Goal: at most |\n|---|---|---|---|---|---|"


_SLICE_SECONDS = 0.5


class Job:
    """A command, in a session of its own so that all of its processes can be found."""

    def __init__(self, *command: object, cwd: Path | None = None, env: Mapping[str, object] | None = None) -> None:
        self._command = command
        self._cwd = cwd
        self._environ = os.environ | {name: str(value) for name, value in (env or {}).items()}
        self._process: subprocess.Popen[bytes] | None = None
        self._seconds_stopped = 0.0
        self._stopped_at = 0.0

    def advance(self, seconds: float | None) -> Cost | None:
        """Lets it run for so long, and gives its cost if it has ended."""
        if self._process:
            self._signal(signal.SIGCONT)
            self._seconds_stopped += time.perf_counter() - self._stopped_at
        else:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            timed = [sys.executable, "-S", "-c", _TIMER, *map(str, self._command)]
            self._process = subprocess.Popen(
                timed,
                cwd=self._cwd,
                env=self._environ,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,
            )
            atexit.register(self._signal, signal.SIGKILL)
        try:
            figures, _ = self._process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            self._stopped_at = time.perf_counter()
            # A process may start another while the first signals are sent.
            for _ in range(2):
                self._signal(signal.SIGSTOP)
            return None
        atexit.unregister(self._signal)
        with self._log:
            if self._process.returncode:
                self._log.seek(0)
                sys.exit(f"{self._command} failed:\n{self._log.read().decode(errors='replace')[-4000:]}")
        wall, cpu, memory = map(float, figures.split())
        return Cost(wall - self._seconds_stopped, cpu, memory)

    def finish(self) -> Cost:
        cost = self.advance(None)
        assert cost
        return cost

    def _signal(self, number: int) -> None:
        """Ninja gives each compile a process group of its own, so one signal would not reach them all."""
        assert self._process
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError):
                # The timer goes on, so that it notes the end at once.
                if pid != self._process.pid and os.getsid(pid) == self._process.pid:
                    os.kill(pid, number)


def run(*command: object, cwd: Path | None = None, env: Mapping[str, object] | None = None) -> Cost:
    return Job(*command, cwd=cwd, env=env).finish()


def interleaved(rounds: int, sides: Sequence[Callable[[], Job]]) -> list[Runs]:
    """Runs long commands in slices of half a second. Each has the whole machine in its slice, and the others stop.

    A shared machine's speed drifts by a fifth within minutes, which would hide a difference of a few percent between
    whole runs.
    """
    costs: list[list[Cost]] = [[] for _ in sides]
    for _ in range(rounds):
        running = {number: side() for number, side in enumerate(sides)}
        while running:
            for number, job in list(running.items()):
                if cost := job.advance(_SLICE_SECONDS):
                    costs[number].append(cost)
                    del running[number]
    return [Runs(of_side) for of_side in costs]


def in_turn(rounds: int, sides: Sequence[Callable[[], Cost]]) -> list[Runs]:
    """The sides alternate, so that a slow spell of the machine falls on all of them.

    Every other round runs backwards. Otherwise a machine that drifts one way would always favour the same side.
    """
    costs: list[list[Cost]] = [[] for _ in sides]
    turns = list(zip(sides, costs, strict=True))
    for _ in range(rounds):
        for side, of_side in turns:
            of_side.append(side())
        turns.reverse()
    return [Runs(of_side) for of_side in costs]
