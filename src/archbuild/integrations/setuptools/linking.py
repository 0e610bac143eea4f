"""What archbuild adds to the link of an extension: the GPU runtime before it, and a check after it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archbuild.audit.build import Link, audit
from archbuild.compilers.commands import runtime_libraries
from archbuild.compilers.nvcc_wheels import library_folders
from archbuild.config.settings import read_settings
from archbuild.errors import ArchbuildError
from archbuild.integrations.setuptools.steps import Compilation
from archbuild.model.toolkit import Toolkit


def with_runtime(arguments: Mapping[str, Any], compilation: Compilation, toolkit: Toolkit) -> dict[str, Any]:
    libraries = list(arguments.get("libraries") or ())
    runtime = runtime_libraries(toolkit, relocatable=compilation.relocatable)
    # A second copy of the runtime would not share its state with the first.
    libraries += [name for name in runtime if name.removesuffix("_static") not in libraries]
    folders = [*(arguments.get("library_dirs") or ()), *map(str, library_folders(toolkit))]
    return {**arguments, "libraries": libraries, "library_dirs": folders, "target_lang": "c++"}


def audited_units(binary: Path, compilation: Compilation, manifest: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A binary that is not as planned is removed, so that no later step can ship it."""
    allow_extra = "stray-arch-flag" in read_settings(Path.cwd()).allow
    try:
        return audit(manifest, Link(binary, compilation.gpu_objects), allow_extra=allow_extra)
    except ArchbuildError:
        binary.unlink()
        raise
