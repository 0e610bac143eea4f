"""The options that the commands share."""

import argparse
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from archbuild.compilers.discovery import Candidate
from archbuild.config.globs import walk
from archbuild.config.settings import FILE_NAME
from archbuild.errors import ArchbuildError, suggestion
from archbuild.hardware.facts import PLATFORMS
from archbuild.model.diagnostic import Diagnostic
from archbuild.pipeline import Request


def add_project_option(parser: argparse.ArgumentParser) -> None:
    text = "the folder of pyproject.toml (default: the nearest, from here up)"
    parser.add_argument("--project", type=Path, metavar="DIR", help=text)


def add_platform_option(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--platform", choices=PLATFORMS, type=str.casefold, help=text)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_format_options(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--json", action="store_true", help="print JSON")
    either.add_argument("--format", choices=("text", "markdown"), default="text", help="the form of the report")


def add_planning_options(parser: argparse.ArgumentParser, *, strict: bool = True) -> None:
    add_project_option(parser)
    parser.add_argument("--targets", metavar="LIST", help="the GPUs to build for, such as '8.0;9.0+PTX' or 'H100'")
    add_platform_option(parser, "the vendor to plan for")
    parser.add_argument("--toolkit", metavar="T", help="a compiler, a toolkit's folder, or a release such as cuda-12.8")
    parser.set_defaults(strict=None)
    if strict:
        parser.add_argument("--strict", action="store_true", default=None, help="fail on any warning")


def project_of(options: argparse.Namespace) -> Path:
    if options.project:
        folder: Path = options.project
        return folder.parent if folder.name == FILE_NAME else folder
    here, marks = Path.cwd(), (FILE_NAME, "setup.py", "build.toml")
    return next((folder for folder in (here, *here.parents) if any((folder / name).exists() for name in marks)), here)


def request_of(options: argparse.Namespace) -> Request:
    return Request(
        targets=("--targets", options.targets or ""),
        platform=options.platform,
        toolkit=Candidate("--toolkit", options.toolkit) if options.toolkit else None,
        strict=options.strict,
    )


def find_file(name: str, project: Path) -> Path:
    """From the working folder, else from the project's."""
    for path in (Path(name), project / name):
        if os.path.isfile(path):
            return path.absolute()
        if os.path.isdir(path):
            raise ArchbuildError(f"'{name}' is a folder.\nName files, or pass a project's folder with --project.")
    raise ArchbuildError(f"There is no file '{name}'.\n{suggestion(name, walk(project), 'Check its path.')}")


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    sys.stdout.flush()
    for diagnostic in diagnostics:
        print(diagnostic, file=sys.stderr)
