"""Compiles one source for one image at a time, no further than asked, and never the same text twice."""

import os
import shutil
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from archbuild.analysis.pool import Compiled, CompilePool
from archbuild.audit.arch_list import TranslationUnit
from archbuild.audit.suspicions import FALSE_ASSERTION
from archbuild.binaries import device_elf, resources
from archbuild.binaries.device_elf import DeviceElf
from archbuild.binaries.host_object import HostObject
from archbuild.binaries.launchers import Launchers
from archbuild.binaries.resources import Resources
from archbuild.compilers import cxx
from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.failures import feature_behind, is_machine_failure
from archbuild.compilers.interface import BuildCompiler, CompileJob, Stage
from archbuild.compilers.listings import Listing, comparable, is_for_debugging, read_listing, retargeted
from archbuild.compilers.preprocessed import (
    Line,
    Preprocessed,
    foreign_dirs,
    is_own,
    lines_only_in,
    own_lines,
    read_output,
    read_preprocessed,
)
from archbuild.files import from_here, text_or_nothing
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.model.project import Source

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_HOST_ASSEMBLY = "host.s"


@dataclass(frozen=True)
class Built:
    """How far a source got for one image."""

    listing: Listing | None
    """None if the compiler's front end refused it."""
    errors: str = ""
    seconds: float = 0
    size: int = 0
    """The bytes of its machine code, if it was assembled."""
    made_for: str = ""
    """The image whose listing this is, which may be another with the same preprocessed source."""
    key: str = ""
    """The name of the listing's text, in the store and in the probe's directory."""
    resources: Mapping[str, Resources] = field(default_factory=dict)
    """Of each kernel, by its comparable symbol, if it was assembled."""


