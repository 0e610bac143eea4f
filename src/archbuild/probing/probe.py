"""Compiles one source for one image at a time, no further than asked, and each distinct text once."""

import io
import os
import re
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from archbuild.compilers.commands import RELOCATABLE, check_nvcc_can_take
from archbuild.files import write_if_changed
from archbuild.generated.header import HEADER_NAME, render_header
from archbuild.generated.stable_paths import source_argument
from archbuild.hardware.images import CudaImage, Image
from archbuild.machine import schedule
from archbuild.machine.process import for_a_question
from archbuild.model.plan import Plan
from archbuild.model.project import GPU_SUFFIXES, Source
from archbuild.planning.environment_checks import split_arch_flags
from archbuild.planning.options import group_flags, image_flags
from archbuild.probing.listings import DeviceCode, Preprocessed, read_code, read_preprocessed
from archbuild.probing.rejections import feature_behind

_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True)
class Compiled:
    code: DeviceCode | None
    """None if the compiler's front end refused it."""
    errors: str = ""
    seconds: float = 0
    size: int = 0
    made_for: Image | None = None


class Workshop:
    """What the probes of all files share: a folder, a bound on running compilers, and a count for the progress bar."""

    def __init__(self, plan: Plan, folder: Path, progress: Callable[[str, float], None]) -> None:
        self.plan, self.toolkit, self.folder, self._progress = plan, plan.toolkit, folder, progress
        self.jobs = schedule.for_this_machine([schedule.Load(1)] * 1024, os.environ, own_threads=1).jobs
        self._slots = threading.Semaphore(self.jobs)
        self.fraction = 0.0
        write_if_changed(folder / HEADER_NAME, render_header(plan))

    def run(self, command: Sequence[str], title: str) -> tuple[str, float]:
        """The errors, if it failed, and how long it took."""
        environ = for_a_question(os.environ) | dict(self.toolkit.environment)
        with self._slots:
            self._progress(title, self.fraction)
            start = time.perf_counter()
            result = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
            said = (result.stderr + result.stdout).decode(errors="replace").strip() or f"status {result.returncode}"
            return said if result.returncode else "", time.perf_counter() - start

    def each(self, work: Callable[[_T], _R], items: Iterable[_T], *, counted: bool = False) -> list[_R]:
        items = list(items)
        pool = ThreadPoolExecutor(self.jobs)
        try:
            results = []
            for result in pool.map(work, items):
                results.append(result)
                self.fraction = len(results) / len(items) if counted else self.fraction
            return results
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def workshop(plan: Plan, progress: Callable[[str, float], None]) -> Iterator[Workshop]:
    with tempfile.TemporaryDirectory(prefix="archbuild-") as folder:
        yield Workshop(plan, Path(folder), progress)


