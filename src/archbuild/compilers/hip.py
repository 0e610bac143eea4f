"""The compilers for AMD's GPUs: clang, and hipcc, which is a program that adds options and starts clang."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archbuild import log
from archbuild.compilers import cxx, hip_toolkit
from archbuild.compilers.clang import ClangCompiler, ClangQuery, toolchain_options
from archbuild.compilers.hip_toolkit import RUNTIME_LIBRARY, Installation, SpirvSupport, runtime_dirs
from archbuild.compilers.interface import (
    CompressionChoice,
    DeviceLinkCommand,
    DeviceLinkJob,
    ForCMake,
    Obstacle,
    Runtime,
)
from archbuild.compilers.options import Role
from archbuild.compilers.request import Program, Setup
from archbuild.compilers.splitting import split_as_shell
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Release
from archbuild.hardware.images import SPIRV, AmdImage, Image
from archbuild.hardware.releases import COMPRESSED_BUNDLE_ROCM, GENERIC_CODE_OBJECT_VERSION, GENERIC_TARGETS_ROCM
from archbuild.machine.process import NoAnswer, ask
from archbuild.model.build import OptionList, Purpose, all_arguments
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Compression
from archbuild.model.toolkit import Toolkit
from archbuild.wording import agree, series

_APPEND = "HIPCC_COMPILE_FLAGS_APPEND"
_SYSTEM_HOME = Path("/usr")
_RELOCATABLE_LINK = ("-fgpu-rdc", "--hip-link", "-Wl,-z,noexecstack")
"""The object in which clang 15 wraps the GPU code asks for an executable stack, which a new glibc refuses to give."""


@dataclass(frozen=True, eq=False)
class Hip(ClangCompiler):
    """A clang that builds for AMD's GPUs, with or without hipcc in front of it."""

    query: ClangQuery
    installation: Installation
    behind_hipcc: bool
    spirv: SpirvSupport
    can_compress: bool

    @classmethod
    def open(cls, program: Program, setup: Setup) -> "Hip":
        """Asks the program which GPU targets it has, and which HIP installation it finds."""
        behind_hipcc = hip_toolkit.is_hipcc(program.banner)
        flags = setup.flags("hip")
        appended = OptionList(_APPEND, split_as_shell(setup.environ.get(_APPEND, "")) if behind_hipcc else ())
        environ = _environment(setup.environ)
        query = ClangQuery(program.path, "hip", toolchain_options([program.options, flags, appended]), environ)

        listed = hip_toolkit.listed_gpu_targets(query)
        found = hip_toolkit.find_installation(query, behind_hipcc=behind_hipcc)
        help_text = ask(found.dry_run.real_clang or program.path, "--help-hidden", environ=environ, check=False)
        spirv = hip_toolkit.spirv_support(query, help_text)
        libraries = found.device_libraries
        withheld = _without_device_library(listed, libraries)
        if spirv.known:
            listed.add(SPIRV)
        if spirv.known and not (spirv.has_translator or spirv.has_backend):
            withheld[SPIRV] = "The compiler needs the program llvm-spirv for it. Put one on PATH."

        stated = re.search(r"HIP version: (\d+)\.(\d+)", program.banner)
        sdk = hip_toolkit.sdk_home(program.path, found.dry_run.real_clang)
        home = sdk or found.home
        toolkit = Toolkit(
            "hip",
            Release(int(stated[1]), int(stated[2])) if stated else found.version,
            frozenset(listed.difference(withheld)),
            program.path,
            program.origin,
            root=home if behind_hipcc and home else program.path.parent.parent,
            compiler_name=program.path.name,
            cpu=found.dry_run.cpu,
            withheld=tuple(sorted(withheld.items())),
        )
        return cls(
            toolkit,
            found.added,
            program.options,
            flags,
            appended,
            query=query,
            installation=found,
            behind_hipcc=behind_hipcc,
            spirv=spirv,
            can_compress="--offload-compress" in help_text,
            # hipcc's search for GPUs may print a traceback first, which differs from one run to the next.
            banner="\n".join(re.findall(r".*(?:HIP|clang) version.*", program.banner)),
            parts=tuple(filter(None, (found.dry_run.real_clang, libraries and libraries / "ocml.bc"))),
            runtime=_runtime(home),
            obstacle=_obstacle(program, found, sdk),
        )

    @property
    def tool_dirs(self) -> list[Path]:
        return [self._clang.resolve().parent, self._clang.parent]

    def default_architectures(self) -> frozenset[str]:
        """CMake takes this machine's GPUs, as ROCm's own tool lists them, or else the compiler's default."""
        names = {hip_toolkit.default_gpu_target(self.query) or ""}
        if home := self.installation.home:
            try:
                listing = ask(home / "bin/rocm_agent_enumerator", "-t", "GPU", environ=self.query.environ, check=False)
                names.update(re.findall(r"gfx[\w:+-]+", listing))
            except NoAnswer as problem:
                log.debug("%s", problem.describe("rocm_agent_enumerator"))
        return frozenset(names | {name.partition(":")[0] for name in names})

    def check_source(
        self, name: str, images: Sequence[Image], options: Sequence[OptionList], purpose: Purpose
    ) -> Iterator[Diagnostic]:
        if generic := _generic_images(images):
            self._refuse_old_code_object(name, generic, options)
            needs = agree(len(generic), "needs", "need")
            summary = f"{series(generic)} {needs} {self._rocm_or_later(GENERIC_TARGETS_ROCM)}"
            yield Diagnostic("generic-target", "note", summary)
        arguments = all_arguments(options)
        if any(image.jit for image in images) and not (self.spirv.has_translator or self._can_use_backend(arguments)):
            yield Diagnostic(
                "spirv-translator-missing",
                "error" if purpose is Purpose.LINK else "note",
                f"{self.toolkit} needs the program llvm-spirv to build {SPIRV}, and finds none.",
                cost="Clang's own SPIR-V generator cannot replace it: it crashes on HIP's headers.",
                fix=f"Put the llvm-spirv that goes with this clang on PATH, or take {SPIRV} off the list.",
            )

    def image_options(self, images: Sequence[Image], options: Sequence[str] = ()) -> list[str]:
        arguments = [f"--offload-arch={image}" for image in images]
        if _generic_images(images) and self._code_object_version < GENERIC_CODE_OBJECT_VERSION:
            arguments.append(f"-mcode-object-version={GENERIC_CODE_OBJECT_VERSION}")
        if any(image.jit for image in images) and not self.spirv.has_translator and self._can_use_backend(options):
            arguments.append("-use-spirv-backend")
        return arguments

    def compression(self, mode: Compression) -> CompressionChoice:
        if mode == "none":
            return CompressionChoice()
        if not self.can_compress:
            return CompressionChoice(remark=f"has no effect with {self.toolkit}.")
        version = hip_toolkit.compressed_bundle_version(self.query)
        if version in COMPRESSED_BUNDLE_ROCM:
            remark = f"makes code that needs {self._rocm_or_later(COMPRESSED_BUNDLE_ROCM[version])}"
        else:
            remark = f"makes bundles of version {version}, and archbuild knows of no ROCm release that loads those."
        return CompressionChoice(("--offload-compress",), remark)

    def device_link_options(
        self, images: Sequence[Image], source_options: Sequence[str], relocatable: bool
    ) -> list[str]:
        """HIP has no device link of its own. The ordinary link does both, if told that the code is relocatable."""
        arguments = self.image_options(images, source_options)
        if relocatable:
            # Machine code is made only now, so the version of its format is settled here too.
            as_in_sources = self.in_effect(source_options).only(Role.CODE_OBJECT_VERSION, Role.OFFLOAD_DRIVER)
            arguments += [*_RELOCATABLE_LINK, *as_in_sources.arguments]
        return arguments

    def device_link_command(self, job: DeviceLinkJob) -> DeviceLinkCommand:
        """Joins the objects into one, which the host's compiler can then link like any other."""
        options = self.device_link_options(job.images, job.source_options, relocatable=True)
        toolchain = self.in_effect(job.source_options).only(Role.TOOLCHAIN).arguments
        # A link that gives an object can take no shared library. hipcc 5 would add some, and clang 15 HIP's runtime.
        to_object = ("-r", "-no-hip-rt", "-fPIC")
        command = [str(self._clang), *self._from_hipcc, *toolchain, *options, *job.compression, *to_object]
        return DeviceLinkCommand([*command, *job.objects, "-o", job.output], list(job.objects), replaces_objects=True)

    def environment(self, environ: Mapping[str, str], threads: int = 1) -> dict[str, str]:
        return _environment(environ)

    def runtime_libraries(self, linked_already: Sequence[str], *, relocatable: bool) -> list[str]:
        return [] if "amdhip64" in linked_already else ["amdhip64"]

    def for_cmake(self) -> ForCMake:
        """CMake refuses hipcc, so it gets the clang behind it, and what hipcc would pass on."""
        home = hip_toolkit.sdk_home(self.program, self._clang) or self.installation.home
        options = (*self._from_hipcc, *self.added, *self.own.arguments, *self.appended.arguments)
        variables = {"CMAKE_HIP_COMPILER_ROCM_ROOT": home.as_posix()} if home else {}
        # Debian keeps HIP's CMake package under its multiarch library directory, where CMake does not look yet.
        packages = tuple(directory.parent for directory in home.glob("lib/*/cmake/hip-lang")) if home else ()
        return ForCMake(self._clang, options, variables, packages)

    @property
    def _clang(self) -> Path:
        behind = self.installation.dry_run.real_clang if self.behind_hipcc else None
        return behind or self.program

    @property
    def _from_hipcc(self) -> tuple[str, ...]:
        """What `_clang` must be told, which hipcc would have told it."""
        return hip_toolkit.locating_options(self.installation, self.toolkit.version) if self.behind_hipcc else ()

    @cached_property
    def _code_object_version(self) -> int:
        return hip_toolkit.code_object_version(self.query)

    def _can_use_backend(self, options: Sequence[str]) -> bool:
        return self.spirv.has_backend and bool(self.in_effect(options).last(Role.NO_RUNTIME_HEADERS))

    def _rocm_or_later(self, needed: Release) -> str:
        """The end of a sentence that names the oldest runtime that can load some code."""
        version = self.toolkit.version
        if version and version < needed:
            return f"ROCm {needed} or later to load. The HIP runtime here, {version}, is too old for it."
        return f"ROCm {needed} or later to load."

    def _refuse_old_code_object(self, name: str, generic: Sequence[Image], options: Sequence[OptionList]) -> None:
        """Clang would find this out only after it has compiled the source, and then crash."""
        for each in reversed(self._around(options)):
            option = self.parse(each.arguments).last(Role.CODE_OBJECT_VERSION)
            if not option:
                continue
            if option.value.isdecimal() and int(option.value) < GENERIC_CODE_OBJECT_VERSION:
                raise ArchbuildError(
                    f"{each.location} holds {option}, but {name} is built for {series(generic)}, "
                    f"and a generic target needs code object version {GENERIC_CODE_OBJECT_VERSION} or later.\n"
                    "Remove that option, or list the GPU targets themselves."
                )
            return


