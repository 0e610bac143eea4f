"""Sets the compile wrapper up for a planned build."""

import os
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
    workspace.install(Settings(str(build.root), str(build_dir), compiler.banner, parts, " ".join(pool_options)))

    written: list[Path] = []
    watched: list[Path] = []
    if build.takes_tuning and os.path.lexists(build.root / tuning.FILE_NAME):
        from archbuild.tune.offers import write_offers

        written, watched = write_offers(resolved, workspace)
    workspace.remove_tuning_files(keeping=written)
    return watched
