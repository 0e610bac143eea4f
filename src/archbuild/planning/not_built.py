"""Says why files get no image, and whether it matters that a pattern matches no file."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace

from archbuild.hardware.facts import PLATFORMS, vendor_of
from archbuild.hardware.features import Feature, SharedMemoryFeature, has, provides
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import Image
from archbuild.model.diagnostic import Diagnostic, Level
from archbuild.model.project import Group, Recipe, Settings, Source, Unmatched
from archbuild.model.toolkit import Toolkit
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Base
from archbuild.planning.expansion import all_gpus
from archbuild.planning.selection import allowed_images, excluded_gpus, is_asked_for, is_meant_for, minimum_release
from archbuild.wording import agree, lines, series, some_files


def why_not_built(recipe: Recipe, base: Base, adviser: Adviser) -> str:
    """Why the recipe gets no image, as the rest of a sentence. The toolkit is blamed only if another would help."""
    toolkit = base.toolkit
    if not recipe.enabled:
        return "`enabled` is false"
    if not is_asked_for(recipe, base):
        return f"no target has {_names(recipe.only_if)}, which `only-if` asks for"
    if not adviser.newer_would_build(recipe) and (reason := _fault_of_list(recipe, base.for_recipe(recipe))):
        return reason
    minimum = minimum_release(recipe, toolkit)
    if toolkit.release < minimum:
        return f"{toolkit} is older than its min-toolkit, {minimum}"
    if recipe.images:
        return f"{toolkit} can emit none of its `images` for these targets"
    return f"{toolkit} cannot build {_names(recipe.needs) or 'it'} for these targets"


def way_to_build(lacks_toolkit: bool) -> str:
    """What it takes to get a file that is left out, as a clause."""
    return "build with a newer toolkit" if lacks_toolkit else "add a target that has what is needed"


def refuse_old_toolkit(settings: Settings, toolkit: Toolkit, adviser: Adviser) -> Diagnostic | None:
    """Below the project's own `min-toolkit`, no file is built. One that can do without them says so in `allow`."""
    minimum = minimum_release(settings.recipe, toolkit)
    if toolkit.release >= minimum or "toolkit-too-old" in settings.allow:
        return None
    able = [other for other in adviser.installed if other.release >= minimum]
    return Diagnostic(
        "toolkit-too-old",
        "error",
        f"{toolkit} is older than the project's min-toolkit, which is {minimum}.",
        fix=f"Build with {minimum} or later.{adviser.catch_of(minimum)}{adviser.installed_fix(able)}",
    )


def _fault_of_list(recipe: Recipe, base: Base) -> str | None:
    """Why no toolkit at all could build the recipe for these targets, if that is so."""
    if not base.targets:
        return f"none of its `targets` is for {vendor_of(base.toolkit.platform)}'s GPUs"
    wanted = base.wanted - excluded_gpus(recipe)
    able = [gpu for gpu in wanted if has(gpu, recipe.needs)]
    if base.wanted and not wanted:
        return "`exclude-gpus` rules out every target"
    if recipe.needs and not able:
        return f"no target has {_names(recipe.needs)}"
    if not recipe.images:
        return None
    allowed = allowed_images(recipe, base.toolkit)
    if not allowed:
        return f"none of its `images` is for {vendor_of(base.toolkit.platform)}'s GPUs"
    running = [image for image in allowed if any(map(image.runs_on, able))]
    if not running:
        return "none of its `images` runs on a target" + (f" that has {_names(recipe.needs)}" if recipe.needs else "")
    if not any(provides(image, recipe.needs, None) for image in running):
        return f"none of its `images` for these targets provides {_names(recipe.needs)}"
    return None


def explain_not_built(
    group: Group | None, files: tuple[str, ...], reason: str, defined: Container[str], *, lacks_toolkit: bool
) -> Diagnostic:
    """Reports that `files` get no image from `group`, or from the project's own declarations."""
    if not group:
        summary = f"{some_files(files)} {agree(len(files), 'is', 'are')} not built under [tool.archbuild]: {reason}."
        return Diagnostic("kernel-not-built", "note", summary, files)
    summary = f"Group '{group.name}' ({some_files(files) or 'no files'}) is not built: {reason}."
    if group.if_empty == "error" and group.recipe.enabled:
        fix = f'{group.location} sets if-empty = "error". {way_to_build(lacks_toolkit).capitalize()}, or set "skip".'
        return Diagnostic("kernel-not-built", "error", summary, files, fix=fix)
    # Another group may define one of its macros too.
    undefined = [macro for macro in group.macros if macro not in defined]
    sentences = []
    if undefined:
        sentences.append(f"{series(undefined)} {agree(len(undefined), 'stays', 'stay')} undefined.")
    if group.if_empty == "stub" and files:
        sentences.append("Its functions are replaced by stubs, which throw when called.")
    if group.else_defines:
        sentences.append(f"{series(group.else_defines)} {agree(len(group.else_defines), 'is', 'are')} defined.")
    return Diagnostic("kernel-not-built", "note", summary, files, cost=lines(*sentences))


