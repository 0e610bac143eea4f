"""Runs commands side by side, and holds the ratios."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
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


def run(*command: object, cwd: Path | None = None, env: Mapping[str, object] | None = None) -> Cost:
    environ = os.environ | {name: str(value) for name, value in (env or {}).items()}
    with tempfile.TemporaryFile() as log:
        timed = [sys.executable, "-S", "-c", _TIMER, *map(str, command)]
        result = subprocess.run(timed, cwd=cwd, env=environ, stdout=subprocess.PIPE, stderr=log)
        if result.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-4000:]}")
    return Cost(*map(float, result.stdout.split()))


def in_turn(rounds: int, sides: Sequence[Callable[[], Cost]]) -> list[Runs]:
    """The sides take turns, so that a slow spell of the machine falls on all of them.

    Every other round runs backwards. Otherwise a machine that drifts one way would always favour the same side.
    """
    costs: list[list[Cost]] = [[] for _ in sides]
    turns = list(zip(sides, costs, strict=True))
    for _ in range(rounds):
        for side, of_side in turns:
            of_side.append(side())
        turns.reverse()
    return [Runs(of_side) for of_side in costs]
