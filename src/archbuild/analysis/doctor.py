"""Finds what would go wrong between this machine's compilers, driver and GPUs, or stop a build at its first file."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archbuild.compilers import candidates, discovery, failures, launcher, torch_choice
from archbuild.compilers.candidates import Candidate
from archbuild.compilers.flags import options_that_choose_tools
from archbuild.compilers.interface import CompileJob, Compiler, Stage
from archbuild.compilers.request import Setup
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform, Release
from archbuild.hardware.images import in_order
from archbuild.hardware.releases import SCCACHE_NEEDED
from archbuild.machine import process
from archbuild.model.build import Machine
from archbuild.model.diagnostic import Diagnostic, DoctorCode
from archbuild.model.target import Target
from archbuild.model.toolkit import Toolkit
from archbuild.pipeline import Resolved
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Outcome, resolve_base
from archbuild.planning.environment_checks import check_toolkit, driver_fix
from archbuild.planning.substitutions import THIS_MACHINE, explain_changes
from archbuild.wording import lines

_KEEP_THE_CACHE = (
    "Until then, keep the driver's JIT results: point CUDA_CACHE_PATH at a path that outlasts the container or job, "
    "and set CUDA_CACHE_MAXSIZE=4294967296."
)

_SOURCE = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#include <cmath>
__global__ void halve(float *x) { *x = *x / 2; }
void launch(float *x) { halve<<<1, 1>>>(x); }
"""
_QUOTED_LINES = 4


@dataclass(frozen=True)
class Installed:
    """A location that should have a compiler, and either that compiler or what is wrong with it."""

    platform: Platform
    candidate: Candidate
    compiler: Compiler | None = None
    fault: Diagnostic | None = None


def as_problem(code: DoctorCode, error: ArchbuildError) -> Diagnostic:
    """Turns an error into a diagnostic, since `doctor` reports what would stop any other command, and goes on."""
    return Diagnostic(code, "error", str(error))


def installed_compilers(platform: Platform, setup: Setup) -> list[Installed]:
    """The platform's compilers, in the order of choice, each once."""
    found: dict[str, Installed] = {}
    for candidate in candidates.candidates_for(platform, setup):
        try:
            compiler = discovery.open_compiler(candidate, platform, setup)
        except ArchbuildError as error:
            fault = as_problem("unusable-compiler", error)
            found.setdefault(candidate.location, Installed(platform, candidate, fault=fault))
        else:
            found.setdefault(os.path.realpath(compiler.identity), Installed(platform, candidate, compiler))
    return list(found.values())


def problems(installed: list[Installed], machine: Machine, setup: Setup) -> Iterator[Diagnostic]:
    """Every broken compiler, and how the one that a build would take fits this machine."""
    yield from (each.fault for each in installed if each.fault)
    compiler = installed[0].compiler if installed else None
    if not compiler:
        return
    toolkit = compiler.toolkit
    yield from check_toolkit(toolkit)
    yield from compiler.doubts()
    if obstacle := compiler.obstacle:
        yield Diagnostic("unusable-compiler", "error", obstacle.summary, fix=obstacle.fix)

    # The planner knows what a toolkit does about a GPU, so it is given this machine's as a list.
    base = resolve_base(tuple(map(Target.for_gpu, machine.gpus)), toolkit)
    others = [each.compiler.toolkit for each in installed[1:] if each.compiler]
    usable = tuple(other for other in others if discovery.could_take(other, setup))
    machine = replace(machine, other_toolkits=usable, torch_cuda=setup.torch_cuda)
    adviser = Adviser(base, machine)
    for diagnostic in explain_changes(base, THIS_MACHINE, {}, adviser):
        # The cost is told in a project's files, and there are none here.
        meanwhile = _KEEP_THE_CACHE if diagnostic.code == "jit-fallback" else ""
        yield replace(diagnostic, cost="", fix=lines(diagnostic.fix, meanwhile))
    if machine.driver_release:
        needs_jit = any(change.outcome is Outcome.JIT for change in base.changes)
        yield from _driver_problems(toolkit, machine, needs_jit=needs_jit)


