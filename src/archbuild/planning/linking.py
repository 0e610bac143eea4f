"""The rules for sources that are linked together.

Relocatable GPU code may call functions in other files. A *device link* joins such objects, image by image, before the
ordinary link.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from archbuild.errors import ArchbuildError
from archbuild.hardware.images import Image, in_order
from archbuild.model.build import Link
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import Plan, SourcePlan
from archbuild.planning.selection import without_conflicts
from archbuild.wording import lines, some_files


def check_device_link(name: str, sources: Mapping[str, SourcePlan]) -> Iterator[Diagnostic]:
    """Sources in one device link must have the same images, or a caller's image would find no callee."""
    files_by_images = defaultdict(list)
    for file, source in sources.items():
        if source.built:
            files_by_images[source.images].append(file)
    if len(files_by_images) > 1:
        rows = [f"  {some_files(files)}: {' '.join(images)}" for images, files in files_by_images.items()]
        yield Diagnostic(
            "mixed-device-link",
            "error",
            lines(f"The sources of {name} are device-linked together, but their images differ:", *rows),
            cure="Give them the same declarations, or move some to a library without separable compilation.",
        )


def device_link_images(sources: Iterable[SourcePlan]) -> tuple[Image, ...]:
    """The images to give a device link. With none, it would take the compiler's default and silently keep no kernel."""
    return in_order(without_conflicts(image for source in sources for image in source.device_images))


def has_lost_its_kernels(binary: Link, plan: Plan) -> bool:
    """Whether the binary has GPU sources, and the plan builds none. One that is yet to be planned may still be."""
    sources = [plan.source_at(each.path) for each in binary.compiles]
    return bool(sources) and all(source and not source.built for source in sources)


def refuse_if_empty(binary: Link, plan: Plan) -> None:
    """A library with no GPU code left would build and install, and then do nothing."""
    if not has_lost_its_kernels(binary, plan):
        return
    sources = plan.sources_at(each.path for each in binary.compiles)
    reasons = []
    for diagnostic in plan.diagnostics:
        if diagnostic.concerns(sources) and (diagnostic.level != "note" or diagnostic.code == "kernel-not-built"):
            reasons.append(diagnostic.message)
    subject = binary.name[0].upper() + binary.name[1:]
    summary = f"{subject} would hold no GPU code: none of {some_files(sources)} is built."
    raise ArchbuildError(lines(summary, *reasons, binary.cure_if_empty))