class Probe:
    """One source under examination. Any number of threads may ask for the same result, and it is made once."""

    def __init__(self, source: Source, pool: CompilePool, cxx_options: Sequence[str], options: Sequence[str]) -> None:
        """`cxx_options` are written for a host compiler, and `options` for the pool's."""
        self.source = source
        self.pool = pool
        self.compiler = pool.compiler
        self.toolkit = pool.plan.toolkit
        self.planned = pool.plan.sources[source.name]
        self._directory = Path(tempfile.mkdtemp(dir=pool.directory))
        self._store = pool.store
        self._foreign = foreign_dirs(self.toolkit)
        self._results: dict[object, Future[Any]] = {}

        self._cxx_options = [*self._options_for_macros(), *cxx_options]
        self.options = list(options)
        # Other images than the planned ones are tried too, so every group's flags count.
        for flags in pool.plan.settings.flags_of(source.groups):
            self.options += flags.for_toolkit(self.toolkit.platform, self.toolkit.release)
        self.options.append(cxx.include_option(sysconfig.get_path("include")))
        self._path = cxx.source_argument(from_here(source.path))
        self.compiler.check_paths(self._path)

    def restore_assertions(self) -> None:
        """Under NDEBUG, a stub that has `assert(false)` seems to work. Other files stay as `tune` has compiled them."""
        image = next(iter(self.planned.device_images), self.toolkit.plain_images[-1]).machine_code
        if image.jit or "NDEBUG" not in " ".join(self._command(image, Stage.LISTING)):
            return
        if any(FALSE_ASSERTION.search(text_or_nothing(path)) for path in self.own_files(image)):
            self.options.append(cxx.WITH_ASSERTIONS)
            self.tidy_up()
            self._results.clear()

    def preprocessed(self, image: Image) -> Preprocessed:
        image = image.machine_code
        return self._once((Stage.PREPROCESSED, image), lambda: self._preprocess(image))

    def own_files(self, image: Image) -> list[str]:
        """The source and the headers that it reads, apart from the toolkit's and the system's."""
        return [path for path in self.preprocessed(image).files if is_own(path, self._foreign)]

    def lines_only_in(self, image: Image, others: Sequence[Image]) -> list[Line]:
        """The lines of the project's own code that are compiled for one image, and for none of the others."""
        text = self.preprocessed(image)
        elsewhere = [self.preprocessed(other) for other in others]
        if text.errors or any(other.own_digest == text.own_digest for other in elsewhere):
            return []
        key = self._key(image, "lines", str(image), *(each.exact_digest for each in (text, *elsewhere)))
        if kept := self._store.get(key):
            return [Line(*line) for line in kept["lines"]]
        own, *theirs = self.pool.map(self.own_lines, [image, *others])
        lines = lines_only_in(own, theirs)
        self._store.put(key, {"lines": lines}, text.files)
        return lines

    def own_lines(self, image: Image) -> Mapping[Line, int]:
        """The lines of the project's own code for an image. They take megabytes, so they are not kept between runs."""
        image = image.machine_code
        return self._once(("lines", image), lambda: self._read_own_lines(image))

    def listed(self, image: Image) -> Built:
        """Compiles as far as PTX, or AMD assembly."""
        image = image.machine_code
        text = self.preprocessed(image)
        if text.errors:
            return Built(None, text.errors)
        key = self._listing_key(image, text)
        return self._once(key, lambda: self._list(image, Stage.LISTING, key))

    def is_own(self, path: str) -> bool:
        return is_own(path, self._foreign)

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        return self.pool.map(work, items)

    def listing_with_lines(self, image: Image) -> Listing | None:
        """Like that of `listed`, but it also tells which source lines became code."""
        image = image.machine_code
        text = self.preprocessed(image)
        if text.errors:
            return None
        key = self._key(image, "listing with lines", str(image), text.exact_digest)
        return self._once(key, lambda: self._list(image, Stage.LISTING_WITH_LINES, key)).listing

    def learn(self, image: Image | None, text: Preprocessed, listing: str) -> None:
        """Keeps a listing that some other compile of this source has made."""
        if image and not is_for_debugging(listing):
            result = {"text": listing, "made_for": str(image), "seconds": 0}
            self._store.put(self._listing_key(image, text), result, text.files)

    def tidy_up(self) -> None:
        """Frees the disk and the memory that preprocessed texts take. They are made again if they are needed."""
        for key in [key for key in self._results if isinstance(key, tuple) and key[0] == "lines"]:
            del self._results[key]
        for path in self._directory.glob("preprocessed-*"):
            shutil.rmtree(path)

    def assembled(self, image: Image) -> Built:
        """Compiles as far as it takes to know that the compiler accepts every instruction."""
        image = image.machine_code
        return self._once((Stage.MACHINE_CODE, image), lambda: self._assemble(image))

    def as_unit(self) -> TranslationUnit:
        images = self.planned.device_images
        return TranslationUnit(self.source.name, images, lambda: self.own_files(images[0]), self._launchers)

    def _launchers(self) -> Launchers | None:
        """Compiles the source whole, since only an object shows what the linker would share."""
        if not isinstance(self.compiler, BuildCompiler):
            return None
        output = self._directory / "whole.o"
        options = [*self.options, *self.compiler.image_options(self.planned.device_images, self.options)]
        arguments = self.compiler.compile_command(CompileJob(self._path, str(output), options, self._cxx_options))
        command = CompileCommand.parse(self.compiler.family, arguments, Path.cwd()).with_section_for_each_symbol()
        host = None if self.pool.run(command.arguments, self.source.name).errors else HostObject.open(output)
        return Launchers(host) if host else None

    def _options_for_macros(self) -> list[str]:
        return self.pool.options_for_macros

    def _once(self, key: object, work: Callable[[], _Result]) -> _Result:
        """The first thread to ask does the work, and the others wait for it."""
        mine: Future[_Result] = Future()
        shared: Future[_Result] = self._results.setdefault(key, mine)
        if shared is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        return shared.result()

    def _command(self, image: Image, stage: Stage, output: str = "") -> list[str]:
        return self.compiler.probe_command(
            CompileJob(self._path, output, self.options, self._cxx_options), image, stage
        )

    def _compile(self, image: Image, stage: Stage, output: Path) -> Compiled:
        return self.pool.run(self._command(image, stage, str(output)), f"{self.source.name} for {image}")

    def _key(self, image: Image, *parts: str) -> str:
        """For a result that follows from preprocessed text, whichever macros and directories have led to that text."""
        command = self._command(image, Stage.LISTING)
        return self._store.key(command, *self.compiler.options_after_preprocessing(command), *parts)

    def _listing_key(self, image: Image, text: Preprocessed) -> str:
        for_whom = "any image" if self.compiler.defers_to_assembler else str(image)
        return self._key(image, "listing", for_whom, text.digest)

    def _preprocess(self, image: Image) -> Preprocessed:
        command = self._command(image, Stage.PREPROCESSED)
        key = self._store.key_of_command(command, Path.cwd())
        directories = list(map(os.path.abspath, self.compiler.parse(command).include_dirs))
        if kept := self._store.get_if_files_unchanged(key, directories):
            return Preprocessed(**kept)

        output = self._text_path(image)
        if errors := self._compile(image, Stage.PREPROCESSED, output).errors:
            return Preprocessed(errors=errors)
        text = read_preprocessed(read_output(output), self._foreign)
        self._store.put_watching_files(key, asdict(text), text.files, directories)
        return text

    def _text_path(self, image: Image) -> Path:
        """Its name is the same for each image, since nvcc puts that into symbols."""
        directory = self._directory / f"preprocessed-{image}"
        directory.mkdir(exist_ok=True)
        return directory / f"text{self.compiler.preprocessed_suffix}"

    def _read_own_lines(self, image: Image) -> Mapping[Line, int]:
        path = self._text_path(image)
        if self.preprocessed(image).errors:
            return {}
        if not path.exists():
            # Under the usual name, another thread could take it for whole while it is being written.
            path = path.with_suffix(".again")
            if self._compile(image, Stage.PREPROCESSED, path).errors:
                return {}
        return own_lines(read_output(path), self._foreign, image)

    def _translate(self, image: Image, stage: Stage, output: Path) -> Compiled:
        """Runs the front end, on the preprocessed text if this run has made one."""
        text = self._text_path(image)
        if self.compiler.preprocessed_suffix and text.exists():
            job = CompileJob(str(text), str(output), self.options, self._cxx_options)
            compiled = self.pool.run(self.compiler.probe_command(job, image, stage), f"{self.source.name} for {image}")
            if not is_machine_failure(compiled.errors):
                return compiled
        return self._compile(image, stage, output)

    def _list(self, image: Image, stage: Stage, key: str) -> Built:
        text = self.preprocessed(image)
        # Messages name lines, so a refusal is kept only for as long as no line moves.
        refusal_key = self._key(image, "refusal", key, text.exact_digest)
        if refusal := self._store.get(refusal_key):
            return Built(None, refusal["errors"])

        output = self._directory / f"{key}.s"
        if result := self._store.get(key):
            output.write_text(result["text"], encoding="latin-1", errors="replace")
        else:
            compiled = self._translate(image, stage, output)
            # Newer nvcc has ptxas look over the PTX, whose verdict belongs to the next stage.
            refused_later = (
                self.compiler.defers_to_assembler and compiled.errors.startswith("ptxas ") and output.exists()
            )
            if compiled.errors and not refused_later:
                if not is_machine_failure(compiled.errors):
                    self._store.put(refusal_key, {"errors": compiled.errors}, text.files)
                return Built(None, compiled.errors)
            result = {"text": read_output(output), "made_for": str(image), "seconds": compiled.seconds}
            self._store.put(key, result, text.files)
        listing = read_listing(result["text"], self.toolkit.platform)
        taken = {comparable(symbol): each for symbol, each in resources.of_amd_assembly(result["text"]).items()}
        return Built(listing, seconds=result["seconds"], made_for=result["made_for"], key=key, resources=taken)

    def _assemble(self, image: Image) -> Built:
        listed = self.listed(image)
        if listed.errors:
            return listed
        match image:
            case AmdImage():
                return listed  # AMD assembly is machine code already, in another form.
            case CudaImage():
                return self._assemble_ptx(listed, image)

    def _assemble_ptx(self, listed: Built, image: CudaImage) -> Built:
        result = self._assembled_from(listed, image)
        # Borrowed PTX may hold an instruction that the compiler chose for the other image, and not the source.
        if result.errors and listed.made_for != str(image) and not feature_behind(result.errors, "cuda", image):
            key = self._key(image, "listing", str(image), self.preprocessed(image).digest)
            own = self._list(image, Stage.LISTING, key)
            return own if own.errors else self._assembled_from(own, image)
        return result

    def _assembled_from(self, listed: Built, image: CudaImage) -> Built:
        key = self._key(image, "cubin", str(image), listed.key, listed.made_for)
        result = self._store.get(key)
        if not result:
            output = self._directory / f"{image}.cubin"
            compiled = self._run_assembler(listed, image, output)
            size = 0 if compiled.errors else output.stat().st_size
            result = {"errors": compiled.errors, "seconds": compiled.seconds, "size": size}
            result["resources"] = {} if compiled.errors else _resources_in(output)
            if not is_machine_failure(compiled.errors):
                self._store.put(key, result, self.preprocessed(image).files)
        taken = {symbol: Resources(*values) for symbol, values in result["resources"].items()}
        seconds = listed.seconds + result["seconds"]
        return replace(listed, errors=result["errors"], seconds=seconds, size=result["size"], resources=taken)

    def exact_resources(self, image: Image) -> Mapping[str, Resources]:
        """`assembled` may borrow another image's PTX, and leaves out ptxas's options. This compiles as a build does."""
        if not self.compiler.defers_to_assembler or not isinstance(image, CudaImage):
            return self.assembled(image).resources
        text = self.preprocessed(image)
        key = self._key(image, "resources", str(image), text.digest)
        if not (result := self._store.get(key)):
            output = self._directory / f"{image}.exact.cubin"
            if self._compile(image, Stage.MACHINE_CODE, output).errors:
                return {}
            self._store.put(key, result := {"resources": _resources_in(output)}, text.files)
        return {symbol: Resources(*values) for symbol, values in result["resources"].items()}

    def _run_assembler(self, listed: Built, image: CudaImage, output: Path) -> Compiled:
        if not self.compiler.defers_to_assembler:
            return self._compile(image, Stage.MACHINE_CODE, output)
        ptx = output.with_suffix(".ptx")
        text = (self._directory / f"{listed.key}.s").read_text(encoding="latin-1")
        ptx.write_text(retargeted(text, str(image)), encoding="latin-1")
        command = self.compiler.assemble_command(CompileJob(str(ptx), str(output), self.options), image)
        return self.pool.run(command, f"{self.source.name} for {image}")


