"""Finds which of a source's images can share a front end, and proves it by compiling the source both ways."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from archbuild.hardware.images import CudaImage
from archbuild.model.tuning import Classes, classes_among, plain_sass, sharing_for
from archbuild.probing.failures import is_mishap
from archbuild.probing.pool import CompilePool
from archbuild.tune.trial import Failed, Trial, TrialSource, run_trial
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


class _Refuted(Exception):
    """Sharing would change the source's code. The text says how, as a clause."""


def find_sharing(subject: TrialSource, pool: CompilePool, threads: int) -> Finding:
    """Raises Failed if the source does not compile."""
    plain = run_trial(subject, (), pool, threads)
    try:
        _refuse_hazards(plain)
        by_ptx = defaultdict(list)
        for image in plain_sass(subject.images):
            by_ptx[_ptx_of(plain, image)].append(image)
        classes = classes_among(subject.images, tuple(map(tuple, by_ptx.values())))
        obstacle = "its PTX differs for every architecture"
        if any(len(same) > 1 for same in by_ptx.values()):
            obstacle = "the images that have the same PTX each need their own front end"
        while classes:
            shared = _run_shared(subject, classes, pool, threads)
            differing = _other_sass(subject, classes, plain, shared)
            if not differing:
                return _finding(plain, classes, seconds_saved=max(0, plain.seconds - shared.seconds))
            # The assembler may heed the PTX's own architecture. Those images might still share among themselves.
            classes = _parted(classes, differing)
            obstacle = "the assembler makes other SASS from an older architecture's PTX"
    except _Refuted as reason:
        obstacle = str(reason)
    return _finding(plain, (), obstacle=obstacle)


def prove_sharing(subject: TrialSource, classes: Classes, pool: CompilePool, threads: int) -> Finding:
    """Puts recorded classes to the same test. The finding has an obstacle if they fail it."""
    plain = run_trial(subject, (), pool, threads)
    try:
        _refuse_hazards(plain)
        for image, front_end in sharing_for(subject.images, classes):
            if _ptx_of(plain, image) != _ptx_of(plain, front_end):
                raise _Refuted(f"its PTX for {image} is not that of {front_end}")
        if differing := _other_sass(subject, classes, plain, _run_shared(subject, classes, pool, threads)):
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


def _run_shared(subject: TrialSource, classes: Classes, pool: CompilePool, threads: int) -> Trial:
    try:
        return run_trial(subject, sharing_for(subject.images, classes), pool, threads)
    except Failed as failure:
        if is_mishap(str(failure)):
            raise
        raise _Refuted("it does not compile with fewer front ends") from None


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
