"""Which sources end up in which of a CMake project's targets."""

from collections.abc import Callable

from archbuild.integrations.cmake.description import CMakeSource, CMakeTarget, Description


def dependencies(cmake: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The targets whose usage requirements reach this one."""
    return _reached_from(cmake, target, lambda other: other.interface_links)


def sources_of(cmake: Description, target: CMakeTarget) -> list[CMakeSource]:
    """All that the target compiles: its own sources, and those that its dependencies hand to it."""
    if target.type == "INTERFACE_LIBRARY":
        return []
    by_path = {}
    for other in dependencies(cmake, target):
        by_path.update({source.path: source for source in other.interface_sources})
    by_path.update({source.path: source for source in target.sources})
    return list(by_path.values())


def gpu_sources_of(cmake: Description, target: CMakeTarget) -> list[CMakeSource]:
    return [source for source in sources_of(cmake, target) if source.on_gpu]


def parts_of(cmake: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The target, and the static and object libraries whose code is linked into it."""

    def onward(other: CMakeTarget) -> list[str]:
        # A shared library has taken in its private dependencies. A static one leaves them to whoever links it.
        return other.interface_links if other.is_binary else other.interface_links + other.links

    return [target, *(other for other in _reached_from(cmake, target, onward) if not other.is_binary)]


def links_device_code(target: CMakeTarget) -> bool:
    """Whether CMake gives the target a device link, if there is relocatable code in it."""
    if target.resolves_device_symbols is None or target.type == "OBJECT_LIBRARY":
        return target.is_binary
    return target.resolves_device_symbols


def unlinked_parts(cmake: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The parts whose relocatable code this target's device link takes, since they have had none of their own."""
    return [part for part in parts_of(cmake, target) if part is target or not links_device_code(part)]


def _reached_from(
    cmake: Description, start: CMakeTarget, onward: Callable[[CMakeTarget], list[str]]
) -> list[CMakeTarget]:
    found: dict[CMakeTarget, None] = {}
    pending = list(start.links)
    while pending:
        # A name may be that of a library from outside the project.
        target = cmake.targets.get(pending.pop())
        if target and target is not start and target not in found:
            found[target] = None
            pending += onward(target)
    return list(found)
