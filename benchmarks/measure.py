"""Runs commands side by side, and holds the ratios."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, order=True)
class Cost:
    """What one run of a command took."""

    seconds: float
    cpu_seconds: float
    mebibytes: float
    """The peak of the largest process."""


@dataclass(frozen=True)
class Row:
    """One figure, beside a peer's from the same run."""

    measure: str
    against: str
    ours: float
    theirs: float
    unit: str = "s"
    goal: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def __str__(self) -> str:
        verdict = f"{self.goal:g}: {'met' if self.ratio <= self.goal else '**missed**'}" if self.goal else ""
        figures = (
            f"{value:.3g} {self.unit}" if value < 1000 else f"{value:.0f} {self.unit}"
            for value in (self.ours, self.theirs)
        )
        return f"| {' | '.join([self.measure, self.against, *figures, f'{self.ratio:.3g}', verdict])} |"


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


def best_of(rounds: int, sides: Sequence[Callable[[], Cost]]) -> list[Cost]:
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    return [min(costs) for costs in zip(*([side() for side in sides] for _ in range(rounds)), strict=True)]
