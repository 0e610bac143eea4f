"""`archbuild init` works out the declarations, and prints a table with them."""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from archbuild.analysis import kernel_builder
from archbuild.analysis.inference import Declaration, caveats, infer
from archbuild.analysis.old_build import read_old_build
from archbuild.analysis.porting import declarations_of, likeliest_list
from archbuild.analysis.probe import Probe
from archbuild.analysis.proposal import Proposal, add_table, refuse_to_overwrite
from archbuild.analysis.survey import Survey
from archbuild.cli import compiling, output
from archbuild.cli import options as shared
from archbuild.config.keys import GroupKeys
from archbuild.config.settings import FILE_NAME, read_settings
from archbuild.config.targets import as_written, parse_list
from archbuild.hardware.facts import PLATFORMS, Platform, language_of
from archbuild.model.build import BuildSystem
from archbuild.model.plan import Plan
from archbuild.model.project import identifier
from archbuild.model.target import Keyword, Target
from archbuild.planning.base import Base
from archbuild.sources.build_system import ADD_REQUIREMENT, build_system_of
from archbuild.sources.globs import pattern_for
from archbuild.wording import printable


class _Outcome(NamedTuple):
    """What one file's code has shown."""

    declaration: Declaration
    caveats: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compiling.add_arguments(parser)
    shared.add_against_option(parser, "keep the images that it gave each file, and compile nothing")
    parser.add_argument("--write", action="store_true", help="add the table to pyproject.toml")


def run(options: argparse.Namespace) -> None:
    root = shared.root_of(options)
    # Compiling can take minutes, so this is found out first.
    if options.write:
        refuse_to_overwrite(root)
    listed = parse_list(options.targets or "", "--targets")
    proposal = None
    if options.against:
        proposal = _from_old_build(options, root, listed)
    elif os.path.isfile(root / kernel_builder.FILE_NAME) and not options.files:
        proposal = kernel_builder.convert(root / kernel_builder.FILE_NAME, as_written(listed))
    proposal = proposal or _inferred(options, root, listed)

    print(proposal.to_toml())
    for step in _next_steps(root):
        print(f"# {step}", flush=True)
    for note in proposal.notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    if options.write:
        add_table(root, proposal)
        print(printable(f"Added the table to {root / FILE_NAME}."), file=sys.stderr)


def _inferred(options: argparse.Namespace, root: Path, listed: tuple[Target | Keyword, ...]) -> Proposal:
    with compiling.probing(options) as (plan, base, pool, probes):
        outcomes = compiling.examine(probes, pool, lambda probe: _examine(probe, base), _in_a_line)
    # What concerns single files may no longer hold under the new table.
    output.show_diagnostics(diagnostic for diagnostic in plan.diagnostics if not diagnostic.sources)

    files: dict[Declaration, list[str]] = defaultdict(list)
    notes = []
    for probe, outcome in zip(probes, outcomes, strict=True):
        if _declares_for_itself(probe):
            notes.append(f"{probe.source.name} declares for itself, and is left as it is.")
            # That nothing was found is no reason to remove a need: its code may be for a newer toolkit.
            if outcome.declaration:
                notes[-1] += f" Its code says: {outcome.declaration.advice(plan.toolkit.language)}."
            continue
        notes += outcome.caveats
        if outcome.declaration:
            files[outcome.declaration].append(pattern_for(probe.source.name))

    return _proposal(files, listed or _targets(plan, root), plan, notes)


def _from_old_build(options: argparse.Namespace, root: Path, listed: tuple[Target | Keyword, ...]) -> Proposal:
    old = read_old_build(options.against, shared.build_of(options, options.files), shared.request_of(options))
    plan = old.resolved.plan
    if plan.list_kind in ("guess", "machine"):
        plan = replace(plan, targets=likeliest_list(old))
    notes = [
        f"{source.name} declares for itself too. `plan --against` shows whether that changes its images."
        for source in old.resolved.project.sources
        if source.name in old.images and any(not group.patterns for group in source.groups)
    ]
    notes.append("The table repeats the old build's choices. `archbuild check` tells whether they fit the code.")
    return _proposal(declarations_of(old, plan.targets), listed or _targets(plan, root), plan, notes)


def _proposal(
    files: dict[Declaration, list[str]], targets: Sequence[Target | Keyword], plan: Plan, notes: list[str]
) -> Proposal:
    groups = _groups(files)
    overrides = []
    for other in PLATFORMS:
        is_listed = any(not isinstance(entry, Target) or entry.platform == other for entry in targets)
        if other != plan.toolkit.platform and is_listed and (undone := _without_limits(groups)):
            overrides.append(_override_for(other, undone))
            notes.append(
                f"Only the {language_of(plan.toolkit.platform)} code was looked at, so an override keeps every file "
                f"in a {language_of(other)} build. To see what they need there, run again with --platform {other}."
            )
    return Proposal(as_written(targets), groups, notes, overrides)


def _examine(probe: Probe, base: Base) -> _Outcome:
    survey = Survey(probe, base)
    declaration = infer(survey, base)
    return _Outcome(declaration, caveats(declaration, survey, base))


def _declares_for_itself(probe: Probe) -> bool:
    return any(not group.patterns for group in probe.source.groups)


def _in_a_line(probe: Probe, outcome: _Outcome) -> str:
    if _declares_for_itself(probe):
        return f"{probe.source.name}: declares for itself"
    return f"{probe.source.name}: {outcome.declaration.advice(probe.toolkit.language)}"


def _without_limits(groups: Mapping[str, Mapping[str, object]]) -> dict[str, dict[str, list[str]]]:
    """For each group that leaves GPUs out, the keys that do so, emptied."""
    undone: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, group in groups.items():
        for key in (GroupKeys.needs.name, GroupKeys.images.name, GroupKeys.targets.name):
            if key in group:
                undone[name][key] = []
    return dict(undone)


def _override_for(platform: Platform, groups: Mapping[str, object]) -> dict[str, object]:
    return {"if": {"toolkit": platform}, "kernels": groups}


def _groups(files: dict[Declaration, list[str]]) -> dict[str, dict[str, object]]:
    """A group for each declaration, named after its features, or else after its first file."""
    groups: dict[str, dict[str, object]] = {}
    for declaration, patterns in files.items():
        stem = identifier("_".join(declaration.needs or declaration.wants) or Path(patterns[0]).stem).strip("_")
        stem = stem or identifier(Path(patterns[0]).parent.name) or "kernels"
        name = stem
        number = 1
        while name in groups:
            number += 1
            name = f"{stem}_{number}"
        declared = {key: list(values) for key, values in asdict(declaration).items() if values}
        groups[name] = {GroupKeys.sources.name: patterns, **declared}
    return groups


def _targets(plan: Plan, root: Path) -> tuple[Target, ...]:
    """The list in effect, and the project's entries for the other vendor."""
    targets = list(plan.targets)
    if in_table := read_settings(root).targets:
        targets += [target for target in in_table.targets if target.platform != plan.toolkit.platform]
    return tuple(targets)


def _next_steps(root: Path) -> list[str]:
    match build_system_of(root):
        case BuildSystem.SETUPTOOLS:
            return [ADD_REQUIREMENT]
        case BuildSystem.TORCH:
            return [ADD_REQUIREMENT, "In setup.py: from archbuild.hooks.torch import BuildExtension"]
        case BuildSystem.CMAKE:
            return [
                ADD_REQUIREMENT,
                "In CMakeLists.txt: find_package(archbuild CONFIG REQUIRED), then archbuild_apply(<target>)",
            ]
