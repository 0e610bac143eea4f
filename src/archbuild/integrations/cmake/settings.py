"""Turns CMake's variables and the environment into a request, and finds the pyproject.toml that the build follows."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from archbuild.compilers.candidates import Candidate
from archbuild.compilers.flags import options_that_choose_tools
from archbuild.compilers.host import HostChoices, HostCompiler
from archbuild.compilers.request import Setup
from archbuild.compilers.splitting import split_as_shell
from archbuild.config.lists import LIST_VARIABLES, OWN_VARIABLE
from archbuild.config.settings import FILE_NAME, Configuration, has_table
from archbuild.errors import ArchbuildError
from archbuild.files import read_text, write_if_changed
from archbuild.hardware.facts import PLATFORMS, Platform, language_of, tomllib
from archbuild.integrations.cmake import remembered
from archbuild.integrations.cmake.description import Description
from archbuild.integrations.config_settings import TARGETS_OPTION, TARGETS_VARIABLE
from archbuild.machine.process import show
from archbuild.model.build import BuildSystem, OptionList
from archbuild.model.toolkit import ChosenBy, Origin
from archbuild.pipeline import Request, choose_platform, project_root
from archbuild.sources.globs import walk

_FIX = "Set the CMake variable ARCHBUILD_PROJECT_DIR to the directory whose pyproject.toml this build follows."
_SEARCH_DEPTH = 2


def make_request(cmake: Description, environ: Mapping[str, str], configuration: Configuration) -> Request:
    """CMake's variables override those of the environment that have the same names."""
    variables = dict(environ)
    for name, variable in cmake.variables.items():
        is_switch = name in ("ARCHBUILD_PLATFORM", "ARCHBUILD_STRICT")
        is_other_tools_list = name in LIST_VARIABLES and name != OWN_VARIABLE
        if is_switch or (is_other_tools_list and not variable.may_be_made_up):
            variables[name] = variable.value
    variables.update((name, value) for name, value in cmake.own_variables.items() if value)

    targets = (TARGETS_OPTION, environ.get(TARGETS_VARIABLE, ""))
    if not environ.get(TARGETS_VARIABLE):
        targets = (f"-D{OWN_VARIABLE}", cmake.value(OWN_VARIABLE))
    request = Request(targets, environ=variables, setup=_setup(cmake, variables))
    return _with_cmakes_compiler(request, cmake, configuration)


def _setup(cmake: Description, environ: Mapping[str, str]) -> Setup:
    """Once a language is enabled, CMake has read the environment for it, and only CMake's variables count."""
    hosts = HostChoices.under(BuildSystem.CMAKE, environ)
    in_variable = _host_compiler(cmake, "CMAKE_CUDA_HOST_COMPILER", environ)
    if "CUDA" in cmake.languages:
        hosts = HostChoices(environ, named=in_variable)
    else:
        spare = _host_compiler(cmake, "CMAKE_CXX_COMPILER", environ) or hosts.spare
        hosts = replace(hosts, named=hosts.named or in_variable, spare=spare)

    flags = {}
    for platform in PLATFORMS:
        name = f"CMAKE_{language_of(platform)}_FLAGS"
        if cmake.value(name) or language_of(platform) in cmake.languages:
            # The other options may still change, and each target brings those of its own directory.
            flags[platform] = OptionList(name, options_that_choose_tools(split_as_shell(cmake.value(name))))
    return Setup(environ, hosts, flags, cuda_home=cmake.value("CMAKE_CUDA_COMPILER_LIBRARY_ROOT"))


def _host_compiler(cmake: Description, name: str, environ: Mapping[str, str]) -> HostCompiler | None:
    program = cmake.value(name).partition(";")[0]
    return HostCompiler.in_path(program, name, environ) if program else None


def _with_cmakes_compiler(request: Request, cmake: Description, configuration: Configuration) -> Request:
    """Pins the request to the compiler that CMake has, if it has one."""
    given: list[Platform] = [platform for platform in PLATFORMS if language_of(platform) in cmake.languages]
    if not given:
        given = [platform for platform in PLATFORMS if cmake.value(f"CMAKE_{language_of(platform)}_COMPILER")]
    if not given:
        return request
    if len(given) == 1:
        request = replace(request, build_platform=given[0])
    platform = choose_platform(configuration, request) or given[0]
    if platform not in given:
        raise ArchbuildError(
            f"ARCHBUILD_PLATFORM is {platform}, but CMake is set up for {language_of(given[0])}.\n"
            "Unset it, or use archbuild_enable_language() in a fresh build directory."
        )
    return replace(request, build_platform=platform, compiler=_candidate(cmake, language_of(platform)))


