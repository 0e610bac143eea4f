"""Finds which of a source's images can share a run of cicc, and proves it by compiling the source both ways."""

import csv
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from archbuild.analysis.pool import CompilePool
from archbuild.analysis.probe import Probe
from archbuild.binaries.assembly import PTX_KERNEL
from archbuild.binaries.cubin import image_of
from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.mangling import (
    VERSIONED_NAMESPACE,
    is_cubs_empty_kernel,
    last_name,
    plain_name,
    unversioned,
)
from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.failures import is_machine_failure
from archbuild.compilers.preprocessed import Preprocessed, foreign_dirs, read_output, read_preprocessed
from archbuild.digests import digest
from archbuild.hardware.images import CudaImage, Image
from archbuild.model.tuning import READS_PTX_VERSION, Classes, Sharing, classes_among, plain_sass, sharing_for
from archbuild.wording import series

_STEP_TIMES = "steps.csv"
_TARGET = re.compile(r"(?m)^\.target sm_(\d+[af]?)")
_FAT_BINARY = re.compile(r"(?m)^\s*fatbinData:\n(?:\s*\.quad 0x.*\n)+")
_FILE_NAMES = re.compile(r'(?m)^\s*\.file\s+".*|\.compute_\d+[af]?(?=\.cudafe1)')
"""nvcc names its temporary file after the last front end, and the host compiler names a function after that file."""
_LENGTH_OF_PRIVATE_NAME = re.compile(r"(?<!\d)\d+(?=_INTERNAL_|_GLOBAL__N_|__device_stub_|__sti__)")
_ASKS_THE_DRIVER = re.compile(r"\bcu(?:Func|Kernel)GetAttribute\b")
_LIBRARY_NAMESPACES = ("thrust::", "cub::", "cuda::")


class Failed(Exception):
    """The source did not compile. The text is what the compiler said."""


@dataclass(frozen=True)
class Trial:
    """One compile, with its code as digests. Those leave out the names that say which architectures it was for."""

    ptx: Mapping[str, str]
    """By architecture, such as "90a"."""
    sass: Mapping[CudaImage, frozenset[str]]
    host: str
    kernels: frozenset[str]
    """Their names, as a source would write them."""
    crossing_symbols: Sequence[str]
    """Those that another file could refer to, and whose names hold this file's architectures."""
    reads_ptx_version: bool
    files_read: Sequence[str]
    seconds: float
    """Of all steps together, whether or not they ran at once."""


@dataclass(frozen=True)
class TrialSource:
    """A source, with the command that a build has for it."""

    name: str
    command: CompileCommand
    images: Sequence[Image]
    probe: Probe | None = None
    """It is told of the PTX, so that `check` and `init` need not make that again."""


def run_trial(subject: TrialSource, shared: Sharing, pool: CompilePool, threads: int) -> Trial:
    directory = Path(tempfile.mkdtemp(dir=pool.directory))
    try:
        architectures = pool.compiler.sharing_options(subject.images, shared)
        command = subject.command.for_trial(architectures, directory, directory / _STEP_TIMES).arguments
        title = f"{subject.name}, {'with' if shared else 'without'} sharing"
        if errors := pool.run(command, title, threads=threads, directory=subject.command.directory).errors:
            raise Failed(errors)
        return _read_trial(directory, subject, pool, tell_probe=not shared)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _read_trial(directory: Path, subject: TrialSource, pool: CompilePool, *, tell_probe: bool) -> Trial:
    # nvcc makes up a name for the file, which may hold the time.
    module_id = "".join(read_output(path).strip() for path in directory.glob("*.module_id"))

    def comparable(text: str) -> str:
        text = _LENGTH_OF_PRIVATE_NAME.sub("", unversioned(text))
        return text.replace(module_id, "_file_") if module_id else text

    foreign = foreign_dirs(pool.plan.toolkit)
    texts: dict[str, Preprocessed] = {}
    names_ptx_version = False
    for path in directory.glob("*.ii"):
        text = read_output(path)
        texts[path.name] = read_preprocessed(text, foreign, subject.command.directory)
        names_ptx_version = names_ptx_version or ("ptxVersion" in text and bool(READS_PTX_VERSION.search(text)))

    ptx = {}
    kernels: set[str] = set()
    for path in directory.glob("*.ptx"):
        text = read_output(path)
        if target := _TARGET.search(text):
            ptx[target[1]] = digest(comparable(_TARGET.sub("", text)))
            kernels.update(map(last_name, re.findall(PTX_KERNEL, text)))
            source_text = texts.get(path.with_suffix(".cpp1.ii").name)
            if tell_probe and subject.probe and source_text:
                subject.probe.learn(CudaImage.named(target[1]), source_text, text)

    sass = defaultdict(set)
    for path in directory.glob("*.cubin"):
        cubin = DeviceElf(path.read_bytes())
        parts = []
        for prefix in (".text.", ".nv.constant", ".nv.global.init", ".nv.info."):
            parts += [f"{comparable(name)} {sha256(body).hexdigest()}" for name, body in cubin.sections(prefix)]
        sass[image_of(cubin)].add(digest("\n".join(sorted(parts))))

    host = _FILE_NAMES.sub("", _FAT_BINARY.sub("", read_output(directory / "host.s")))
    asks_for_attributes = "cudaFuncGetAttributes" in host
    return Trial(
        ptx=ptx,
        sass={image: frozenset(digests) for image, digests in sass.items()},
        host=digest(comparable(host)),
        kernels=frozenset(kernels),
        crossing_symbols=_crossing_symbols(host),
        reads_ptx_version=(asks_for_attributes and names_ptx_version) or bool(_ASKS_THE_DRIVER.search(host)),
        files_read=sorted({path for each in texts.values() for path in each.files}),
        seconds=_seconds_in(directory / _STEP_TIMES),
    )


def _crossing_symbols(assembly: str) -> list[str]:
    """Thrust and CUB put the list of front ends into the names of their types, and so into symbols that use those."""
    code = re.sub(r"(?m)^\s*\.(?:string|asci[iz])\s.*", "", assembly)
    symbols = {name for name in re.findall(r"\b_Z\w+", code) if VERSIONED_NAMESPACE.search(name)}
    exported = set(re.findall(r"(?m)^\s*\.(?:globl|weak)\s+(\w+)", code))
    defined = set(re.findall(r"(?m)^(\w+)[\w.]*:", code)) | set(re.findall(r"(?m)^\s*\.(?:local|set)\s+(\w+)", code))
    # Each file that includes the libraries gets these: tags that hold nothing, such as thrust::seq, and a kernel that
    # does nothing. No file needs another's.
    tags = set(re.findall(r"(?m)^\s*\.size\s+(\w+), 1$", code))
    crossing = []
    for symbol in sorted(symbols - (defined - exported)):
        name = plain_name(symbol)
        is_harmless = is_cubs_empty_kernel(name) or (symbol in tags and name.startswith(_LIBRARY_NAMESPACES))
        if not is_harmless:
            crossing.append(name)
    return crossing


def _seconds_in(path: Path) -> float:
    """Each row ends with a time and its unit, milliseconds."""
    rows = csv.reader(read_output(path).splitlines())
    return sum(float(row[-2]) for row in rows if row and row[-1].strip() == "ms") / 1000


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
            obstacle = "the images that have the same PTX each need their own run of cicc"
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
