"""Asks hipcc or clang which AMD processors it can emit."""

import re
from collections.abc import Mapping
from pathlib import Path

from archbuild.hardware.facts import Release
from archbuild.model.toolkit import Toolkit
from archbuild.toolkits.process import NoAnswer, ask


def is_clang(version_text: str) -> bool:
    return "clang version" in version_text


def describe_hip(compiler: Path, version_text: str, origin: str, environ: Mapping[str, str]) -> Toolkit:
    listing = ("--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus", "--offload-arch=gfx900")
    processors = re.findall(r"^\s+(gfx\S+)$", ask(compiler, *listing, environ=environ, check=False), re.MULTILINE)
    if not processors:
        raise NoAnswer("lists no AMD processor")
    said = version_text + ask(compiler, "-v", "--offload-arch=gfx900", environ=environ, check=False)
    runtime = re.search(r"(?:HIP version: |Found HIP installation: .*, version )(\d+)\.(\d+)", said)
    version = Release(int(runtime[1]), int(runtime[2])) if runtime else None
    return Toolkit("hip", version, frozenset(processors), compiler, origin, root=compiler.parent.parent)
