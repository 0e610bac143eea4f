"""Finds what would go wrong between this machine's toolkits, driver and GPUs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archbuild.compilers import discovery
from archbuild.compilers.discovery import Candidate
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform
from archbuild.model.target import Target
from archbuild.model.toolkit import Machine, Toolkit
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Outcome, resolve_base
from archbuild.planning.environment_checks import check_toolkit, driver_cure
from archbuild.planning.substitutions import explain_changes

SYSTEM = Path("/")
_KEEP_THE_CACHE = (
    "Until then, keep the driver's JIT results: point CUDA_CACHE_PATH at a folder that outlasts the container or job, "
    "and set CUDA_CACHE_MAXSIZE=4294967296."
)


@dataclass(frozen=True)
class Installed:
    platform: Platform
    candidate: Candidate
    toolkit: Toolkit | None
    fault: str = ""


def installed_toolkits(platform: Platform, environ: Mapping[str, str]) -> list[Installed]:
    """In the order of choice, each once."""
    found: dict[object, Installed] = {}
    for candidate in discovery.candidates(platform, environ):
        try:
            toolkit = discovery.open_toolkit(candidate, platform, environ)
        except ArchbuildError as error:
            found.setdefault(candidate.location, Installed(platform, candidate, None, str(error)))
        else:
            place = toolkit.compiler if toolkit.clang else toolkit.root
            found.setdefault(os.path.realpath(place or ""), Installed(platform, candidate, toolkit))
    return list(found.values())


def problems(installed: list[Installed], machine: Machine) -> Iterator[str]:
    """Each is a cause and then its cure, for the toolkit that a build would take."""
    yield from (each.fault for each in installed if each.fault)
    if not installed or not (toolkit := installed[0].toolkit):
        return
    yield from (diagnostic.message for diagnostic in check_toolkit(toolkit))
    if toolkit.clang and toolkit.clang.lacks_device_libraries:
        yield f"{toolkit} finds no ROCm device libraries.\nInstall them, and set HIP_DEVICE_LIB_PATH to their folder."
    base = resolve_base(tuple(Target.for_gpu(gpu, "", "") for gpu in machine.gpus), toolkit)
    others = tuple(each.toolkit for each in installed[1:] if each.toolkit and not each.toolkit.foreign_parts)
    files = {"every file": base.images}
    for diagnostic in explain_changes(base, "this machine", files, Adviser(base, others)):
        headline, _, cure = diagnostic.message.split("\n")
        headline = headline.replace("listed in this machine", "which this machine has").replace(
            "machine asks for", "machine has"
        )
        yield "\n".join([headline, cure, *([_KEEP_THE_CACHE] if diagnostic.code == "jit-fallback" else [])])
    if machine.driver and toolkit.platform == "cuda":
        yield from _driver_problems(toolkit, machine, needs_jit=any(c.outcome is Outcome.JIT for c in base.changes))


def _driver_problems(toolkit: Toolkit, machine: Machine, *, needs_jit: bool) -> Iterator[str]:
    for jit, what in ((False, "run any code"), (True, "JIT-compile PTX")):
        if cure := driver_cure(toolkit, machine.driver, jit=jit):
            harmless = " SASS still runs." if jit and not needs_jit else ""
            yield f"The driver supports CUDA {machine.driver}, and cannot {what} from {toolkit}.{harmless}\n{cure}"
            return


def access_problems(nvidia: Machine, environ: Mapping[str, str]) -> Iterator[str]:
    """Why a GPU that the machine has cannot be used from here."""
    contained = (
        any((SYSTEM / name).exists() for name in (".dockerenv", "run/.containerenv"))
        or "KUBERNETES_SERVICE_HOST" in environ
    )
    if not nvidia.gpus and (nvidia.driver or (SYSTEM / "proc/driver/nvidia").exists() or _has_pci_gpu("0x10de")):
        if environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
            yield "CUDA_VISIBLE_DEVICES hides every GPU.\nUnset it."
        elif contained:
            yield "This container has no access to the NVIDIA GPU.\nStart it with --gpus all, or the like."
        elif nvidia.driver:
            yield "The NVIDIA driver's library finds no GPU.\nCheck nvidia-smi; after an update, reboot."
        else:
            yield "The machine has an NVIDIA GPU, but libcuda.so.1 cannot be loaded.\nInstall NVIDIA's driver."
    device = SYSTEM / "dev/kfd"
    if device.exists() and not os.access(device, os.R_OK | os.W_OK):
        group = "render"
        with suppress(KeyError, NotImplementedError):
            group = device.group()
        yield f"This user may not open /dev/kfd, so no AMD GPU can be used.\nJoin the group {group}, and log in again."
    elif not device.exists() and contained and (SYSTEM / "sys/class/kfd").exists():
        yield "This container has no access to the AMD GPU.\nStart it with --device /dev/kfd --device /dev/dri."


def _has_pci_gpu(vendor: str) -> bool:
    for device in SYSTEM.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            if (device / "vendor").read_text().strip() == vendor and (device / "class").read_text().startswith("0x03"):
                return True
    return False
