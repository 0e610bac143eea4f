"""Finds which of a source's images can share a run of cicc, and proves that their code stays the same."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.failures import is_machine_failure
from archbuild.compilers.step_times import PTXAS
from archbuild.hardware.images import CudaImage
from archbuild.model.tuning import Classes, Shared, classes_among, plain_sass, sharing_for
from archbuild.tune.trials import Failed, Outputs, Trial, Trials, TrialSource
from archbuild.wording import series


@dataclass(frozen=True)
class Finding:
    """What the compiles of one source have shown."""

    classes: Classes = ()
    obstacle: str = ""
    """Why there are no classes, as a clause."""
    seconds: float = 0
    seconds_saved: float = 0
    kernels: Sequence[str] = ()
    files_read: Sequence[str] = ()
    unread_macros: Sequence[str] = ()
    """Macros of the command that may change freely. They are looked for only if there are classes."""


class _Refuted(Exception):
    """Sharing would change the source's code. The text says how, as a clause."""


def find_sharing(subject: TrialSource, suspects: tuple[str, ...], trials: Trials, threads: int) -> Finding:
    """Raises Failed if the source does not compile. `suspects` are the macros that it seems not to use."""
    title = f"{subject.name}, without sharing"
    with trials.compiled(subject.command, title, threads, suspects=suspects) as outputs:
        finding = _search(subject, outputs, trials, threads)
    # The compile cannot tell if it was made for the proof of headers.
    if finding.classes and (outputs.unread_macros == suspects or trials.are_unread(suspects, subject.command, title)):
        return replace(finding, unread_macros=suspects)
    return finding


def _search(subject: TrialSource, outputs: Outputs, trials: Trials, threads: int) -> Finding:
    plain = trials.read(outputs, subject.command, subject.probe)
    try:
        _refuse_hazards(plain)
        by_ptx = defaultdict(list)
        for image in plain_sass(subject.images):
            by_ptx[_ptx_of(plain, image)].append(image)
        classes = classes_among(subject.images, tuple(map(tuple, by_ptx.values())))
        obstacle = "its PTX differs for every architecture"
        if any(len(same) > 1 for same in by_ptx.values()):
            obstacle = "the images that have the same PTX each need their own run of cicc"
        while classes:
            shared = _assembled(subject, classes, plain, outputs, trials) or _compiled(
                subject, classes, trials, threads
            )
            differing = _other_sass(subject, classes, plain, shared)
            if not differing:
                return _finding(plain, classes, seconds_saved=max(0, plain.seconds - shared.seconds))
            # The assembler may heed the PTX's own architecture. Those images might still share among themselves.
            classes = _parted(classes, differing)
            obstacle = "the assembler makes other SASS from an older architecture's PTX"
    except _Refuted as reason:
        obstacle = str(reason)
    return _finding(plain, (), obstacle=obstacle)


def prove_sharing(subject: TrialSource, classes: Classes, trials: Trials, threads: int) -> Finding:
    """Tests recorded classes by a whole compile each way. The finding has an obstacle if they fail."""
    with trials.compiled(subject.command, f"{subject.name}, without sharing", threads) as outputs:
        plain = trials.read(outputs, subject.command, subject.probe)
    try:
        _refuse_hazards(plain)
        for image, front_end in sharing_for(subject.images, classes):
            if _ptx_of(plain, image) != _ptx_of(plain, front_end):
                raise _Refuted(f"its PTX for {image} is not that of {front_end}")
        if differing := _other_sass(subject, classes, plain, _compiled(subject, classes, trials, threads)):
            raise _Refuted(f"sharing changes its SASS for {series(plain_sass(differing))}")
    except _Refuted as reason:
        return _finding(plain, (), obstacle=str(reason))
    return _finding(plain, classes)


def _finding(plain: Trial, classes: Classes, *, obstacle: str = "", seconds_saved: float = 0) -> Finding:
    return Finding(classes, obstacle, plain.seconds, seconds_saved, sorted(plain.kernels), plain.files_read)


