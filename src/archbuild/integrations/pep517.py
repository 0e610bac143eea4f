"""What archbuild's PEP 517 backends add to those of setuptools and scikit-build-core."""

import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from archbuild import log
from archbuild.audit.results import removing_on_error
from archbuild.audit.shipping import FIX_FOR_CMAKE, check_unmanaged_project
from archbuild.compilers import candidates, discovery, nvcc_wheels
from archbuild.compilers.interface import BuildCompiler
from archbuild.compilers.request import Setup
from archbuild.config.settings import FILE_NAME, Configuration, has_table, read_settings
from archbuild.errors import ArchbuildError, exiting_on_error
from archbuild.files import text_or_nothing
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.hardware.releases import COMPILER_WHEELS
from archbuild.integrations.announce import announce_for_project, announce_note, explain_failure, relaying_warnings
from archbuild.integrations.cmake import handover
from archbuild.integrations.config_settings import ConfigSettings, current_request, sort_settings
from archbuild.integrations.lock import locking_source_tree
from archbuild.integrations.progress import showing_progress
from archbuild.machine.environment import changed_environment
from archbuild.machine.process import Tail
from archbuild.model.build import BuildSystem, Purpose
from archbuild.model.toolkit import ChosenBy
from archbuild.pipeline import choose_platform
from archbuild.wrapper.workspace import Workspace

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_STDOUT, _STDERR = 1, 2


