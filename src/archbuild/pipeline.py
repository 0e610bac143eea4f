"""The one path from a build's files and links to its plan, for every integration and every command.

`plan` takes the steps in order. A build system that must answer a question between two of them calls its two halves.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from threading import Thread

from archbuild import log
from archbuild.compilers import candidates, discovery, spelling
from archbuild.compilers.candidates import Candidate
from archbuild.compilers.flags import options_that_choose_tools
from archbuild.compilers.host import HostCompiler
from archbuild.compilers.interface import BuildCompiler, Compiler
from archbuild.compilers.request import Setup, SourceOptions
from archbuild.config.lists import ListSources, fallback_list
from archbuild.config.settings import Configuration
from archbuild.errors import ArchbuildError, CheckFailed
from archbuild.files import location
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.machine.environment import is_set, switch_in
from archbuild.machine.gpus import local_gpus
from archbuild.machine.process import NoAnswer
from archbuild.machine.resources import this_cpu
from archbuild.model.build import Build, GpuCompile, Machine, all_arguments
from archbuild.model.diagnostic import why_fatal
from archbuild.model.plan import Plan
from archbuild.model.project import Flags, Project, Settings
from archbuild.model.target import TargetList
from archbuild.model.toolkit import CXX, Toolkit
from archbuild.near_misses import suggestion
from archbuild.planning import related_sources
from archbuild.planning.planner import make_plan
from archbuild.sources.build_system import build_system_of
from archbuild.sources.globs import Tree
from archbuild.sources.includes import IncludeFinder, include_finder
from archbuild.sources.loader import load_project
from archbuild.wording import series

_FIXED_BY_ANOTHER_TOOLKIT = {"jit-fallback", "older-sass", "suffix-replaced", "target-dropped", "toolkit-too-old"}


@dataclass(frozen=True)
class Request:
    """What the user or the build system says, over and above the project's own settings."""

    targets: tuple[str, str] | None = None
    """The option that gave a list, and that list."""
    platform: str | None = None
    build_platform: Platform | None = None
    """The platform that the build has chosen for itself."""
    compiler: Candidate | None = None
    strict: bool | None = None
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    setup: Setup | None = None
    """How the build starts its compiler. A command leaves that to be told from the project's files."""
    earlier_host: HostCompiler | None = None
    """The host compiler of an earlier build, which tells more than the project's files do."""
    prefers_local_gpus: bool = False
    """Whether the result is for this machine alone, so that its GPUs override the list in pyproject.toml."""


@dataclass(frozen=True)
class Toolchain:
    """A build, with the compiler that has been chosen for it."""

    build: Build
    request: Request
    configuration: Configuration
    tree: Tree
    setup: Setup
    found_compiler: Compiler
    """The compiler as it is installed."""
    compiler: Compiler
    """The compiler as this build must start it."""

    @property
    def build_compiler(self) -> BuildCompiler:
        """The compiler, for a hook that builds with it."""
        # Any other kind is opened only where a command's --toolkit names it.
        assert isinstance(self.compiler, BuildCompiler)
        return self.compiler


@dataclass(frozen=True)
class Resolved(Toolchain):
    """A build with its project read and its plan made."""

    includes: IncludeFinder
    project: Project
    plan: Plan

    @property
    def named_files(self) -> frozenset[Path]:
        """The locations of the files that the build or the command has named."""
        return frozenset(location(file.path) for file in self.build.files)

    def is_relocatable(self, each: GpuCompile) -> bool:
        """Whether a source is built as code that must go through a device link. It need not be in the plan."""
        source = self.plan.source_at(each.path)
        if source and not source.built:
            return False
        options = (*all_arguments(each.options), *(source.group_flags if source else ()))
        return each.relocatable or _asks_for_relocatable(self.compiler, options)

    def enforce(self) -> None:
        """Raises ArchbuildError unless the build may go on. The diagnostics themselves are the caller's to show."""
        if reason := why_fatal(self.plan.diagnostics, self.plan.strictness):
            raise CheckFailed(reason)
        for binary in self.build.binaries:
            related_sources.refuse_if_empty(binary, self.plan)


def plan(build: Build, request: Request) -> Resolved:
    return plan_with(choose_toolchain(build, request))


def choose_toolchain(build: Build, request: Request) -> Toolchain:
    """The first half of `plan`. It goes by the settings that no override for a toolkit can change."""
    build = replace(build, root=project_root(build.root))
    configuration = Configuration(build.root)
    tree = Tree(build.root)
    setup = compiler_setup(build, request, configuration, tree)
    found = choose_compiler(configuration, request, setup)
    _log_compiler(found)
    ready = found.ready_for(build.purpose, build.lasting_dir)
    return Toolchain(build, request, configuration, tree, setup, found, ready)


