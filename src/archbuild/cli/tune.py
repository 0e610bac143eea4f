"""`archbuild tune` finds lighter headers, and the images that can share a run of cicc."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from archbuild import pipeline
from archbuild.analysis.pool import CompilePool, compile_pool
from archbuild.cli import compiling, output, tune_headers, tune_tasks
from archbuild.cli import options as shared
from archbuild.cli.tune_tasks import DescribedProject
from archbuild.config.settings import FILE_NAME as PROJECT_FILE
from archbuild.errors import ArchbuildError, CheckFailed
from archbuild.model.build import Purpose
from archbuild.model.tuning import FILE_NAME, Record, sharing_for
from archbuild.outputs.plan_report import sharing_in_words
from archbuild.outputs.reports import Block, Grid
from archbuild.tune import records as stored
from archbuild.tune.header_search import names_an_umbrella
from archbuild.tune.records import Records
from archbuild.tune.trials import Failed, Trials, TrialSource
from archbuild.tune.tuner import Tuner
from archbuild.wording import counted, printable, some_files


class _Fault(NamedTuple):
    """Why `--check` does not accept a record."""

    kind: Literal["stale", "wrong", "not proved"]
    reason: str
    """A clause that can follow "since"."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compiling.add_arguments(parser)
    parser.add_argument("--fix", action="store_true", help="replace umbrella headers with the lighter ones it proves")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--write", action="store_true", help=f"record what can be shared in {FILE_NAME}")
    either.add_argument("--check", action="store_true", help="prove the records again, and fail if one does not hold")


def run(options: argparse.Namespace) -> None:
    if options.fix and options.check:
        raise ArchbuildError("--check changes nothing, so it does not go with --fix.\nGive one of them.")
    resolved = pipeline.plan(shared.build_of(options, options.files, Purpose.COMPILE), shared.request_of(options))
    if not resolved.compiler.shares_front_ends:
        reason = "only nvcc can assemble one architecture's code for another"
        print(f"{resolved.compiler.toolkit} cannot share runs of cicc, since {reason}. `tune` works with nvcc alone.")
        return
    records = _read(resolved.build.root, options)
    of_sharing = options.write or options.check
    for_headers = (options.fix or not of_sharing) and names_an_umbrella(resolved)
    if options.fix and not for_headers:
        print("No file of the project includes an umbrella header, so there is nothing to fix.")
        if not of_sharing:
            return
    project = tune_tasks.gather(options, resolved, for_headers=for_headers)
    if options.fix and for_headers:
        with _trials(project) as trials:
            tune_headers.lighten(project, trials, fix=True)
    if of_sharing or not options.fix:
        # What is known of the files must not outlast their edits, so this starts afresh.
        with _trials(project) as trials:
            if for_headers and not options.fix:
                tune_headers.lighten(project, trials, fix=False)
            _share(project, records, trials, options)


@contextmanager
def _trials(project: DescribedProject) -> Iterator[Trials]:
    resolved = project.resolved
    with output.progress() as progress, compile_pool(resolved.plan, resolved.compiler, progress) as pool:
        yield Trials(pool)


def _share(project: DescribedProject, records: Records, trials: Trials, options: argparse.Namespace) -> None:
    resolved, pool = project.resolved, trials.pool
    tasks = project.longest_first(project.tasks(pool))
    tuner = Tuner(resolved, trials)
    gone = [] if options.files else sorted(name for name in records if name not in resolved.plan.sources)
    if options.check:
        _check(tasks, records, gone, tuner, pool)
        return
    for name in gone:
        del records[name]
    _tune(tasks, records, tuner, pool, resolved.build.root if options.write else None)


def _read(root: Path, options: argparse.Namespace) -> Records:
    if options.check and not os.path.lexists(root / FILE_NAME):
        raise CheckFailed(f"There is no {FILE_NAME} in {root} to check.\nRun `archbuild tune --write`, and commit it.")
    try:
        return stored.read_records(root)
    except stored.Unreadable as error:
        if options.check:
            raise CheckFailed(str(error)) from None
        print(f"note: {str(error).splitlines()[0]} Every file is tuned afresh.", file=sys.stderr)
        return {}


