"""Load, detect, plan, enforce: the one path that every hook and command takes."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from platform import machine as host_processor

from archbuild.compilers import discovery
from archbuild.compilers.discovery import Candidate
from archbuild.config.lists import ListSources, fallback_list
from archbuild.config.settings import read_settings
from archbuild.config.sources import load_project
from archbuild.errors import ArchbuildError, CheckFailed, suggestion
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.machine import gpus as local
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import Plan
from archbuild.model.project import BuildFile, Project, Settings
from archbuild.model.toolkit import Machine, Toolkit
from archbuild.planning.planner import graded, make_plan
from archbuild.wording import series

_FLAG_VARIABLES: Mapping[Platform, tuple[str, ...]] = {
    "cuda": ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CUDAFLAGS"),
    "hip": ("HIPCC_COMPILE_FLAGS_APPEND", "HIPFLAGS"),
}
_CURED_BY_ANOTHER_TOOLKIT = {"jit-fallback", "older-sass", "suffix-replaced", "target-dropped", "toolkit-too-old"}


@dataclass(frozen=True)
class Request:
    """What a command or a build says, over and above the project's own settings."""

    targets: tuple[str, str] | None = None
    """The option that gave a list, and that list."""
    platform: str | None = None
    build_platform: Platform | None = None
    """The platform that the build has chosen for itself."""
    toolkit: Candidate | None = None
    strict: bool | None = None
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    outside_flags: tuple[tuple[str, tuple[str, ...]], ...] = ()


def plan(
    project: str | os.PathLike[str] = ".",
    files: Iterable[str | os.PathLike[str]] = (),
    *,
    targets: str | Iterable[str] | None = None,
    platform: str | None = None,
    toolkit: str | os.PathLike[str] | None = None,
    strict: bool | None = None,
) -> Plan:
    """Plans a project as `archbuild plan` does. Relative `files` start from the project's folder.

    Prints nothing, and raises ArchbuildError for bad input. `Plan.ok` says whether a build may go on.
    """
    listed = targets if isinstance(targets, str) else ";".join(map(str, targets or ()))
    request = Request(
        targets=("the targets argument", listed),
        platform=platform,
        toolkit=Candidate("--toolkit", os.fspath(toolkit)) if toolkit else None,
        strict=strict,
    )
    names = [files] if isinstance(files, str | os.PathLike) else files
    return plan_files(Path(project), [Path(project, name) for name in names], request)


def plan_files(root: Path, files: list[Path], request: Request) -> Plan:
    """Plans the whole project, since its macros depend on every file; with `files`, reports on those alone."""
    project = load_files(root, files)
    whole = plan_project(project, detect(project.settings, request), request)
    if not files:
        return whole
    asked = {location(file) for file in files}
    sources = {name: source for name, source in whole.sources.items() if source.path in asked}
    return replace(whole, sources=sources, diagnostics=tuple(d for d in whole.diagnostics if d.concerns(sources)))


def load_files(root: Path, files: Iterable[Path]) -> Project:
    root = project_root(root)
    return load_project(root, read_settings(root), (BuildFile(file.absolute()) for file in files), scan=True)


def location(path: Path) -> Path:
    """The path under which a plan holds a file."""
    return Path(os.path.realpath(path.parent), path.name)


def project_root(folder: Path) -> Path:
    if not os.path.isdir(folder):
        raise ArchbuildError(f"The project '{folder}' is not a folder.\nGive the folder that holds pyproject.toml.")
    return folder.resolve()


def choose_platform(settings: Settings, request: Request) -> Platform | None:
    """None when only the compilers that are installed can tell."""
    for place, text in (
        ("--platform", request.platform),
        ("ARCHBUILD_PLATFORM", request.environ.get("ARCHBUILD_PLATFORM")),
    ):
        if text and text.strip():
            for platform in PLATFORMS:
                if text.strip().casefold() == platform:
                    return platform
            hint = "Did you mean 'hip'?" if text.casefold() in ("rocm", "amd") else suggestion(text, PLATFORMS, "")
            raise ArchbuildError(f"{place} is '{text}', but the platforms are cuda and hip.\n{hint}".strip())
    if request.build_platform or request.toolkit:
        return request.build_platform
    return _lists(settings, request).sole_platform()


