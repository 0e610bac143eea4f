"""What the wrapper of scikit-build-core's backend arranges around each hook."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from typing import Any

from archbuild import log
from archbuild.audit.link import removing_on_error
from archbuild.audit.shipping import FIX_FOR_CMAKE, check_unmanaged_project
from archbuild.compilers import discovery, nvcc_wheels, places
from archbuild.compilers.building import BuildCompiler
from archbuild.compilers.request import Setup
from archbuild.config.settings import FILE_NAME, has_table
from archbuild.errors import ArchbuildError
from archbuild.files import text_or_nothing
from archbuild.integrations.announce import announce_for_project, announce_note
from archbuild.integrations.cmake import handover
from archbuild.integrations.config_settings import ConfigSettings
from archbuild.integrations.pep517.listening import explaining_failures
from archbuild.integrations.pep517.wrapping import possible_platforms, toolkit_requirements, wrapped
from archbuild.integrations.turns import taking_turns
from archbuild.machine.environment import changed_environment
from archbuild.model.build import BuildSystem, Purpose


@contextmanager
def building(config_settings: ConfigSettings) -> Iterator[ConfigSettings]:
    with wrapped(config_settings) as others:
        variables = _compiler_for_cmake(others)
        with _taking_turns(config_settings), changed_environment(variables), explaining_failures():
            yield others


def checked(theirs: Callable[..., str]) -> Callable[..., str]:
    """A hook that builds a wheel, and then makes sure that CMake has called archbuild for it."""

    @wraps(theirs)
    def build(wheel_directory: str, *arguments: Any, **named: Any) -> str:
        with tempfile.TemporaryDirectory(prefix="archbuild-") as folder:
            with changed_environment({handover.VARIABLE: folder}):
                name = theirs(wheel_directory, *arguments, **named)
            was_called = bool(os.listdir(folder))
        wheel = Path(wheel_directory, name)
        if not was_called and has_table(Path.cwd()):
            with removing_on_error([wheel]):
                announce_for_project(check_unmanaged_project(wheel, FIX_FOR_CMAKE))
        return name

    return build


def _taking_turns(config_settings: ConfigSettings) -> AbstractContextManager[None]:
    """Without `build-dir`, each build has a temporary folder of its own, and two can run at once."""
    settings = f"{text_or_nothing(FILE_NAME)} {config_settings}"
    shares_a_folder = "build-dir" in settings or "SKBUILD_BUILD_DIR" in os.environ
    return taking_turns(Path.cwd()) if shares_a_folder else nullcontext()


def requirements(theirs: Callable[[ConfigSettings], list[str]], config_settings: ConfigSettings) -> list[str]:
    """What the build needs besides the answer of scikit-build-core's own hook."""
    with wrapped(config_settings) as others:
        return [*toolkit_requirements(), *theirs(others)]


def _compiler_for_cmake(config_settings: ConfigSettings) -> dict[str, str]:
    """For a project that enables CUDA itself: CMake looks in neither CUDA_HOME nor NVIDIA's wheels."""
    for_cmake = f"{config_settings} {os.environ.get('CMAKE_ARGS')} {os.environ.get('SKBUILD_CMAKE_DEFINE')}"
    has_one = os.environ.get("CUDACXX") or re.search(r"CMAKE_CUDA_COMPILER(?!_)", for_cmake)
    first = places.first_candidate("cuda", os.environ)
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
        program = nvcc_wheels.linkable_program(places.locate(first, "cuda", os.environ)[0])
    return {"CUDACXX": str(program)}
