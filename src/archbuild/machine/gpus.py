"""The GPUs of this machine, from NVIDIA's driver and AMD's KFD topology, and why one cannot be used from here."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from archbuild import log
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.gpus import nvidia_gpu
from archbuild.hardware.images import AMD_MODES, AmdImage
from archbuild.machine import proc, process
from archbuild.machine.proc import read_system_file
from archbuild.model.build import Machine
from archbuild.model.diagnostic import Diagnostic

TIMEOUT_SECONDS = 15

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_SRAM_ECC_CAPABILITY = 1 << 26

_NVIDIA_PCI_VENDOR = "0x10de"
_PCI_DISPLAY_CLASS = "0x03"


def local_gpus(platform: Platform, environ: Mapping[str, str]) -> Machine:
    """The machine, as far as the platform's GPUs and driver go."""
    match platform:
        case "cuda":
            machine = _ask_nvidia_driver(environ)
        case "hip":
            target_ids = amd_gpus(environ)
            gpus = {gpu for target_id in target_ids for gpu in target_id.members}
            machine = Machine(gpus=tuple(sorted(gpus)), target_ids=target_ids)
    log.debug("This machine's GPUs for %s: %s.", platform, ", ".join(map(str, machine.gpus)) or "none")
    return machine


def _ask_nvidia_driver(environ: Mapping[str, str]) -> Machine:
    """A driver that is missing, broken or silent has no GPUs."""
    # The script needs nothing of the environment's, and starts sooner without it.
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("ask_driver.py"))]
    try:
        finished = process.run(command, environ, TIMEOUT_SECONDS)
    except process.NoAnswer as problem:
        log.debug("%s", problem.describe("NVIDIA's driver"))
        return Machine()
    numbers = [int(line) for line in finished.output.splitlines() if line.isdigit()]
    if not numbers:
        return Machine()
    version, *capabilities = numbers
    driver_release = Release.from_cuda_number(version)
    if not finished.succeeded:
        return Machine(driver_release=driver_release)
    return Machine(gpus=tuple(sorted(set(map(nvidia_gpu, capabilities)))), driver_release=driver_release)


def amd_gpus(environ: Mapping[str, str]) -> tuple[AmdImage, ...]:
    """Each GPU as a process started from here would see it: its GPU target, with the modes that it runs in."""
    nodes = sorted(TOPOLOGY.glob("[0-9]*"), key=lambda path: (len(path.name), path.name))
    gpus = [gpu for node in nodes if (gpu := _gpu_of_kfd_node(node, environ))]
    # The lower runtime hides GPUs first, and HIP then numbers those that are left.
    for_hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
    for variable in ("ROCR_VISIBLE_DEVICES", for_hip):
        if variable in environ:
            gpus = _visible(gpus, environ[variable])
    return tuple(dict.fromkeys(gpus))


def _gpu_of_kfd_node(node: Path, environ: Mapping[str, str]) -> AmdImage | None:
    """None for a CPU's node, and for one that a container is denied because it was not given that GPU."""
    properties = dict(re.findall(r"(\w+) (\d+)", read_system_file(node / "properties")))
    version = int(properties.get("gfx_target_version", 0))
    if not version:
        return None
    gpu_target = _overridden(node, environ) or _gfx_name(version // 10000, version // 100 % 100, version % 100)
    switched_on = {
        "sramecc": bool(int(properties.get("capability", 0)) & _SRAM_ECC_CAPABILITY),
        "xnack": environ.get("HSA_XNACK") == "1",
    }
    modes = [f"{mode}+" if switched_on[mode] else f"{mode}-" for mode in AMD_MODES.get(gpu_target, ())]
    return AmdImage(gpu_target, tuple(modes))


def _overridden(node: Path, environ: Mapping[str, str]) -> str | None:
    """Users make the runtime take an unsupported GPU for a similar one. It then loads that one's code alone."""
    for name in (f"{_OVERRIDE}_{node.name}", _OVERRIDE):
        if text := environ.get(name, "").strip():
            match = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", text)
            if not match:
                raise ArchbuildError(
                    f"{name} is '{text}'.\nWrite it like 10.3.0, which stands for gfx1030, or unset it."
                )
            gpu_target = _gfx_name(*map(int, match.groups()))
            log.debug("The GPU of node %s counts as %s, since %s is %s.", node.name, gpu_target, name, text)
            return gpu_target
    return None


def _gfx_name(major: int, minor: int, stepping: int) -> str:
    """The last two parts are one hexadecimal digit each: 9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{stepping:x}"


def _visible(gpus: list[AmdImage], choice: str) -> list[AmdImage]:
    # GPUs that are chosen by UUID, as in "GPU-1a2b", are all kept.
    if "GPU" in choice:
        return gpus
    indices = [index.strip() for index in choice.split(",")]
    return [gpu for number, gpu in enumerate(gpus) if str(number) in indices]


def access_problems(nvidia: Machine, environ: Mapping[str, str], root: Path = proc.ROOT) -> Iterator[Diagnostic]:
    """Reports each GPU that is there and cannot be used. `nvidia` is what NVIDIA's driver said of this machine."""
    in_container = _in_container(environ, root)
    has_nvidia_gpu = nvidia.driver_release or proc.nvidia_module_is_loaded(root) or _has_nvidia_card(root)
    if has_nvidia_gpu and not nvidia.gpus:
        yield _why_nvidia_is_hidden(nvidia, environ, in_container)

    device = root / "dev/kfd"
    if device.exists() and not os.access(device, os.R_OK | os.W_OK):
        group = "render"
        with suppress(KeyError, NotImplementedError):
            group = device.group()
        summary = "This user may not open /dev/kfd, so no AMD GPU can be used."
        yield _problem(summary, f"Join the group {group}, and log in again.")
    elif not device.exists() and in_container and (root / "sys/class/kfd").exists():
        summary = "This container has no access to the AMD GPU."
        yield _problem(summary, "Start it with --device /dev/kfd --device /dev/dri.")


def _why_nvidia_is_hidden(nvidia: Machine, environ: Mapping[str, str], in_container: bool) -> Diagnostic:
    if environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return _problem("CUDA_VISIBLE_DEVICES hides every GPU.", "Unset it.")
    if in_container:
        return _problem("This container has no access to the NVIDIA GPU.", "Start it with --gpus all, or the like.")
    if nvidia.driver_release:
        return _problem("The NVIDIA driver's library finds no GPU.", "Check nvidia-smi; after an update, reboot.")
    return _problem("The machine has an NVIDIA GPU, but libcuda.so.1 cannot be loaded.", "Install NVIDIA's driver.")


def _problem(summary: str, fix: str) -> Diagnostic:
    return Diagnostic("gpu-out-of-reach", "warning", summary, fix=fix)


def _in_container(environ: Mapping[str, str], root: Path) -> bool:
    """Docker, Podman and Kubernetes each leave a mark."""
    marks = (root / ".dockerenv", root / "run/.containerenv")
    return "KUBERNETES_SERVICE_HOST" in environ or any(mark.exists() for mark in marks)


def _has_nvidia_card(root: Path) -> bool:
    for device in root.glob("sys/bus/pci/devices/*"):
        is_nvidia = proc.read_system_file(device / "vendor").strip() == _NVIDIA_PCI_VENDOR
        if is_nvidia and proc.read_system_file(device / "class").startswith(_PCI_DISPLAY_CLASS):
            return True
    return False
