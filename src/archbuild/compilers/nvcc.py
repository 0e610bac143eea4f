"""NVIDIA's compiler, nvcc."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild import log
from archbuild.compilers import cxx, nvcc_toolkit
from archbuild.compilers.commands import NVCC_APPEND, OF_ONE_RUN, RANDOM_SEED, protected_from_nvccs_shell
from archbuild.compilers.host import DEFAULT_PROGRAM, HostCompiler
from archbuild.compilers.interface import (
    BuildCompiler,
    CompileJob,
    Compiler,
    CompressionChoice,
    DeviceLinkCommand,
    DeviceLinkJob,
    ForCMake,
    Obstacle,
    Runtime,
    Stage,
)
from archbuild.compilers.nvcc_options import NvccSettings, from_cxx_option, refuse_unfit_paths, without_folded_variables
from archbuild.compilers.nvcc_wheels import linkable_root
from archbuild.compilers.options import Options, Role
from archbuild.compilers.request import Program, Setup
from archbuild.compilers.syntax import NVCC
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Release
from archbuild.hardware.images import Image, in_order_of_options
from archbuild.hardware.releases import (
    COMPRESS_MODE_DRIVER,
    COMPRESS_MODE_SINCE,
    THREADS_SINCE,
)
from archbuild.machine.process import NoAnswer, ask
from archbuild.machine.resources import is_windows, this_cpu
from archbuild.model.build import OptionList, Purpose, all_arguments
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Compression
from archbuild.model.toolkit import Toolkit
from archbuild.model.tuning import Sharing

_STAGES = {
    Stage.PREPROCESSED: ("-E",),
    Stage.LISTING: ("-ptx",),
    Stage.LISTING_WITH_LINES: ("-ptx", "-lineinfo"),
    Stage.MACHINE_CODE: ("-cubin",),
    Stage.OBJECT: ("-c",),
}
_SYNTAX_ONLY = "-fdevice-syntax-only"


@dataclass(frozen=True, eq=False)
class Nvcc(BuildCompiler):
    """An nvcc on this machine, or a CUDA release from archbuild's data, which can spell options but not run."""

    syntax = NVCC
    family = "nvcc"
    defers_to_assembler = True
    optimises_host_alone = True
    preprocessed_suffix = ".cup"
    shares_front_ends = True

    settings: NvccSettings
    default_architecture: str = ""
    can_skip_device_code: bool = False
    linking_program: Path | None = None
    """The nvcc in the tree of links, if the program is a script around NVIDIA's wheels and so cannot link by itself."""

    @classmethod
    def from_data(cls, release: Release, setup: Setup) -> "Nvcc":
        return cls(replace(Toolkit.from_data(release), cpu=this_cpu()), NvccSettings.of(setup))

    @classmethod
    def open(cls, program: Program, setup: Setup) -> "Nvcc":
        """Asks the program about itself, with the host compiler that the build will give it."""
        version = nvcc_toolkit.release_in(program.banner)
        if not version:
            raise NoAnswer("does not state its release", program.banner)
        settings = NvccSettings.of(setup, program.options)
        environ = without_folded_variables(setup.environ)
        help_text = ask(program.path, "--help", environ=environ)
        offered = nvcc_toolkit.architectures_in(help_text)
        if not offered:
            raise NoAnswer("lists no GPU architecture in its help")
        toolkit = Toolkit("cuda", version, frozenset(offered), program.path, program.origin, cpu=this_cpu())
        if not nvcc_toolkit.offers_dry_run(help_text):
            summary = f"{program.path}, from {program.origin}, offers no dry run, so its headers and tools are unknown."
            return cls(toolkit, settings, obstacle=Obstacle(Purpose.COMPILE, summary, "Use a whole CUDA toolkit."))

        obstacle = None
        if _lacks_msvc(settings, setup):
            profile = nvcc_toolkit.profile_by_layout(program.path)
            summary = f"{program.path} needs Microsoft's C++ compiler, and there is no cl.exe on PATH."
            fix = "Use a developer's prompt of Visual Studio, or set CUDAHOSTCXX to the path of cl.exe."
            obstacle = Obstacle(Purpose.COMPILE, summary, fix)
        else:
            profile = _try_each_host_compiler(program.path, version, settings, setup)
        parts = nvcc_toolkit.releases_of_parts(profile, environ)
        toolkit = replace(
            toolkit,
            architectures=frozenset(nvcc_toolkit.assembled_architectures(profile, offered, environ)),
            root=profile.root,
            cpu=profile.cpu,
            foreign_parts=tuple((part, release) for part, release in parts.items() if release != version),
        )
        if not toolkit.architectures:
            raise NoAnswer(f"and {profile.ptxas} have no GPU architecture in common")
        runtime = Runtime(tuple(map(cxx.include_option, profile.include_dirs)), profile.library_dirs)
        return cls(
            toolkit,
            settings,
            profile.default_architecture,
            can_skip_device_code=_SYNTAX_ONLY in help_text,
            takes_random_seed=RANDOM_SEED in help_text,
            banner=program.banner,
            runtime=runtime,
            obstacle=obstacle,
            main_host=profile.host,
            parts=(profile.cicc, profile.ptxas),
        )

    @property
    def identity(self) -> Path:
        """An nvcc on PATH is often a script that starts the one in a toolkit."""
        return self.toolkit.root or self.program

    @property
    def common_options(self) -> list[OptionList]:
        return self.settings.around([])

    def default_architectures(self) -> frozenset[str]:
        return frozenset([self.default_architecture])

    def host_compiler(self, options: Sequence[str] = ()) -> HostCompiler | None:
        return self.settings.host_for([OptionList("its options", tuple(options))])

    def host_compiler_options(self, options: Sequence[str]) -> list[str]:
        host = self.host_compiler(options)
        return [f"-ccbin={host.program}"] if host else []

    def doubts(self) -> list[Diagnostic]:
        """A toolkit has the runtime for another CPU architecture only if that was installed besides."""
        cpu = self.toolkit.cpu
        for_that_cpu = [directory for directory in self.runtime.directories if "targets" in directory.parts]
        if cpu == this_cpu() or any((directory / "libcudart_static.a").exists() for directory in for_that_cpu):
            return []
        summary = f"The host compiler builds for {cpu}, and {self.toolkit.root} has no CUDA runtime for that."
        fix = f"Install NVIDIA's cross-compilation package, which adds it under {self.toolkit.root}/targets."
        return [Diagnostic("unusable-compiler", "warning", summary, fix=fix)]

    def ready_for(self, purpose: Purpose, build_dir: Path | None = None) -> Compiler:
        super().ready_for(purpose)
        root = self.toolkit.root
        if purpose is not Purpose.LINK or not root:
            return self
        tree = linkable_root(root, build_dir)
        if tree == root:
            return self
        directories = []
        for directory in self.runtime.directories:
            is_within = directory.is_relative_to(os.path.normpath(root))
            directories.append(tree / os.path.relpath(directory, root) if is_within else directory)
        runtime = self.runtime._replace(directories=tuple(directories))
        in_tree = tree / "bin/nvcc"
        if self.program.resolve() == (root / "bin/nvcc").resolve():
            return replace(self, toolkit=replace(self.toolkit, program=in_tree, root=tree), runtime=runtime)
        # A script may add options of its own, so it stays the program that compiles.
        return replace(self, toolkit=replace(self.toolkit, root=tree), runtime=runtime, linking_program=in_tree)

    def in_effect(self, options: Sequence[str]) -> Options:
        lists = self.settings.around([OptionList("", tuple(options))])
        return self.parse(all_arguments(lists))

    def programs_behind(self, command: Sequence[str]) -> list[str]:
        host = self.parse(command).last(Role.HOST_COMPILER)
        return [command[0], host.path if host else DEFAULT_PROGRAM]

    def check_source(
        self, name: str, images: Sequence[Image], options: Sequence[OptionList], purpose: Purpose
    ) -> Iterator[Diagnostic]:
        for each in self.settings.around(options):
            if option := self.parse(each.arguments).last(Role.LINK_TIME_OPTIMISATION):
                raise ArchbuildError(
                    f"{each.location} holds {option}, "
                    f"which asks for link-time optimisation of the GPU code in {name}.\n"
                    "nvcc refuses that beside the options with which archbuild gives each file its images.\n"
                    "Remove it. Calls between files still work, with -rdc=true."
                )
        return iter(())

    def check_paths(self, source: str, directories: Sequence[str] = ()) -> None:
        refuse_unfit_paths(source, directories)

    def image_options(self, images: Sequence[Image], options: Sequence[str] = ()) -> list[str]:
        return self.sharing_options(images, ())

    def sharing_options(self, images: Sequence[Image], shared: Sharing) -> list[str]:
        front_ends: dict[Image, Image] = dict(shared)
        ordered = in_order_of_options(images)
        # One argument each, since CMake would de-duplicate a repeated `-gencode`.
        # https://cmake.org/cmake/help/latest/prop_tgt/COMPILE_OPTIONS.html#option-de-duplication
        return [f"-gencode=arch=compute_{front_ends.get(image, image).architecture},code={image}" for image in ordered]

    def compression(self, mode: Compression) -> CompressionChoice:
        if mode == "none":
            return CompressionChoice(("-Xfatbin=--compress=false",))
        if self.toolkit.release < COMPRESS_MODE_SINCE:
            remark = f"has no effect with {self.toolkit}: it needs CUDA {COMPRESS_MODE_SINCE} or later."
            return CompressionChoice(remark=remark)
        options = ("-Xfatbin=-compress-all", f"--compress-mode={mode}")
        return CompressionChoice(options, f"makes code that needs driver {COMPRESS_MODE_DRIVER} or later.")

    def as_text(self, options: Sequence[str]) -> list[str]:
        return protected_from_nvccs_shell(self.parse(options)).arguments

    def pre_include_option(self, header: str) -> str:
        return f"--pre-include={header}"

    def pre_include_options(self, header: str) -> list[str]:
        return cxx.pre_include_options(header)

    def host_only_options(self, image: Image) -> list[str]:
        return [*self.image_options([image]), *([_SYNTAX_ONLY] if self.can_skip_device_code else [])]

    def device_link_options(
        self, images: Sequence[Image], source_options: Sequence[str], relocatable: bool
    ) -> list[str]:
        # The link compiles a little host code, and the build system gives it no source's options.
        host = self.parse(source_options).last(Role.HOST_COMPILER)
        return [*self.image_options(images), *([f"-ccbin={host.path}"] if host else [])]

    def device_link_task(self, options: Sequence[str]) -> list[str] | None:
        return ["-dlink", *self.parse(options).without(Role.DEVICE_LINK).arguments]

    def compile_command(self, job: CompileJob) -> list[str]:
        language = [] if job.source.endswith(".cu") else ["-x", "cu"]
        return self._command(self._options_for(job), job.options, [*language, "-c", job.source, "-o", job.output])

    def device_link_command(self, job: DeviceLinkJob) -> DeviceLinkCommand:
        # The common options are meant for compiles too. Some would have nvcc take the objects for sources.
        common = self.in_effect([]).without(Role.ARCHITECTURE, Role.LANGUAGE, Role.RELOCATABLE, Role.COMPILE_ONLY)
        own = self.parse(job.options).without(Role.DEVICE_LINK)
        inputs = [*job.objects, *job.archives]
        task = ["-dlink", "-Xcompiler=-fPIC", *self.image_options(job.images), *job.compression, *inputs]
        if self.linking_program:
            task += [f"-L{directory}" for directory in self.runtime.directories]
        options = Options((*common.items, *own.items))
        command = self._command(options, [*job.source_options, *job.options], [*task, "-o", job.output])
        return DeviceLinkCommand(command, inputs, replaces_objects=False)

    def probe_command(self, job: CompileJob, image: Image, stage: Stage) -> list[str]:
        options = self._options_for(job)
        # -dc is both a stage and a setting, and only the setting is wanted.
        relocatable = ["-rdc=true"] if options.relocatable else []
        kept = options.without(*OF_ONE_RUN, Role.ARCHITECTURE, Role.RELOCATABLE)
        # This only permits more, and many projects pass it.
        permissive = ["--expt-relaxed-constexpr"]
        task = [*self.image_options([image]), *relocatable, *permissive, "-w", *_STAGES[stage]]
        language = [] if job.source.endswith(self.preprocessed_suffix) else ["-x", "cu"]
        return self._command(kept, job.options, [*task, *language, job.source, "-o", job.output])

    def likely_options(self) -> list[str]:
        return ["--expt-extended-lambda"]

    def assemble_command(self, job: CompileJob, image: Image) -> list[str]:
        options = self.in_effect(job.options)
        relocatable = ["-rdc=true"] if options.relocatable else []
        task = [*self.image_options([image]), *relocatable, "-cubin", job.source, "-o", job.output]
        return self._command(options.only(Role.TOOLCHAIN), job.options, task)

    def environment(self, environ: Mapping[str, str], threads: int = 1) -> dict[str, str]:
        # Here the number of threads can change without ninja or a compile cache seeing a new command.
        # https://docs.nvidia.com/cuda/cuda-compiler-driver-nvcc/#nvcc-environment-variables
        options = self.thread_options(threads)
        return without_folded_variables(environ) | ({NVCC_APPEND: " ".join(options)} if options else {})

    def thread_options(self, threads: int) -> list[str]:
        return [f"--threads={threads}"] if self.most_threads(threads) > 1 else []

    def most_threads(self, images: int) -> int:
        return images if self.toolkit.release >= THREADS_SINCE else 1

    def runtime_libraries(self, linked_already: Sequence[str], *, relocatable: bool) -> list[str]:
        return cuda_runtime_libraries(linked_already, relocatable=relocatable)

    def for_cmake(self) -> ForCMake:
        # find_package(Torch) searches for a toolkit again, and would take another one from PATH.
        variables = {"CUDA_TOOLKIT_ROOT_DIR": self.toolkit.root.as_posix()} if self.toolkit.root else {}
        # CMake finds every other choice of host compiler by itself, or nvcc does.
        host = self.host_compiler()
        if host and host is self.settings.hosts.spare:
            variables["CMAKE_CUDA_HOST_COMPILER"] = host.program
        if not self.linking_program:
            return ForCMake(self.program, self.settings.own.arguments, variables)
        note = (
            f"CMake needs a compiler that can link, and {self.program} starts NVIDIA's wheels, which cannot as they "
            f"are laid out. CMake gets {self.linking_program} instead, so nothing that the script adds takes effect. "
            "Put any options of the script into CUDAFLAGS."
        )
        return ForCMake(self.linking_program, self.settings.own.arguments, variables, note=note)

    def _options_for(self, job: CompileJob) -> Options:
        """The host's options come first, so that any of the user's for nvcc itself overrides them."""
        translated = [argument for option in cxx.parse(job.cxx_options).items for argument in from_cxx_option(option)]
        options = Options((*self.parse(translated).items, *self.in_effect(job.options).items))
        # nvcc warns of a second one of these, where a host compiler just takes the last.
        return options.with_only_last(Role.OPTIMISATION, Role.STANDARD)

    def _command(self, options: Options, source_options: Sequence[str], task: Sequence[str]) -> list[str]:
        """Names the host compiler once, and after every options file, since for nvcc the last one counts."""
        host = self.host_compiler(source_options)
        host_option = ["-ccbin", host.program] if host else []
        return [str(self.program), *self.as_text(options.without(Role.HOST_COMPILER).arguments), *host_option, *task]