def _tune(tasks: list[TrialSource], records: Records, tuner: Tuner, pool: CompilePool, write_into: Path | None) -> None:
    current = pool.map(lambda task: tuner.current(task, records.get(task.name, ())), tasks)
    results = {task.name: record for task, record in zip(tasks, current, strict=True)}
    stale = [task for task in tasks if not results[task.name]]
    failures: dict[str, str] = {}

    def tune(task: TrialSource) -> None:
        try:
            results[task.name] = tuner.tune(task, pool.threads_for(len(stale)))
        except Failed as failure:
            failures[task.name] = str(failure)

    pool.for_each_file(tune, stale, lambda task, _: f"{task.name}: {_outcome(task, results[task.name])}")
    output.show(_report(tasks, results, compiled=len(stale) - len(failures)), "text")
    if write_into:
        for task in stale:
            if record := results[task.name]:
                earlier = filter(tuner.may_still_serve, records.get(task.name, []))
                records[task.name] = [*(each for each in earlier if not _is_replaced(each, record)), record]
        _write(write_into, records)
    elif len(stale) > len(failures):
        print("Run again with --write to record this. Nothing is compiled twice.")
    if failures:
        raise tune_tasks.does_not_compile(failures)


def _is_replaced(earlier: Record, new: Record) -> bool:
    """Whether two records are for the same options and headers. Otherwise the earlier may serve another build."""
    assert earlier.basis
    assert new.basis
    return (earlier.basis.steps, earlier.basis.inputs) == (new.basis.steps, new.basis.inputs)


def _write(root: Path, records: Records) -> None:
    is_new = not os.path.lexists(root / FILE_NAME)
    stored.write_records(root, records)
    print(f"Wrote {root / FILE_NAME}. Commit it, and builds will use it.")
    if is_new and (root / PROJECT_FILE).exists():
        # A directory that CMake has configured cannot watch a file that was not there, but it does watch this one.
        with suppress(OSError):
            (root / PROJECT_FILE).touch()


def _outcome(task: TrialSource, record: Record | None) -> str:
    if not record:
        return "does not compile"
    if sharing := sharing_for(task.images, record.classes):
        return sharing_in_words(sharing)
    return f"nothing is shared, since {record.obstacle or 'its code differs for these images'}"


def _report(tasks: list[TrialSource], results: dict[str, Record | None], *, compiled: int) -> list[Block]:
    if not tasks:
        return ["No file has two plain SASS images, so there is nothing to share."]
    rows = []
    obstacles = []
    for task in sorted(tasks, key=attrgetter("name")):
        record = results[task.name]
        if record and sharing_for(task.images, record.classes):
            rows.append([task.name, f"{record.seconds:.1f} s", f"{record.seconds_saved:.1f} s", _outcome(task, record)])
        else:
            obstacles.append(f"{task.name}: {_outcome(task, record)}.")
    seconds = sum(record.seconds for record in results.values() if record)
    saved = sum(record.seconds_saved for record in results.values() if record)
    total = f"Sharing saves {saved:.1f} of {seconds:.1f} CPU seconds in each clean build."
    current = sum(map(bool, results.values())) - compiled
    done = f"Tuned {counted(compiled, 'file')}" + (f", and kept {counted(current, 'record')}." if current else ".")
    table = [Grid(["File", "Compile", "Saved", "Shared"], rows)] if rows else []
    return [*table, *obstacles, f"{done} {total}" if rows else done]


def _check(tasks: list[TrialSource], records: Records, gone: list[str], tuner: Tuner, pool: CompilePool) -> None:
    recorded = [task for task in tasks if records.get(task.name)]
    faults = dict.fromkeys(gone, _Fault("stale", "the project has no such source any more"))
    failures: dict[str, str] = {}

    def check(task: TrialSource) -> None:
        record, reason = tuner.verdict(task, records[task.name])
        try:
            if not record:
                faults[task.name] = _Fault("stale", reason)
            elif fault := tuner.fault_in(task, record, pool.threads_for(len(recorded))):
                faults[task.name] = _Fault("wrong", fault)
        except Failed as failure:
            failures[task.name] = str(failure)
            faults[task.name] = _Fault("not proved", "the source does not compile")

    def outcome(task: TrialSource, _: None) -> str:
        return f"{task.name}: {faults[task.name].kind if task.name in faults else 'holds'}"

    pool.for_each_file(check, recorded, outcome)
    for name in sorted(faults):
        print(printable(f"The record of {name} is {faults[name].kind}, since {faults[name].reason}."))
    if untuned := sorted(task.name for task in tasks if not records.get(task.name)):
        print(f"There is no record of {some_files(untuned)}.")
    print(f"Checked {counted(len(recorded) + len(gone), 'record')}: {counted(len(faults), 'fault')}.")
    if failures:
        raise CheckFailed(str(tune_tasks.does_not_compile(failures)))
    if faults:
        wrong = any(fault.kind == "wrong" for fault in faults.values())
        fix = f"Delete {FILE_NAME}, and run" if wrong else "Run"
        raise CheckFailed(f"The tuning of {some_files(sorted(faults))} does not hold.\n{fix} `archbuild tune --write`.")
