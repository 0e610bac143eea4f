"""Compiles one source for one image at a time, no further than asked, and each distinct text once."""

import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from archbuild.binaries.elf import Symbols, read_symbols
from archbuild.compilers import cxx
from archbuild.compilers.interface import CompileJob, Stage
from archbuild.files import from_here
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.model.project import Source
from archbuild.probing.listings import Listing, Preprocessed, read_listing, read_preprocessed, retargeted
from archbuild.probing.pool import Compiled, CompilePool
from archbuild.probing.rejections import feature_behind

_Result = TypeVar("_Result")
_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/", "/usr/bin/")


@dataclass(frozen=True)
class Built:
    """How far a source got for one image."""

    listing: Listing | None
    """None if the compiler's front end refused it."""
    errors: str = ""
    seconds: float = 0
    size: int = 0
    """The bytes of its machine code, if it was assembled."""
    made_for: Image | None = None
    """The image whose listing this is, which may be another with the same preprocessed source."""


class Probe:
    """One source under examination. Any number of threads may ask for the same result, and it is made once."""

    def __init__(self, source: Source, pool: CompilePool, cxx_options: Sequence[str], options: Sequence[str]) -> None:
        """`cxx_options` are written for a host compiler, and `options` for the pool's."""
        self.source = source
        self.pool = pool
        self.compiler = pool.compiler
        self.toolkit = pool.plan.toolkit
        self.planned = pool.plan.sources[source.name]
        self._folder = Path(tempfile.mkdtemp(dir=pool.folder))
        self._results: dict[object, Future[Any]] = {}

        self._cxx_options = [cxx.include_option(pool.folder), *cxx.options_for_macros(pool.plan.defines), *cxx_options]
        self.options = list(options)
        # Other images than the planned ones are tried too, so every group's flags count.
        for group in source.groups:
            self.options += group.flags_for(self.toolkit.platform, self.toolkit.release)
        self.options.append(cxx.include_option(sysconfig.get_path("include")))
        self._path = cxx.source_argument(from_here(source.path))
        self.compiler.check_paths(self._path)

    def preprocessed(self, image: Image) -> Preprocessed:
        image = image.machine_code
        return self._once((Stage.PREPROCESSED, image), lambda: self._preprocess(image))

    def listed(self, image: Image) -> Built:
        """Compiles as far as PTX, or AMD assembly."""
        image = image.machine_code
        text = self.preprocessed(image)
        if text.errors:
            return Built(None, text.errors)
        key = text.digest if self.compiler.defers_to_assembler else image
        return self._once((Stage.LISTING, key), lambda: self._list(image))

    def assembled(self, image: Image) -> Built:
        """Compiles as far as it takes to know that the compiler accepts every instruction."""
        image = image.machine_code
        return self._once((Stage.MACHINE_CODE, image), lambda: self._assemble(image))

    def symbols(self, image: Image) -> Symbols:
        """Those of the whole object; none if it does not compile."""
        output = self._folder / "whole.o"
        if self._compile(image.machine_code, Stage.OBJECT, output).errors:
            return Symbols()
        return read_symbols(output.read_bytes())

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

    def _compile(self, image: Image, stage: Stage, output: Path) -> Compiled:
        job = CompileJob(self._path, str(output), self.options, self._cxx_options)
        return self.pool.run(self.compiler.probe_command(job, image, stage), f"{self.source.name} for {image}")

    def _preprocess(self, image: Image) -> Preprocessed:
        output = self._folder / f"{image}.ii"
        if errors := self._compile(image, Stage.PREPROCESSED, output).errors:
            return Preprocessed(errors=errors)
        text = output.read_text(encoding="utf-8", errors="replace")
        output.unlink()
        # The compiler's and the system's headers differ for most images, and are no path of the project's.
        foreign_folders: tuple[str, ...] = _SYSTEM_FOLDERS
        if self.toolkit.root and self.toolkit.root != Path("/usr"):
            foreign_folders += (f"{self.toolkit.root}/",)
        arch_value = f"{image.number}0" if isinstance(image, CudaImage) else ""
        return read_preprocessed(text, foreign_folders, arch_value)

    def _listing_path(self, image: Image | None) -> Path:
        return self._folder / f"{image}.s"

    def _list(self, image: Image) -> Built:
        output = self._listing_path(image)
        compiled = self._compile(image, Stage.LISTING, output)
        # Newer nvcc has ptxas look over the PTX, whose verdict belongs to the next stage.
        refused_later = self.compiler.defers_to_assembler and compiled.errors.startswith("ptxas ") and output.exists()
        if compiled.errors and not refused_later:
            return Built(None, compiled.errors)
        listing = read_listing(output.read_text(encoding="utf-8", errors="replace"), self.toolkit.platform)
        return Built(listing, seconds=compiled.seconds, made_for=image)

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
        result = self._run_assembler(listed, image)
        # Borrowed PTX may hold an instruction that the compiler chose for the other image, and not the source.
        if result.errors and listed.made_for != image and not feature_behind(result.errors, "cuda", image):
            own = self._list(image)
            return own if own.errors else self._run_assembler(own, image)
        return result

    def _run_assembler(self, listed: Built, image: CudaImage) -> Built:
        output = self._folder / f"{image}.cubin"
        if self.compiler.defers_to_assembler:
            ptx = output.with_suffix(".ptx")
            text = self._listing_path(listed.made_for).read_text(encoding="latin-1")
            ptx.write_text(retargeted(text, str(image)), encoding="latin-1")
            command = self.compiler.assemble_command(CompileJob(str(ptx), str(output), self.options), image)
            compiled = self.pool.run(command, f"{self.source.name} for {image}")
        else:
            compiled = self._compile(image, Stage.MACHINE_CODE, output)
        size = 0 if compiled.errors else output.stat().st_size
        return replace(listed, errors=compiled.errors, seconds=listed.seconds + compiled.seconds, size=size)