def _environment(environ: Mapping[str, str]) -> dict[str, str]:
    """The options of hipcc's variable go into the commands, where ninja and the caches see them change."""
    return {name: value for name, value in hip_toolkit.for_amd(environ).items() if name != _APPEND}


def _generic_images(images: Sequence[Image]) -> list[Image]:
    return [image for image in images if isinstance(image, AmdImage) and image.generic]


def _without_device_library(gpu_targets: set[str], libraries: Path | None) -> dict[str, str]:
    """The GPU targets that clang lists and yet cannot build for, each with the reason."""
    if not libraries:
        return {}
    reason = f"The compiler lists it, but {libraries} has no device library for it."
    lacking = [name for name in gpu_targets if not (libraries / f"oclc_isa_version_{name[3:]}.bc").exists()]
    return dict.fromkeys(lacking, reason)


def _runtime(home: Path | None) -> Runtime:
    options = [cxx.define_option("__HIP_PLATFORM_AMD__", 1)]
    # To name the system's own directory again would upset the order in which the C++ library's headers are found.
    if home and home != _SYSTEM_HOME:
        options.append(cxx.include_option(home / "include"))
    return Runtime(tuple(options), runtime_dirs(home) if home else ())


def _obstacle(program: Program, found: Installation, sdk: Path | None) -> Obstacle | None:
    subject = f"{program.path}, from {program.origin},"
    if found.lacks_device_libraries:
        fix = "Install rocm-device-libs, and set HIP_DEVICE_LIB_PATH to their amdgcn/bitcode directory."
        return Obstacle(Purpose.COMPILE, f"{subject} finds no ROCm device libraries.", fix)

    # Where its own runtime is missing, the linker would take any other HIP's that the machine has.
    home = sdk or found.home
    if not home or runtime_dirs(home):
        return None
    summary = f"{subject} belongs to the HIP in {home}, which has no {RUNTIME_LIBRARY} to link with."
    if sdk:
        return Obstacle(Purpose.LINK, summary, 'Install "rocm[devel]" beside it, and run `rocm-sdk init`.')
    if home != _SYSTEM_HOME and runtime_dirs(home, f"{RUNTIME_LIBRARY}.*"):
        return Obstacle(Purpose.LINK, summary, "Install that ROCm's development package for HIP.")
    return None
