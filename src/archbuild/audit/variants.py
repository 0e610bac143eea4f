"""Reads what a variant wheel promises. An installer chooses the wheel by that, so `verify` requires it.

The format is PEP 817's, and the properties are those of https://github.com/wheelnext/nvidia-variant-provider
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

from archbuild.audit.drivers import Driver
from archbuild.audit.packages import metadata_file
from archbuild.audit.queries import GpuQuery, parse_queries
from archbuild.errors import ArchbuildError
from archbuild.hardware.gpus import nvidia_gpu
from archbuild.hardware.images import CudaImage

_FILE_NAME = "variant.json"
_ARCHITECTURE = re.compile(r"([1-9]\d{1,2})_(real|virtual)")


class Promise(NamedTuple):
    """The machines for which an installer would choose a wheel."""

    gpus: list[GpuQuery]
    driver: Driver | None = None


def promise_of(path: Path) -> Promise:
    content = metadata_file(path, _FILE_NAME)
    if content is None:
        return Promise([])
    location = f"{_FILE_NAME} in {path}"
    try:
        # A wheel's own file has just its one variant.
        (properties,) = json.loads(content)["variants"].values()
        nvidia, amd = properties.get("nvidia", {}), properties.get("amd", {})
        gpus = [_nvidia_query(value) for value in nvidia.get("sm_arch", ())]
        gpus += [query for value in amd.get("gfx_arch", ()) for query in parse_queries(value, location, {})]
        bounds = [Driver.parse(value, location) for value in nvidia.get("cuda_version_lower_bound", ())]
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        problem = "is not the JSON of one variant, with values of `sm_arch` such as 90_real"
        raise ArchbuildError(f"{location} {problem}.\nBuild the wheel again.") from None
    return Promise(gpus, min(bounds, default=None))


def _nvidia_query(value: str) -> GpuQuery:
    match = _ARCHITECTURE.fullmatch(value)
    if not match:
        raise ValueError(value)
    number, is_real = int(match[1]), match[2] == "real"
    images = () if is_real else (CudaImage(number, ptx=True),)
    return GpuQuery(nvidia_gpu(number), images=images, needs_machine_code=is_real, origin=f"{value} in {_FILE_NAME}")
