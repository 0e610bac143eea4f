"""Who started CMake. CMake does not tell its scripts, so this looks at the running processes."""

import os
from itertools import islice
from pathlib import Path

from archbuild.machine import proc

_OF_BUILD_TOOLS = ("--regenerate-during-build", "--check-build-system")
"""The options with which Ninja and make have CMake configure again."""
_NEAR_ANCESTORS = 5


def is_build_tool() -> bool | None:
    """Whether it was Ninja or make, rather than a person or a script. None where processes cannot be seen."""
    for process in islice(proc.lineage(), 1, _NEAR_ANCESTORS):
        if os.path.basename(process.arguments[0]).startswith(("cmake", "ccmake")):
            return any(option in process.arguments for option in _OF_BUILD_TOOLS)
    return None


def python_folder() -> Path | None:
    """The working folder of the nearest Python above CMake, not counting the script in which PyPI wraps CMake."""
    for process in islice(proc.lineage(), 1, _NEAR_ANCESTORS):
        names = [os.path.basename(word) for word in process.arguments[:2]]
        if names[0].startswith(("python", "pypy")) and "cmake" not in names and process.folder:
            return Path(process.folder)
    return None
