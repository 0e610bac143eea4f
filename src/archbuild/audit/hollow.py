"""Says which sources are hollow on which GPUs, in the same words for a build and for `verify`."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping

from archbuild.binaries.kernels import FatbinCode, traps_in_place_of_tensor_cores
from archbuild.binaries.mangling import kernel_label, plain_name
from archbuild.hardware.images import Image, in_order
from archbuild.model.diagnostic import Diagnostic, Level
from archbuild.wording import agree, series

Picks = Mapping[Image, list[str]]
"""Images, each with the names of the GPUs that pick it."""

FIX_FOR_HOLLOW_FILE = (
    "Declare what the file needs, or give those GPUs code of their own. `archbuild check` finds the declaration."
)
FIX_FOR_MISSING_KERNEL = (
    "Neither a kernel's definition nor a template argument may depend on the architecture or the wave size. "
    "Test those within the kernel, choose the instantiation at run time, or declare what the file needs."
)

_MOST_KERNELS = 5


def hollow_images(code: FatbinCode, *, needs_tensor_cores: bool) -> set[Image]:
    """The images in which a file as a whole does not do its work."""
    hollow = set()
    for image in code.judged:
        if code.is_hollow(image) or (needs_tensor_cores and traps_in_place_of_tensor_cores(code.judged[image])):
            hollow.add(image)
    return hollow


def report_source(name: str, code: FatbinCode, picks: Picks, hollow: Container[Image]) -> Iterator[Diagnostic]:
    """All that a build has to say about a source's kernels. `hollow` comes from `hollow_images`."""
    whole = {image: gpus for image, gpus in picks.items() if image in hollow}
    partial = {image: gpus for image, gpus in picks.items() if image not in hollow}
    if missing := {image: gpus for image, gpus in whole.items() if code.missing_kernels(image)}:
        yield _report_missing(name, code, missing, "warning")
    if others := {image: gpus for image, gpus in whole.items() if image not in missing}:
        yield report_hollow_file(name, code, others, "warning")
    if lacking := {image: gpus for image, gpus in partial.items() if code.missing_kernels(image)}:
        yield _report_missing(name, code, lacking, "note")
    yield from note_hollow_kernels(name, code, partial)


def _report_missing(name: str, code: FatbinCode, picks: Picks, level: Level) -> Diagnostic:
    symbols = frozenset[str]().union(*map(code.missing_kernels, picks))
    summary = f"{name} registers {_labels(symbols)}, which is missing from {_where(picks)}."
    if level == "note":
        fix = "That is no fault if the host code launches other kernels there."
        return Diagnostic("missing-kernel", level, summary, (name,), fix=fix)
    cost = "No other kernel of the file works there, and a launch would fail."
    return Diagnostic("missing-kernel", level, summary, (name,), cost=cost, fix=FIX_FOR_MISSING_KERNEL)


def report_hollow_file(name: str, code: FatbinCode, picks: Picks, level: Level) -> Diagnostic:
    """The diagnostic for a file that does no work in some images. `picks` has only those images."""
    summary = f"{name} is hollow in {_where(picks)}."
    cost = cost_of_hollow_file(code, picks)
    return Diagnostic("hollow-kernel", level, summary, (name,), cost=cost, fix=FIX_FOR_HOLLOW_FILE)


def cost_of_hollow_file(code: FatbinCode, picks: Collection[Image]) -> str:
    if all(code.is_hollow(image) for image in picks):
        symbols = frozenset[str]().union(*map(code.hollow_kernels, picks))
        cost = f"Its kernels do nothing there, or only trap: {_labels(symbols)}."
    elif all(traps_in_place_of_tensor_cores(code.judged.get(image, {})) for image in picks):
        cost = "It needs tensor cores, but has traps there and no tensor-core instruction."
    else:
        cost = "None of its kernels works there, as its build found."
    real = [image for image in in_order(code.judged) if image not in picks and not code.is_hollow(image)]
    if real:
        cost += f" It has working code in {series(real, limit=6)}."
    return cost


def note_hollow_kernels(name: str, code: FatbinCode, picks: Picks) -> Iterator[Diagnostic]:
    """Notes the hollow kernels of a file that also has working ones. That is common, and no fault."""
    picks_by_kernels: dict[str, dict[Image, list[str]]] = defaultdict(dict)
    for image, gpus in picks.items():
        if hollow := code.hollow_kernels(image) - code.missing_kernels(image):
            whole = _hollow_in_every_instantiation(code, hollow)
            if whole:
                subject = f"{_labels(whole)} {agree(len(set(map(kernel_label, whole))), 'is', 'are')}"
            else:
                subject = "some instantiations of its templates are"
            picks_by_kernels[subject][image] = gpus
    clauses = [f"{subject} hollow in {_where(where)}" for subject, where in picks_by_kernels.items()]
    if clauses:
        fix = "That is no fault if the host code launches other kernels there."
        yield Diagnostic("hollow-kernel", "note", f"In {name}, {'; '.join(clauses)}.", (name,), fix=fix)


def note_not_judged(unjudged: Iterable[tuple[FatbinCode, Image]]) -> Iterator[Diagnostic]:
    """One note for all the images whose kernels could not be judged."""
    images_by_reason = defaultdict(set)
    for code, image in unjudged:
        if image in code.not_judged and code.symbols:
            images_by_reason[code.not_judged[image]].add(image)
    if images_by_reason:
        clauses = [f"in {series(in_order(images))}, since {reason}" for reason, images in images_by_reason.items()]
        summary = f"It is not known whether kernels are hollow {'; nor '.join(clauses)}."
        yield Diagnostic("kernels-not-judged", "note", summary)


def _hollow_in_every_instantiation(code: FatbinCode, hollow: frozenset[str]) -> list[str]:
    working = {plain_name(symbol) for symbol in code.symbols - hollow}
    return [symbol for symbol in hollow if plain_name(symbol) not in working]


def _labels(symbols: Iterable[str]) -> str:
    return series(sorted(set(map(kernel_label, symbols))), limit=_MOST_KERNELS)


def _where(picks: Picks) -> str:
    return series(f"{image} (for {series(picks[image])})" for image in in_order(picks))
