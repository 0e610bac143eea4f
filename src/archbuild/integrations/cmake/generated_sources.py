"""Checks the sources that a build generates, which could not be read when the plan was made."""

import json
from collections.abc import Iterator
from pathlib import Path

from archbuild.config.settings import read_settings
from archbuild.errors import ArchbuildError
from archbuild.files import read_text, write_if_changed
from archbuild.integrations.announce import announce_findings
from archbuild.integrations.cmake import description
from archbuild.integrations.cmake.description import Description
from archbuild.integrations.cmake.script import as_list, command
from archbuild.model.diagnostic import Strictness, graded
from archbuild.model.plan import Plan
from archbuild.sources.comments import read_declarations
from archbuild.wording import series


def arrange_check(cmake: Description, plan: Plan, root: Path) -> Iterator[str]:
    """Writes down what the plan took each such source to declare, and has the build call `check` once they exist."""
    targets: dict[str, None] = {}
    spellings = []
    files = {}
    for target in cmake.managed:
        for source in description.gpu_sources_of(cmake, target):
            planned = plan.source_at(source.path)
            # A source under a condition that is not decided may never be made.
            if planned and planned.built and source.generated and not source.is_undecided:
                targets[target.name] = None
                spellings.append(source.spelt)
                expected: dict[str, object] = {
                    "path": str(planned.path),
                    "needs": planned.needs,
                    "wants": planned.wants,
                }
                expected["allow"] = sorted(plan.allow | planned.allow)
                files[plan.names[planned.path]] = expected
    if files:
        notes = cmake.scratch / "generated.json"
        write_if_changed(
            notes, json.dumps({"root": str(root), "strictness": plan.strictness, "files": files}, indent=1)
        )
        yield command("_archbuild_check_generated", as_list(targets), as_list(spellings), notes.as_posix())


def check(notes_file: Path) -> None:
    """Raises ArchbuildError for a source that declares what its plan did not know."""
    notes = json.loads(notes_file.read_text(encoding="utf-8"))
    features = read_settings(Path(notes["root"])).features
    for name, planned in notes["files"].items():
        found = read_declarations(read_text(Path(planned["path"])), name, features, is_in_group=True)
        announce_findings(graded(found.diagnostics, planned["allow"]), Strictness(*notes["strictness"]))
        unplanned = [f'needs = "{feature.name}"' for feature in found.needs if feature.name not in planned["needs"]]
        provided = planned["needs"] + planned["wants"]
        unplanned += [f'wants = "{feature.name}"' for feature in found.wants if feature.name not in provided]
        if unplanned:
            raise ArchbuildError(
                f"{name} declares features in a comment, but it is generated after the plan is made.\n"
                f'Put it in a group under [tool.archbuild.kernels], with sources = "{name}" and {series(unplanned)}.'
            )
