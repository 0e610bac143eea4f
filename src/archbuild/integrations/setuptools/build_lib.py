"""Keeps build/lib, all of which setuptools ships, true to the plan: stale modules go, and `python-module` is added."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from archbuild.binaries.files import Reader
from archbuild.digests import fingerprint
from archbuild.files import relative, write_if_changed
from archbuild.integrations import lock
from archbuild.integrations.setuptools.jobs import has_gpu_sources
from archbuild.model.diagnostic import Diagnostic
from archbuild.outputs.python_module import PythonModule, refuse_to_replace
from archbuild.wording import printable

_started: WeakSet[object] = WeakSet()

_placed: WeakKeyDictionary[object, PythonModule] = WeakKeyDictionary()
"""By distribution, since one setup.py may run several builds."""


class Modules:
    """The list of the modules that builds with GPU code have put into one directory."""

    def __init__(self, command: Any) -> None:
        self._directory = Path(command.build_lib).absolute()
        base = command.get_finalized_command("build").build_base
        self._list = Path(base, f"archbuild-modules-{fingerprint([relative(self._directory)])}.json")

    def add(self, module: Path) -> None:
        if module.absolute().is_relative_to(self._directory):
            names = {*self._names(), module.absolute().relative_to(self._directory).as_posix()}
            write_if_changed(self._list, json.dumps(sorted(names)))

    def remove_earlier(self) -> list[Path]:
        """Removes the listed modules, and gives their paths. That costs nothing, since every build links them again."""
        removed = []
        for name in self._names():
            module = self._directory / name
            if os.pardir not in module.parts and module.is_file():
                module.unlink()
                removed.append(module)
        return removed

    def _names(self) -> list[str]:
        with suppress(OSError, ValueError, TypeError):
            return [name for name in json.loads(self._list.read_bytes()) if not os.path.isabs(name)]
        return []


@contextmanager
def without_earlier_modules(command: Any) -> Iterator[None]:
    """Surrounds a run of `build_ext`."""
    # A project may run the command several times for one wheel, each time for other extensions.
    is_first_run = command.distribution not in _started
    _started.add(command.distribution)
    removed = Modules(command).remove_earlier() if is_first_run else []
    yield
    for module in removed:
        if not module.exists():
            name = printable(relative(module))
            print(f"archbuild: removed {name}, which an earlier build made and this one does not")


def note_module(command: Any, ext: Any) -> None:
    """Called before an extension is built, so that even an interrupted build leaves no module that is not listed."""
    # An editable build has a temporary directory.
    if has_gpu_sources(command.extensions) and not getattr(command, "editable_mode", False):
        Modules(command).add(Path(command.get_ext_fullpath(ext.name)))


def check_leftover_modules(command: Any) -> Iterator[Diagnostic]:
    """Warns of modules with GPU code that are in build/lib, and that no build of archbuild's has put there.

    They are not removed, since a step of the project's own may have made them and found them up to date.
    """
    if "bdist_wheel" not in command.distribution.command_obj or getattr(command, "editable_mode", False):
        return
    directory = Path(command.build_lib)
    names = [command.get_ext_filename(command.get_ext_fullname(ext.name)) for ext in command.extensions]
    expected = {directory / name for name in names}
    # A bare ".so" is the suffix of any library.
    suffixes = tuple(suffix for suffix in EXTENSION_SUFFIXES if suffix.count(".") > 1)
    others = {path for path in directory.rglob("*") if path.name.endswith(suffixes)} - expected
    old = {path for path in others if path.stat().st_ctime < lock.START_TIME}
    if old:
        old -= set(map(Path, command.get_finalized_command("build_py").get_outputs()))
    for binary in Reader().read_all({path.relative_to(directory).as_posix(): path for path in sorted(old)}):
        yield Diagnostic(
            "unchecked",
            "warning",
            f"{binary.path} would be shipped, but this build did not make it.",
            cost="It seems to be left from an earlier build, and may be for other GPUs.",
            fix="Remove the directory `build`, and build again.",
        )


def add_python_module(module: PythonModule, distribution: Any, wheel_dir: Path | None = None) -> None:
    """Writes it beside the extensions: in the source tree, in build/lib, or in a wheel that is being put together."""
    if distribution in _placed:
        module = _placed[distribution].joined_with(module)
    _placed[distribution] = module
    command = _build_ext(distribution)
    check_name_is_free(module, distribution)
    if wheel_dir:
        module.write(wheel_dir / module.path)
    elif command.inplace:
        module.write(path_in_source(module.path, distribution))
    else:
        Modules(command).add(Path(command.build_lib, module.path))
        module.write(Path(command.build_lib, module.path))


def check_name_is_free(module: PythonModule, distribution: Any) -> None:
    refuse_to_replace(path_in_source(module.path, distribution))


def outputs(distribution: Any) -> dict[str, str]:
    """Maps the module's path in build/lib to that in the source tree. A strict editable install links the two."""
    if distribution not in _placed:
        return {}
    path = _placed[distribution].path
    return {os.path.join(_build_ext(distribution).build_lib, path): str(path_in_source(path, distribution))}


def path_in_source(path_in_wheel: Path, distribution: Any) -> Path:
    """Where a file of the wheel lies in the project, which may keep its packages under `src`."""
    build_py = distribution.get_command_obj("build_py")
    build_py.ensure_finalized()
    return Path(build_py.get_package_dir(".".join(path_in_wheel.parent.parts)), path_in_wheel.name)


def _build_ext(distribution: Any) -> Any:
    command = distribution.get_command_obj("build_ext")
    command.ensure_finalized()
    return command
