"""`archbuild doctor` shows this machine's compilers, GPUs and settings, and what is wrong."""

import argparse
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from archbuild import pipeline
from archbuild.analysis import doctor
from archbuild.analysis.doctor import Installed, problems_of_first_compile
from archbuild.audit.shipping import FIX_FOR_CMAKE, report_unmanaged_project
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.compilers.host import HostCompiler
from archbuild.compilers.request import Setup
from archbuild.config.lists import LIST_VARIABLES
from archbuild.config.settings import Configuration, has_table
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS, Release, language_of
from archbuild.machine.gpus import access_problems, local_gpus
from archbuild.model.build import Build, BuildSystem, Machine
from archbuild.model.diagnostic import Diagnostic, graded
from archbuild.model.plan import Plan
from archbuild.model.toolkit import choosing_variables
from archbuild.outputs.plan_report import overrides_in_words
from archbuild.outputs.reports import Block, Grid, Heading
from archbuild.pipeline import Request
from archbuild.sources.build_system import ADD_REQUIREMENT, cmake_never_calls_archbuild, lacks_requirement
from archbuild.sources.globs import Tree

_OTHER_VARIABLES = re.compile(
    r"ARCHBUILD_\w+|(?:CUDA|HIP|ROCR)_VISIBLE_DEVICES|NVCC_\w+|CUDA_CACHE_\w+|(?:CUDA|HIP)FLAGS|HIPCC_\w+|HIP_PLATFORM"
    r"|(?:HIP_)?DEVICE_LIB_PATH|HSA_XNACK|HSA_OVERRIDE_GFX_VERSION\w*|CMAKE_\w+_LAUNCHER|MAX_JOBS|CC|CXX|CUDAHOSTCXX"
    r"|PYTORCH_NVCC"
)


@dataclass
class _Report:
    """All that the command has found."""

    compilers: list[Installed] = field(default_factory=list)
    plan: Plan | None = None
    """What a build of the project would take, if one could start."""
    host: HostCompiler | None = None
    gpus: list[str] = field(default_factory=list)
    driver_release: Release | None = None
    variables: dict[str, str] = field(default_factory=dict)
    problems: list[Diagnostic] = field(default_factory=list)

    @property
    def messages(self) -> list[str]:
        """A broken compiler is a problem both of the machine and of the build, and is told once."""
        return list(dict.fromkeys(problem.message for problem in self.problems))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_project_option(parser)
    output.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    report = _Report(variables=_variables_in_effect(os.environ))
    # Should the project be unreadable, the machine can still be examined.
    setup = Setup.under(BuildSystem.SETUPTOOLS, os.environ)
    try:
        root = shared.root_of(options)
        if has_table(root) and lacks_requirement(root):
            summary = "pyproject.toml has [tool.archbuild], but archbuild is not a build requirement."
            cost = "An isolated build, as by `pip install .`, would ignore the table."
            report.problems.append(Diagnostic("unmanaged-project", "warning", summary, cost=cost, fix=ADD_REQUIREMENT))
        # Outside a project, the working directory may be a whole home.
        build, request, configuration = Build(root, scan=has_table(root)), Request(), Configuration(root)
        report.variables = _variables_in_effect(os.environ, configuration.variables)
        setup = pipeline.compiler_setup(build, request, configuration, Tree(root))
        resolved = pipeline.plan(build, request)
        report.plan = resolved.plan
        report.host = resolved.compiler.main_host
        of_build = [*problems_of_first_compile(resolved), *_problems_of(resolved.plan), *_if_never_called(resolved)]
    except ArchbuildError as error:
        of_build = [doctor.as_problem("cannot-plan", error)]
    _examine_machine(report, setup)
    report.problems += of_build

    if options.json:
        output.show_json(_as_json(report))
    else:
        output.show(list(_blocks(report)), options.format)


def _variables_in_effect(environ: Mapping[str, str], of_project: Sequence[str] = ()) -> dict[str, str]:
    known = {*LIST_VARIABLES, *of_project}
    for variables in map(choosing_variables, PLATFORMS):
        known.update((variables.compiler, *variables.homes))
    return {name: environ[name] for name in sorted(environ) if name in known or _OTHER_VARIABLES.fullmatch(name)}


