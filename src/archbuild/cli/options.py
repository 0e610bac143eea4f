"""The command-line options of the commands that read a project."""

import argparse
import os
from pathlib import Path

from archbuild.api import whole_project
from archbuild.compilers.candidates import Candidate
from archbuild.config.settings import FILE_NAME, has_table
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS
from archbuild.model.build import Build, Purpose
from archbuild.model.toolkit import TOOLKIT_OPTION
from archbuild.near_misses import name_suggestion
from archbuild.pipeline import Request, project_root
from archbuild.sources.build_system import describes_a_package
from archbuild.sources.globs import walk

_MARKS_OF_A_PROJECT = (FILE_NAME, "setup.py", "build.toml")


def add_project_option(parser: argparse.ArgumentParser) -> None:
    text = "the directory of pyproject.toml (default: the nearest, from here up)"
    parser.add_argument("--project", type=Path, metavar="DIR", help=text)


def add_platform_option(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--platform", choices=PLATFORMS, type=str.casefold, help=text)


def add_planning_options(parser: argparse.ArgumentParser, *, strict: bool = True, toolkit: bool = True) -> None:
    add_project_option(parser)
    parser.add_argument("--targets", metavar="LIST", help="the GPUs to build for, such as '8.0;9.0+PTX' or 'H100'")
    add_platform_option(parser, "the vendor to plan for")
    parser.set_defaults(strict=None, toolkit=None)
    if toolkit:
        text = "a compiler, a toolkit's directory, or a release such as cuda-12.8"
        parser.add_argument("--toolkit", metavar="T", help=text)
    if strict:
        parser.add_argument("--strict", action="store_true", default=None, help="fail on any warning")


def add_against_option(parser: argparse.ArgumentParser, text: str) -> None:
    text = f"a compile_commands.json from before the port: {text}; may be repeated"
    parser.add_argument("--against", action="append", type=Path, metavar="PATH", help=text)


def root_of(options: argparse.Namespace) -> Path:
    """The project's directory: the one that was given, or the nearest from the working directory up."""
    if given := options.project:
        return project_root(given.parent if given.name == FILE_NAME else given)
    here = Path.cwd()
    marked = [each for each in (here, *here.parents) if any((each / name).exists() for name in _MARKS_OF_A_PROJECT)]
    # In a monorepo, a directory's pyproject.toml may hold only the settings of a linter.
    return project_root(next(filter(_is_a_project, marked), marked[0] if marked else here))


def _is_a_project(directory: Path) -> bool:
    if any((directory / name).exists() for name in _MARKS_OF_A_PROJECT if name != FILE_NAME):
        return True
    return has_table(directory) or describes_a_package(directory)


def build_of(options: argparse.Namespace, names: list[str], purpose: Purpose = Purpose.PLAN) -> Build:
    """The project, with the files that the command line names."""
    root = root_of(options)
    return whole_project(root, [_find_file(name, root) for name in names], purpose)


def request_of(options: argparse.Namespace) -> Request:
    return Request(
        targets=("--targets", options.targets or ""),
        platform=options.platform,
        compiler=Candidate(TOOLKIT_OPTION, options.toolkit) if options.toolkit else None,
        strict=options.strict,
    )


def _find_file(name: str, root: Path) -> Path:
    """From the working directory, else from the project's."""
    for path in (Path(name), root / name):
        if os.path.isfile(path):
            return path.absolute()
        if os.path.isdir(path):
            raise ArchbuildError(f"'{name}' is a directory.\nName files, or pass a project's directory with --project.")
    raise ArchbuildError(f"There is no file '{name}'.\n{name_suggestion(name, walk(root), 'Check its path.')}")
