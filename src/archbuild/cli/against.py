"""Shows how a plan differs from a project's old build, for `archbuild plan --against`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from archbuild.analysis.old_build import OldBuild
from archbuild.analysis.porting import Change, Difference, Effect
from archbuild.errors import CheckFailed
from archbuild.hardware.gpus import UNKNOWN_GPU, Gpu
from archbuild.hardware.images import Image
from archbuild.outputs.reports import Block, Grid, Heading
from archbuild.wording import agree, counted, series, some_files

_IN_WORDS: dict[Effect, str] = {
    "loses-file": "loses the file",
    "loses-sass": "loses its machine code",
    "loses-suffix": "loses a suffix",
    "loses-ptx": "loses its PTX",
    "other-image": "runs another image",
    "gains-file": "gains the file",
}


def describe(old: OldBuild, differences: Sequence[Difference]) -> Iterator[Block]:
    for difference in differences:
        yield Heading(f"{'Loss' if difference.is_loss else 'Change'} in {some_files(difference.files)}")
        yield Grid(["GPU", "Was", "Planned", "Effect"], list(_rows(difference.changes)))
        yield difference.fix
    if old.absent:
        verb = agree(len(old.absent), "is", "are")
        yield f"{some_files(old.absent)} {verb} not on disk, so only patterns declare there."
    same = len(old.images) - sum(len(difference.files) for difference in differences)
    sources = counted(len(old.images), "GPU source")
    yield f"Of the old build's {sources}, {same} {agree(same, 'gives', 'give')} every GPU the same image."


def _rows(changes: Sequence[Change]) -> Iterator[list[str]]:
    gpus: dict[tuple[Image | None, Image | None, Effect], list[str]] = defaultdict(list)
    for change in changes:
        gpus[change.old, change.new, change.effect].append(_name_of(change.gpu))
    for (old, new, effect), names in gpus.items():
        yield [series(names), str(old or "nothing"), str(new or "nothing"), _IN_WORDS[effect]]


def _name_of(gpu: Gpu) -> str:
    return "later GPUs" if gpu == UNKNOWN_GPU else str(gpu)


def as_json(old: OldBuild, differences: Sequence[Difference]) -> dict[str, object]:
    described = []
    for each in differences:
        gpus = [
            {"gpu": _name_of(gpu), "effect": effect, "old": before and str(before), "new": after and str(after)}
            for gpu, effect, before, after in each.changes
        ]
        images = {"old": list(map(str, each.old)), "new": list(map(str, each.new))}
        described.append({"sources": each.files, **images, "loss": each.is_loss, "gpus": gpus, "fix": each.fix})
    return {"compared": sorted(old.images), "differences": described}


def refuse_losses(differences: Sequence[Difference]) -> None:
    if files := [name for difference in differences if difference.is_loss for name in difference.files]:
        raise CheckFailed(
            f"Some GPUs would lose code of {some_files(files)}.\n"
            "If the old code was hollow there, build both, and let `archbuild diff` show that."
        )
