"""Reads the report that nvcc's --time, or clang's -fproc-stat-report, writes of the steps of a compile."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

HOST = "host"
HOST_COMPILER = "host compiler"
CICC = "cicc"
PTXAS = "ptxas"
UNKNOWN = "not broken down"

_ENDS_A_DEVICE_PASS = ("lld", "ld.lld", PTXAS)


class StepTime(NamedTuple):
    """One program that a compiler's driver has run."""

    tool: str
    image: str
    """The image that it worked on, or HOST."""
    seconds: float


def read_step_times(report: str, architecture_options: Sequence[str] = ()) -> list[StepTime]:
    """In the order in which they ended. clang's report names no image, so that takes its command's options."""
    steps, of_clang = [], []
    for row in csv.reader(report.splitlines()):
        match [cell.strip() for cell in row]:
            case [source, phase, *_, architecture, _, milliseconds, "ms"] if source:
                steps.append(_of_nvcc(phase, architecture, float(milliseconds) / 1000))
            case [program, _, microseconds, _, _] if microseconds.isdigit():
                of_clang.append(StepTime(re.sub(r"(\+\+)?-\d+$", "", program), UNKNOWN, int(microseconds) / 10**6))
            case _:
                pass
    return steps or _with_images(of_clang, architecture_options)


def _with_images(steps: list[StepTime], options: Sequence[str]) -> list[StepTime]:
    """clang takes the images in alphabetical order, and then the host. Relocatable code shows no end of a pass."""
    images = sorted({name for option in options for name in option.partition("=")[2].split(",")})
    if sum(step.tool in _ENDS_A_DEVICE_PASS for step in steps) != len(images):
        return steps
    named = []
    for step in steps:
        named.append(step._replace(image=images[0] if images else HOST))
        images = images[1:] if step.tool in _ENDS_A_DEVICE_PASS else images
    return named


def _of_nvcc(phase: str, architecture: str, seconds: float) -> StepTime:
    """nvcc names an architecture for the host's steps too, and `compute_80` for the cicc that leads to `sm_80`."""
    image = architecture.replace("compute_", "sm_") or HOST
    if "(preprocessing" in phase:
        return StepTime("preprocessor", image, seconds)
    if "(compiling" in phase:
        return StepTime(HOST_COMPILER, HOST, seconds)
    return StepTime(phase, HOST if phase == "cudafe++" else image, seconds)
