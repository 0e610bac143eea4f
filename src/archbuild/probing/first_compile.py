"""Finds what would stop a build at its first file, though the compiler answers every question."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from archbuild.compilers import launcher, places, torch_choice
from archbuild.compilers.flags import options_that_choose_tools
from archbuild.compilers.interface import CompileJob, Stage
from archbuild.hardware.facts import Release
from archbuild.hardware.images import in_order
from archbuild.hardware.releases import SCCACHE_NEEDED
from archbuild.machine import process
from archbuild.model.diagnostic import Diagnostic
from archbuild.pipeline import Resolved
from archbuild.planning.base import resolve_base
from archbuild.probing import failures
from archbuild.wording import lines

_SOURCE = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#include <cmath>
__global__ void halve(float *x) { *x = *x / 2; }
void launch(float *x) { halve<<<1, 1>>>(x); }
"""
_QUOTED_LINES = 4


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

    with tempfile.TemporaryDirectory(prefix="archbuild-") as folder:
        source = Path(folder, "small.cu")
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
    cures = list(failures.machine_causes(finished.output)) or ["Repair the toolkit, or the options that it is given."]
    return lines(summary, *quoted, *cures)


def _fault_of_torch(resolved: Resolved) -> str:
    torch = resolved.setup.torch
    toolkit = resolved.compiler.toolkit
    if not torch:
        return ""
    if torch.platform != toolkit.platform:
        return f"The torch in {torch.folder} is not built for {toolkit}.\nInstall a torch that is built for that GPU."
    if not places.taken_by_torch(toolkit.platform, resolved.request.environ):
        variable = torch_choice.home_variable(toolkit.platform)
        return f"torch finds no toolkit, since it looks in fewer places.\nSet {variable}={toolkit.root}."
    if torch.cuda and torch.cuda.major != toolkit.release.major:
        return failures.torch_refuses(toolkit.release, torch.cuda)
    return ""


def _fault_of_sccache(resolved: Resolved) -> str:
    environ = resolved.request.environ
    toolkit = resolved.compiler.toolkit
    if toolkit.platform != "cuda" or toolkit.release < SCCACHE_NEEDED.cuda:
        return ""
    words = launcher.words_in_variables(environ)
    if not words and resolved.setup.is_for_torch:
        words = [environ.get(torch_choice.OWN_NVCC, "").partition(" ")[0] or torch_choice.own_launcher(environ) or ""]
    for word in words:
        if os.path.basename(word).removesuffix(".exe") == "sccache":
            with suppress(process.NoAnswer):
                version = re.search(r"\d+\.\d+", process.ask(Path(word), "--version", environ=environ))
                if version and Release.parse(version[0]) < SCCACHE_NEEDED.sccache:
                    return failures.sccache_is_too_old(f"sccache {version[0]}, at {word},")
    return ""
