"""torch's `BuildExtension`, with each source built for the GPUs it needs."""

from torch.utils import cpp_extension

from archbuild.integrations.torch.command import PlannedTorchBuild

__all__ = ["BuildExtension"]


class BuildExtension(PlannedTorchBuild, cpp_extension.BuildExtension):  # type: ignore[misc]
    """Takes the place of torch's class. As a mixin, it goes before a project's own subclass of that."""
