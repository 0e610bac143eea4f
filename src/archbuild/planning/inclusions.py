"""Holds a file's images to what the files that it includes declare. A declaration applies only to a compiled file."""

from collections.abc import Iterator

from archbuild.hardware.features import provides
from archbuild.hardware.images import Image, in_order, pick
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Recipe, Source
from archbuild.planning.base import Base
from archbuild.planning.selection import allowed_images, is_meant_for, select, wants_of
from archbuild.wording import agree, series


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
                cure=f"Declare {declaration} for {source.name}, or include the file under a test of the GPU.",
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

    best = select(recipe, base)
    for feature in recipe.wants:
        unserved = []
        for gpu in sorted(base.wanted):
            is_own = any(is_meant_for(gpu, own, toolkit) for own in source.recipes) and pick(images, gpu)
            could_have_it = feature in wants_of(gpu, recipe) and provides(pick(best, gpu), [feature], toolkit.version)
            if is_own and could_have_it and not provides(pick(images, gpu), [feature], toolkit.version):
                unserved.append(gpu)
        if unserved:
            yield f"wants {feature.name}, and {series(unserved)} would go without it", f"`wants: {feature.name}`"

    if recipe.images and (others := in_order(images - best - set(allowed_images(recipe, toolkit)))):
        yield f"has `images` that rule out {series(others)}", "the same `images`"
