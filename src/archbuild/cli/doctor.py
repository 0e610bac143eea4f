"""`archbuild doctor`."""

import argparse
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from archbuild import pipeline as api
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.compilers.discovery import HABITS
from archbuild.config.lists import LIST_VARIABLES
from archbuild.config.settings import read_settings
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS
from archbuild.machine.gpus import local_gpus
from archbuild.model.plan import SCHEMA
from archbuild.model.project import Project
from archbuild.probing import health
from archbuild.reporting.document import Block, Grid, Heading

_VARIABLES = re.compile(
    r"ARCHBUILD_\w+|(?:CUDA|HIP|ROCR)_VISIBLE_DEVICES|NVCC_\w+|CUDA_CACHE_\w+|(?:CUDA|HIP)FLAGS|HIPCC_\w+|HIP_PLATFORM"
    r"|(?:HIP_)?DEVICE_LIB_PATH|HSA_XNACK|HSA_OVERRIDE_GFX_VERSION|CMAKE_\w+_LAUNCHER|MAX_JOBS|CC|CXX|CUDAHOSTCXX"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_project_option(parser)
    shared.add_format_options(parser)


def run(options: argparse.Namespace) -> None:
    environ = os.environ
    installed = {platform: health.installed_toolkits(platform, environ) for platform in PLATFORMS}
    machines = {platform: local_gpus(platform, environ) for platform in PLATFORMS}
    found = [text for platform in PLATFORMS for text in health.problems(installed[platform], machines[platform])]
    found += health.access_problems(machines["cuda"], environ)
    build = _build(options, found)
    choosers = {name for habits in HABITS.values() for name in (habits.compiler_variable, *habits.home_variables)}
    report = {
        "schema": SCHEMA,
        "toolkits": [_described(each) for platform in PLATFORMS for each in installed[platform]],
        "build": build,
        "gpus": [*(gpu.described for gpu in machines["cuda"].gpus), *map(str, machines["hip"].target_ids)],
        "driver": str(machines["cuda"].driver) if machines["cuda"].driver else None,
        "variables": {
            name: value
            for name, value in sorted(environ.items())
            if name in choosers or name in LIST_VARIABLES or _VARIABLES.fullmatch(name)
        },
        "problems": list(dict.fromkeys(found)),
    }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        output.show(list(_blocks(report)), options.format)


def _by_number(name: str) -> tuple[int, str]:
    return len(name if name.startswith("gfx") else name.rstrip("af")), name


def _described(each: health.Installed) -> dict[str, Any]:
    toolkit = each.toolkit
    names = sorted(toolkit.architectures, key=_by_number) if toolkit else []
    return {
        "platform": each.platform,
        "version": str(toolkit.version) if toolkit and toolkit.version else None,
        "compiler": str(toolkit.compiler) if toolkit else each.candidate.location,
        "from": each.candidate.origin,
        "emits": names,
    }


def _build(options: argparse.Namespace, problems: list[str]) -> dict[str, Any] | None:
    """What a build of the project would take. Its own warnings join the problems."""
    request = api.Request()
    try:
        root = api.project_root(shared.project_of(options))
        settings = read_settings(root)
        toolkit = api.detect(settings, request)
        plan = api.plan_project(Project(root, settings, (), ()), toolkit, request)
    except ArchbuildError as error:
        problems.append(str(error))
        return None
    # With no list of the project's, the plan is for this machine's GPUs, which have been judged already.
    if plan.targets_from != "this machine's GPUs":
        problems += [d.message for d in plan.diagnostics if d.level != "note" and d.code != "driver-too-old"]
    else:
        problems += [d.message for d in plan.diagnostics if d.code == "stray-arch-flag"]
    return {"compiler": str(toolkit.compiler), "from": toolkit.origin, "targets": plan.to_json()["targets"]}


def _blocks(report: dict[str, Any]) -> Iterator[Block]:
    yield Heading("Toolkits, in the order of choice")
    rows = [
        [
            f"{each['platform'].upper()} {each['version'] or '?'}",
            each["compiler"],
            each["from"],
            " ".join(each["emits"]) or "unusable",
        ]
        for each in report["toolkits"]
    ]
    yield Grid(["Toolkit", "Compiler", "Found by", "Emits"], rows) if rows else "None."
    if build := report["build"]:
        yield f"A build takes {build['compiler']}, since {build['from']} is the first place that has one."
        yield f"Its targets are {' '.join(build['targets']['list'])}, from {build['targets']['from']}."
    yield Heading("GPUs")
    yield f"{', '.join(report['gpus'])}." if report["gpus"] else "None is visible. A build needs none."
    yield f"The NVIDIA driver supports CUDA {report['driver']}." if report["driver"] else "There is no NVIDIA driver."
    yield Heading("Variables")
    yield from [f"{name}={value}" for name, value in report["variables"].items()] or ["None is set."]
    yield Heading("Problems")
    for problem in report["problems"] or ["None."]:
        yield from problem.replace("\n", "\n  ").split("\n")
