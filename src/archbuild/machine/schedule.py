"""Chooses how many compilers run at once, and how many threads each nvcc gets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from archbuild.errors import ArchbuildError
from archbuild.machine.resources import usable_cores, usable_memory

BYTES_PER_THREAD = 2 * 2**30
"""About what one image of a heavily templated file takes."""


@dataclass(frozen=True, order=True)
class Load:
    cost: float = 0
    """An estimate of the whole compile's CPU time, in any unit."""
    parts: int = 1
    """How many threads could share it."""


@dataclass(frozen=True)
class Schedule:
    jobs: int
    threads: int


def count_in(environ: Mapping[str, str], name: str) -> int | None:
    text = environ.get(name, "").strip()
    if text and not (text.isascii() and text.isdigit()):
        raise ArchbuildError(f"{name} is '{text}'.\nSet it to a whole number, or unset it.")
    return int(text) if text else None


def for_this_machine(loads: Sequence[Load], environ: Mapping[str, str], own_threads: int | None = None) -> Schedule:
    """`own_threads` is a --threads that the project gives nvcc itself."""
    cores = usable_cores()
    threads = count_in(environ, "NVCC_THREADS") if own_threads is None else own_threads
    threads = cores if threads == 0 else threads
    if jobs := count_in(environ, "MAX_JOBS"):
        # People set MAX_JOBS to save memory, so archbuild's own threads count against it.
        return Schedule(jobs, threads) if threads else choose(loads, jobs, slots=jobs)
    memory = usable_memory()
    return choose(loads, cores, slots=max(1, memory // BYTES_PER_THREAD) if memory else cores, threads=threads)


def choose(loads: Sequence[Load], cores: int, *, slots: int, threads: int | None = None) -> Schedule:
    """The schedule that should end first, of those that never run more than `slots` threads."""
    total = sum(load.cost for load in loads)
    options = []
    for each in [threads] if threads else range(1, min(cores, slots) + 1):
        widest = sorted((min(each, load.parts) for load in loads), reverse=True)[:cores]
        running = [count for count in accumulate(widest) if count <= slots] or [each]
        longest = max((load.cost * math.ceil(load.parts / each) / load.parts for load in loads), default=0)
        duration = max(total / min(cores, running[-1]), longest)
        options.append((duration, -len(running), -each))
    # Of equals, the one with most jobs and then most threads: they also cover for a wrong estimate.
    _, jobs, each = min(options)
    return Schedule(-jobs, -each)
