"""`archbuild diff` shows what changed between two builds, for each GPU."""

import argparse
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from archbuild.audit import diff, drivers
from archbuild.audit.diff import KINDS, LOSSES, Change, Difference, GpuChanges, Kind
from archbuild.audit.packages import one_package_at, read_package, size_of
from archbuild.binaries.resources import Resources
from archbuild.cli import output, reading
from archbuild.errors import ArchbuildError, CheckFailed
from archbuild.model.diagnostic import Diagnostic
from archbuild.outputs import reports
from archbuild.outputs.reports import Block, Grid, Heading
from archbuild.wording import counted, in_bytes, series, some_files, tallied

_TITLES: dict[Kind, str] = {
    "lost": "Lost",
    "now-hollow": "Now hollow",
    "now-jit": "Now JIT",
    "lost-tensor-cores": "Lost tensor cores",
    "changed": "Changed",
    "data-changed": "Data changed",
    "no-longer-jit": "No longer JIT",
    "gained": "Gained",
}
_MOST_GROUPS = 3
_MOST_NAMED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help=reading.PATH_HELP)
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, of the later build")
    parser.add_argument("--gpu", action="append", metavar="GPU", help="answer for this GPU or product, or for 'native'")
    parser.add_argument("--same-code", action="store_true", help="also fail if any GPU would run other machine code")
    reading.add_output_options(parser)


def run(options: argparse.Namespace) -> None:
    queries = reading.queries_in(options.gpu, "--gpu")
    paths = [one_package_at(options.old), one_package_at(options.new)]
    with reading.reader() as reader:
        reader = replace(reader, wants_names=list, wants_digests=True, wants_code=bool, wants_inventories=True)
        if not queries or any(query.gpu.platform == "hip" for query in queries):
            reader = replace(reader, disassembler=reading.disassembler())
        old, new = (read_package(path, reader) for path in paths)
    reading.refuse_damage([*old.binaries, *new.binaries])
    if not old.binaries and not new.binaries:
        raise ArchbuildError(f"Neither {old.name} nor {new.name} holds CUDA or HIP code.\nCheck their paths.")
    difference = diff.compare(old, new, queries)
    sizes = (size_of(old.path), size_of(new.path))

    failure = _failure(difference, same_code=options.same_code)
    if options.json:
        output.show_json({"ok": not failure, **_as_json(difference, sizes)})
    blocks = [Heading(f"From {old.name} to {new.name}"), *_describe(difference, sizes, in_full=options.all)]
    reading.show(blocks, options)
    if failure:
        reports.annotate(Diagnostic("gpu-not-served", "error", failure), title="diff")
        raise CheckFailed(failure)


def _failure(difference: Difference, *, same_code: bool) -> str:
    def gpus(groups: Iterable[GpuChanges]) -> str:
        return series((query for group in groups for query in group.gpus), limit=6)

    if losers := gpus(group for group in difference.by_gpu if group.has_lost):
        return f"Working machine code or PTX is lost on {losers}."
    if same_code and (changed := gpus(group for group in difference.by_gpu if group.changes)):
        return f"The code differs on {changed}."
    if same_code and difference.not_compared:
        return f"The bytes of {some_files(difference.not_compared)} differ, and archbuild cannot read that code."
    return ""


