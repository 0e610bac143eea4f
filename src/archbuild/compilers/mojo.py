"""Modular's compiler for the language Mojo, whose kernels are written in the same file as the code that launches them.

One build is for one GPU, its "accelerator". For NVIDIA the result holds PTX that nothing has assembled, so an
instruction that the GPU lacks fails only at launch. A probe therefore has NVIDIA's ptxas judge it.
"""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archbuild.compilers import nvcc_toolkit, nvcc_wheels
from archbuild.compilers.interface import CompileJob, Compiler, CompressionChoice, Stage
from archbuild.compilers.options import Form, Options, Role, Rule, Syntax
from archbuild.compilers.request import Program, Setup
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform
from archbuild.hardware.images import CudaImage, Image
from archbuild.machine.process import NoAnswer, ask
from archbuild.machine.resources import this_cpu
from archbuild.model.build import OptionList, Purpose
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Compression
from archbuild.model.toolkit import MOJO, Toolkit, choosing_variables

_ACCELERATOR = "--target-accelerator"
_SYNTAX = Syntax(
    Rule(Role.ARCHITECTURE, Form.SEPARATE, _ACCELERATOR),
    Rule(Role.DEFINE, Form.JOINED_OR_SEPARATE, "-D"),
    Rule(Role.INCLUDE_DIR, Form.JOINED_OR_SEPARATE, "-I"),
    Rule(Role.OUTPUT, Form.SEPARATE, "-o --emit"),
)


@dataclass(frozen=True, eq=False)
class Mojo(Compiler):
    """A `mojo` on this machine, for one vendor's GPUs."""

    syntax = _SYNTAX
    takes_one_image = True

    own: OptionList
    environ: Mapping[str, str]

    @classmethod
    def open(cls, program: Program, platform: Platform, setup: Setup) -> "Mojo":
        listing = ask(program.path, "build", "--print-supported-accelerators", environ=setup.environ)
        offered = _architectures_in(listing, platform)
        if not offered:
            raise NoAnswer("lists no accelerator of this vendor", listing)
        toolkit = Toolkit(
            platform,
            version=None,
            architectures=offered,
            program=program.path,
            origin=program.origin,
            compiler_name=" ".join(program.banner.split()[:2]),
            cpu=this_cpu(),
            language=MOJO,
            plain_means_specific=True,
        )
        return cls(toolkit, program.options, setup.environ, banner=program.banner)

    @property
    def common_options(self) -> list[OptionList]:
        return [self.own]

    def in_effect(self, options: Sequence[str]) -> Options:
        return self.parse([*self.own.arguments, *options])

    def check_source(
        self, name: str, images: Sequence[Image], options: Sequence[OptionList], purpose: Purpose
    ) -> Iterator[Diagnostic]:
        if any(isinstance(image, CudaImage) for image in images):
            summary = "Mojo keeps each image for NVIDIA as PTX, so the driver will JIT-compile it at first launch."
            yield Diagnostic("intended-jit", "note", summary)

    def image_options(self, images: Sequence[Image], options: Sequence[str] = ()) -> list[str]:
        return list(dict.fromkeys(f"{_ACCELERATOR}={image.machine_code}" for image in images))

    def compression(self, mode: Compression) -> CompressionChoice:
        return CompressionChoice(remark=f"has no effect with {self.toolkit}.")

    def pre_include_option(self, header: str) -> str:
        raise ArchbuildError("The project has too many macros for a command of Mojo's.\nPut its files into groups.")

    def probe_command(self, job: CompileJob, image: Image, stage: Stage) -> list[str]:
        """Mojo has one stage.

        It writes the host's assembly to the output, and a listing for each kernel beside that.
        """
        given = self.in_effect([*job.cxx_options, *job.options]).without(Role.ARCHITECTURE, Role.OUTPUT)
        task = ["--emit", "asm", *self.image_options([image]), job.source, "-o", job.output]
        return [str(self.program), "build", *given.arguments, *task]

    def errors_despite_success(self, output: str) -> bool:
        """Where Mojo cannot generate a kernel for AMD, it says so, leaves the kernel empty, and exits with 0."""
        return bool(re.search(r"(?m)(?:^|: )error: ", output))

    def assemble_command(self, job: CompileJob, image: Image) -> list[str]:
        assert isinstance(image, CudaImage)
        ptxas = self._ptxas
        offered = self._offered_by_ptxas
        # ptxas holds PTX to the target that it states, so a later GPU can stand in for one that CUDA has dropped.
        able = [each for each in map(CudaImage.named, offered) if each and each.gpu >= image.gpu]
        if image.architecture not in offered and (image.suffix or not able):
            raise ArchbuildError(f"{ptxas} is too old to judge code for {image}.\nSet CUDA_HOME to a newer toolkit.")
        chosen = image if image.architecture in offered else min(able, key=lambda each: each.rank)
        return [str(ptxas), f"-arch={chosen}", job.source, "-o", job.output]

    def environment(self, environ: Mapping[str, str], threads: int = 1) -> dict[str, str]:
        return dict(environ)

    @cached_property
    def _offered_by_ptxas(self) -> set[str]:
        return nvcc_toolkit.architectures_in(ask(self._ptxas, "--help", environ=self.environ))

    @cached_property
    def _ptxas(self) -> Path:
        homes = filter(None, map(self.environ.get, choosing_variables("cuda").homes))
        directories = [
            *(Path(home, "bin") for home in homes),
            *(nvcc.parent for nvcc in nvcc_wheels.installed_compilers()),
        ]
        for search_path in (*map(str, directories), self.environ.get("PATH")):
            if found := shutil.which("ptxas", path=search_path):
                return Path(found)
        raise ArchbuildError(
            "Mojo does not check the code that it writes for NVIDIA's GPUs, and there is no ptxas to do so.\n"
            "Run `pip install nvidia-cuda-nvcc`, or set CUDA_HOME."
        )


def is_mojo(banner: str) -> bool:
    return bool(re.match(r"Mojo \d", banner))


def _architectures_in(listing: str, platform: Platform) -> frozenset[str]:
    match platform:
        case "cuda":
            names = set(re.findall(r"(?m)^\s+sm_(\d+[af]?)\s", listing))
            # It lists both sm_100 and sm_100a, and writes PTX for sm_100a either way, which no other GPU runs.
            return frozenset(name for name in names if f"{name}a" not in names)
        case "hip":
            return frozenset(re.findall(r"(?m)^\s+(gfx\w+)\s", listing))
