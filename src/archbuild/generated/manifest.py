"""archbuild.json: the plan that a wheel carries."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from archbuild.errors import ArchbuildError
from archbuild.model.plan import SCHEMA, Plan

FILE_NAME = "archbuild.json"
MAX_BYTES = 64 * 2**20
_ABSOLUTE_PATH = re.compile(r"(?:(?<![\w./])|(?<=^-[IL]))/(?:[^\s,:]*[^\s,:.])")
_SOURCE = {"images": [str], "meant-for": [str], "serves": [str]}
_UNIT = {"sources": [str], "device-linked": bool, "other-images": [str], "kernels": [str]}
_SHAPE = {
    "sources": {...: _SOURCE},
    "binaries": {...: [_UNIT]},
    "diagnostics": [{"code": str, "level": str, "message": str}],
}


def start_manifest(plan: Plan) -> dict[str, Any]:
    """All but the binaries, which do not exist yet."""
    manifest = plan.to_json()
    manifest["targets"]["from"] = _without_paths(plan.targets_from)
    for name, source in plan.sources.items():
        entry = manifest["sources"][name]
        entry["flags"] = list(map(_without_paths, entry["flags"]))
        entry |= {"meant-for": list(map(str, source.meant_for)), "serves": list(map(str, source.serves))}
    for diagnostic in manifest["diagnostics"]:
        diagnostic["message"] = _without_paths(diagnostic["message"])
    return manifest | {"binaries": {}}


def _without_paths(text: str) -> str:
    return _ABSOLUTE_PATH.sub("<path>", text)


def render_manifest(manifest: Mapping[str, Any]) -> str:
    return json.dumps(manifest, indent=1) + "\n"


def expected_images(manifest: Mapping[str, Any], sources: Iterable[str], *, linked: bool = False) -> frozenset[str]:
    """A device link gives machine code alone."""
    images = (image for name in sources for image in manifest["sources"][name]["images"])
    return frozenset(image for image in images if not (linked and image.startswith(("compute_", "amdgcnspirv"))))


def parse_manifest(content: bytes, wheel: Path) -> dict[str, Any]:
    def refuse(problem: str, cure: str = "Build the wheel again.") -> ArchbuildError:
        return ArchbuildError(f"{FILE_NAME} in {wheel} {problem}.\n{cure}")

    if len(content) > MAX_BYTES:
        raise refuse(f"is larger than {MAX_BYTES // 2**20} MiB")
    try:
        manifest = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise refuse(f"is not valid JSON: {error}") from None
    if isinstance(manifest, dict) and isinstance(manifest.get("schema"), int) and manifest["schema"] > SCHEMA:
        raise refuse(f"has schema {manifest['schema']}, and this release reads {SCHEMA}", "Upgrade archbuild.")
    if place := _misshapen(manifest, _SHAPE, "the top"):
        raise refuse(f"does not follow its schema, at {place}")
    named = {name for units in manifest["binaries"].values() for unit in units for name in unit["sources"]}
    if unknown := named - set(manifest["sources"]):
        raise refuse(f"has a unit of {min(unknown)}, which is not among its sources")
    return dict(manifest)


def _misshapen(value: object, shape: Any, place: str) -> str | None:
    """Checks just the fields that are read. In a shape, `...` stands for every key."""
    parts: Iterable[tuple[object, Any, str]]
    if isinstance(shape, type):
        return None if isinstance(value, shape) else place
    if isinstance(shape, list) and isinstance(value, list):
        parts = ((item, shape[0], place) for item in value)
    elif isinstance(shape, dict) and isinstance(value, dict):
        parts = (
            (value.get(key), shape.get(key) or shape[...], f"'{key}'") for key in (value if ... in shape else shape)
        )
    else:
        return place
    return next(filter(None, (_misshapen(*part) for part in parts)), None)