def _describe(difference: Difference, sizes: tuple[int, int], *, in_full: bool) -> Iterator[Block]:
    groups = _merged(difference.by_gpu)
    kinds = [kind for kind in KINDS if any(group.of_kind(kind) for group in groups)]
    rows = []
    for group in groups:
        counts = [str(group.counts[KINDS.index(kind)] or "") for kind in kinds]
        needs = [drivers.name_of(need) if need else "" for need in group.drivers]
        driver = " to ".join(dict.fromkeys(filter(None, needs)))
        rows.append([_gpus(group, None if in_full else 5), *counts, str(group.unchanged or ""), driver])
    titles = ["GPU", *(_TITLES[kind] for kind in kinds), "Same", "Oldest driver"]
    yield from Grid(titles, rows).shortened(None if in_full else 25)

    before, after = (series(images) or "none" for images in difference.ptx)
    if before != after:
        yield f"PTX: it was {before}, and is {after}."
    growth = f"{in_bytes(abs(sizes[1] - sizes[0]))} {'more' if sizes[1] > sizes[0] else 'less'}"
    yield f"Size: {in_bytes(sizes[1])}, which is {growth if sizes[0] != sizes[1] else 'the same'}."
    if difference.not_compared:
        yield f"Not compared, since archbuild does not read their code: {some_files(difference.not_compared)}."

    changed = [group for group in groups if group.changes]
    for group in changed if in_full else changed[:_MOST_GROUPS]:
        yield Heading(_gpus(group))
        yield from _details(group, None if in_full else _MOST_NAMED)
    if not in_full and len(changed) > _MOST_GROUPS:
        yield "--all names the kernels for the other rows too."


def _merged(groups: Sequence[GpuChanges]) -> list[GpuChanges]:
    """GPUs that pick different images share a row if the same became of the same kernels."""
    alike: dict[Hashable, GpuChanges] = {}
    for group in groups:
        key = (
            group.unchanged,
            group.drivers,
            tuple((each.kind, each.kernel, each.resources) for each in group.changes),
        )
        alike.setdefault(key, replace(group, gpus=[])).gpus.extend(group.gpus)
    return list(alike.values())


def _gpus(group: GpuChanges, most: int | None = None) -> str:
    first, *others = group.gpus
    is_plain = not others and str(first) == str(first.gpu)
    return first.gpu.described if is_plain else series(group.gpus, limit=most)


def _details(group: GpuChanges, most: int | None) -> Iterator[str]:
    for kind in KINDS:
        if changes := group.of_kind(kind):
            binaries = [change.kernel.binary for change in changes if change.kernel.binary]
            where = f", in {series(dict.fromkeys(binaries), limit=most and 1)}" if binaries and kind in LOSSES else ""
            yield f"{_TITLES[kind]}{where}: {tallied((change.kernel.label for change in changes), limit=most)}."
    for field, title in enumerate(("More registers", "More local memory, as for spills")):
        grown = {}
        for change in group.changes:
            if change.resources and (before := change.resources[0][field]) < (after := change.resources[1][field]):
                grown[change.kernel] = (before, after)
        worst = sorted(grown.items(), key=lambda item: item[1][0] - item[1][1])
        named = [f"{kernel.label} from {before} to {after}" for kernel, (before, after) in worst]
        if named:
            yield f"{title}, in {counted(len(named), 'kernel')}: {series(dict.fromkeys(named[:most]))}."


def _as_json(difference: Difference, sizes: tuple[int, int]) -> dict[str, object]:
    groups = []
    for group in difference.by_gpu:
        needs = [drivers.name_of(need) if need else None for need in group.drivers]
        groups.append(
            {
                "gpus": [query.key for query in group.gpus],
                "same": group.unchanged,
                "driver": _old_and_new(needs),
                "changes": [_change_as_json(each) for kind in KINDS for each in group.of_kind(kind)],
            }
        )
    return {
        "gpus": groups,
        "ptx": _old_and_new([list(map(str, images)) for images in difference.ptx]),
        "bytes": _old_and_new(sizes),
        "not-compared": difference.not_compared,
    }


def _change_as_json(change: Change) -> dict[str, object]:
    runs = [
        {"image": str(run.image), **_taken(run.code.resources)} if run else None for run in (change.old, change.new)
    ]
    kernel = change.kernel
    return {"kind": change.kind, "binary": kernel.binary, "symbol": kernel.symbol, **_old_and_new(runs)}


def _old_and_new(values: Sequence[object]) -> dict[str, object]:
    return dict(zip(("old", "new"), values, strict=True))


def _taken(resources: Resources | None) -> dict[str, int]:
    return {"registers": resources.registers, "stack": resources.stack, "shared": resources.shared} if resources else {}