def _problems_of(plan: Plan) -> list[Diagnostic]:
    """The plan's diagnostics that the examination of the machine does not find by itself."""
    if plan.list_kind == "machine":
        return [found for found in plan.diagnostics if found.code == "stray-arch-flag"]
    return [found for found in plan.diagnostics if found.level != "note" and found.code != "driver-too-old"]


def _if_never_called(resolved: pipeline.Resolved) -> list[Diagnostic]:
    if (
        not has_table(resolved.build.root)
        or not resolved.plan.sources
        or not cmake_never_calls_archbuild(resolved.tree)
    ):
        return []
    found = graded([report_unmanaged_project("GPU sources", FIX_FOR_CMAKE)], resolved.plan.allow)
    return [each for each in found if each.level != "note"]


def _examine_machine(report: _Report, setup: Setup) -> None:
    machines = {}
    for platform in PLATFORMS:
        try:
            machine = local_gpus(platform, setup.environ)
        except ArchbuildError as error:
            report.problems.append(doctor.as_problem("gpu-out-of-reach", error))
            machine = Machine()
        machines[platform] = machine
        installed = doctor.installed_compilers(platform, setup)
        report.compilers += installed
        report.gpus += [str(target_id) for target_id in machine.target_ids] or [gpu.described for gpu in machine.gpus]
        report.problems += doctor.problems(installed, machine, setup)
    report.driver_release = machines["cuda"].driver_release
    report.problems += access_problems(machines["cuda"], setup.environ)


@dataclass(frozen=True)
class _Row:
    """One compiler, as both forms of the report show it."""

    version: str | None
    program: str
    emits: list[str]

    @classmethod
    def of(cls, installed: Installed) -> "_Row":
        if not installed.compiler:
            return cls(None, installed.candidate.location, [])
        toolkit = installed.compiler.toolkit
        version = str(toolkit.version) if toolkit.version else None
        return cls(version, str(toolkit.program), sorted(toolkit.architectures, key=_oldest_first))


def _oldest_first(architecture: str) -> tuple[int, str]:
    """A longer number is a newer GPU. NVIDIA's suffixes are no part of the number."""
    return len(re.sub(r"^(\d+)[af]$", r"\1", architecture)), architecture


def _as_json(report: _Report) -> dict[str, object]:
    toolkits = []
    for installed in report.compilers:
        row = _Row.of(installed)
        toolkits.append(
            {
                "platform": installed.platform,
                "version": row.version,
                "compiler": row.program,
                "from": str(installed.candidate.origin),
                "emits": row.emits,
            }
        )
    build = None
    if plan := report.plan:
        build = {
            "compiler": str(plan.toolkit.program),
            "from": str(plan.toolkit.origin),
            "host-compiler": report.host.program if report.host else None,
            "targets": plan.to_json()["targets"],
            "overrides": plan.settings.overrides,
        }
    return {
        "toolkits": toolkits,
        "build": build,
        "gpus": report.gpus,
        "driver": str(report.driver_release) if report.driver_release else None,
        "variables": report.variables,
        "problems": report.messages,
    }


def _blocks(report: _Report) -> Iterator[Block]:
    yield Heading("Toolkits, in the order of choice")
    rows = []
    for installed in report.compilers:
        row = _Row.of(installed)
        name = f"{language_of(installed.platform)} {row.version or '?'}"
        rows.append([name, row.program, str(installed.candidate.origin), " ".join(row.emits) or "unusable"])
    yield Grid(["Toolkit", "Compiler", "Found by", "Emits"], rows) if rows else "None."
    if plan := report.plan:
        yield f"A build takes {plan.toolkit.program}, since {plan.toolkit.origin} is the first location that has one."
        if report.host:
            yield f"Its host compiler is {report.host}."
        yield f"Its targets are {' '.join(plan.target_names)}, from {plan.targets_from}."
        yield from overrides_in_words(plan.settings.overrides)

    yield Heading("GPUs")
    yield f"{', '.join(report.gpus)}." if report.gpus else "None is visible. A build needs none."
    if report.driver_release:
        yield f"The NVIDIA driver supports CUDA {report.driver_release}."
    else:
        yield "There is no NVIDIA driver."

    yield Heading("Variables")
    yield from [f"{name}={value}" for name, value in report.variables.items()] or ["None is set."]

    yield Heading("Problems")
    for message in report.messages or ["None."]:
        yield from message.replace("\n", "\n  ").split("\n")