def explain_impossible_needs(
    group: Group | None, recipe: Recipe, files: tuple[str, ...], toolkit: Toolkit
) -> Iterator[Diagnostic]:
    """People list alternatives under `needs`, which asks for all of them. No list would then build the files."""
    gpus = {*all_gpus(toolkit), *(gpu for platform in PLATFORMS for gpu in known_gpus(platform))}
    if not recipe.enabled or any(has(gpu, recipe.needs) for gpu in gpus):
        return
    if too_large := [need for need in recipe.needs if _exceeds_every_gpu(need, gpus)]:
        most = max(gpu.shared_memory for gpu in gpus)
        summary = f"No GPU has {too_large[0].name}, so {some_files(files) or 'the group'} would never be built."
        fix = f"The number is in KiB, and the most that a known GPU allows is {most}."
        yield Diagnostic("impossible-needs", "warning", summary, files, fix=fix)
    # A project's own feature may be for a GPU that is newer than archbuild, or be switched off by an override.
    if all(any(has(gpu, [need]) for gpu in gpus) for need in recipe.needs):
        subject = some_files(files) or (group.location if group else "[tool.archbuild]")
        yield Diagnostic(
            "impossible-needs",
            "warning",
            f"No GPU has {_names(recipe.needs)} together, which is what is declared for {subject}.",
            files,
            cost="`needs` asks for all of its features at once, so that code is never built, whatever the targets.",
            fix="If one is enough, define a feature with `any-of` under [tool.archbuild.features], and need that.",
        )


def _exceeds_every_gpu(need: Feature, gpus: Iterable[Gpu]) -> bool:
    return isinstance(need, SharedMemoryFeature) and not any(has(gpu, [need]) for gpu in gpus)


def explain_conditional_needs(source: Source, images_of: Callable[[Recipe], frozenset[Image]]) -> Iterator[Diagnostic]:
    """Warns of a file that has no image only because of a need under an #if, which may not have been meant to count."""
    conditional = {need.feature for need in source.conditional_needs}
    for group, recipe in source.memberships:
        of_group = group.recipe.needs if group else ()
        certain = tuple(need for need in recipe.needs if need not in conditional or need in of_group)
        if images_of(replace(recipe, needs=certain)):
            locations = series(dict.fromkeys(need.location for need in source.conditional_needs))
            yield Diagnostic(
                "unknown-declaration",
                "warning",
                f"{locations}: a declaration under an #if leaves {source.name} with no image.",
                (source.name,),
                cost="archbuild cannot tell whether the condition holds, so the need counts and the file is not built.",
                fix="If that is meant, move the line out of the #if. If only part of the file needs it, use `wants:`.",
            )


def note_ruled_out_targets(common: Recipe, base: Base) -> Iterator[Diagnostic]:
    """The project's own `needs` or `exclude-gpus` takes a listed GPU out of every file. It asked for that."""
    ruled_out = [gpu for gpu in sorted(base.listed - base.dropped) if not is_meant_for(gpu, common, base.toolkit)]
    lacking = [gpu for gpu in ruled_out if not has(gpu, common.needs)]
    excluded = [gpu for gpu in ruled_out if gpu not in lacking]
    for gpus, reason in ((lacking, f"needs {_names(common.needs)}"), (excluded, "has that in `exclude-gpus`")):
        if gpus:
            summary = f"No file is built for {series(gpu.described for gpu in gpus)}, since the project {reason}."
            yield Diagnostic("target-dropped", "note", summary)


def explain_unmatched(unmatched: Unmatched, base: Base, *, group_has_images: bool) -> Iterator[Diagnostic]:
    group = unmatched.group
    # Nobody need generate, or even fetch, the files of a group that would not be built.
    if not group_has_images and (unmatched.may_be_generated or not group.recipe.enabled):
        return
    level: Level = "warning"
    if unmatched.may_be_hipified and base.toolkit.platform != "hip":
        level = "note"
    yield Diagnostic(
        "unmatched-sources",
        level,
        f"{group.location}: the pattern '{unmatched.pattern}' matches no file.",
        cost="Any file that it was meant for is built without this group's declarations.",
        fix=unmatched.fix,
    )


def _names(features: tuple[Feature, ...]) -> str:
    return series(feature.name for feature in features)
