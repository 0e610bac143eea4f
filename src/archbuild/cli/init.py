"""`archbuild init`."""

import argparse
import os
import sys
from collections import defaultdict
from glob import escape
from pathlib import Path

from archbuild import pipeline as api
from archbuild.cli import compiling
from archbuild.cli import options as shared
from archbuild.config.settings import FILE_NAME, read_settings
from archbuild.config.spellings import parse_list
from archbuild.files import read_text
from archbuild.model.plan import Plan
from archbuild.model.project import identifier
from archbuild.model.target import Target
from archbuild.planning.base import resolve_base
from archbuild.probing import kernel_builder
from archbuild.probing.inference import Declaration, infer, survey_for
from archbuild.probing.proposal import Proposal, add_table, refuse_to_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compiling.add_arguments(parser)
    parser.add_argument("--write", action="store_true", help="add the table to pyproject.toml")


def run(options: argparse.Namespace) -> None:
    root = api.project_root(shared.project_of(options))
    if options.write:
        refuse_to_overwrite(root)
    theirs = root / kernel_builder.FILE_NAME
    listed = list(map(str, parse_list(options.targets or "", "--targets")))
    converted = kernel_builder.convert(theirs, listed) if os.path.isfile(theirs) and not options.files else None
    proposal = converted or _inferred(options, root, listed)
    print(proposal, end="")
    print("".join(f"\n# {line}" for line in _next_steps(root)), flush=True)
    for note in proposal.notes:
        print(f"note: {note}", file=sys.stderr)
    if options.write:
        add_table(root, proposal)
        print(f"Added the table to {root / FILE_NAME}.", file=sys.stderr)


def _inferred(options: argparse.Namespace, root: Path, listed: list[str]) -> Proposal:
    with compiling.probing(options) as (plan, probes):
        base = resolve_base(plan.targets, plan.toolkit)
        found = probes[0].shop.each(lambda probe: infer(survey_for(probe, base), base), probes, counted=True)
    shared.show_diagnostics(diagnostic for diagnostic in plan.diagnostics if not diagnostic.sources)
    files: dict[Declaration, list[str]] = defaultdict(list)
    notes = []
    for probe, declaration in zip(probes, found, strict=True):
        own_groups = (group for group, _ in probe.source.memberships if group and not group.patterns)
        if any(own_groups):
            notes.append(
                f"{probe.source.name} declares for itself, and is left as it is. Its code says: {declaration}."
            )
        elif declaration:
            files[declaration].append(escape(probe.source.name))
    groups: dict[str, dict[str, object]] = {}
    for declaration, names in files.items():
        stem = identifier("_".join(declaration.needs or declaration.wants) or Path(names[0]).stem)
        name = next(name for name in (stem, *(f"{stem}_{n}" for n in range(2, len(files) + 2))) if name not in groups)
        groups[name] = {"sources": names} | {key: value for key, value in vars(declaration).items() if value}
    return Proposal(listed or _targets(plan, root), groups, notes)


def _targets(plan: Plan, root: Path) -> list[str]:
    """The list in effect, and the project's entries for the other vendor."""
    own = read_settings(root).targets
    others = (e for e in (own.entries if own else ()) if isinstance(e, Target) and e.platform != plan.toolkit.platform)
    return list(dict.fromkeys(map(str, (*plan.targets, *others))))


def _next_steps(root: Path) -> list[str]:
    def mentions(name: str, word: str) -> bool:
        return os.path.isfile(root / name) and word in read_text(root / name)

    steps = ['Add "archbuild" to build-system.requires.']
    if mentions("setup.py", "cpp_extension"):
        return [*steps, "In setup.py: from archbuild.hooks.torch import BuildExtension"]
    if os.path.isfile(root / "CMakeLists.txt"):
        return [*steps, "In CMakeLists.txt: find_package(archbuild CONFIG REQUIRED), then archbuild_apply(<target>)"]
    return steps
