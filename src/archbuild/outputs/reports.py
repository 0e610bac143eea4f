"""Reports as paragraphs, headings and tables: the plan as one, and how GitHub Actions is shown them."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import coverage
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.tuning import Sharing
from archbuild.wording import printable, series

_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]<>|&#~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=:]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"
)
"""With what starts a link or a list. An underscore within a word, as in sm_90, means nothing, and is left alone."""
_RUNNER_COMMAND = re.compile(r"^(?=\s*::)|(?<=##)(?=\w*\[)")


@dataclass(frozen=True)
class Grid:
    """A table."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]

    def shortened(self, most: int | None) -> list["Block"]:
        """Its first rows, and a line for the rest."""
        rest = self.rows[most:] if most else ()
        return [Grid(self.titles, self.rows[:most]), _more(len(rest))] if len(rest) > 1 else [self]


@dataclass(frozen=True)
class Heading:
    """The title of what follows."""

    text: str


Block = str | Heading | Grid


def first_of(lines: Sequence[str], most: int | None) -> list[Block]:
    """Like `Grid.shortened`."""
    rest = lines[most:] if most else ()
    return [*lines[:most], _more(len(rest))] if len(rest) > 1 else [*lines]


def _more(count: int) -> str:
    return f"--all shows {count} more."


def inert(text: str) -> str:
    """Keeps a name from steering a terminal, or from being taken for a command by a CI runner."""
    return _RUNNER_COMMAND.sub(r"\\", printable(text))


def markdown(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_block_in_markdown, blocks))


def _block_in_markdown(block: Block) -> str:
    match block:
        case str():
            return f"{_escaped(block)}\n"
        case Heading():
            return f"### {_escaped(block.text)}\n"
        case Grid():
            rule = ["---"] * len(block.titles)
            return "".join(_table_row(cells) for cells in (block.titles, rule, *block.rows))


def _table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |\n"


def _escaped(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text.replace("\n", " ")).lstrip())


def plan_blocks(plan: Plan, *, each_file: bool = False) -> list[Block]:
    """The toolkit and the targets, a table of files against GPUs, and the diagnostics."""
    gpus = shown_gpus(plan)
    rows = []
    for name, source in table_rows(plan, each_file=each_file).items():
        rows.append([name, *(coverage(source.device_images, gpu) for gpu in gpus), images_in_words(source)])
    return [
        Heading(f"archbuild: {plan.toolkit}"),
        f"Targets {' '.join(plan.target_names)}, from {plan.targets_from}.",
        *overrides_in_words(plan.settings.overrides),
        Grid(["File", *map(str, gpus), "Images"], rows),
        *map(str, plan.diagnostics),
    ]


def shown_gpus(plan: Plan) -> list[Gpu]:
    return sorted([*plan.wanted, *plan.of_groups, *plan.ptx_only_gpus])


def table_rows(plan: Plan, *, each_file: bool) -> dict[str, SourcePlan]:
    """Files that a table would show alike share a row, which is named after the first of them."""
    if each_file:
        return dict(plan.sources)
    names_by_kind = defaultdict(list)
    for name, source in plan.sources.items():
        names_by_kind[source.device_images, source.shared, declarations_in_words(source)].append(name)
    return {series(names, limit=1): plan.sources[names[0]] for names in names_by_kind.values()}


def declarations_in_words(source: SourcePlan) -> str:
    clauses = []
    if source.needs:
        clauses.append(f"needs {', '.join(source.needs)}")
    if source.wants:
        clauses.append(f"wants {', '.join(source.wants)}")
    if not clauses and source.groups:
        clauses.append(f"group {', '.join(source.groups)}")
    return "; ".join(clauses)


def overrides_in_words(overrides: Sequence[str]) -> list[str]:
    return [f"The override at {override} applies." for override in overrides]


def images_in_words(source: SourcePlan) -> str:
    if not source.built:
        return "not built"
    images = " ".join(source.images)
    return f"{images} (shared: {sharing_in_words(source.shared)})" if source.shared else images


def sharing_in_words(shared: Sharing) -> str:
    """Describes the sharing in words such as "sm_86 sm_89 from compute_80"."""
    images_by_front_end = defaultdict(list)
    for image, front_end in shared:
        images_by_front_end[front_end].append(str(image))
    return ", ".join(f"{' '.join(images)} from {front_end}" for front_end, images in images_by_front_end.items())


def annotate(diagnostic: Diagnostic, title: str = "") -> None:
    """Marks a warning or an error on the run's page. Its code is the title, unless another is given."""
    if _on_github() and diagnostic.level in ("warning", "error"):
        title = _percent_encoded(f"archbuild: {title or diagnostic.code}", "%\r\n:,")
        message = _percent_encoded(diagnostic.message, "%\r\n")
        print(f"::{diagnostic.level} title={title}::{message}", file=sys.stderr, flush=True)


def add_to_step_summary(blocks: Iterable[Block]) -> None:
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if _on_github() and path:
        # Within a container the variable may name a file that is not there.
        with suppress(OSError), open(path, "a", encoding="utf-8") as summary:
            summary.write(markdown(blocks) + "\n")


def report_plan(plan: Plan) -> None:
    if _on_github():
        for diagnostic in plan.diagnostics:
            annotate(diagnostic)
        add_to_step_summary(plan_blocks(plan, each_file=True))


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _percent_encoded(text: str, special: str) -> str:
    """The runner's commands take their special characters in percent encoding."""
    return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", text)