def plan_with(toolchain: Toolchain, more_variables: Mapping[str, str] | None = None) -> Resolved:
    """The second half of `plan`.

    `more_variables` holds lists that a build system could recognise as the user's only with the compiler.
    """
    build, request, compiler = toolchain.build, toolchain.request, toolchain.compiler
    toolkit = toolchain.found_compiler.toolkit
    # To start a GPU's driver can take seconds, so that is done only where the answer matters.
    this_machine = cache(partial(local_gpus, toolkit.platform, request.environ))

    # The overrides that hold depend on the toolkit, and the sources' groups on the overrides.
    settings = toolchain.configuration.for_toolkit(
        request.environ, toolkit, lambda: not _is_for_other_machines(request, toolkit) and bool(this_machine().gpus)
    )
    with _asking_meanwhile(this_machine) if _builds_for_here(toolchain) else nullcontext():
        includes = include_finder(settings, build, toolchain.tree)
        project = load_project(settings, build, toolchain.tree, includes, toolkit.language)

    lists = ListSources(settings, request.targets, {**request.environ, **(more_variables or {})})
    targets = lists.for_platform(toolkit.platform)
    if targets and targets.kind == "project" and request.prefers_local_gpus and this_machine().gpus:
        targets = None
    machine = _describe_machine(toolchain, this_machine() if _needs_local_gpus(toolchain, targets) else Machine())
    targets = targets or fallback_list(has_gpus=bool(machine.gpus))

    planned = _choose_images(toolchain, project, targets, machine)
    try:
        planned = spelling.with_options(planned, project, build, compiler)
    except NoAnswer as problem:
        raise discovery.no_answer(problem, compiler.program, toolkit.origin, toolkit.platform) from None
    resolved = _with_device_links_checked(Resolved(**vars(toolchain), includes=includes, project=project, plan=planned))
    _log_plan(resolved.plan)
    return resolved


def project_root(directory: Path) -> Path:
    if not os.path.isdir(directory):
        raise ArchbuildError(
            f"The project '{directory}' is not a directory.\nGive the directory that holds pyproject.toml."
        )
    return directory.resolve()


def choose_platform(configuration: Configuration, request: Request) -> Platform | None:
    """The platform that the user or the build has chosen; None when only the installed compilers can tell."""
    asked = {"--platform": request.platform, "ARCHBUILD_PLATFORM": request.environ.get("ARCHBUILD_PLATFORM")}
    for setting, text in asked.items():
        if text and text.strip():
            log.debug("The platform is %s, from %s.", text, setting)
            return _parse_platform(text, setting)
    if request.build_platform:
        log.debug("The platform is %s, since the build has chosen it.", request.build_platform)
        return request.build_platform
    if request.compiler:
        return None
    platform = _sole_platform(configuration, request)
    if platform:
        log.debug("The platform is %s, since the target list names no other.", platform)
    return platform


def _parse_platform(text: str, location: str) -> Platform:
    name = text.strip().casefold()
    for platform in PLATFORMS:
        if name == platform:
            return platform
    hint = "Did you mean 'hip'?" if name in ("rocm", "amd") else suggestion(name, PLATFORMS, "")
    raise ArchbuildError(f"{location} is '{text}', but the platforms are {series(PLATFORMS)}.\n{hint}".strip())


def _sole_platform(configuration: Configuration, request: Request) -> Platform | None:
    lists = ListSources(configuration.before_toolkit(request.environ), request.targets, request.environ)
    return lists.sole_platform(configuration.undecided_platforms(request.environ))


def choose_compiler(configuration: Configuration, request: Request, setup: Setup) -> Compiler:
    platform = choose_platform(configuration, request)
    if request.compiler:
        # Clang and Mojo compile for both platforms, so the list decides.
        either = platform or _sole_platform(configuration, request)
        return discovery.open_compiler(request.compiler, platform, setup, either=either)
    if not platform and setup.torch:
        platform = setup.torch.platform
    platforms = (platform,) if platform else PLATFORMS
    for each in platforms:
        if compiler := discovery.find_compiler(each, setup):
            return compiler
    raise candidates.no_compiler(platforms)


def compiler_setup(build: Build, request: Request, configuration: Configuration, tree: Tree) -> Setup:
    """The request's setup, with the options of each kind of source, since any of them may name a host compiler."""
    setup = request.setup or Setup.under(build_system_of(build.root), request.environ)
    if earlier := request.earlier_host:
        setup = replace(setup, hosts=replace(setup.hosts, usual=setup.hosts.usual or earlier))
    settings = configuration.before_toolkit(request.environ)
    declared = _flags_that_choose_tools(settings, build, tree)
    kinds = [SourceOptions(each.options, declared.get(each.path, ())) for each in build.compiles]
    if not build.compiles:
        kinds = [SourceOptions(declared=flags) for flags in declared.values() or [settings.flags_of(())]]
    return replace(setup, sources=list(dict.fromkeys(kinds)))


def is_strict(request: Request, settings: Settings) -> bool:
    choices = (
        ("--strict", request.strict),
        ("ARCHBUILD_STRICT", switch_in(request.environ, "ARCHBUILD_STRICT")),
        ("[tool.archbuild]", settings.strict or None),
    )
    for setting, strict in choices:
        if strict is not None:
            log.debug("Strict mode is %s, from %s.", "on" if strict else "off", setting)
            return strict
    return False


