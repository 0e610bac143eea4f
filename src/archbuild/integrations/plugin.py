"""The entry point that setuptools calls for every project in the environment. It imports nothing it may not need."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial


def finalize(distribution: object) -> None:
    uses_torch_hook = "archbuild.hooks.torch" in sys.modules
    if not uses_torch_hook and not _names_archbuild():
        return
    from archbuild.integrations.setuptools.patches import around_commands, wrap_build_ext_class

    wrap_build_ext_class(distribution, _with_archbuild)
    around_commands(distribution, partial(_running_commands, distribution, uses_torch_hook=uses_torch_hook))


def _names_archbuild() -> bool:
    try:
        with open("pyproject.toml", "rb") as file:
            return b"archbuild" in file.read()
    except OSError:
        return False


@contextmanager
def _running_commands(distribution: object, *, uses_torch_hook: bool) -> Iterator[None]:
    from pathlib import Path

    from archbuild.config.settings import has_table
    from archbuild.errors import exiting_on_error
    from archbuild.integrations.lock import locking_source_tree
    from archbuild.integrations.setuptools.whole_run import watching_commands

    with exiting_on_error():
        is_ours = uses_torch_hook or has_table(Path.cwd())
    with locking_source_tree(Path.cwd()) if is_ours else nullcontext(), watching_commands(distribution):
        yield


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