def _refuse_hazards(plain: Trial) -> None:
    """Raises _Refuted for what sharing would change in ways that a comparison of one file's code cannot show."""
    if plain.reads_ptx_version:
        raise _Refuted("its host code may ask which architecture a kernel was compiled for, as Thrust and CUB do")
    if plain.crossing_symbols:
        name = plain.crossing_symbols[0]
        raise _Refuted(f"the symbol of {name} holds a Thrust or CUB type, and other files could no longer find it")


def _ptx_of(trial: Trial, image: CudaImage) -> str:
    if image.architecture not in trial.ptx:
        raise _Refuted(f"nvcc left no PTX for {image} to compare")
    return trial.ptx[image.architecture]


def _with_sharing(subject: TrialSource, classes: Classes, trials: Trials) -> CompileCommand:
    options = trials.pool.compiler.sharing_options(subject.images, sharing_for(subject.images, classes))
    return subject.command.with_architectures(options)


def _assembled(subject: TrialSource, classes: Classes, plain: Trial, outputs: Outputs, trials: Trials) -> Trial | None:
    """The result of sharing, at the cost of the preprocessor and ptxas. None if it takes a whole compile to tell.

    The list of architectures reaches cicc and the host compiler only through a macro. So if each pass has the text
    that it had without sharing, the PTX and the host's code are those of the first compile.
    """
    command = _with_sharing(subject, classes, trials)
    sharing = sharing_for(subject.images, classes)
    title = f"{subject.name}, with sharing"
    ptx = {architecture: path for architecture, path, _ in outputs.ptx()}
    with suppress(Failed), trials.scratch() as directory:
        trials.run(command.preprocessing_each_pass(directory), title)
        texts = {name: each.digest for name, _, each in trials.preprocessed(directory, command)}
        if len(texts) < 2 or not texts.items() <= plain.texts.items():
            return None

        def assemble(each: Shared) -> None:
            alone = command.with_architectures(trials.pool.compiler.sharing_options([each.image], (each,)))
            trials.run(alone.assembling(ptx[each.front_end.architecture], directory / f"{each.image}.cubin"), title)

        trials.pool.map(assemble, sharing)
        spared = {str(each.image) for each in sharing}
        saved = sum(step.seconds for step in outputs.steps if step.image in spared and step.tool != PTXAS)
        others = {image: digests for image, digests in plain.sass.items() if str(image) not in spared}
        return replace(plain, sass=others | outputs.sass(directory), seconds=plain.seconds - saved)
    return None


def _compiled(subject: TrialSource, classes: Classes, trials: Trials, threads: int) -> Trial:
    command = _with_sharing(subject, classes, trials)
    try:
        with trials.compiled(command, f"{subject.name}, with sharing", threads) as outputs:
            return trials.read(outputs, command)
    except Failed as failure:
        if is_machine_failure(str(failure)):
            raise
        raise _Refuted("it does not compile with fewer runs of cicc") from None


def _other_sass(subject: TrialSource, classes: Classes, plain: Trial, shared: Trial) -> set[CudaImage]:
    """The sharing images whose SASS has changed. Any other change refutes all sharing."""
    if shared.host != plain.host:
        raise _Refuted("its host code depends on the list of architectures")
    if any(digest != plain.ptx.get(architecture) for architecture, digest in shared.ptx.items()):
        raise _Refuted("its GPU code depends on the list of architectures")
    sharing = {each.image for each in sharing_for(subject.images, classes)}
    if missing := sharing - plain.sass.keys():
        raise _Refuted(f"nvcc left no SASS for {series(plain_sass(missing))} to compare")
    differing = {image for image, digests in plain.sass.items() if shared.sass.get(image) != digests}
    if not differing <= sharing:
        raise _Refuted("its SASS differs from one compile to the next")
    return differing


def _parted(classes: Classes, leaving: set[CudaImage]) -> Classes:
    parts = []
    for members in classes:
        parts.append(tuple(image for image in members if image not in leaving))
        parts.append(tuple(image for image in members if image in leaving))
    return tuple(part for part in parts if len(part) > 1)
