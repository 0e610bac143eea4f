"""Every change that archbuild makes to setuptools' objects, and every look at its insides, each with its reason.

setuptools offers a plugin no way to compile one source differently from the next, so these are the seams that a new
release of it could break. This module loads in every build of a project that names archbuild, and so imports little.
"""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

STOCK_BACKEND = "setuptools.build_meta"


def wrap_build_ext_class(distribution: Any, wrap: Callable[[type], type]) -> None:
    """Has the distribution hand out its `build_ext` class through `wrap`.

    Plugins run before pyproject.toml is applied, and that file's `cmdclass` would replace one that a plugin had set.
    """
    look_up = distribution.get_command_class

    def get_command_class(name: str) -> Any:
        return wrap(look_up(name)) if name == "build_ext" else look_up(name)

    distribution.get_command_class = get_command_class


def around_commands(distribution: Any, context: Callable[[], AbstractContextManager[None]]) -> None:
    """Has the distribution run its commands within `context`.

    A wheel is made by several commands in turn, which share build/lib, and no hook spans them all.
    """
    theirs = distribution.run_commands

    def run_commands() -> None:
        with context():
            theirs()

    distribution.run_commands = run_commands


@contextmanager
def taking_over(compiler: Any, compile_sources: Callable[..., list[str]], link: Callable[..., None]) -> Iterator[None]:
    """Puts archbuild's functions in the place of the compiler's own two, while one extension is built.

    `build_extension` calls them with all that the project has arranged, and has no smaller step to override.
    """
    with _replaced(compiler, compile=compile_sources, link_shared_object=link):
        yield


@contextmanager
def always_out_of_date(command: Any) -> Iterator[None]:
    """Turns on `force`. setuptools goes by the dates of files, which cannot tell that a flag has changed.

    So the link always runs, and ninja decides about the compiles.
    """
    with _replaced(command, force=True), _replaced(command.compiler, force=True):
        yield


@contextmanager
def recording_commands(compiler: Any) -> Iterator[list[list[str]]]:
    """Has the compiler put its commands into a list, and run none.

    Only so does a command get every flag that Python, setuptools, torch and the project would have given it.
    """
    commands: list[list[str]] = []
    with running_commands(compiler, commands.append):
        yield commands


def running_commands(compiler: Any, run: Callable[[list[str]], None]) -> AbstractContextManager[None]:
    """Has the compiler hand its commands to `run`. By itself, it keeps nothing of what a failed one has said."""

    def spawn(command: Sequence[str], **_: object) -> None:
        run(list(map(os.fspath, command)))

    # Which of the two runs a command depends on the release of setuptools.
    return _replaced(compiler, spawn=spawn, call=spawn)


def msvc_program(compiler: Any) -> str:
    """The path of cl.exe, or nothing for another compiler. setuptools finds it even outside a developer's prompt."""
    if compiler.compiler_type != "msvc":
        return ""
    if not compiler.initialized:
        compiler.initialize()
    return str(compiler.cc)


def take_job_limit(command: Any) -> int | None:
    """Turns off the threads of `build_ext -j`, and gives their number for ninja to use.

    Each thread would build one extension, and archbuild has one pool of jobs for all of them.
    """
    limit, command.parallel = command.parallel, None
    # True asks for as many as there are cores, which is no limit.
    return None if limit is True else int(limit or 0) or None


def when_metadata_is_written(distribution: Any, then: Callable[[Path], None]) -> None:
    """Calls `then` with the .dist-info directory of the wheel, if this build is for one.

    `bdist_wheel` has no hook for adding a file there, and a project may have its own class for that command.
    """
    command = _command_if_asked_for(distribution, "bdist_wheel")
    theirs = getattr(command, "write_wheelfile", None)
    if not theirs:
        return

    def write_wheelfile(wheelfile_base: str, *arguments: Any, **named: Any) -> None:
        theirs(wheelfile_base, *arguments, **named)
        then(Path(wheelfile_base))

    command.write_wheelfile = write_wheelfile


def when_editable_is_built(distribution: Any, then: Callable[[], None]) -> None:
    """Calls `then` once the build steps of an editable wheel have run, if this build is for one.

    Its build directory is temporary, and no hook comes between those steps and the closing of the wheel.
    """
    command = _command_if_asked_for(distribution, "editable_wheel")
    theirs = getattr(command, "_run_build_subcommands", None)
    if not theirs:
        return

    def run_build_subcommands() -> None:
        theirs()
        then()

    command._run_build_subcommands = run_build_subcommands


def _command_if_asked_for(distribution: Any, name: str) -> Any:
    return distribution.get_command_obj(name, create=name in distribution.commands)


def editable_metadata_dirs(distribution: Any) -> list[Path]:
    """The .dist-info of an editable wheel, which is put together in the directory that `install` is given."""
    unpacked = getattr(distribution.command_obj.get("install"), "install_platlib", None)
    return list(Path(unpacked).glob("*.dist-info")) if unpacked else []


def settings_given_to_stock_backend() -> Iterator[str]:
    """The keys of `pip install -C`. The stock backend drops unknown ones, and only its stack frames still have them."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == STOCK_BACKEND:
            yield from frame.f_locals.get("config_settings") or ()


@contextmanager
def _replaced(owner: object, **attributes: object) -> Iterator[None]:
    """Sets attributes of one object until the block ends. Its class is left alone."""
    before = {name: vars(owner)[name] for name in attributes if name in vars(owner)}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update(before)
