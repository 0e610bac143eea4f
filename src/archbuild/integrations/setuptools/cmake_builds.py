"""Takes the CMake builds that a setup.py has run into its package: the manifest and the Python module."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archbuild.audit.shipping import account_for_sources, find_copies, staged_code
from archbuild.integrations.announce import announce_findings, announce_for_project
from archbuild.integrations.cmake.after_build import outcome_for_setup_py
from archbuild.integrations.cmake.handover import Handover, Outcome
from archbuild.integrations.config_settings import refuse_under_stock_backend
from archbuild.integrations.setuptools import build_lib, patches
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.manifest import Manifest
from archbuild.outputs.manifest import add_to_manifest
from archbuild.outputs.python_module import PythonModule


def take_up(
    handovers: Sequence[Handover], distribution: Any, wheel_dir: Path | None, metadata_dirs: Sequence[Path]
) -> None:
    """Adds each CMake build's manifest and module to the package.

    `wheel_dir` holds all the files of the wheel, unless the build is in place or editable.
    """
    refuse_under_stock_backend(patches.settings_given_to_stock_backend(), patches.STOCK_BACKEND)
    for handover in handovers:
        outcome = outcome_for_setup_py(handover)
        if not outcome:
            announce_for_project([_report_lost_dir(handover)])
            continue
        manifest = _finished_manifest(outcome, wheel_dir)
        for directory in metadata_dirs:
            add_to_manifest(manifest, directory)
        if outcome.python_module:
            module = PythonModule(**outcome.python_module).after_audit(manifest)
            build_lib.add_python_module(module, distribution, wheel_dir)


def _report_lost_dir(handover: Handover) -> Diagnostic:
    return Diagnostic(
        "unchecked",
        "warning",
        f"The code that CMake built in {handover.scratch.parent} could not be checked, since that directory is gone.",
        cost="The package gets neither a manifest nor a `python-module` from that build.",
        fix="Have setup.py run `cmake --install` before it removes the directory, or leave the directory in place.",
    )


def _finished_manifest(outcome: Outcome, wheel_dir: Path | None) -> Manifest:
    """Gives each binary its path in the wheel, and reports the sources whose code is in none."""
    products = []
    fix = "Have setup.py build and install it, or create its target only when it is wanted."
    for product in outcome.products:
        if wheel_dir or product.result:
            why = f"{Path(product.path).name} {'is not in the wheel' if product.result else 'was not built'}"
            products.append(replace(product, why_absent=why, fix=fix))
    copies = {product.path: [Path(product.path).name] for product in products}
    if wheel_dir:
        copies = find_copies(products, staged_code([wheel_dir]))
    manifest, findings = account_for_sources(outcome.manifest, products, copies)
    shown = {found for product in products if product.result for found in product.result.findings}
    announce_findings([found for found in findings if found not in shown], outcome.strictness, in_backend=True)
    return manifest