def cuda_runtime_libraries(linked_already: Sequence[str], *, relocatable: bool) -> list[str]:
    """The static runtime and what it needs, so that the result depends on the driver alone."""
    libraries = ["cudadevrt"] if relocatable else []
    # A second copy of the runtime would not share its state with the first.
    if "cudart" not in linked_already:
        libraries.append("cudart_static")
    if not is_windows():
        libraries += ["rt", "pthread", "dl"]
    return [name for name in libraries if name not in linked_already]


def _lacks_msvc(settings: NvccSettings, setup: Setup) -> bool:
    """Whether nvcc would find no cl.exe. That is so in every ordinary terminal, where `plan` must still work."""
    if not is_windows() or any(settings.host_for(source.of_build) for source in setup.sources) or settings.host_for([]):
        return False
    return not shutil.which(DEFAULT_PROGRAM, path=setup.environ.get("PATH"))


def _try_each_host_compiler(nvcc: Path, version: Release, settings: NvccSettings, setup: Setup) -> nvcc_toolkit.Profile:
    """Makes a dry run with each host compiler that a source gets, which is nearly always one, and gives the first."""
    environ = without_folded_variables(setup.environ)
    kinds = [source.for_toolkit("cuda", version) for source in setup.sources] or [[]]
    profiles: dict[tuple[str, ...], nvcc_toolkit.Profile] = {}
    for own in kinds:
        host = settings.host_for(own)
        arguments = all_arguments(settings.around(own))
        toolchain = NVCC.parse(arguments).only(Role.TOOLCHAIN).arguments
        key = (host.program if host else "", *toolchain)
        if key not in profiles:
            log.debug("The host compiler is %s.", host or f"nvcc's default, {DEFAULT_PROGRAM}, since none is named")
            profiles[key] = nvcc_toolkit.read_profile(nvcc, host, toolchain, environ)
    return next(iter(profiles.values()))
