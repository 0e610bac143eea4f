"""The last step of the audit: did each source's code reach the wheel? The answer is the wheel's manifest."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archbuild.audit.results import LinkResult, Loss
from archbuild.binaries.files import Reader
from archbuild.compilers.flags import text_without_paths
from archbuild.model.diagnostic import Diagnostic, graded
from archbuild.model.manifest import FatbinRecord, Manifest
from archbuild.wording import some_files

FIX_FOR_CMAKE = (
    "In CMakeLists.txt, call find_package(archbuild CONFIG REQUIRED), and archbuild_apply() for each target."
)
_ABOUT_ONE_RUN = ("cache-bypassed", "tuning-stale")
"""These notes say how a build went, and nothing about its wheel."""


@dataclass(frozen=True)
class Product:
    """A library or a module that the build should have made."""

    path: str
    """On this machine. If it was never made, this is the path that it would have had in the wheel."""
    result: LinkResult | None
    """None if it was not made."""
    sources: Sequence[str]
    """The GPU sources whose code is meant to ship through it."""
    why_absent: str
    """If it is not made or not in the wheel, a clause that can follow "since". Empty if that is no fault."""
    fix: str = ""
    is_one_of_several: bool = False
    """Whether a copy of a source's code in another binary will do, as for CMake's libraries."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Product":
        return cls(**{**fields, "result": fields["result"] and LinkResult.from_json(fields["result"])})


def account_for_sources(
    manifest: Manifest,
    products: Sequence[Product],
    paths_in_wheel: Mapping[str, Sequence[str]],
    more: Iterable[Diagnostic] = (),
) -> tuple[Manifest, tuple[Diagnostic, ...]]:
    """Returns the finished manifest, and all findings of the audit. `paths_in_wheel` goes by each product's path."""
    binaries: dict[str, list[FatbinRecord]] = defaultdict(list)
    for product in products:
        for path in paths_in_wheel.get(product.path, ()) if product.result and product.result.fatbins else ():
            binaries[path] += product.result.fatbins if product.result else ()
    accounted_for = {name for fatbins in binaries.values() for fatbin in fatbins for name in fatbin.sources}

    findings = [*more, *(found for product in products if product.result for found in product.result.findings)]
    for product in products:
        copies = paths_in_wheel.get(product.path, ())
        for loss in _losses(product, is_in_wheel=bool(copies)):
            fatbins = [fatbin for fatbin in loss.fatbins if not set(fatbin.sources).isdisjoint(product.sources)]
            if product.is_one_of_several:
                fatbins = [fatbin for fatbin in fatbins if not accounted_for.issuperset(fatbin.sources)]
            if fatbins:
                name = copies[0] if copies else Path(product.path).name if os.path.isabs(product.path) else product.path
                binaries[name] += [replace(fatbin, shipped=False) for fatbin in fatbins]
                accounted_for.update(name for fatbin in fatbins for name in fatbin.sources)
                findings += loss._replace(fatbins=fatbins).report()

    all_findings = graded(findings, manifest.allow, manifest.allow_by_source)
    public = [Diagnostic(each.code, each.level, text_without_paths(each.message)) for each in all_findings]
    finished = replace(
        with_results(manifest, [product.result for product in products if product.result]),
        binaries={path: tuple(fatbins) for path, fatbins in binaries.items()},
        diagnostics=graded([*manifest.diagnostics, *(each for each in public if each.code not in _ABOUT_ONE_RUN)]),
    )
    return finished, all_findings


def _losses(product: Product, *, is_in_wheel: bool) -> Iterator[Loss]:
    if product.result:
        yield from product.result.losses
    if is_in_wheel or not product.why_absent:
        return
    if product.result:
        yield Loss(product.result.fatbins, product.why_absent, product.fix)
    else:
        yield Loss.of_sources(product.sources, product.why_absent, product.fix)


def with_results(manifest: Manifest, results: Sequence[LinkResult]) -> Manifest:
    sources = dict(manifest.sources)
    for result in results:
        for name, images in result.hollow.items():
            sources[name] = replace(sources[name], hollow=tuple(sorted({*sources[name].hollow, *images})))
        for name, reason in result.unchecked.items():
            sources[name] = replace(sources[name], unchecked=reason)
    return replace(manifest, sources=sources)


def staged_code(wheel_dirs: Iterable[str | Path]) -> dict[str, set[str]]:
    """The digests of the GPU code in each file that is about to be packed, by its path in the wheel."""
    staged = {}
    for directory in filter(os.path.isdir, wheel_dirs):
        for binary in Reader(wants_digests=True).read(Path(directory)):
            staged[Path(binary.path).as_posix()] = {fatbin.digest for fatbin in binary.fatbins}
    return staged


def find_copies(products: Sequence[Product], staged: Mapping[str, set[str]]) -> dict[str, list[str]]:
    """For each product, the paths in the wheel of the files that hold its code, whatever they are named."""
    made = {product.path: product.result.fatbins for product in products if product.result}
    # Two targets may have the same code, so names count first.
    copies = {path: [name for name in staged if Path(name).name == Path(path).name] for path in made}
    claimed = {name for names in copies.values() for name in names}
    for path, fatbins in made.items():
        own = {fatbin.digest for fatbin in fatbins if fatbin.sources}
        renamed = [name for name in staged if name not in claimed and own and own <= staged[name]]
        copies[path] += renamed
        # One file may have been linked from many objects, by a command of the project's own.
        claimed.update(name for name in renamed if own == staged[name])
    return copies


def check_unmanaged_project(package: Path, fix: str) -> Iterator[Diagnostic]:
    """For a wheel, or the directory that will become one, whose build has the table and never called archbuild."""
    if paths := [binary.path for binary in Reader().read(package) if binary.fatbins]:
        yield report_unmanaged_project(f"the wheel ships the GPU code in {some_files(paths)}", fix)


def report_unmanaged_project(evidence: str, fix: str) -> Diagnostic:
    return Diagnostic(
        "unmanaged-project",
        "warning",
        f"The project has [tool.archbuild] and {evidence}, but its build never calls archbuild.",
        cost="The table has no effect, so a listed GPU may get no code, and nothing checks the result.",
        fix=fix,
    )
