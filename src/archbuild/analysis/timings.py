"""Works out where the last build's seconds went, from the records of its compiles and links."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from archbuild.analysis.umbrellas import umbrellas_among
from archbuild.compilers.step_times import CICC, HOST, HOST_COMPILER, PTXAS, UNKNOWN, StepTime, read_step_times
from archbuild.errors import ArchbuildError
from archbuild.files import PACKAGE_DIRS, location, relative
from archbuild.model.records import LinkRecord, ObjectRecord
from archbuild.model.tuning import FILE_NAME as TUNING_FILE
from archbuild.wording import some_files
from archbuild.wrapper.workspace import Workspace, command_of


@dataclass(frozen=True)
class Task:
    """A compile, a link or an audit."""

    kind: Literal["compile", "link", "audit"]
    name: str
    start: float
    """In seconds from the start of the first compile."""
    seconds: float
    steps: Sequence[StepTime] = ()
    note: str = ""

    @property
    def end(self) -> float:
        return self.start + self.seconds


@dataclass(frozen=True)
class Timings:
    """One build."""

    tasks: Sequence[Task]
    critical_path: Sequence[Task]
    """The longest chain in which each task needs the one before. No number of cores makes the build shorter."""
    advice: str

    @property
    def seconds(self) -> float:
        return max(task.end for task in self.tasks)

    @property
    def compiles(self) -> list[Task]:
        return sorted((task for task in self.tasks if task.kind == "compile"), key=lambda task: -task.seconds)


def seconds_by(field: Literal["tool", "image"], tasks: Sequence[Task]) -> dict[str, float]:
    """The steps' seconds, largest first. With nvcc's threads, they come to more than the compiles took."""
    totals: dict[str, float] = {}
    for step in (step for task in tasks for step in task.steps):
        totals[getattr(step, field)] = totals.get(getattr(step, field), 0) + step.seconds
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def last_build(directory: Path) -> Timings:
    """The newest build that has left its records anywhere under a directory."""
    found = [(workspace, records) for workspace in _workspaces(directory) if (records := _last_records(workspace))]
    if not found:
        raise ArchbuildError(
            f"There is no record of a compile under {directory}.\n"
            "Build first, or name the build directory. scikit-build-core keeps one only if `build-dir` is set."
        )
    workspace, records = max(found, key=lambda each: each[1][-1].started)
    root, zero = Path(workspace.settings().root), records[0].started
    compiles = {_object_of(record): _compile_task(record, root, zero) for record in records}

    tasks = list(compiles.values())
    chains = [[task] for task in tasks]
    for link in _links_since(zero, workspace):
        linked = link.linked - zero
        # No build tool tells when a link starts. It cannot have been before the end of the task that came last.
        start = max((task.end for task in tasks if task.end <= linked), default=linked)
        audit = Task("audit", link.binary, link.audit_started - zero, link.audit_ended - link.audit_started)
        tasks += [Task("link", link.binary, start, linked - start), audit]
        chains += [[compiles[path], *tasks[-2:]] for path in link.objects if path in compiles]
    critical_path = max(chains, key=lambda chain: sum(task.seconds for task in chain))
    return Timings(tasks, critical_path, next(_advice(records, tasks, critical_path, root), ""))


def _workspaces(directory: Path) -> Iterator[Workspace]:
    for parent, directories, files in os.walk(directory):
        if Workspace(Path(parent)).script.name in files:
            yield Workspace(Path(parent))
        directories[:] = [name for name in directories if name not in (".git", *PACKAGE_DIRS)]


def _last_records(workspace: Workspace) -> list[ObjectRecord]:
    """In the order in which they started. Each object's record stays until that object is compiled again."""
    records = sorted(filter(lambda record: record.started, workspace.records()), key=lambda record: record.started)
    return [record for record in records if record.build == records[-1].build]


def _links_since(start: float, workspace: Workspace) -> list[LinkRecord]:
    links = []
    for path in workspace.link_records.glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            links.append(LinkRecord(*json.loads(path.read_bytes())))
    return sorted((link for link in links if link.linked >= start), key=lambda link: link.linked)


