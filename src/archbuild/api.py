"""The public function `archbuild.plan`, and the planning of a whole project that it shares with the commands."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from archbuild import pipeline
from archbuild.compilers.candidates import Candidate
from archbuild.model import tuning
from archbuild.model.build import Build, Purpose
from archbuild.model.plan import Plan
from archbuild.model.project import BuildFile
from archbuild.model.toolkit import TOOLKIT_OPTION
from archbuild.pipeline import Request


def plan(
    project: str | os.PathLike[str] = ".",
    files: Iterable[str | os.PathLike[str]] = (),
    *,
    targets: str | Iterable[str] | None = None,
    platform: str | None = None,
    toolkit: str | os.PathLike[str] | None = None,
    strict: bool | None = None,
) -> Plan:
    """Plans a project as `archbuild plan` does. Relative `files` start from the project's directory.

    Prints nothing, and raises ArchbuildError for bad input. `Plan.ok` says whether a build may go on.
    """
    listed = targets if isinstance(targets, str) else ";".join(map(str, targets or ()))
    request = Request(
        targets=("the targets argument", listed),
        platform=platform,
        compiler=Candidate(TOOLKIT_OPTION, os.fspath(toolkit)) if toolkit else None,
        strict=strict,
    )
    names = [files] if isinstance(files, str | os.PathLike) else files
    paths = [Path(project, name) for name in names]
    return plan_to_show(pipeline.plan(whole_project(Path(project), paths), request))


def whole_project(root: Path, files: Sequence[Path], purpose: Purpose = Purpose.PLAN) -> Build:
    """Every GPU source of a project is planned even when a few are asked about, since its macros depend on all."""
    return Build(root, purpose, files=tuple(BuildFile(file.absolute()) for file in files), scan=True)


def plan_to_show(resolved: pipeline.Resolved) -> Plan:
    """The plan with what tuning would share, as far as it concerns the files that were asked about."""
    whole = resolved.plan
    if os.path.lexists(resolved.build.root / tuning.FILE_NAME):
        from archbuild.tune.offers import with_sharing

        whole = with_sharing(resolved)
    return whole.limited_to(resolved.named_files) if resolved.named_files else whole