def detect(settings: Settings, request: Request) -> Toolkit:
    platform = choose_platform(settings, request)
    if request.toolkit:
        either = platform or _lists(settings, request).sole_platform() or "hip"
        return discovery.open_toolkit(request.toolkit, platform, request.environ, either=either)
    platforms = (platform,) if platform else PLATFORMS
    for candidate in platforms:
        if toolkit := discovery.find_toolkit(candidate, request.environ):
            return toolkit
    raise discovery.no_compiler(platforms)


def detect_for_build(settings: Settings, request: Request) -> Toolkit:
    """A clang without device libraries can be planned for, but could not compile."""
    toolkit = detect(settings, request)
    if toolkit.clang and toolkit.clang.lacks_device_libraries:
        raise ArchbuildError(
            f"{toolkit.compiler}, from {toolkit.origin}, finds no ROCm device libraries.\n"
            "Install rocm-device-libs, and set HIP_DEVICE_LIB_PATH to their amdgcn/bitcode folder."
        )
    return toolkit


def plan_project(project: Project, toolkit: Toolkit, request: Request) -> Plan:
    environ = request.environ
    targets = _lists(project.settings, request).for_platform(toolkit.platform)
    machine = Machine(
        arm=host_processor().lower() in ("aarch64", "arm64"),
        ci=_is_set(environ, "CI") or _is_set(environ, "CIBUILDWHEEL"),
        cibuildwheel=_is_set(environ, "CIBUILDWHEEL"),
        outside_flags=(
            *((name, split_flags(environ.get(name, ""))) for name in _FLAG_VARIABLES[toolkit.platform]),
            (f"The compiler's own setting, {toolkit.origin},", toolkit.options),
            *request.outside_flags,
        ),
    )
    # A release from the data stands for a build elsewhere, which this machine's GPUs say nothing about.
    builds_here = toolkit.compiler and not machine.ci
    if builds_here or not targets or "native" in targets.entries:
        found = local.local_gpus(toolkit.platform, environ)
        machine = replace(machine, gpus=found.gpus, driver=found.driver, target_ids=found.target_ids)
    targets = targets or fallback_list(has_gpus=bool(machine.gpus))
    strict = _strict(project.settings, request)

    # Other toolkits take time to ask, so they are looked for only once there is something to cure.
    try:
        result = make_plan(project, targets, toolkit, machine, strict=strict)
        if not toolkit.compiler or not any(d.code in _CURED_BY_ANOTHER_TOOLKIT for d in result.diagnostics):
            return result
    except ArchbuildError:
        if not toolkit.compiler:
            raise
    machine = replace(machine, other_toolkits=discovery.other_toolkits(toolkit, environ))
    return make_plan(project, targets, toolkit, machine, strict=strict)


def with_diagnostics(result: Plan, more: Iterable[Diagnostic], settings: Settings) -> Plan:
    """Adds what only a build system can know, under the project's `allow`."""
    return replace(result, diagnostics=graded([*result.diagnostics, *more], settings.allow))


def enforce(result: Plan) -> None:
    """Raises CheckFailed unless the build may go on. The diagnostics themselves are the caller's to show."""
    if result.ok:
        return
    if errors := dict.fromkeys(d.code for d in result.diagnostics if d.level == "error"):
        raise CheckFailed(f"Stopping because of {series(errors)}.")
    warnings = dict.fromkeys(d.code for d in result.diagnostics if d.level == "warning")
    raise CheckFailed(
        f"Strict mode makes warnings fatal: {series(warnings)}.\n"
        "Cure them, or accept one by adding its code to `allow` in [tool.archbuild]."
    )


def split_flags(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        return tuple(text.split())


def parse_switch(text: str, place: str) -> bool | None:
    """None for an empty text."""
    word = text.strip().casefold()
    if word and word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ArchbuildError(f"{place} is '{text}'.\nSet it to 1 or 0.")
    return word in ("1", "true", "yes", "on") if word else None


def _is_set(environ: Mapping[str, str], name: str) -> bool:
    return environ.get(name, "").casefold() not in ("", "0", "false")


def _strict(settings: Settings, request: Request) -> bool:
    from_variable = parse_switch(request.environ.get("ARCHBUILD_STRICT", ""), "ARCHBUILD_STRICT")
    return next(choice for choice in (request.strict, from_variable, settings.strict) if choice is not None)


def _lists(settings: Settings, request: Request) -> ListSources:
    return ListSources(settings.targets, request.targets, request.environ)
