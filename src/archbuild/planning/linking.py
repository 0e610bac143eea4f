"""The rules for sources that are linked together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from archbuild.errors import ArchbuildError
from archbuild.hardware.images import in_order
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import Plan, SourcePlan
from archbuild.planning.options import image_flags
from archbuild.planning.selection import without_conflicts
from archbuild.wording import some_files


def check_device_link(owner: str, sources: Mapping[str, SourcePlan]) -> Iterator[Diagnostic]:
    files = defaultdict(list)
    for name, source in sources.items():
        if source.code:
            files[" ".join(source.images)].append(name)
    if len(files) > 1:
        yield Diagnostic.of(
            "error",
            "mixed-device-link",
            f"The sources of {owner} are device-linked together, but their images differ:",
            *(f"  {some_files(names)}: {images}" for images, names in files.items()),
            "Give them the same declarations, or move some to a library without separable compilation.",
        )


def device_link_flags(sources: Iterable[SourcePlan], plan: Plan) -> list[str]:
    """Given no images, a device link would take the compiler's default and silently keep no kernel."""
    images = in_order(without_conflicts(image for source in sources for image in source.code))
    return [*image_flags(images, plan.toolkit), *plan.link_flags] if images else []


def nothing_left(owner: str, sources: Mapping[str, SourcePlan], plan: Plan, cure: str) -> ArchbuildError:
    """The error for an extension that has lost every GPU source."""
    about = (diagnostic for diagnostic in plan.diagnostics if diagnostic.concerns(sources))
    reasons = (d.message for d in about if d.level != "note" or d.code == "kernel-not-built")
    headline = f"{owner} would hold no GPU code: none of {some_files(sources)} is built."
    return ArchbuildError("\n".join([headline, *reasons, cure]))
