"""Chooses how many compilers run at once, and how many threads each nvcc gets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from archbuild import log
from archbuild.machine.environment import count_in
from archbuild.machine.resources import usable_cores, usable_memory

BYTES_PER_THREAD = 2 * 2**30
"""About what one image of a heavily templated file takes."""


@dataclass(frozen=True, order=True)
class Load:
    """How much work one compile is."""

    cost: float = 0
    """An estimate of the whole compile's CPU time, in any unit."""
    parts: int = 1
    """How many threads could share it. nvcc can give each image a thread."""
    is_light: bool = False
    """Whether it reads no large library of templates, with which one line of a source can take minutes."""


@dataclass(frozen=True)
class Schedule:
    """The compilers that run at once, and the threads that each may use."""

    jobs: int
    threads: int


def for_this_machine(
    loads: Sequence[Load],
    environ: Mapping[str, str],
    *,
    own_threads: int | None = None,
    most_jobs: int | None = None,
) -> Schedule:
    """Chooses a schedule within this machine's cores and memory, and the user's limits.

    `own_threads` is a number that the project gives nvcc itself, and `most_jobs` the build system's own limit.
    """
    cores = usable_cores()
    threads = count_in(environ, "NVCC_THREADS") if own_threads is None else own_threads
    if threads == 0:
        threads = cores  # As nvcc takes it.
    limit = min(filter(None, (count_in(environ, "MAX_JOBS"), most_jobs)), default=None)

    if limit and threads:
        chosen = Schedule(limit, threads)
        reason = "both were asked for"
    else:
        # People limit the jobs to save memory, so archbuild's own threads count against the limit.
        slots = limit or _threads_that_fit() or cores
        chosen = choose(loads, limit or cores, slots=slots, threads=threads)
        reason = f"a limit of {limit} was asked for" if limit else f"there are {cores} cores, and memory for {slots}"
    log.debug("Jobs: %d, with at most %d threads each, since %s.", chosen.jobs, chosen.threads, reason)
    return chosen


def _threads_that_fit() -> int | None:
    memory = usable_memory()
    return max(1, memory // BYTES_PER_THREAD) if memory else None


def choose(loads: Sequence[Load], cores: int, *, slots: int, threads: int | None = None) -> Schedule:
    """The schedule that should end first, of those that never run more than `slots` threads."""
    most_threads = cores
    longest = max(loads, default=Load())
    # A file's images may take very different times. With a few more threads than cores, the slow ones start early and
    # share the cores, where the last of them would otherwise run alone. That pays only if the build waits for the file.
    if longest.cost * cores > sum(load.cost for load in loads):
        most_threads = max(cores, min(2 * cores, longest.parts))
    elif _fill_the_cores_anyway(loads, cores) or _would_delay_single_threads(loads, cores):
        most_threads = 1
    thread_counts = [threads] if threads else list(range(1, min(most_threads, slots) + 1))
    durations = dict(_estimate(loads, cores, slots, count) for count in thread_counts)
    # Of equals, the one with most jobs and then most threads: they also cover for a wrong estimate.
    return min(durations, key=lambda schedule: (durations[schedule], -schedule.jobs, -schedule.threads))


def _fill_the_cores_anyway(loads: Sequence[Load], cores: int) -> bool:
    """Whether there are so many light compiles that threads could only crowd each other, which costs CPU time."""
    share_of_one_core = sum(load.cost for load in loads) / cores
    return all(load.is_light and 0 < load.cost <= share_of_one_core / 2 for load in loads)


def _would_delay_single_threads(loads: Sequence[Load], cores: int) -> bool:
    """Whether much of the work cannot be split. Other files' threads would slow it, and it would then run on alone."""
    unsplittable = sum(load.cost for load in loads if load.parts == 1)
    return len(loads) >= 2 * cores and unsplittable > sum(load.cost for load in loads) / 3


def _estimate(loads: Sequence[Load], cores: int, slots: int, threads: int) -> tuple[Schedule, float]:
    """The schedule with as many jobs as fit beside this many threads, and how long it should take."""
    # At worst, the compiles that use the most threads all run at once.
    widths = sorted((min(threads, load.parts) for load in loads), reverse=True)[:cores]
    threads_by_jobs = [total for total in accumulate(widths) if total <= slots] or [threads]
    busy_cores = min(cores, threads_by_jobs[-1])

    # A build takes as long as all work spread over the cores, or as its longest compile, whichever is more.
    duration = sum(load.cost for load in loads) / busy_cores
    for load in loads:
        rounds = math.ceil(load.parts / threads)
        duration = max(duration, load.cost * rounds / load.parts)
    return Schedule(len(threads_by_jobs), threads), duration


def most_jobs(environ: Mapping[str, str]) -> int:
    """How many compiles of one thread may run at once, when there is more work than any machine has cores."""
    return for_this_machine([Load(1)] * 1024, environ, own_threads=1).jobs
