"""Works out what the program that started this build will show of it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args

TARGETS_OPTION = "-C archbuild.targets"
TARGETS_VARIABLE = "_ARCHBUILD_CONFIG_TARGETS"
"""Carries that option from a wrapper backend to the build that it starts."""
RELAY_VARIABLE = "_ARCHBUILD_RELAY"
"""Names a file that takes warnings back to the backend's process."""

SHOWN_VARIABLE = "_ARCHBUILD_SHOWN"
"""What the front end shows, as found before a wrapper came between it and the build's output."""

Shown = Literal["no front end", "output", "warnings", "nothing"]

_FIRST_PIP_TO_SHOW_WARNINGS = (26, 3)
_PIP_TEMPORARY_FOLDER = re.compile(r"/pip-(?:req-build|install|wheel|download)-[^/]+(?:/|$)")


@dataclass(frozen=True)
class _Process:
    folder: Path
    arguments: list[str]

    def link(self, name: str) -> str:
        with suppress(OSError):
            return os.readlink(self.folder / name)
        return ""

    @property
    def is_backend(self) -> bool:
        """pip and build start a script of pyproject_hooks; uv, and pip for setup.py, pass code with -c."""
        script = any(argument.endswith("_in_process.py") for argument in self.arguments)
        code = self.arguments[self.arguments.index("-c") + 1 :][:1] if "-c" in self.arguments else []
        python = "python" in os.path.basename(self.arguments[0]) or "pypy" in os.path.basename(self.arguments[0])
        return python and (script or any(re.search(r"backend\.build_|pip-setuptools-caller", text) for text in code))


def _lineage() -> Iterator[_Process]:
    """This process and its ancestors, where there is a /proc."""
    pid = os.getpid()
    with suppress(OSError, ValueError):
        while pid:
            folder = Path("/proc", str(pid))
            yield _Process(folder, os.fsdecode((folder / "cmdline").read_bytes()).split("\0"))
            pid = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])


def what_is_shown(environ: Mapping[str, str]) -> Shown:
    for known in get_args(Shown):
        if environ.get(SHOWN_VARIABLE) == known:
            return cast(Shown, known)
    lineage = list(_lineage())
    if not lineage:
        return "nothing" if "PIP_BUILD_TRACKER" in environ or "UV" in environ else "no front end"
    index = next((n for n, process in enumerate(lineage[:-1]) if process.is_backend), None)
    if index is None:
        return "no front end"
    backend, frontend = lineage[index : index + 2]
    arguments = frontend.arguments
    programs = [os.path.basename(argument) for argument in arguments[:3]]
    verbose = any(re.fullmatch(r"--verbose|-[UIq]*v+[UIeq]*", argument) for argument in arguments)
    quiet = any(re.fullmatch(r"--quiet|--no-build-logs|-q+", argument) for argument in arguments)
    is_build = "build" in programs or "pyproject-build" in programs
    if backend.link("fd/2") == frontend.link("fd/2") or ((verbose or is_build) and not quiet):
        return "output"
    pip = _pip_version(backend)
    if pip and environ.get("PIP_VERBOSE", "0") not in ("", "0"):
        return "output"
    from_folder = not _PIP_TEMPORARY_FOLDER.search(backend.link("cwd"))
    # The pip that installs build requirements is itself silenced by the one that started it.
    nested = "__pip-runner__.py" in programs and "--prefix" in arguments
    return "warnings" if pip and pip >= _FIRST_PIP_TO_SHOW_WARNINGS and from_folder and not nested else "nothing"


def _pip_version(backend: _Process) -> tuple[int, int] | None:
    for argument in backend.arguments:
        package, found, _ = argument.partition("/pip/_vendor/")
        with suppress(OSError):
            text = Path(package, "pip/__init__.py").read_text(encoding="utf-8") if found else ""
            if version := re.search(r'__version__ = "(\d+)\.(\d+)', text):
                return int(version[1]), int(version[2])
    return None