@contextmanager
def wrapped(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    """Puts the `archbuild.*` settings into effect and gives the others. A user's mistake ends the process cleanly."""
    with exiting_on_error(), relaying_warnings():
        log.enable_if_asked(os.environ)
        settings = sort_settings(config_settings or {})
        with changed_environment(settings.variables):
            yield settings.others or None


def hook(
    theirs: Callable[_Parameters, _Result],
    context: Callable[[ConfigSettings], AbstractContextManager[ConfigSettings]] = wrapped,
) -> Callable[_Parameters, _Result]:
    """A backend's hook, run within `context`, which gives the settings that are left for it."""

    @wraps(theirs)
    def ours(*arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        # An installer may pass the settings by position or by name.
        call = signature(theirs).bind(*arguments, **named)
        with context(call.arguments.get("config_settings")) as others:
            call.arguments["config_settings"] = others
            return theirs(*call.args, **call.kwargs)

    return ours


def possible_platforms() -> tuple[Platform, ...]:
    """The platforms that this build may turn out to be for, as far as can be told before it has a compiler."""
    platform = choose_platform(Configuration(Path.cwd()), current_request())
    return (platform,) if platform else PLATFORMS


def toolkit_requirements() -> list[str]:
    """NVIDIA's compiler wheels, if the project asks for them and the machine has no compiler that it could use."""
    platforms = possible_platforms()
    versions = read_settings(Path.cwd()).fetch_toolkit
    if versions is None or "cuda" not in platforms:
        return []
    if any(candidates.first_candidate(platform, os.environ) for platform in platforms):
        return []
    log.debug("NVIDIA's compiler wheels are fetched, since the machine has no compiler.")
    return [f"{COMPILER_WHEELS}{versions}"]


@contextmanager
def around_setuptools(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    with wrapped(config_settings) as others, changed_environment(_home_for_torch()):
        yield others


@contextmanager
def around_setuptools_metadata(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    """torch cannot even describe an extension without a CUDA_HOME, and the toolkit may be yet to come."""
    with around_setuptools(config_settings) as others:
        placeholder = {}
        if toolkit_requirements():
            placeholder["CUDA_HOME"] = str(Path("toolkit-not-fetched-yet").absolute())
        with changed_environment(placeholder):
            yield others


def setuptools_requirements(
    theirs: Callable[[ConfigSettings], list[str]], config_settings: ConfigSettings
) -> list[str]:
    """What the build needs besides the answer of setuptools' own hook."""
    with wrapped(config_settings):
        ours = toolkit_requirements()
        if not shutil.which("ninja"):
            ours.append("ninja")
    with around_setuptools_metadata(config_settings) as others:
        return [*ours, *theirs(others)]


def _home_for_torch() -> dict[str, str]:
    """torch does not look in NVIDIA's wheels."""
    first = candidates.first_candidate("cuda", os.environ)
    if not first or first.origin.chosen_by is not ChosenBy.WHEELS:
        return {}
    return {"CUDA_HOME": str(nvcc_wheels.linkable_program(Path(first.location)).parent.parent)}


@contextmanager
def around_scikit_build(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    with wrapped(config_settings) as others:
        variables = _compiler_for_cmake(others)
        with _locked_if_shared(config_settings), changed_environment(variables), explaining_failures():
            yield others


def checking_the_wheel(theirs: Callable[..., str]) -> Callable[..., str]:
    """A hook that builds a wheel, and then makes sure that CMake has called archbuild for it."""

    @wraps(theirs)
    def build(wheel_directory: str, *arguments: Any, **named: Any) -> str:
        with tempfile.TemporaryDirectory(prefix="archbuild-") as directory:

            def workspaces() -> list[Workspace]:
                return [Workspace(each.scratch / "wrapper") for each in handover.Handover.all_in(Path(directory))]

            with changed_environment({handover.VARIABLE: directory}), showing_progress(workspaces):
                name = theirs(wheel_directory, *arguments, **named)
            was_called = bool(os.listdir(directory))
        wheel = Path(wheel_directory, name)
        if not was_called and has_table(Path.cwd()):
            with removing_on_error([wheel]):
                announce_for_project(check_unmanaged_project(wheel, FIX_FOR_CMAKE))
        return name

    return build


def _locked_if_shared(config_settings: ConfigSettings) -> AbstractContextManager[None]:
    """Without `build-dir`, each build has a temporary directory of its own, and two can run at once."""
    settings = f"{text_or_nothing(FILE_NAME)} {config_settings}"
    shares_a_dir = "build-dir" in settings or "SKBUILD_BUILD_DIR" in os.environ
    return locking_source_tree(Path.cwd()) if shares_a_dir else nullcontext()


def scikit_build_requirements(
    theirs: Callable[[ConfigSettings], list[str]], config_settings: ConfigSettings
) -> list[str]:
    """What the build needs besides the answer of scikit-build-core's own hook."""
    with wrapped(config_settings) as others:
        return [*toolkit_requirements(), *theirs(others)]


def _compiler_for_cmake(config_settings: ConfigSettings) -> dict[str, str]:
    """For a project that enables CUDA itself: CMake looks in neither CUDA_HOME nor NVIDIA's wheels."""
    for_cmake = f"{config_settings} {os.environ.get('CMAKE_ARGS')} {os.environ.get('SKBUILD_CMAKE_DEFINE')}"
    has_one = os.environ.get("CUDACXX") or re.search(r"CMAKE_CUDA_COMPILER(?!_)", for_cmake)
    first = candidates.first_candidate("cuda", os.environ)
    if has_one or not first or "cuda" not in possible_platforms():
        return {}
    try:
        compiler = discovery.open_compiler(first, "cuda", Setup.under(BuildSystem.CMAKE, os.environ))
        ready = compiler.ready_for(Purpose.LINK)
        # Any other kind is opened only where a command's --toolkit names it.
        assert isinstance(ready, BuildCompiler)
        needs = ready.for_cmake()
        announce_note(needs.note)
        program = needs.program
    except ArchbuildError as error:
        # The project may give CMake a host compiler that is unknown here. If not, the next dry run stops the build.
        log.debug("CMake gets a compiler that has not answered yet: %s", error)
        program = nvcc_wheels.linkable_program(candidates.locate(first, "cuda", os.environ)[0])
    return {"CUDACXX": str(program)}


@contextmanager
def explaining_failures() -> Iterator[None]:
    from_stdout, from_stderr = Tail(), Tail()
    try:
        with _through_pipe(_STDOUT, from_stdout), _through_pipe(_STDERR, from_stderr):
            yield
    except (Exception, SystemExit):
        explain_failure(f"{from_stdout}\n{from_stderr}")
        raise


@contextmanager
def _through_pipe(descriptor: int, tail: Tail) -> Iterator[None]:
    """Leads what this process and its children write to a descriptor through a pipe, and on to where it went."""
    _flush()
    real = os.dup(descriptor)
    onward = os.dup(descriptor)  # The thread's own, since it may outlive this block.
    source, sink = os.pipe()

    def copy() -> None:
        with suppress(OSError), open(source, "rb", 0) as reader, open(onward, "wb") as writer:
            while chunk := reader.read(2**16):
                tail.add(chunk)
                writer.write(chunk)
                writer.flush()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    os.dup2(sink, descriptor)
    os.close(sink)
    try:
        yield
    finally:
        _flush()
        os.dup2(real, descriptor)
        os.close(real)
        # A server that a compile cache started may hold the pipe open for good.
        thread.join(timeout=2)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
