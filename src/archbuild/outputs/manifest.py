"""Makes, writes and reads archbuild.json, the plan that a wheel carries."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from archbuild.compilers.flags import options_without_paths, text_without_paths
from archbuild.errors import ArchbuildError
from archbuild.files import write_if_changed
from archbuild.model.diagnostic import Diagnostic, Level, PlanCode
from archbuild.model.manifest import FILE_NAME, MAX_BYTES, SCHEMA, FatbinRecord, Manifest, SourceRecord

if TYPE_CHECKING:
    from archbuild.model.plan import Plan

_Value = TypeVar("_Value")


def start_manifest(plan: "Plan") -> Manifest:
    """Records all but the binaries, which do not exist yet. Nothing in it names a directory of this machine."""
    public_flags: dict[tuple[str, ...], tuple[str, ...]] = {}
    sources = {}
    for name, source in plan.sources.items():
        if source.flags not in public_flags:
            public_flags[source.flags] = tuple(options_without_paths(source.flags, plan.toolkit.platform))
        sources[name] = SourceRecord(
            images=source.images,
            meant_for=tuple(map(str, source.meant_for)),
            serves=tuple(map(str, source.serves)),
            flags=public_flags[source.flags],
            coverage=source.coverage,
            needs_tensor_cores=source.needs_tensor_cores,
            allow=source.allow,
        )
    diagnostics = [Diagnostic(found.code, found.level, text_without_paths(found.message)) for found in plan.diagnostics]
    described = replace(plan, sources={}).to_json()
    toolkit, targets = described["toolkit"], described["targets"]
    overrides = tuple(map(text_without_paths, plan.settings.overrides))
    return Manifest(sources, tuple(diagnostics), {}, toolkit, targets, plan.defines, plan.allow, overrides=overrides)


def write_manifest(manifest: Manifest, directory: Path) -> None:
    """Writes it as manifest.schema.json describes."""
    sources = {
        name: {
            "images": source.images,
            "flags": source.flags,
            "coverage": source.coverage,
            "meant-for": source.meant_for,
            "serves": source.serves,
            "needs-tensor-cores": source.needs_tensor_cores,
            "hollow": source.hollow,
            "unchecked": source.unchecked,
            "allow": sorted(source.allow),
        }
        for name, source in manifest.sources.items()
    }
    document = {
        "schema": SCHEMA,
        "toolkit": manifest.toolkit,
        "targets": manifest.targets,
        "overrides": manifest.overrides,
        "sources": sources,
        "defines": manifest.defines,
        "allow": sorted(manifest.allow),
        "diagnostics": [diagnostic.to_json() for diagnostic in manifest.diagnostics],
        "binaries": {path: list(map(_fatbin_json, fatbins)) for path, fatbins in manifest.binaries.items()},
    }
    write_if_changed(directory / FILE_NAME, json.dumps(document, indent=1) + "\n")


def add_to_manifest(manifest: Manifest, directory: Path) -> None:
    """Writes it, joined with that of any other build whose code is in the same wheel."""
    if (directory / FILE_NAME).is_file():
        manifest = parse_manifest((directory / FILE_NAME).read_bytes(), directory).joined_with(manifest)
    write_manifest(manifest, directory)


def _fatbin_json(fatbin: FatbinRecord) -> dict[str, object]:
    return {
        "sources": fatbin.sources,
        "device-linked": fatbin.device_linked,
        "other-images": fatbin.other_images,
        "kernels": fatbin.kernels,
        "digest": fatbin.digest,
        "shipped": fatbin.shipped,
    }


def parse_manifest(content: bytes, holder: Path) -> Manifest:
    """Reads one that anybody may have written or damaged. `holder` is the wheel or directory that it is in."""

    def refusal(problem: str, fix: str = "Build the wheel again.") -> ArchbuildError:
        return ArchbuildError(f"{FILE_NAME} in {holder} {problem}.\n{fix}")

    if len(content) > MAX_BYTES:
        raise refusal(f"is larger than {MAX_BYTES // 2**20} MiB")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise refusal(f"is not valid JSON: {error}") from None
    schema = document.get("schema") if isinstance(document, dict) else None
    if isinstance(schema, int) and schema > SCHEMA:
        raise refusal(f"has schema {schema}, and this release reads {SCHEMA}", "Upgrade archbuild.")
    try:
        manifest = _read_manifest(_Fields(document, "the top"))
    except _Misshapen as location:
        raise refusal(f"does not follow its schema, at {location}") from None

    for fatbins in manifest.binaries.values():
        for fatbin in fatbins:
            if unknown := set(fatbin.sources).difference(manifest.sources):
                raise refusal(f"has a fatbin of {min(unknown)}, which is not among its sources")
    return manifest


class _Misshapen(Exception):
    """A value has the wrong type. The text names its location."""


class _Fields:
    """A JSON object whose fields are checked as they are read."""

    def __init__(self, value: object, location: str) -> None:
        if not isinstance(value, dict):
            raise _Misshapen(location)
        self.values: dict[str, Any] = value

    def get(self, key: str, kind: type[_Value], *, optional: bool = False) -> _Value:
        """An optional field that is absent reads as an empty one."""
        value = self.values.get(key, kind() if optional else None)
        if not isinstance(value, kind):
            raise _Misshapen(f"'{key}'")
        return value

    def strings(self, key: str, *, optional: bool = False) -> tuple[str, ...]:
        items = self.get(key, list, optional=optional)
        if not all(isinstance(item, str) for item in items):
            raise _Misshapen(f"'{key}'")
        return tuple(items)

    def one(self, key: str) -> "_Fields":
        return _Fields(self.values.get(key), f"'{key}'")

    def many(self, key: str) -> list["_Fields"]:
        return [_Fields(item, f"'{key}'") for item in self.get(key, list)]


def _read_manifest(top: _Fields) -> Manifest:
    """Only the fields that every release has written, and that a check reads, are required."""
    sources = top.one("sources")
    binaries = top.one("binaries")
    return Manifest(
        sources={name: _read_source(sources.one(name)) for name in sources.values},
        binaries={path: tuple(map(_read_fatbin, binaries.many(path))) for path in binaries.values},
        diagnostics=tuple(map(_read_diagnostic, top.many("diagnostics"))),
        toolkit=top.get("toolkit", dict, optional=True),
        targets=top.get("targets", dict, optional=True),
        defines=top.strings("defines", optional=True),
        allow=frozenset(top.strings("allow", optional=True)),
        accounts_for_every_source="allow" in top.values,
        overrides=top.strings("overrides", optional=True),
    )


def _read_source(fields: _Fields) -> SourceRecord:
    return SourceRecord(
        images=fields.strings("images"),
        meant_for=fields.strings("meant-for"),
        serves=fields.strings("serves"),
        flags=fields.strings("flags", optional=True),
        coverage=fields.get("coverage", dict, optional=True),
        needs_tensor_cores=fields.get("needs-tensor-cores", bool, optional=True),
        hollow=fields.strings("hollow", optional=True),
        unchecked=fields.get("unchecked", str, optional=True),
        allow=frozenset(fields.strings("allow", optional=True)),
    )


def _read_fatbin(fields: _Fields) -> FatbinRecord:
    return FatbinRecord(
        sources=fields.strings("sources"),
        device_linked=fields.get("device-linked", bool),
        other_images=fields.strings("other-images"),
        kernels=fields.strings("kernels"),
        digest=fields.get("digest", str, optional=True),
        shipped="shipped" not in fields.values or fields.get("shipped", bool),
    )


def _read_diagnostic(fields: _Fields) -> Diagnostic:
    # A later release may have codes that this one lacks. They are only shown again.
    code = cast(PlanCode, fields.get("code", str))
    return Diagnostic(code, cast(Level, fields.get("level", str)), fields.get("message", str))
