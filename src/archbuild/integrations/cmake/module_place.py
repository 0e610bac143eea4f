"""Puts the project's `python-module` where a CMake build that no setup.py has started must have it."""

import os
from pathlib import Path

from archbuild.generated.python_module import PythonModule, refuse_to_replace
from archbuild.integrations.cmake.audit_notes import Notes

_HOMES_OF_PACKAGES = ("src", "python", ".")
"""Where scikit-build-core looks."""


def while_configuring(module: PythonModule, root: Path, *, builds_in_place: bool) -> None:
    """An editable install that builds in the source tree has no install step."""
    package = module.path.parts[0]
    home = next((root / name for name in _HOMES_OF_PACKAGES if (root / name / package).exists()), root)
    refuse_to_replace(home / module.path)
    if builds_in_place:
        module.write(home / module.path)


def while_installing(notes: Notes, prefix: str) -> None:
    if not notes.python_module:
        return
    module = PythonModule(**notes.python_module)
    if notes.wheel_folders and os.path.isdir(notes.wheel_folders[0]):
        module.write(Path(notes.wheel_folders[0], module.path))
        return
    # This is plain CMake, or an editable install that builds again on import.
    path = Path(os.path.normpath(Path(os.environ.get("DESTDIR", "") + prefix, notes.packages_from_prefix, module.path)))
    if path.parent.is_dir():
        module.write(path)
    else:
        print(f"-- archbuild: {module.name} is not installed, since there is no folder {path.parent}", flush=True)
