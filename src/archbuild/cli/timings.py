"""`archbuild timings` shows where the last build's seconds went."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from archbuild.analysis.timings import Task, Timings, chrome_trace, last_build, seconds_by
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.errors import ArchbuildError
from archbuild.files import write_if_changed
from archbuild.outputs.reports import Block, Grid, Heading
from archbuild.wording import counted

_MOST_ROWS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "the build directory (default: the one in the project that was built last)"
    parser.add_argument("build_dir", nargs="?", type=Path, metavar="BUILD_DIR", help=text)
    shared.add_project_option(parser)
    text = "write a timeline in Chrome's trace format, which Perfetto opens"
    parser.add_argument("--trace", type=Path, metavar="FILE", help=text)
    parser.add_argument("--all", action="store_true", help="show every file")
    output.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    if options.build_dir and not options.build_dir.is_dir():
        raise ArchbuildError(f"'{options.build_dir}' is not a directory.\nName a build directory.")
    timings = last_build(options.build_dir or shared.root_of(options))
    if options.trace:
        write_if_changed(options.trace, json.dumps(chrome_trace(timings)))
    if options.json:
        output.show_json(_as_json(timings))
    else:
        output.show(list(_describe(timings, None if options.all else _MOST_ROWS)), options.format)


def _describe(timings: Timings, most: int | None) -> Iterator[Block]:
    compiles = timings.compiles
    busy = sum(task.seconds for task in compiles)
    at_once = f"{busy / timings.seconds:.1f} at once on average"
    yield Heading(f"The last build: {counted(len(compiles), 'compile')} in {timings.seconds:.1f} s, {at_once}")
    rows = [[task.name, f"{task.seconds:.1f}", f"{task.seconds / busy:.0%}", task.note] for task in compiles]
    yield from Grid(["File", "Seconds", "Share", "Note"], rows).shortened(most)
    for title, totals in {"Image": seconds_by("image", compiles), "Step": seconds_by("tool", compiles)}.items():
        whole = sum(totals.values())
        if rows := [[name, f"{seconds:.1f}", f"{seconds / whole:.0%}"] for name, seconds in totals.items()]:
            yield Grid([title, "Seconds", "Share"], rows)
    chain = ", then ".join(f"{task.kind} {task.name} ({task.seconds:.1f} s)" for task in timings.critical_path)
    yield f"Critical path, {sum(task.seconds for task in timings.critical_path):.1f} s: {chain}."
    if timings.advice:
        yield f"Next: {timings.advice}"


def _as_json(timings: Timings) -> dict[str, object]:
    def fields(task: Task) -> dict[str, object]:
        return {**vars(task), "steps": [step._asdict() for step in task.steps]}

    return {
        "seconds": timings.seconds,
        "tasks": list(map(fields, timings.tasks)),
        "images": seconds_by("image", timings.tasks),
        "steps": seconds_by("tool", timings.tasks),
        "critical_path": list(map(fields, timings.critical_path)),
        "next": timings.advice,
    }
