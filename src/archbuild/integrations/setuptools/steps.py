"""Turns an extension and a plan into the steps that compile it."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from archbuild import pipeline as api
from archbuild.compilers import commands
from archbuild.compilers.nvcc_wheels import linkable_compiler
from archbuild.errors import ArchbuildError
from archbuild.files import write_if_changed
from archbuild.generated.stable_paths import StablePaths, source_argument
from archbuild.integrations.launcher import cache_friendly, launcher_for, split_launcher
from archbuild.integrations.setuptools.dialect import Dialect
from archbuild.integrations.setuptools.includes import IncludeGraph, include_dirs_in
from archbuild.integrations.setuptools.jobs import Job, Recorder, is_gpu_source
from archbuild.integrations.setuptools.ninja import Step
from archbuild.machine.cache import fingerprint
from archbuild.machine.schedule import Load
from archbuild.model.plan import Plan, SourcePlan
from archbuild.planning.linking import device_link_flags

FOLDED_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "HIPCC_COMPILE_FLAGS_APPEND")
"""Their options move into the commands, where ninja and the caches see them change."""

_IMPLICIT_HEADER_BYTES = 2**20
_OWN_CODE_WEIGHT = 20
"""A source's own code is all compiled, while most of a header is only parsed."""


@dataclass(frozen=True)
class Compilation:
    steps: list[Step]
    objects: list[str]
    """What the host's linker takes."""
    gpu_objects: dict[Path, str]
    """Each with its source's name in the plan."""
    relocatable: bool = False


