"""Every look at Linux's /proc, each with its reason. Where there is no /proc, each finds nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/")
_BUILD_TOOLS = ("cmake", "gmake", "make", "ninja", "ninja-build")


class Process(NamedTuple):
    """A running process."""

    arguments: tuple[str, ...]
    directory: str = ""
    """Its working directory."""
    identity: str = ""
    """Its id and its start time, since an id alone is used again."""


class ControlGroup(NamedTuple):
    """A group of processes that the kernel limits together, as it does those of a container."""

    controllers: list[str]
    """What it limits, such as "cpu". Empty in version 2 of cgroups, where one group limits everything."""
    path: Path


def read_system_file(path: Path) -> str:
    """The text of a file of the kernel's, or nothing if it is absent or this process may not read it."""
    with suppress(OSError, ValueError):
        return path.read_text(encoding="utf-8")
    return ""


def lineage() -> Iterator[Process]:
    """This process and its ancestors. CMake does not tell its scripts who started it."""
    pid = os.getpid()
    with suppress(OSError, ValueError):
        while pid:
            directory = ROOT / "proc" / str(pid)
            arguments = os.fsdecode((directory / "cmdline").read_bytes()).split("\0")
            # The program's name is in brackets, and may hold anything: https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html
            fields = (directory / "stat").read_bytes().rpartition(b")")[2].split()
            yield Process(tuple(arguments), _link(directory / "cwd"), f"{pid}-{int(fields[19])}")
            pid = int(fields[1])


def build_tool_id() -> str:
    """Names the run of ninja or make that has started this process. Neither tells a command which run it is in."""
    found = ""
    for process in lineage():
        name = os.path.basename(process.arguments[0])
        if name in _BUILD_TOOLS:
            found = process.identity
        # Recursive makes start each other, at times through a shell's -c.
        if name.startswith("ninja") or (found and name not in _BUILD_TOOLS and process.arguments[1:2] != ("-c",)):
            break
    return found


def _link(path: Path) -> str:
    with suppress(OSError):
        return os.readlink(path)
    return ""


def control_groups(root: Path) -> list[ControlGroup]:
    """The control groups of this process. Python's own count of cores ignores a container's limits."""
    rows = re.findall(r"(?m)^\d+:([^:]*):/(.*)$", read_system_file(root / "proc/self/cgroup"))
    return [ControlGroup(controllers.split(",") if controllers else [], Path(name)) for controllers, name in rows]


def available_memory(root: Path) -> int | None:
    """The bytes of memory that are free or could be freed. Python has no call for that."""
    match = re.search(r"MemAvailable:\s+(\d+)", read_system_file(root / "proc/meminfo"))
    return int(match[1]) * 1024 if match else None


def nvidia_module_is_loaded(root: Path) -> bool:
    """A container sees this even when it was not given the GPU, which is how `doctor` can tell."""
    return (root / "proc/driver/nvidia").exists()
