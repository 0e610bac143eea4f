"""The steps that CMake runs after a link and at the install. They call the audit, and apply its answer."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from archbuild.audit.results import Link, LinkResult, removing_on_error
from archbuild.audit.shipping import Product, account_for_sources, find_copies, staged_code, with_results
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.files import write_if_changed
from archbuild.integrations.announce import announce_findings, announce_sharing
from archbuild.integrations.cmake import handover
from archbuild.integrations.cmake.build_tree import BuildTree
from archbuild.integrations.cmake.handover import Handover, Outcome
from archbuild.integrations.cmake.notes import LINKED, NOTES_FILE, Notes
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.manifest import FILE_NAME, Manifest
from archbuild.model.records import ObjectRecord
from archbuild.outputs.manifest import write_manifest

if TYPE_CHECKING:
    from archbuild.outputs.python_module import PythonModule


def after_link(listing: Path, target: str) -> None:
    tree = BuildTree(listing)
    for link in tree.links_of(target):
        # An archive or an object is audited by a command of its own, which runs again until it succeeds.
        with removing_on_error([link.binary] if tree.notes.targets[target].type in LINKED else []):
            _audited(tree, link)
    if tree.notes.python_module_in_place:
        _update_python_module_in_place(tree)


def after_install(listing: Path, prefix: str, component: str) -> None:
    tree = BuildTree(listing)
    notes = tree.notes
    if not notes.metadata_dir and (waiting := Handover.of(listing.parent)):
        _hand_over(tree, waiting)
        return
    check_prefix(prefix, notes.wheel_dirs)

    # An editable install that rebuilds on import has no wheel any more.
    makes_wheel = os.path.isdir(notes.metadata_dir)
    staged = staged_code(notes.wheel_dirs) if makes_wheel else {}
    products = list(_products(tree, {Path(path).name for path in staged}))
    copies = find_copies(products, staged)
    in_wheel = {name for each in products if copies.get(each.path) for name in each.sources}
    for product in products:
        # A later component may install it; or it lies in a package's own directory, which is copied after the install.
        may_ship_unseen = bool(component) or not Path(product.path).is_relative_to(listing.parents[1])
        is_needed = product.result and not copies[product.path] and not in_wheel.issuperset(product.sources)
        if is_needed and (may_ship_unseen or not makes_wheel):
            copies[product.path] = [Path(product.path).name]
    if not makes_wheel:
        products = [product for product in products if product.result]

    manifest, findings = account_for_sources(notes.promises.manifest, products, copies)
    shown = {found for product in products if product.result for found in product.result.findings}
    _announce(notes, [found for found in findings if found not in shown])
    if makes_wheel:
        write_manifest(manifest, Path(notes.metadata_dir))
    if notes.python_module:
        _install_python_module(notes, manifest, prefix)


def outcome_for_setup_py(waiting: Handover) -> Outcome | None:
    """Audits a build directory, unless an install has seen to that. None if it has not, and the directory is gone."""
    trees = list(map(BuildTree, sorted(waiting.scratch.glob("files-*"))))
    # Of several configurations, an install has named the one that counts. Otherwise it is the one that was built.
    if trees and (len(trees) == 1 or not waiting.read()):
        _hand_over(max(trees, key=lambda tree: sum(map(Path.exists, tree.files.values()))), waiting)
    return waiting.read()


def check_prefix(prefix: str, wheel_dirs: Sequence[str]) -> None:
    """Raises ArchbuildError if a wheel is being made from a build directory that was configured for another wheel."""
    if not wheel_dirs:
        return
    own = Path(wheel_dirs[0])
    is_for_a_wheel = f"/{own.parent.name}/{own.name}/" in f"{Path(prefix).as_posix()}/"
    if own.parent.name == "wheel" and is_for_a_wheel and not Path(prefix).resolve().is_relative_to(own.resolve()):
        raise ArchbuildError(
            "Another build has configured this build directory since this one began, so the wheel would get its code.\n"
            'Give each build its own `build-dir`, or set build-backend = "archbuild.hooks.scikit_build", which waits.'
        )


def _hand_over(tree: BuildTree, waiting: Handover) -> None:
    """What ships is left for setup.py to find out, since it may move or copy any file."""
    promises = tree.notes.promises
    products = list(_products(tree, set()))
    waiting.write(Outcome(promises.manifest, products, promises.strictness, tree.notes.python_module))


def _products(tree: BuildTree, installed: set[str]) -> Iterator[Product]:
    """`installed` has the names of the wheel's files. An archive that another target holds counts only if it is one."""
    notes = tree.notes
    for name, target in notes.targets.items():
        is_an_end = notes.is_an_end(name)
        if not (is_an_end or target.type in LINKED or (name in tree.files and tree.files[name].name in installed)):
            continue
        for link in tree.links_of(name):
            sources = notes.planned_sources(name) if name in tree.files else list(link.gpu_objects.values())
            if link.binary.exists():
                why, fix = "is not installed", f"Add install(TARGETS {name} ...), or create it only when it is wanted."
            else:
                why, fix = "was not built", "Build and install it, or create it only when it is wanted."
            result = _audited(tree, link) if link.binary.exists() else None
            why = f"the target '{name}' {why}"
            yield Product(str(link.binary), result, sources if is_an_end else (), why, fix, is_one_of_several=True)


