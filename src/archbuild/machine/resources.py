"""This machine's CPU architecture, and the cores and memory that a build may use. A container may have less."""

import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from archbuild.machine import proc

_CPU_ALIASES = {"amd64": "x86_64", "arm64": "aarch64", "sbsa": "aarch64", "powerpc64le": "ppc64le"}


def cpu_name(text: str) -> str:
    """One name for a CPU architecture, from any of its spellings or from a triple such as "aarch64-linux-gnu"."""
    first = text.strip().casefold().partition("-")[0]
    return _CPU_ALIASES.get(first, first)


def this_cpu() -> str:
    return cpu_name(platform.machine())


def this_system() -> str:
    return platform.system()


def is_windows() -> bool:
    return sys.platform == "win32"


def usable_cores(root: Path = proc.ROOT) -> int:
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    for directory in _limit_dirs("cpu", root):
        # A limit is the microseconds of CPU time that may be used in each period. Version 1 has a file for each.
        text = proc.read_system_file(directory / "cpu.max")
        if not text:
            text = "".join(proc.read_system_file(directory / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        if match := re.match(r"(?P<quota>[1-9]\d*)\s+(?P<period>[1-9]\d*)", text):
            limits.append(math.ceil(int(match["quota"]) / int(match["period"])))
    return min(limits)


def usable_memory(root: Path = proc.ROOT) -> int | None:
    """The bytes of memory that a build may use, or None where the system does not say."""
    limits = []
    if (available := proc.available_memory(root)) is not None:
        limits.append(available)
    for directory in _limit_dirs("memory", root):
        text = proc.read_system_file(directory / "memory.max") or proc.read_system_file(
            directory / "memory.limit_in_bytes"
        )
        if text.strip().isdigit():
            limits.append(int(text))
    return min(limits, default=None)


def _limit_dirs(controller: str, root: Path) -> Iterator[Path]:
    """The directories of this process's control group and of those above it, any of which may set a limit."""
    for group in proc.control_groups(root):
        top = root / "sys/fs/cgroup"
        if controller in group.controllers:
            top /= controller
        elif group.controllers:
            continue
        for directory in (group.path, *group.path.parents):
            yield top / directory
