"""This machine's AMD GPUs, from the topology that the kernel's driver publishes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from archbuild.hardware.images import AMD_MODES, AmdImage

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
_SRAM_ECC = 1 << 26


def amd_gpus(environ: Mapping[str, str]) -> tuple[AmdImage, ...]:
    """Each as its target ID, with the modes that a process started from here would have."""
    gpus = []
    for node in sorted(TOPOLOGY.glob("[0-9]*"), key=lambda path: (len(path.name), path.name)):
        # A container may be denied the nodes of GPUs that it was not given.
        with suppress(OSError, ValueError):
            facts = {name: int(value) for name, value in re.findall(r"(\w+) (\d+)", (node / "properties").read_text())}
            if version := facts.get("gfx_target_version"):
                processor = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
                on = {"sramecc": facts.get("capability", 0) & _SRAM_ECC, "xnack": environ.get("HSA_XNACK") == "1"}
                gpus.append(AmdImage(processor, tuple(m + "-+"[bool(on[m])] for m in AMD_MODES.get(processor, ()))))
    for_hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
    for indices in (environ[name] for name in ("ROCR_VISIBLE_DEVICES", for_hip) if name in environ):
        # GPUs that are chosen by UUID are all kept.
        if "GPU" not in indices:
            gpus = [gpu for number, gpu in enumerate(gpus) if str(number) in re.split(r"\s*,\s*", indices.strip())]
    return tuple(dict.fromkeys(gpus))
