"""This machine's AMD GPUs, from the topology that the kernel's module (KFD) publishes."""

import re
from collections.abc import Mapping
from pathlib import Path

from archbuild import log
from archbuild.errors import ArchbuildError
from archbuild.hardware.images import AMD_MODES, AmdImage
from archbuild.machine.proc import read_system_file

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_SRAM_ECC_CAPABILITY = 1 << 26


def amd_gpus(environ: Mapping[str, str]) -> tuple[AmdImage, ...]:
    """Each GPU as a process started from here would see it: its processor, with the modes that it runs in."""
    nodes = sorted(TOPOLOGY.glob("[0-9]*"), key=lambda path: (len(path.name), path.name))
    gpus = [gpu for node in nodes if (gpu := _gpu_of(node, environ))]
    # The lower runtime hides GPUs first, and HIP then numbers those that are left.
    for_hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
    for variable in ("ROCR_VISIBLE_DEVICES", for_hip):
        if variable in environ:
            gpus = _visible(gpus, environ[variable])
    return tuple(dict.fromkeys(gpus))


def _gpu_of(node: Path, environ: Mapping[str, str]) -> AmdImage | None:
    """None for a CPU's node, and for one that a container is denied because it was not given that GPU."""
    properties = dict(re.findall(r"(\w+) (\d+)", read_system_file(node / "properties")))
    version = int(properties.get("gfx_target_version", 0))
    if not version:
        return None
    processor = _overridden(node, environ) or _processor(version // 10000, version // 100 % 100, version % 100)
    switched_on = {
        "sramecc": bool(int(properties.get("capability", 0)) & _SRAM_ECC_CAPABILITY),
        "xnack": environ.get("HSA_XNACK") == "1",
    }
    modes = [f"{mode}+" if switched_on[mode] else f"{mode}-" for mode in AMD_MODES.get(processor, ())]
    return AmdImage(processor, tuple(modes))


def _overridden(node: Path, environ: Mapping[str, str]) -> str | None:
    """Users make the runtime take an unsupported GPU for a similar one. It then loads that one's code alone."""
    for name in (f"{_OVERRIDE}_{node.name}", _OVERRIDE):
        if text := environ.get(name, "").strip():
            match = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", text)
            if not match:
                raise ArchbuildError(
                    f"{name} is '{text}'.\nWrite it like 10.3.0, which stands for gfx1030, or unset it."
                )
            processor = _processor(*map(int, match.groups()))
            log.debug("The GPU of node %s counts as %s, since %s is %s.", node.name, processor, name, text)
            return processor
    return None


def _processor(major: int, minor: int, stepping: int) -> str:
    """The last two parts are one hexadecimal digit each: 9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{stepping:x}"


def _visible(gpus: list[AmdImage], choice: str) -> list[AmdImage]:
    # GPUs that are chosen by UUID, as in "GPU-1a2b", are all kept.
    if "GPU" in choice:
        return gpus
    indices = [index.strip() for index in choice.split(",")]
    return [gpu for number, gpu in enumerate(gpus) if str(number) in indices]
