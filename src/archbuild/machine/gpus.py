"""The GPUs of this machine."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.gpus import Gpu, nvidia_gpu
from archbuild.machine import kfd
from archbuild.model.toolkit import Machine

TIMEOUT_SECONDS = 15


def local_gpus(platform: Platform, environ: Mapping[str, str]) -> Machine:
    if platform == "cuda":
        gpus, driver = nvidia_gpus(environ)
        return Machine(gpus=gpus, driver=driver)
    target_ids = kfd.amd_gpus(environ)
    return Machine(gpus=tuple(sorted({gpu for each in target_ids for gpu in each.members})), target_ids=target_ids)


def nvidia_gpus(environ: Mapping[str, str]) -> tuple[tuple[Gpu, ...], Release | None]:
    """The GPUs, and the newest CUDA that the driver supports. A missing, broken or silent driver has none."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("ask_driver.py"))]
    try:
        process = subprocess.Popen(
            command, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:
        return (), None
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        # A process that is stuck inside the kernel's driver may never end.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        return (), None
    numbers = [int(word) for word in output.split() if word.isdigit()]
    if not numbers:
        return (), None
    gpus = set(map(nvidia_gpu, numbers[1:])) if process.returncode == 0 else set()
    return tuple(sorted(gpus)), Release(numbers[0] // 1000, numbers[0] % 1000 // 10)
