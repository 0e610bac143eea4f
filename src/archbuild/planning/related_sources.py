"""The rules for sources that are linked together, or that include each other.

Relocatable GPU code may call functions in other files. A *device link* joins such objects, image by image, before the
ordinary link.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from archbuild.errors import ArchbuildError
from archbuild.hardware.features import provides, serves
from archbuild.hardware.images import Image, in_order, pick
from archbuild.model.build import Link
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import Plan, SourcePlan
from archbuild.model.project import Recipe, Source
from archbuild.planning.base import Base
from archbuild.planning.not_built import way_to_build
from archbuild.planning.selection import allowed_images, is_meant_for, select, wants_of, without_conflicts
from archbuild.wording import agree, lines, series, some_files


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
            fix="Give them the same declarations, or move some to a library without separable compilation.",
        )


def device_link_images(sources: Iterable[SourcePlan]) -> tuple[Image, ...]:
    """The images to give a device link. With none, it would take the compiler's default and silently keep no kernel."""
    return in_order(without_conflicts(image for source in sources for image in source.device_images))


def has_lost_its_kernels(binary: Link, plan: Plan) -> bool:
    """Whether the binary has GPU sources, and the plan builds none. One that is yet to be planned may still be.

    A binary whose files leave stubs is meant to exist without them.
    """
    sources = [plan.source_at(each.path) for each in binary.compiles]
    return bool(sources) and all(source and not (source.built or source.stub_message) for source in sources)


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
    way_in = way_to_build(any(source.lacks_toolkit for source in sources.values()))
    raise ArchbuildError(lines(summary, *reasons, f"{way_in.capitalize()}, or {binary.fix_if_empty}"))


def check_included(source: Source, images: frozenset[Image], base: Base) -> Iterator[Diagnostic]:
    if not images:
        return
    for included in source.included:
        for problem, declaration in _unmet(included.recipe, source, images, base):
            yield Diagnostic(
                "declaration-not-applied",
                "warning",
                f"{source.name} includes {included.name}, which {problem}.",
                (source.name,),
                cost="Only a compiled file's own declarations choose its images, so a kernel may be hollow.",
                fix=f"Declare {declaration} for {source.name}, or include the file under a test of the GPU.",
            )


def _unmet(recipe: Recipe, source: Source, images: frozenset[Image], base: Base) -> Iterator[tuple[str, str]]:
    """For each thing that the images fall short of: the rest of a sentence about it, and what to declare."""
    toolkit = base.toolkit
    # A file that wants a feature says that it has other code for the GPUs without it.
    wanted_by_source = {feature for own in source.recipes for feature in own.wants}
    for feature in recipe.needs:
        lacking = in_order(image for image in images if not provides(image, [feature], toolkit.version))
        if lacking and feature not in wanted_by_source:
            verb = agree(len(lacking), "does", "do")
            yield f"needs {feature.name}, and {series(lacking)} {verb} not provide it", f"`needs: {feature.name}`"

    base = base.for_recipes(source.recipes)
    best = select(recipe, base)
    for feature in recipe.wants:
        unserved = []
        for gpu in sorted(base.wanted):
            is_own = any(is_meant_for(gpu, own, toolkit) for own in source.recipes) and pick(images, gpu)
            could_have_it = feature in wants_of(gpu, recipe) and serves(best, gpu, [feature], toolkit.version)
            if is_own and could_have_it and not serves(images, gpu, [feature], toolkit.version):
                unserved.append(gpu)
        if unserved:
            yield f"wants {feature.name}, and {series(unserved)} would go without it", f"`wants: {feature.name}`"

    if recipe.images and (others := in_order(images - best - set(allowed_images(recipe, toolkit)))):
        yield f"has `images` that rule out {series(others)}", "the same `images`"