def _driver_problems(toolkit: Toolkit, machine: Machine, *, needs_jit: bool) -> Iterator[Diagnostic]:
    start = f"The driver supports CUDA {machine.driver_release}, and cannot"
    if fix := driver_fix(toolkit, machine, jit=False):
        yield Diagnostic("driver-too-old", "warning", f"{start} run any code from {toolkit}.", fix=fix)
    elif fix := driver_fix(toolkit, machine, jit=True):
        comfort = "" if needs_jit else " SASS still runs."
        yield Diagnostic("driver-too-old", "warning", f"{start} JIT-compile PTX from {toolkit}.{comfort}", fix=fix)


def problems_of_first_compile(resolved: Resolved) -> Iterator[Diagnostic]:
    # A compiler with an obstacle has been reported for that.
    if not resolved.compiler.obstacle:
        for text in (_failure_of_small_file(resolved), _fault_of_torch(resolved), _fault_of_sccache(resolved)):
            if text:
                yield Diagnostic("unusable-compiler", "error", text)


def _failure_of_small_file(resolved: Resolved) -> str:
    compiler = resolved.compiler
    plan = resolved.plan
    toolkit = plan.toolkit
    image = in_order(resolve_base(plan.targets, toolkit).images)[0].machine_code
    options = list(plan.settings.flags.for_toolkit(toolkit.platform, toolkit.release))
    # A group's other flags may rely on its files, but the host compiler that it names is surely needed.
    if first := next((source for source in plan.sources.values() if source.built), None):
        options += options_that_choose_tools(first.group_flags)

    with tempfile.TemporaryDirectory(prefix="archbuild-") as directory:
        source = Path(directory, "small.cu")
        source.write_text(_SOURCE, encoding="ascii")
        job = CompileJob(str(source), str(source.with_suffix(".o")), options)
        command = compiler.probe_command(job, image, Stage.OBJECT)
        environ = compiler.environment(resolved.request.environ)
        try:
            finished = process.run(command, environ, process.TIMEOUT_SECONDS, resolved.build.root)
        except process.NoAnswer as problem:
            return problem.describe(command[0])
    if finished.succeeded:
        return ""

    said = finished.output.strip().splitlines()
    errors = [line for line in said if "error" in line] or said
    quoted = [f"    {line.strip()[:300]}" for line in errors[:_QUOTED_LINES]]
    host = compiler.host_compiler(options)
    with_host = f" and the host compiler {host}" if host else ""
    summary = f"A small test file does not compile for {image} with {toolkit}{with_host}. It said:"
    fixes = list(failures.machine_causes(finished.output)) or ["Repair the toolkit, or the options that it is given."]
    return lines(summary, *quoted, *fixes)


def _fault_of_torch(resolved: Resolved) -> str:
    torch = resolved.setup.torch
    toolkit = resolved.compiler.toolkit
    if not torch:
        return ""
    if torch.platform != toolkit.platform:
        return (
            f"The torch in {torch.directory} is not built for {toolkit}.\nInstall a torch that is built for that GPU."
        )
    if not candidates.taken_by_torch(toolkit.platform, resolved.request.environ):
        variable = torch_choice.home_variable(toolkit.platform)
        return f"torch finds no toolkit, since it looks in fewer locations.\nSet {variable}={toolkit.root}."
    if torch.cuda and torch.cuda.major != toolkit.release.major:
        return failures.torch_refuses(toolkit.release, torch.cuda)
    return ""


def _fault_of_sccache(resolved: Resolved) -> str:
    environ = resolved.request.environ
    toolkit = resolved.compiler.toolkit
    if toolkit.platform != "cuda" or toolkit.release < SCCACHE_NEEDED.cuda:
        return ""
    programs = launcher.arguments_in_variables(environ)
    if not programs and resolved.setup.is_for_torch:
        programs = [
            environ.get(torch_choice.OWN_NVCC, "").partition(" ")[0] or torch_choice.own_launcher(environ) or ""
        ]
    for program in programs:
        if os.path.basename(program).removesuffix(".exe") == "sccache":
            with suppress(process.NoAnswer):
                version = re.search(r"\d+\.\d+", process.ask(Path(program), "--version", environ=environ))
                if version and Release.parse(version[0]) < SCCACHE_NEEDED.sccache:
                    return failures.sccache_is_too_old(f"sccache {version[0]}, at {program},")
    return ""