def _object_of(record: ObjectRecord) -> str:
    return str(location(Path(record.directory, command_of(record).output or "")))


def _compile_task(record: ObjectRecord, root: Path, zero: float) -> Task:
    steps = read_step_times(record.step_times, command_of(record).architecture_options)
    if not steps and not record.cached:
        whole = (HOST_COMPILER, HOST) if record.family == "host" else (UNKNOWN, UNKNOWN)
        steps = [StepTime(*whole, record.seconds)]
    note = "cache hit" if record.cached else f"shared: {record.shared}" if record.shared else ""
    return Task("compile", relative(record.source, root), record.started - zero, record.seconds, steps, note)


def _advice(
    records: Sequence[ObjectRecord], tasks: Sequence[Task], critical_path: Sequence[Task], root: Path
) -> Iterator[str]:
    """What to try, the likely gain first."""
    compiled = [(record, task) for record, task in zip(records, tasks, strict=False) if not record.cached]
    by_tool = seconds_by("tool", tasks)
    total = sum(by_tool.values())
    if not total:
        return

    if stale := [task.name for record, task in compiled if record.untuned and "sccache" not in record.untuned]:
        yield f"The tuning of {some_files(stale)} is stale. Run `archbuild tune --write` again."

    heavy: Counter[str] = Counter()
    for record, task in compiled:
        for header in umbrellas_among(record.files)[:1] if record.family == "nvcc" else ():
            heavy[header] += round(1000 * sum(step.seconds for step in task.steps))
    if (share := heavy.total() / 1000 / total) > 0.3:
        header = heavy.most_common(1)[0][0]
        yield f"Files that read <{header}> or its like took {share:.0%}. `archbuild tune` looks for lighter headers."

    repeated = sum(_seconds_of_repeated_cicc(task) for record, task in compiled if not record.shared)
    if repeated > 0.2 * total and not os.path.lexists(root / TUNING_FILE):
        yield f"Repeated runs of cicc took {repeated / total:.0%}. `archbuild tune --write` shares those that it can."

    longest = critical_path[0]
    if len(compiled) > 1 and longest.seconds > 0.5 * sum(task.seconds for _, task in compiled):
        yield f"The build waits for {longest.name}. Split it, so that other cores can take a part."
    if by_tool.get(PTXAS, 0) > 0.5 * total:
        yield "ptxas took most of the time. While you work, set ARCHBUILD_TARGETS=native to build one image."
    if len(compiled) == len(records):
        yield "Nothing came from ccache. With ARCHBUILD_LAUNCHER=ccache, a clean build reuses unchanged objects."


def _seconds_of_repeated_cicc(task: Task) -> float:
    """An `a` or `f` image never shares."""
    plain = [step.seconds for step in task.steps if step.tool == CICC and step.image[-1].isdigit()]
    return sum(plain[1:])


def chrome_trace(timings: Timings) -> dict[str, object]:
    """https://docs.google.com/document/d/1CvAClvFfyA5R-PhYUmn5OOQtYMH4h6I0nSsKchNAySU"""
    events = []
    ends_of_lanes: list[float] = []
    for task in sorted(timings.tasks, key=lambda task: task.start):
        lane = next((number for number, end in enumerate(ends_of_lanes) if end <= task.start), len(ends_of_lanes))
        ends_of_lanes[lane : lane + 1] = [task.end]
        details = {f"{step.tool} {step.image}": round(step.seconds, 3) for step in task.steps}
        events.append(_event(task.name, task.kind, lane, task.start, task.seconds) | {"args": details})
        # A compiler gives no step's start. They can be laid end to end only if they ran one at a time.
        start = task.end - sum(step.seconds for step in task.steps)
        for step in task.steps if len(task.steps) > 1 and start >= task.start else ():
            events.append(_event(f"{step.tool} {step.image}", "step", lane, start, step.seconds))
            start += step.seconds
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _event(name: str, category: str, lane: int, start: float, seconds: float) -> dict[str, object]:
    first, last = round(start * 10**6), round((start + seconds) * 10**6)
    return {"name": name, "cat": category, "ph": "X", "pid": 1, "tid": lane, "ts": first, "dur": last - first}