def _resources_in(cubin: Path) -> dict[str, Resources]:
    content = cubin.read_bytes()
    if not content.startswith(device_elf.MAGIC):
        return {}
    elf = DeviceElf(content)
    return {comparable(symbol): each for symbol, each in resources.of_cubin(elf, elf.functions()).items()}


class WholeProbe(Probe):
    """Nothing tells which files a source reads, so every image is compiled, and no result is kept between runs."""

    def preprocessed(self, image: Image) -> Preprocessed:
        """No two images are known to be alike."""
        return Preprocessed(digest=str(image), own_digest=str(image), exact_digest=str(image))

    def lines_only_in(self, image: Image, others: Sequence[Image]) -> list[Line]:
        return []

    def listed(self, image: Image) -> Built:
        image = image.machine_code
        return self._once((Stage.LISTING, image), lambda: self._list_each_kernel(image))

    def _options_for_macros(self) -> list[str]:
        return cxx.options_for_macros(self.pool.plan.defines)

    def _list_each_kernel(self, image: Image) -> Built:
        directory = self._directory / str(image)
        directory.mkdir()
        compiled = self._compile(image, Stage.LISTING, directory / _HOST_ASSEMBLY)
        if compiled.errors:
            return Built(None, compiled.errors)
        text = "\n".join(map(read_output, self._kernel_listings(image)))
        return Built(read_listing(text, self.toolkit.platform), seconds=compiled.seconds)

    def _kernel_listings(self, image: Image) -> list[Path]:
        return sorted(path for path in (self._directory / str(image)).iterdir() if path.name != _HOST_ASSEMBLY)

    def _assemble_ptx(self, listed: Built, image: CudaImage) -> Built:
        for path in self._kernel_listings(image):
            job = CompileJob(str(path), str(self._directory / f"{image}.cubin"), ())
            compiled = self.pool.run(self.compiler.assemble_command(job, image), f"{self.source.name} for {image}")
            if compiled.errors:
                return replace(listed, errors=compiled.errors)
        return listed