class StepMaker:
    def __init__(self, plan: Plan, dialect: Dialect, recorder: Recorder, folder: Path) -> None:
        self._plan, self._toolkit, self._dialect, self._recorder = plan, plan.toolkit, dialect, recorder
        self._folder = folder
        self._by_path = {source.path: source for source in plan.sources.values()}
        self._names = {source.path: name for name, source in plan.sources.items()}
        self._paths = StablePaths(folder / "packages")
        self._graphs: dict[tuple[str, ...], IncludeGraph] = {}
        self._common = [f"-I{folder / 'include'}", *(f"-D{macro}=1" for macro in plan.defines)]

    def planned(self, source: str) -> SourcePlan | None:
        return self._by_path.get(api.location(self._dialect.declaring_file(source)))

    def relocatable_sources(self, job: Job) -> list[str]:
        common = [
            *job.arguments_for("nvcc"),
            *(os.environ.get(n, "") for n in (*FOLDED_VARIABLES, "CUDAFLAGS", "HIPFLAGS")),
        ]
        plans = ((source, self.planned(source)) for source in job.gpu_sources)
        return [
            s
            for s, plan in plans
            if plan and plan.code and commands.RELOCATABLE.search(" ".join([*common, *plan.flags]))
        ]

    def compilation(self, job: Job) -> Compilation:
        # A host file in a group that is not built is left out with the group's kernels.
        built = [source for source in dict.fromkeys(job.sources) if not (plan := self.planned(source)) or plan.code]
        steps = {source: self._compile(job, source) for source in built}
        objects = [step.output for step in steps.values()]
        plans = {Path(steps[source].output): self.planned(source) for source in filter(is_gpu_source, built)}
        gpu_objects = {path: self._names[plan.path] for path, plan in plans.items() if plan}
        relocatable = self.relocatable_sources(job)
        if not relocatable and (self._dialect.device_link_options(job) is None or not job.gpu_sources):
            return Compilation(list(steps.values()), objects, gpu_objects)
        linked = {source: steps[source] for source in relocatable or filter(is_gpu_source, built)}
        link = self._device_link(job, linked)
        # Clang's device link takes the host code of its inputs along.
        absorbed = link.inputs if self._toolkit.driver != "nvcc" else ()
        objects = [*(name for name in objects if name not in absorbed), link.output]
        return Compilation([*steps.values(), link], objects, gpu_objects, relocatable=True)

    def _compile(self, job: Job, source: str) -> Step:
        toolkit, plan = self._toolkit, self.planned(source)
        source = source_argument(source)
        output = self._output(job, source)
        if plan and is_gpu_source(source):
            options = [*toolkit.options, *self._common, *plan.flags]
            launcher, command = split_launcher(self._dialect.gpu_command(self._recorder, job, source, options, toolkit))
            language, images = toolkit.platform.upper(), plan.images
            command = self._with_folded_variables(command)
            if toolkit.driver != "nvcc" or not source.endswith(".cu"):
                position = command.index(source)
                command[position:position] = ["-x", "cu" if toolkit.driver == "nvcc" else toolkit.platform]
        else:
            options = [*self._common, *toolkit.host_options]
            launcher, command = split_launcher(self._dialect.host_command(self._recorder, job, source, options))
            language, images = "C" if source.endswith(".c") else "CXX", ()
        command = [*self._paths.options(command), "-o", output]
        folders = include_dirs_in(command)
        if images and toolkit.driver == "nvcc":
            commands.check_nvcc_can_take(source, *folders)
            commands.check_nvcc_can_take(output)
        launcher = list(launcher_for(language, os.environ)) or launcher
        return Step(
            f"{language} {source} for {' '.join(images)}" if images else f"{language} {source}",
            output,
            inputs=(
                source,
                self._compiler_stamp(command, on_gpu=bool(images)),
                *filter(os.path.isfile, job.depends or ()),
            ),
            command=tuple(cache_friendly(command) if launcher else command),
            launcher=tuple(launcher),
            load=self._load(source, folders, len(images)),
        )

    def _with_folded_variables(self, command: list[str]) -> list[str]:
        before, after, for_hipcc = (api.split_flags(os.environ.get(name, "")) for name in FOLDED_VARIABLES)
        if self._toolkit.driver == "nvcc":
            return [command[0], *before, *command[1:], *after]
        return [*command, *(for_hipcc if self._toolkit.driver == "hipcc" else ())]

    def _output(self, job: Job, source: str) -> str:
        name = os.path.normpath(source)
        if os.path.isabs(name) or name.startswith(os.pardir) or re.search(r"[^\w./-]", name, re.ASCII):
            name = f"{fingerprint([name])}/{re.sub(r'[^A-Za-z0-9.]', '_', os.path.basename(name))}"
        return str(self._folder / "objects" / job.extension.name / f"{name}.o")

    def _compiler_stamp(self, command: Sequence[str], *, on_gpu: bool) -> str:
        """A file that changes when a compiler behind the command does."""
        programs = [command[0]]
        if on_gpu and self._toolkit.driver == "nvcc":
            programs.append(command[command.index("-ccbin") + 1] if "-ccbin" in command else "gcc")
        lines = [commands.compiler_identity(shutil.which(program) or program) for program in programs]
        stamp = self._folder / "compilers" / fingerprint(programs)
        write_if_changed(stamp, "\n".join([*lines, self._toolkit.banner if on_gpu else ""]))
        return str(stamp)

    def _load(self, source: str, folders: list[str], images: int) -> Load:
        sizes = self._graphs.setdefault(tuple(folders), IncludeGraph(folders)).closure(source)
        one_pass = _IMPLICIT_HEADER_BYTES + sum(sizes.values()) + _OWN_CODE_WEIGHT * sizes[source]
        return Load(one_pass * (images + 1), max(images, 1) if self._toolkit.has_threads else 1)

    def _device_link(self, job: Job, linked: dict[str, Step]) -> Step:
        toolkit, ext = self._toolkit, job.extension
        output = str(self._folder / "objects" / ext.name / "device-link.o")
        objects = [step.output for step in linked.values()]
        flags = device_link_flags(filter(None, map(self.planned, linked)), self._plan)
        own = [option for option in self._dialect.device_link_options(job) or () if option != "-dlink"]
        archives = list(map(os.fspath, ext.extra_objects))
        if toolkit.driver == "nvcc":
            first = next(iter(linked.values())).command
            host = first[first.index("-ccbin") :][:2] if "-ccbin" in first else ()
            folders = [*ext.library_dirs, *self._recorder.compiler.library_dirs]
            # Only static libraries hold relocatable device code.
            named = (Path(folder, f"lib{name}.a") for name in ext.libraries for folder in folders)
            archives += [str(path) for path in named if path.is_file() and not path.name.startswith("libcuda")]
            options = [*host, "-dlink", "-Xcompiler=-fPIC", *flags, *own, *objects, *archives]
        elif toolkit.platform == "cuda":
            raise ArchbuildError(
                f"{ext.name} needs a device link, which archbuild does with nvcc alone.\nSet CUDACXX to nvcc."
            )
        else:
            options = [*toolkit.options, "-fgpu-rdc", "--hip-link", "-r", "-fPIC", *flags, *objects]
        command = (str(linkable_compiler(toolkit)), *options, "-o", output)
        inputs = (*objects, *(filter(os.path.isfile, archives) if toolkit.driver == "nvcc" else ()))
        return Step(f"Device link of {ext.name}", output, inputs, command, compiles=False)