class Probe:
    def __init__(self, source: Source, options: Sequence[str], shop: Workshop) -> None:
        self.source, self.shop, self.toolkit = source, shop, shop.toolkit
        self._path = source_argument(source.path)
        self._folder = Path(tempfile.mkdtemp(dir=shop.folder))
        self._results: dict[object, Future[Any]] = {}
        self._nvcc = self.toolkit.driver == "nvcc"
        own = (flag for group, _ in source.memberships if group for flag in group_flags(group, self.toolkit))
        ambient = os.environ.get(f"{self.toolkit.platform.upper()}FLAGS", "").split()
        self.options = split_arch_flags([*self.toolkit.options, *ambient, *options, *own])[1]
        if self._nvcc:
            check_nvcc_can_take(self._path)

    def preprocessed(self, image: Image) -> Preprocessed | str:
        """The errors, if it fails."""
        return self._once(("preprocessed", machine_code(image)), lambda: self._preprocess(machine_code(image)))

    def generated(self, image: Image) -> Compiled:
        """As far as PTX, or AMD assembly."""
        image, text = machine_code(image), self.preprocessed(image)
        if isinstance(text, str):
            return Compiled(None, text)
        # nvcc's front end gives the same instructions for the same tokens, and leaves refusing them to ptxas.
        compiled: Compiled = self._once(text.digest if self._nvcc else image, lambda: self._generate(image))
        return compiled

    def assembled(self, image: Image) -> Compiled:
        return self._once(("assembled", machine_code(image)), lambda: self._assemble(machine_code(image)))

    def symbols(self, image: Image) -> tuple[set[str], set[str]]:
        """Those that its object defines for others, and those that it takes from others."""
        from elftools.elf.elffile import ELFFile

        output = self._folder / "whole.o"
        if self._compile(machine_code(image), "-c", output, device_only=False)[0]:
            return set(), set()
        table: Any = ELFFile(io.BytesIO(output.read_bytes())).get_section_by_name(".symtab")
        visible = [(s.name, s["st_shndx"]) for s in table.iter_symbols() if s["st_info"]["bind"] != "STB_LOCAL"]
        return {name for name, at in visible if at != "SHN_UNDEF"}, {name for name, at in visible if at == "SHN_UNDEF"}

    def _once(self, key: object, work: Callable[[], _T]) -> _T:
        mine: Future[_T] = Future()
        if (result := self._results.setdefault(key, mine)) is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        value: _T = result.result()
        return value

    def _compile(self, image: Image, stage: str, output: Path, *, device_only: bool = True) -> tuple[str, float]:
        toolkit = self.toolkit
        common = [f"-I{self.shop.folder}", *(f"-D{macro}=1" for macro in self.shop.plan.defines)]
        if self._nvcc:
            language = ["-x", "cu", image.flag, "-lineinfo", "-w"]
            # These only permit more, and many projects pass them.
            language += ["--expt-relaxed-constexpr", "--expt-extended-lambda"]
        else:
            language = ["-std=c++17", "-O3", "-gline-tables-only", "-w", *image_flags([image], toolkit)]
            language += [*(["--cuda-device-only"] if device_only else []), "-x", toolkit.platform]
        python = f"-I{sysconfig.get_path('include')}"
        command = [
            str(toolkit.compiler),
            *common,
            *language,
            *self.options,
            python,
            stage,
            self._path,
            "-o",
            str(output),
        ]
        return self.shop.run(command, f"{self.source.name} for {image}")

    def _preprocess(self, image: Image) -> Preprocessed | str:
        output = self._folder / f"{image}.ii"
        if errors := self._compile(image, "-E", output)[0]:
            return errors
        text = output.read_text(encoding="utf-8", errors="replace")
        output.unlink()
        # The compiler's and the system's headers differ for most images, and are no path of the project's.
        root = self.toolkit.root
        folders = ("/usr/include/", "/usr/lib/", "/usr/bin/", *([f"{root}/"] if root and root != Path("/usr") else []))
        return read_preprocessed(text, folders, f"{image.number}0" if isinstance(image, CudaImage) else "")

    def _generate(self, image: Image) -> Compiled:
        output = self._folder / f"{image}.s"
        errors, seconds = self._compile(image, "-ptx" if self._nvcc else "-S", output)
        # Newer nvcc has ptxas look over the PTX, whose verdict belongs to the next stage.
        if errors and not (self._nvcc and errors.startswith("ptxas ") and output.exists()):
            return Compiled(None, errors)
        code = read_code(output.read_text(encoding="utf-8", errors="replace"), self.toolkit.platform)
        return Compiled(code, seconds=seconds, made_for=image)

    def _assemble(self, image: Image) -> Compiled:
        generated = self.generated(image)
        if generated.errors or self.toolkit.platform == "hip":
            return generated
        result = self._assemble_from(generated, image)
        # Borrowed PTX may hold an instruction that the compiler chose for the other image, and not the source.
        if result.errors and generated.made_for != image and not feature_behind(result.errors, "cuda", image):
            own = self._generate(image)
            return own if own.errors else self._assemble_from(own, image)
        return result

    def _assemble_from(self, generated: Compiled, image: Image) -> Compiled:
        output = self._folder / f"{image}.cubin"
        if self._nvcc:
            ptx = (self._folder / f"{generated.made_for}.s").read_bytes()
            ptx = re.sub(rb"\.target sm_\w+", f".target {image}".encode(), ptx)
            # Lines for a debugger would count in the size.
            ptx = re.split(rb"(?m)^\s*\.section\s", re.sub(rb"(?m)^\s*\.(?:loc|file)\s.*$", b"", ptx))[0]
            output.with_suffix(".ptx").write_bytes(ptx)
            relocatable = ["-rdc=true"] if RELOCATABLE.search(" ".join(self.options)) else []
            command = [str(self.toolkit.compiler), "-cubin", image.flag, *relocatable, str(output.with_suffix(".ptx"))]
            errors, seconds = self.shop.run([*command, "-o", str(output)], f"{self.source.name} for {image}")
        else:
            errors, seconds = self._compile(image, "-c", output)
        size = 0 if errors else output.stat().st_size
        return replace(generated, errors=errors, seconds=generated.seconds + seconds, size=size)


def machine_code(image: Image) -> Image:
    return replace(image, ptx=False) if isinstance(image, CudaImage) else image


def probes_for(
    sources: Iterable[Source], options: Sequence[str], database: Mapping[Path, Sequence[str]], shop: Workshop
) -> list[Probe]:
    """A file that the build left out is in no database, and borrows the options of one that is."""
    borrowed = next((found for path, found in database.items() if path.suffix in GPU_SUFFIXES), ())
    return [Probe(source, [*options, *database.get(source.path, borrowed)], shop) for source in sources]