def _audited(tree: BuildTree, link: Link) -> LinkResult:
    """Audits a binary and shows the findings, unless that has been done since it was linked."""
    scratch = tree.listing.parent
    kept = scratch / "audited" / f"{fingerprint([str(link.binary)])}.json"
    paths = [scratch / NOTES_FILE, scratch / FILE_NAME, link.binary, *link.gpu_objects]
    # Each run of a setup.py must show the findings, whether or not it links.
    stamp = fingerprint(
        [os.environ.get(handover.VARIABLE, ""), *map(ObjectRecord.stamp_of, filter(Path.exists, paths))]
    )
    with suppress(OSError, ValueError):
        earlier = json.loads(kept.read_bytes())
        if earlier["stamp"] == stamp:
            return LinkResult.from_json(earlier["result"])

    # An install seldom gets this far, and the build waits for each import.
    from archbuild.audit.link import audit_link

    result = audit_link(tree.notes.promises, link)
    announce_sharing(result.shared)
    _announce(tree.notes, result.findings)
    write_if_changed(kept, json.dumps({"stamp": stamp, "result": asdict(result)}))
    return result


def _announce(notes: Notes, findings: Sequence[Diagnostic]) -> None:
    has_installer = bool(notes.metadata_dir or os.environ.get(handover.VARIABLE))
    announce_findings(findings, notes.promises.strictness, has_installer=has_installer)


def _python_module(notes: Notes, manifest: Manifest) -> "PythonModule":
    from archbuild.outputs.python_module import PythonModule

    assert notes.python_module
    return PythonModule(**notes.python_module).after_audit(manifest)


def _update_python_module_in_place(tree: BuildTree) -> None:
    """Other targets may be linking now, so only the audits that are finished count."""
    planned = tree.notes.promises.manifest
    kept = [json.loads(path.read_bytes())["result"] for path in tree.listing.parent.glob("audited/*.json")]
    found = [(name, images) for each in kept for name, images in each["hollow"].items() if name in planned.sources]
    results = [LinkResult(hollow={name: images}) for name, images in found]
    _python_module(tree.notes, with_results(planned, results)).write(Path(tree.notes.python_module_in_place))


def _install_python_module(notes: Notes, manifest: Manifest, prefix: str) -> None:
    module = _python_module(notes, manifest)
    if notes.wheel_dirs and os.path.isdir(notes.wheel_dirs[0]):
        module.write(Path(notes.wheel_dirs[0], module.path))
        return
    # This is plain CMake, or an editable install that builds again on import.
    path = Path(os.path.normpath(Path(os.environ.get("DESTDIR", "") + prefix, notes.packages_from_prefix, module.path)))
    if path.parent.is_dir():
        module.write(path)
    else:
        print(f"-- archbuild: {module.name} is not installed, since there is no directory {path.parent}", flush=True)
