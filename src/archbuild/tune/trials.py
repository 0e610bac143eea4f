"""Compiles a source with its build's real command, and reduces the code to digests that a proof can compare."""

import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from archbuild.analysis.pool import CompilePool
from archbuild.analysis.probe import Probe
from archbuild.binaries.assembly import PTX_KERNEL
from archbuild.binaries.cubin import image_of
from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.mangling import VERSIONED_NAMESPACE, is_cubs_empty_kernel, last_name, plain_name, unversioned
from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.preprocessed import Preprocessed, foreign_dirs, read_output, read_preprocessed
from archbuild.compilers.step_times import HOST, StepTime, read_step_times
from archbuild.digests import digest
from archbuild.hardware.images import CudaImage, Image
from archbuild.model.tuning import READS_PTX_VERSION

_STEP_TIMES = "steps.csv"
_POISON = "archbuild-poison.h"
_TARGET = re.compile(r"(?m)^\.target sm_(\d+[af]?)")
_FAT_BINARY = re.compile(r"(?m)^\s*fatbinData:\n(?:\s*\.quad 0x.*\n)+")
_FILE_NAMES = re.compile(r'(?m)^\s*\.file\s+".*|\.compute_\d+[af]?(?=\.cudafe1)')
"""nvcc names its temporary file after the last run of cicc, and the host compiler names a function after that file."""
_LENGTH_OF_PRIVATE_NAME = re.compile(r"(?<!\d)\d+(?=_INTERNAL_|_GLOBAL__N_|__device_stub_|__sti__)")
_ASKS_THE_DRIVER = re.compile(r"\bcu(?:Func|Kernel)GetAttribute\b")
_LIBRARY_NAMESPACES = ("thrust::", "cub::", "cuda::")
_DATA_SECTIONS = (".nv.constant", ".nv.global.init", ".nv.info.")


class Failed(Exception):
    """The source did not compile. The text is what the compiler said."""


@dataclass(frozen=True)
class TrialSource:
    """A source, with the command that a build has for it."""

    name: str
    command: CompileCommand
    images: Sequence[Image] = ()
    probe: Probe | None = None
    """It is told of the PTX, so that `check` and `init` need not make that again."""

    @cached_property
    def key(self) -> str:
        """Tells it from the others, since a build may compile one source with several commands."""
        return _key_of(self.command)