def _flags_that_choose_tools(settings: Settings, build: Build, tree: Tree) -> dict[Path, tuple[Flags, ...]]:
    """Each file's declared flags, if any of the project's bear on the compiler. No override has such."""
    if not any(options_that_choose_tools(flags.all_arguments) for flags in settings.flags_of(settings.groups)):
        return {}
    project = load_project(settings, build, tree, include_finder(settings, build, tree), CXX)
    # Before a build has said what it compiles, any file that is declared for may be among it.
    return {source.path: settings.flags_of(source.groups) for source in (*project.sources, *project.unplanned)}


def _is_for_other_machines(request: Request, toolkit: Toolkit) -> bool:
    """A wheel for release, or for another CPU architecture, must not come to depend on the GPU at hand."""
    return is_set(request.environ, "CIBUILDWHEEL") or toolkit.cpu != this_cpu()


def _runs_the_result(toolchain: Toolchain) -> bool:
    is_in_ci = is_set(toolchain.request.environ, "CI")
    return not is_in_ci and not _is_for_other_machines(toolchain.request, toolchain.found_compiler.toolkit)


def _builds_for_here(toolchain: Toolchain) -> bool:
    # A release from the data stands for a build elsewhere, which this machine's GPUs say nothing about.
    toolkit = toolchain.found_compiler.toolkit
    return toolkit.program is not None and not _is_for_other_machines(toolchain.request, toolkit)


@contextmanager
def _asking_meanwhile(this_machine: Callable[[], Machine]) -> Iterator[None]:
    """Fills that function's cache while the block runs. To import concurrent.futures would cost half of the gain."""

    def ask() -> None:
        # The next call raises it again.
        with suppress(ArchbuildError):
            this_machine()

    thread = Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def _needs_local_gpus(toolchain: Toolchain, targets: TargetList | None) -> bool:
    return _builds_for_here(toolchain) or not targets or "native" in targets.entries


def _describe_machine(toolchain: Toolchain, local: Machine) -> Machine:
    return replace(
        local,
        runs_the_result=_runs_the_result(toolchain),
        cibuildwheel=is_set(toolchain.request.environ, "CIBUILDWHEEL"),
        torch_cuda=toolchain.setup.torch_cuda if toolchain.found_compiler.toolkit.program else None,
    )


def _choose_images(toolchain: Toolchain, project: Project, targets: TargetList, machine: Machine) -> Plan:
    """Other toolkits take time to ask, so they are looked for only once there is something that one may fix."""
    toolkit = toolchain.found_compiler.toolkit
    strict = is_strict(toolchain.request, project.settings)
    if not toolkit.program:
        return make_plan(project, targets, toolkit, machine, strict=strict)
    # An error comes again from the second plan, then with the fix in its message.
    with suppress(ArchbuildError):
        first = make_plan(project, targets, toolkit, machine, strict=strict)
        if not any(found.code in _FIXED_BY_ANOTHER_TOOLKIT for found in first.diagnostics):
            return first
    log.debug("Looking for another toolkit to suggest.")
    machine = replace(machine, other_toolkits=discovery.other_toolkits(toolkit, toolchain.setup))
    return make_plan(project, targets, toolkit, machine, strict=strict)


def _with_device_links_checked(resolved: Resolved) -> Resolved:
    checked = resolved.plan
    for link in resolved.build.device_links:
        if paths := [each.path for each in link.compiles if resolved.is_relocatable(each)]:
            checked = checked.with_diagnostics(related_sources.check_device_link(link.name, checked.sources_at(paths)))
    return replace(resolved, plan=checked)


@cache
def _asks_for_relocatable(compiler: Compiler, options: Sequence[str]) -> bool:
    """Thousands of sources have only a few lists of options between them."""
    return compiler.in_effect(options).relocatable


def _log_compiler(compiler: Compiler) -> None:
    toolkit = compiler.toolkit
    log.debug("The compiler is %s: %s, from %s, for %s.", toolkit, toolkit.program, toolkit.origin, toolkit.cpu)
    for options in compiler.common_options:
        if options.arguments:
            log.debug("%s adds to every compile: %s", options.location, " ".join(options.arguments))


def _log_plan(result: Plan) -> None:
    if not log.is_enabled():
        return
    for override in result.settings.overrides:
        log.debug("The override at %s applies.", override)
    log.debug("The targets are %s, from %s.", " ".join(result.target_names), result.targets_from)
    log.debug("They list %s; with the GPUs that they reach, %s.", series(sorted(result.listed)), series(result.wanted))
    for name, source in result.sources.items():
        reasons = {"is in": source.groups, "needs": source.needs, "wants": source.wants}
        because = series(f"{verb} {', '.join(names)}" for verb, names in reasons.items() if names)
        log.debug(
            "%s gets %s, since it %s.", name, " ".join(source.images) or "no image", because or "declares nothing"
        )
