"""The part of `archbuild tune` that shows lighter headers as a patch, and applies it."""

from collections.abc import Iterator

from archbuild.cli import output
from archbuild.cli.tune_tasks import DescribedProject, does_not_compile
from archbuild.outputs.reports import Block, Grid
from archbuild.tune.edits import Editor
from archbuild.tune.header_search import HeaderSearch, LighterHeaders
from archbuild.tune.trials import Trials
from archbuild.wording import printable, some_files


def lighten(project: DescribedProject, trials: Trials, *, fix: bool) -> None:
    editor = Editor(project.resolved.build.root)
    search = HeaderSearch(project.resolved, project.every_compile(trials.pool), trials, editor)
    found = search.run([source.name for source in project.sources])
    trials.pool.end_progress()
    for line in editor.patch(found.edits):
        print(printable(line.expandtabs()))
    output.show(list(_report(found)), "text")
    if found.edits and fix:
        editor.apply(found.edits)
        print(printable(f"Edited {some_files(sorted({site.file for site in found.edits}))}."))
    elif found.edits:
        print("Run again with --fix to apply this patch. Nothing is compiled twice.")
    elif fix:
        print("There is nothing to fix.")
    # Otherwise the search for sharing follows, and reports them.
    if found.failures and fix:
        raise does_not_compile(found.failures)


def _report(found: LighterHeaders) -> Iterator[Block]:
    if found.edits:
        rows = [[name, f"{before:.1f} s", f"{after:.1f} s"] for name, before, after in found.seconds]
        yield Grid(["File", "Compile", "With lighter headers"], rows)
        before, after = (sum(column) for column in list(zip(*found.seconds, strict=True))[1:])
        yield f"Lighter headers save {max(0, before - after):.1f} of {before:.1f} CPU seconds in each clean build."
    for site, reason in found.kept.items():
        yield f"{site}: <{site.umbrella}> stays, since {reason}."