@dataclass(frozen=True)
class Outputs:
    """The intermediate files that nvcc has kept of one compile."""

    directory: Path
    unread_macros: tuple[str, ...] = ()
    """Macros of the command that it has shown no pass to use."""

    def comparable(self, text: str) -> str:
        """Without the names that say which architectures it was for, or the one that nvcc makes up for the file."""
        text = _LENGTH_OF_PRIVATE_NAME.sub("", unversioned(text))
        return text.replace(self._module_id, "_file_") if self._module_id else text

    @cached_property
    def _module_id(self) -> str:
        return "".join(read_output(path).strip() for path in self.directory.glob("*.module_id"))

    def ptx(self) -> Iterator[tuple[str, Path, str]]:
        """Each file's architecture, such as "90a", its path and its text."""
        for path in sorted(self.directory.glob("*.ptx")):
            text = read_output(path)
            if target := _TARGET.search(text):
                yield target[1], path, text

    def sass(self, directory: Path | None = None, *, with_data: bool = True) -> dict[CudaImage, frozenset[str]]:
        """A digest of each cubin. `directory` has others that were assembled from this compile's PTX."""
        digests = defaultdict(set)
        for path in (directory or self.directory).glob("*.cubin"):
            cubin = DeviceElf(path.read_bytes())
            parts = []
            for prefix in (".text.", *(_DATA_SECTIONS if with_data else ())):
                parts += [f"{name} {sha256(body).hexdigest()}" for name, body in cubin.sections(prefix)]
            digests[image_of(cubin)].add(digest(*sorted(self.comparable("\n".join(parts)).split("\n"))))
        return {image: frozenset(each) for image, each in digests.items()}

    @property
    def host_source(self) -> Path:
        """What nvcc gave the host compiler."""
        return next(self.directory.glob("*.cudafe1.cpp"))

    @property
    def steps(self) -> list[StepTime]:
        return read_step_times(read_output(self.directory / _STEP_TIMES))

    def remove(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


@dataclass(frozen=True)
class Trial:
    """One compile, with its code as digests."""

    ptx: Mapping[str, str]
    """By architecture, such as "90a"."""
    sass: Mapping[CudaImage, frozenset[str]]
    host: str
    texts: Mapping[str, str]
    """Of the preprocessed source, by architecture and for HOST."""
    kernels: frozenset[str]
    """Their names, as a source would write them."""
    crossing_symbols: Sequence[str]
    """Those that another file could refer to, and whose names hold this file's architectures."""
    reads_ptx_version: bool
    files_read: Sequence[str]
    seconds: float
    """Of all steps together, whether or not they ran at once."""


class Trials:
    """Runs the compiles of `tune`. That of an unchanged source can serve the proofs of both headers and sharing."""

    def __init__(self, pool: CompilePool) -> None:
        self.pool = pool
        self._kept: dict[str, Outputs] = {}

    @contextmanager
    def compiled(
        self, command: CompileCommand, title: str, threads: int, *, keep: bool = False, suspects: tuple[str, ...] = ()
    ) -> Iterator[Outputs]:
        """Raises Failed if the source does not compile. With `keep`, the next call with this command costs nothing.

        `suspects` are macros that the source seems not to use. A compile can settle that at no cost of its own.
        """
        key = _key_of(command)
        outputs = self._kept.pop(key, None)
        if not outputs and suspects:
            with suppress(Failed):
                outputs = self._compile(command, title, threads, suspects)
        outputs = outputs or self._compile(command, title, threads, ())
        try:
            yield outputs
        finally:
            if keep:
                self._kept[key] = outputs
            else:
                outputs.remove()

    def _compile(self, command: CompileCommand, title: str, threads: int, poisoned: tuple[str, ...]) -> Outputs:
        directory = Path(tempfile.mkdtemp(dir=self.pool.directory))
        if poisoned:
            command = command.with_poisoned_macros(poisoned, directory / _POISON)
        self.run(command.for_trial(directory, directory / _STEP_TIMES), title, threads)
        return Outputs(directory, poisoned)

    def are_unread(self, macros: Sequence[str], command: CompileCommand, title: str) -> bool:
        """Whether no pass of the preprocessor uses any of these macros of the command."""
        with suppress(Failed), self.scratch() as directory:
            poisoned = command.with_poisoned_macros(macros, directory / _POISON)
            self.run(poisoned.listing_dependencies(str(directory / "dependencies")), title)
            return True
        return False

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.pool.directory) as directory:
            yield Path(directory)

    def run(self, command: CompileCommand, title: str, threads: int = 1) -> float:
        """Gives the seconds that it took, or raises Failed."""
        errors, seconds = self.pool.run(command.arguments, title, threads=threads, directory=command.directory)
        if errors:
            raise Failed(errors)
        return seconds

    def preprocessed(self, directory: Path, command: CompileCommand) -> Iterator[tuple[str, str, Preprocessed]]:
        """Each pass that nvcc has kept in a directory: its architecture or HOST, its text, and its digests."""
        foreign = foreign_dirs(self.pool.plan.toolkit)
        for name, path in passes_in(directory, command).items():
            text = read_output(path)
            digests = read_preprocessed(text, foreign, command.directory)
            yield name, text, replace(digests, files=[file for file in digests.files if not file.endswith(_POISON)])

    def read(self, outputs: Outputs, command: CompileCommand, probe: Probe | None = None) -> Trial:
        host = _FILE_NAMES.sub("", _FAT_BINARY.sub("", read_output(outputs.directory / "host.s")))
        asks_for_attributes = "cudaFuncGetAttributes" in host
        reads_ptx_version = bool(_ASKS_THE_DRIVER.search(host))
        texts: dict[str, Preprocessed] = {}
        for name, text, digests in self.preprocessed(outputs.directory, command):
            texts[name] = digests
            reads_ptx_version = reads_ptx_version or (asks_for_attributes and bool(READS_PTX_VERSION.search(text)))

        ptx = {}
        kernels: set[str] = set()
        for architecture, _, text in outputs.ptx():
            ptx[architecture] = digest(outputs.comparable(_TARGET.sub("", text)))
            kernels.update(map(last_name, re.findall(PTX_KERNEL, text)))
            if probe and architecture in texts:
                probe.learn(CudaImage.named(architecture), texts[architecture], text)

        return Trial(
            ptx=ptx,
            sass=outputs.sass(),
            host=digest(outputs.comparable(host)),
            texts={name: each.digest for name, each in texts.items()},
            kernels=frozenset(kernels),
            crossing_symbols=_crossing_symbols(host),
            reads_ptx_version=reads_ptx_version,
            files_read=sorted({path for each in texts.values() for path in each.files}),
            seconds=sum(step.seconds for step in outputs.steps),
        )


def _key_of(command: CompileCommand) -> str:
    return digest(str(command.directory), *command.arguments)


def passes_in(directory: Path, command: CompileCommand) -> dict[str, Path]:
    """The preprocessed text of each pass. nvcc puts the architecture into the name only if there are several."""
    sole = re.search(r"(?:compute|sm)_(\d+[af]?)", " ".join(command.architecture_options))
    passes = {}
    for path in sorted(directory.glob("*.ii")):
        named = re.search(r"\.compute_(\d+[af]?)\.cpp1\.ii$", path.name) or sole
        passes[(named[1] if named else "default") if path.name.endswith(".cpp1.ii") else HOST] = path
    return passes


def _crossing_symbols(assembly: str) -> list[str]:
    """Thrust and CUB put the list of architectures into the names of their types, and so into symbols."""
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
