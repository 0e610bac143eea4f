"""Clang as the CUDA compiler. It makes PTX by itself, and takes its headers and ptxas from a CUDA toolkit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archbuild.compilers import cxx
from archbuild.compilers.clang import ClangCompiler, ClangQuery, toolchain_options
from archbuild.compilers.interface import CompressionChoice, DeviceLinkCommand, DeviceLinkJob, ForCMake, Runtime
from archbuild.compilers.nvcc import cuda_runtime_libraries
from archbuild.compilers.nvcc_toolkit import architectures_in, release_in
from archbuild.compilers.request import Program, Setup
from archbuild.errors import ArchbuildError
from archbuild.hardware.images import Image
from archbuild.machine.process import NoAnswer, ask
from archbuild.machine.resources import cpu_name
from archbuild.model.build import OptionList
from archbuild.model.project import Compression
from archbuild.model.toolkit import Toolkit, choosing_variables

_TRIED_BY_CMAKE = frozenset({"20", "30", "52", "75"})
"""CMake does not ask clang for its default architecture, but takes the first of these that compiles."""


@dataclass(frozen=True, eq=False)
class ClangCuda(ClangCompiler):
    """A clang that builds for NVIDIA's GPUs."""

    default_architecture: str = ""

    @classmethod
    def open(cls, program: Program, setup: Setup) -> "ClangCuda":
        """Asks clang which toolkit it finds, and both of them what they can emit."""
        environ = setup.environ
        flags = setup.flags("cuda")
        given = toolchain_options([program.options, flags])
        added = _toolkit_option(given, setup)
        query = ClangQuery(program.path, "cuda", (*added, *given), environ)
        dry_run = query.dry_run()
        found = re.search(r"Found CUDA installation: (.*), version", dry_run.text)
        ptxas = next((Path(arguments[0]) for arguments in dry_run.commands if Path(arguments[0]).stem == "ptxas"), None)
        if not found or not ptxas:
            raise NoAnswer("finds no CUDA toolkit to take ptxas from", dry_run.errors, "Set CUDA_HOME to one.")

        root = Path(found[1])
        toolkit = Toolkit(
            "cuda",
            release_in(ask(ptxas, "--version", environ=environ)),
            _offered_architectures(query, ptxas),
            program.path,
            program.origin,
            root=root,
            compiler_name=program.path.name,
            cpu=dry_run.cpu,
            ptx_needs_sass=True,
        )
        default = re.search(r'"-target-cpu" "sm_(\d+)"', dry_run.text)
        return cls(
            toolkit,
            added,
            program.options,
            flags,
            appended=OptionList(""),
            default_architecture=default[1] if default else "",
            banner=program.banner,
            parts=(ptxas,),
            runtime=_runtime(root, toolkit.cpu),
        )

    def default_architectures(self) -> frozenset[str]:
        return _TRIED_BY_CMAKE | {self.default_architecture}

    def image_options(self, images: Sequence[Image], options: Sequence[str] = ()) -> list[str]:
        sass = [f"--offload-arch={image}" for image in images if not image.jit]
        ptx = [f"--cuda-include-ptx={image.machine_code}" for image in images if image.jit]
        # Before version 19, clang embeds every image's PTX unless it is told not to.
        return [*sass, "--no-cuda-include-ptx=all", *ptx]

    def compression(self, mode: Compression) -> CompressionChoice:
        return (
            CompressionChoice() if mode == "none" else CompressionChoice(remark=f"has no effect with {self.toolkit}.")
        )

    def device_link_options(
        self, images: Sequence[Image], source_options: Sequence[str], relocatable: bool
    ) -> list[str]:
        return self.image_options(images)

    def device_link_command(self, job: DeviceLinkJob) -> DeviceLinkCommand:
        raise ArchbuildError(
            f"{job.name} needs a device link, which archbuild does with nvcc alone.\nSet CUDACXX to nvcc."
        )

    def environment(self, environ: Mapping[str, str], threads: int = 1) -> dict[str, str]:
        return dict(environ)

    def runtime_libraries(self, linked_already: Sequence[str], *, relocatable: bool) -> list[str]:
        return cuda_runtime_libraries(linked_already, relocatable=relocatable)

    def for_cmake(self) -> ForCMake:
        root = self.toolkit.root
        assert root
        # CMake's FindCUDAToolkit and find_package(Torch) each search for a toolkit again.
        variables = dict.fromkeys(("CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR"), root.as_posix())
        return ForCMake(self.program, (*self.added, *self.own.arguments), variables)


def _toolkit_option(given: Sequence[str], setup: Setup) -> tuple[str, ...]:
    """Clang reads none of the variables that name a CUDA toolkit."""
    homes = [setup.cuda_home, *map(setup.environ.get, choosing_variables("cuda").homes)]
    home = next(filter(None, homes), None)
    if not home or any(option.startswith("--cuda-path=") for option in given):
        return ()
    return (f"--cuda-path={home}",)


def _offered_architectures(query: ClangQuery, ptxas: Path) -> frozenset[str]:
    """The architectures that both clang and ptxas have."""
    generated = {name.removeprefix("sm_") for name in query.gpu_targets("nvptx64-nvidia-cuda")}
    offered = generated & architectures_in(ask(ptxas, "--help", environ=query.environ))
    # The code generator knows some names that clang's command line refuses, and it may stop at the first of them.
    while offered:
        errors = query.dry_run(*(f"--offload-arch=sm_{name}" for name in sorted(offered))).errors
        refused = offered.intersection(re.findall(r"architecture:? '?sm_(\w+)", errors))
        if not refused:
            return frozenset(offered)
        offered -= refused
    raise NoAnswer(f"and {ptxas} have no GPU architecture in common")


def _runtime(root: Path, cpu: str) -> Runtime:
    """The top of a toolkit has the runtime for this machine, and `targets` has one for each CPU architecture."""
    homes = [target for target in sorted(root.glob("targets/*")) if cpu_name(target.name) == cpu] or [root]
    includes = [home / "include" for home in homes]
    libraries = [home / name for home in homes for name in ("lib64", "lib")]
    return Runtime(tuple(map(cxx.include_option, filter(Path.is_dir, includes))), tuple(filter(Path.is_dir, libraries)))
