"""Which sources end up in which of a CMake project's targets."""

from collections.abc import Callable

from archbuild.compilers.commands import RELOCATABLE
from archbuild.integrations.cmake.description import CMakeSource, CMakeTarget, Description


def _closure(build: Description, start: CMakeTarget, onward: Callable[[CMakeTarget], list[str]]) -> list[CMakeTarget]:
    found: dict[CMakeTarget, None] = {}
    pending = list(start.links)
    while pending:
        target = build.targets.get(pending.pop())
        if target and target is not start and target not in found:
            found[target] = None
            pending += onward(target)
    return list(found)


def dependencies(build: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The targets whose usage requirements reach this one."""
    return _closure(build, target, lambda other: other.interface_links)


def sources_of(build: Description, target: CMakeTarget) -> list[CMakeSource]:
    """All that the target compiles: its own sources, and those that its dependencies hand to it."""
    if target.type == "INTERFACE_LIBRARY":
        return []
    handed = (source for other in dependencies(build, target) for source in other.interface_sources)
    return list({source.path: source for source in (*handed, *target.sources)}.values())


def parts_of(build: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The target, and the static and object libraries whose code is linked into it."""
    linked = _closure(build, target, lambda other: other.interface_links + ([] if other.is_binary else other.links))
    return [target, *(other for other in linked if not other.is_binary)]


def is_relocatable(target: CMakeTarget) -> bool:
    texts = (text for name, text in target.options.items() if not name.startswith("INTERFACE_"))
    return target.separable or any(map(RELOCATABLE.search, texts))


def links_device_code(target: CMakeTarget) -> bool:
    if target.resolves_device_symbols is None or target.type == "OBJECT_LIBRARY":
        return target.is_binary
    return target.resolves_device_symbols


def device_link_inputs(build: Description, target: CMakeTarget) -> list[CMakeTarget]:
    """The parts whose relocatable code this target's device link takes."""
    unresolved = (part for part in parts_of(build, target) if part is target or not links_device_code(part))
    return [part for part in unresolved if is_relocatable(part)]
