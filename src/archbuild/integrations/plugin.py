"""The entry point that setuptools calls for every project in the environment. It imports nothing it may not need."""

import sys
from functools import cache


def finalize(distribution: object) -> None:
    try:
        with open("pyproject.toml", "rb") as file:
            if b"archbuild" not in file.read():
                return
    except OSError:
        return
    from archbuild.integrations.setuptools.patches import wrap_build_ext_class

    wrap_build_ext_class(distribution, _with_archbuild)


@cache
def _with_archbuild(command: type) -> type:
    """The project's `build_ext`, with the mixin that suits it in front."""
    from pathlib import Path

    from archbuild.config.settings import has_table
    from archbuild.errors import exiting_on_error
    from archbuild.integrations.setuptools.command import PlannedBuild

    with exiting_on_error():
        if issubclass(command, PlannedBuild) or not has_table(Path.cwd()):
            return command
    mixin = PlannedBuild
    torch_builder = sys.modules.get("torch.utils.cpp_extension")
    if torch_builder and issubclass(command, torch_builder.BuildExtension):
        from archbuild.integrations.torch.command import PlannedTorchBuild

        mixin = PlannedTorchBuild
    return type(command.__name__, (mixin, command), {})
