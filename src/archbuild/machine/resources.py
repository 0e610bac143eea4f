"""The cores and memory that this process may use, which in a container are fewer than the machine's."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return path.read_text(encoding="utf-8")
    return ""


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's group and those above it, in both versions of cgroups."""
    for controllers, name in re.findall(r"(?m)^\d+:([^:]*):/(.*)$", _text(root / "proc/self/cgroup")):
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (top / folder for folder in (Path(name), *Path(name).parents))


def usable_cores(root: Path = Path("/")) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu", root):
        text = _text(group / "cpu.max") or _text(group / "cpu.cfs_quota_us") + _text(group / "cpu.cfs_period_us")
        if quota := re.match(r"([1-9]\d*)\s+([1-9]\d*)", text):
            limits.append(math.ceil(int(quota[1]) / int(quota[2])))
    return min(limits)


def usable_memory(root: Path = Path("/")) -> int | None:
    """In bytes; None where the system does not say."""
    limits = [int(free) * 1024 for free in re.findall(r"MemAvailable:\s+(\d+)", _text(root / "proc/meminfo"))]
    for group in _control_groups("memory", root):
        text = (_text(group / "memory.max") or _text(group / "memory.limit_in_bytes")).strip()
        limits += [int(text)] if text.isdigit() else []
    return min(limits, default=None)
