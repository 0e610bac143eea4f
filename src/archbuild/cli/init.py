"""`archbuild init` works out the declarations, and prints a table with them."""

import argparse
import glob
import os
import sys
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from archbuild.cli import compiling, output
from archbuild.cli import options as shared
from archbuild.config.build_system import build_system_of
from archbuild.config.keys import GroupKeys
from archbuild.config.settings import FILE_NAME, read_settings
from archbuild.config.spellings import parse_list
from archbuild.model.build import BuildSystem
from archbuild.model.plan import Plan
from archbuild.model.project import identifier
from archbuild.probing import kernel_builder
from archbuild.probing.inference import Declaration, infer
from archbuild.probing.probe import Probe
from archbuild.probing.proposal import Proposal, add_table, refuse_to_overwrite
from archbuild.probing.survey import Survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compiling.add_arguments(parser)
    parser.add_argument("--write", action="store_true", help="add the table to pyproject.toml")


def run(options: argparse.Namespace) -> None:
    root = shared.root_of(options)
    # Compiling can take minutes, so this is found out first.
    if options.write:
        refuse_to_overwrite(root)
    listed = [str(entry) for entry in parse_list(options.targets or "", "--targets")]
    proposal = None
    if os.path.isfile(root / kernel_builder.FILE_NAME) and not options.files:
        proposal = kernel_builder.convert(root / kernel_builder.FILE_NAME, listed)
    proposal = proposal or _inferred(options, root, listed)

    print(proposal.to_toml())
    for step in _next_steps(root):
        print(f"# {step}", flush=True)
    for note in proposal.notes:
        print(f"note: {note}", file=sys.stderr)
    if options.write:
        add_table(root, proposal)
        print(f"Added the table to {root / FILE_NAME}.", file=sys.stderr)


def _inferred(options: argparse.Namespace, root: Path, listed: list[str]) -> Proposal:
    with compiling.probing(options) as (plan, base, pool, probes):
        declarations = compiling.examine(probes, pool, lambda probe: infer(Survey(probe, base), base), _outcome)
    # What concerns single files may no longer hold under the new table.
    output.show_diagnostics(diagnostic for diagnostic in plan.diagnostics if not diagnostic.sources)

    files: dict[Declaration, list[str]] = defaultdict(list)
    notes = []
    for probe, declaration in zip(probes, declarations, strict=True):
        name = probe.source.name
        if any(not group.patterns for group in probe.source.groups):
            notes.append(f"{name} declares for itself, and is left as it is. Its code says: {declaration.advice}.")
        elif declaration:
            files[declaration].append(glob.escape(name))
    return Proposal(listed or _targets(plan, root), _groups(files), notes)


def _outcome(probe: Probe, declaration: Declaration) -> str:
    return f"{probe.source.name}: {declaration.advice}"


def _groups(files: dict[Declaration, list[str]]) -> dict[str, dict[str, object]]:
    """A group for each declaration, named after its features, or else after its first file."""
    groups: dict[str, dict[str, object]] = {}
    for declaration, patterns in files.items():
        stem = identifier("_".join(declaration.needs or declaration.wants) or Path(patterns[0]).stem)
        name = stem
        number = 1
        while name in groups:
            number += 1
            name = f"{stem}_{number}"
        declared = {key: list(values) for key, values in asdict(declaration).items() if values}
        groups[name] = {GroupKeys.sources.name: patterns, **declared}
    return groups


def _targets(plan: Plan, root: Path) -> list[str]:
    """The list in effect, and the project's entries for the other vendor."""
    targets = list(plan.targets)
    if in_table := read_settings(root).targets:
        targets += [target for target in in_table.targets if target.platform != plan.toolkit.platform]
    return list(dict.fromkeys(map(str, targets)))


def _next_steps(root: Path) -> list[str]:
    require = 'Add "archbuild" to build-system.requires.'
    match build_system_of(root):
        case BuildSystem.SETUPTOOLS:
            return [require]
        case BuildSystem.TORCH:
            return [require, "In setup.py: from archbuild.hooks.torch import BuildExtension"]
        case BuildSystem.CMAKE:
            return [
                require,
                "In CMakeLists.txt: find_package(archbuild CONFIG REQUIRED), then archbuild_apply(<target>)",
            ]