def _candidate(cmake: Description, language: str) -> Candidate:
    program, *options = cmake.value(f"CMAKE_{language}_COMPILER").split(";")
    if not program:
        raise ArchbuildError(f"{language} is not enabled in {cmake.calling_dir}.\nEnable it at the top level.")
    # The options that came with the compiler are kept apart, by CMake or by archbuild_enable_language().
    for name in (f"CMAKE_{language}_COMPILER_ARG1", f"_ARCHBUILD_{language}_COMPILER_OPTIONS"):
        options += split_as_shell(cmake.value(name))
    return Candidate(Origin(ChosenBy.CMAKE, "CMake"), program, tuple(options))


def find_project(cmake: Description, environ: Mapping[str, str]) -> Path:
    if named := cmake.value("ARCHBUILD_PROJECT_DIR") or environ.get("ARCHBUILD_PROJECT_DIR"):
        return project_root(cmake.source_dir / named)
    package = _package_being_built(cmake)
    roots = _tables_above_targets(cmake)
    if package and cmake.value("SKBUILD"):
        roots = _preferring(package, roots, cmake.source_dir)
    if not roots:
        roots = [package] if package else _packages_that_point_here(cmake.source_dir)
    if len(roots) > 1:
        raise ArchbuildError(f"Both {roots[0]} and {roots[1]} have [tool.archbuild], and a build has one plan.\n{_FIX}")
    if roots:
        return project_root(roots[0])

    # A project needs no table if its sources declare for themselves.
    for directory in (cmake.source_dir, *cmake.source_dir.parents):
        if (directory / FILE_NAME).exists():
            return project_root(directory)
    if cmake.value("SKBUILD"):
        raise ArchbuildError(f"There is no pyproject.toml at or above {cmake.source_dir}.\n{_FIX}")
    return project_root(cmake.source_dir)


def _package_being_built(cmake: Description) -> Path | None:
    """The directory of the backend or the setup.py that started CMake, if it has the table."""
    record = cmake.binary_dir / "CMakeFiles" / "archbuild-package.txt"
    if remembered.started_by_build_tool():
        directory = Path(os.fsdecode(record.read_bytes())) if record.is_file() else None
        return directory if directory and has_table(directory) else None
    directory = remembered.python_dir()
    if directory and (cmake.value("SKBUILD") or (directory / "setup.py").exists()) and has_table(directory):
        write_if_changed(record, str(directory))
        return directory
    record.unlink(missing_ok=True)
    return None


def _preferring(package: Path, roots: list[Path], source_dir: Path) -> list[Path]:
    """The package's own table overrides that of the monorepo around it, but not that of a dependency within it."""
    preferred = []
    for root in roots:
        if source_dir.is_relative_to(root) and root.resolve() != package.resolve():
            show(f"-- archbuild: following the package's own {FILE_NAME}, and not the one in {root}\n")
            root = package
        preferred.append(root.resolve())
    return list(dict.fromkeys(preferred))


def _tables_above_targets(cmake: Description) -> list[Path]:
    starts = dict.fromkeys([cmake.calling_dir, *(target.source_dir for target in cmake.managed)])
    nearest = [next(filter(has_table, (start, *start.parents)), None) for start in starts]
    return list(dict.fromkeys(filter(None, nearest)))


def _packages_that_point_here(source_dir: Path) -> list[Path]:
    """The packages below the directory or beside it that have the table, and name it as their `cmake.source-dir`."""
    candidates = [source_dir / name for name in walk(source_dir, depth=_SEARCH_DEPTH)]
    candidates += source_dir.parent.glob(f"*/{FILE_NAME}")
    packages = []
    for path in candidates:
        if path.name == FILE_NAME and _cmake_source_dir(path) == source_dir.resolve() and has_table(path.parent):
            packages.append(path.parent)
    return packages


def _cmake_source_dir(pyproject: Path) -> Path | None:
    with suppress(ArchbuildError, ValueError, KeyError, TypeError):
        named: str = tomllib.loads(read_text(pyproject))["tool"]["scikit-build"]["cmake"]["source-dir"]
        return (pyproject.parent / named).resolve()
    return None
