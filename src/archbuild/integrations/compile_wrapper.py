"""Sets the compile wrapper up for a planned build."""

import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from archbuild.model import tuning
from archbuild.pipeline import Resolved
from archbuild.wrapper.workspace import Settings, Workspace


def install_wrapper(resolved: Resolved, workspace: Workspace, pool_options: Sequence[str] = ()) -> list[Path]:
    """Returns the files on whose change a build system must call this again."""
    build, compiler = resolved.build, resolved.compiler
    build_dir = (build.build_dir or Path()).absolute()
    parts = list(map(str, compiler.parts))
    workspace.install(
        Settings(
            str(build.root),
            str(build_dir),
            compiler.banner,
            parts,
            pool_options=" ".join(pool_options),
            python_dirs=python_include_dirs(),
            takes_random_seed=compiler.takes_random_seed,
        )
    )

    written: list[Path] = []
    watched: list[Path] = []
    if build.takes_tuning and os.path.lexists(build.root / tuning.FILE_NAME):
        from archbuild.tune.offers import write_offers

        written, watched = write_offers(resolved, workspace)
    workspace.remove_tuning_files(keeping=written)
    return watched


def python_include_dirs() -> dict[str, str]:
    """Those that a build system gives every source, each with a name that is the same for every Python."""
    own = sysconfig.get_path("include")
    names = {os.path.normpath(own): "python", os.path.realpath(own): "python"}
    if sys.prefix != sys.base_prefix:
        names[os.path.join(sys.prefix, "include")] = "environment"
    return names
