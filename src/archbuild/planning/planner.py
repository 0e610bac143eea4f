"""Puts the steps together: a project, a list and a toolkit give a plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from archbuild.errors import ArchbuildError
from archbuild.hardware.features import provides
from archbuild.hardware.images import CudaImage, Image, coverage, in_order, pick
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.plan import GroupPlan, Plan, SourcePlan
from archbuild.model.project import Group, Membership, Project, Recipe, Source
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Machine, Toolkit
from archbuild.planning import environment_checks as surroundings
from archbuild.planning import options, shortfalls, substitutions
from archbuild.planning.advice import Adviser
from archbuild.planning.base import Base, resolve_base
from archbuild.planning.expansion import check_exists, expand, universe
from archbuild.planning.selection import is_meant_for, without_conflicts
from archbuild.planning.shortfalls import Batch
from archbuild.wording import series

_SEVERITY = {"error": 0, "warning": 1, "note": 2}


def make_plan(project: Project, targets: TargetList, toolkit: Toolkit, machine: Machine, *, strict: bool) -> Plan:
    settings = project.settings
    check_exists(settings.feature_images, toolkit)
    for group in project.groups:
        check_exists((*group.recipe.images, *group.recipe.excluded), toolkit)
    base = resolve_base(expand(targets, toolkit, machine), toolkit)
    adviser = Adviser(base, machine.other_toolkits)
    if not base.images:
        reasons = (d.message for d in substitutions.explain_changes(base, targets.origin, {}, adviser))
        raise ArchbuildError("\n".join([f"{toolkit} can build for none of the targets.", *reasons]))

    link_flags, compression_notes = options.compression(settings.compress, toolkit)
    sources = _plan_sources(project.sources, base, adviser, link_flags)
    images = {name: frozenset(source.code) for name, source in sources.items()}
    members = _members(project)
    groups = {group: _plan_group(group, members[group], images, adviser, toolkit) for group in project.groups}
    batches = _batches(project.sources, images)

    diagnostics = [
        *project.diagnostics,
        *surroundings.check_origin(targets, settings, base, machine),
        *surroundings.check_toolkit(toolkit),
        *substitutions.explain_changes(base, targets.origin, images, adviser),
        *substitutions.note_unknown_gpus(base),
        *substitutions.note_unavoidable_images(project.sources, images, base, adviser),
        *shortfalls.explain_jit(batches, base, adviser),
        *(found for batch in batches for found in shortfalls.explain_unserved(batch, base, adviser)),
        *(found for group in project.groups for found in _check_group(group, members[group], base, adviser)),
        *(found for source in project.sources for found in _check_family_guard(source, images[source.name])),
        *(found for place, flags in machine.outside_flags for found in surroundings.check_stray_flags(place, flags)),
        *surroundings.check_local_gpus(batches, base, machine),
        *compression_notes,
    ]
    return Plan(
        toolkit=toolkit,
        targets=base.targets,
        targets_from=targets.origin,
        listed=base.listed,
        wanted=tuple(sorted(base.wanted)),
        sources=sources,
        groups=tuple(groups.values()),
        defines=tuple(dict.fromkeys(macro for group, plan in groups.items() if plan.built for macro in group.macros)),
        link_flags=link_flags,
        diagnostics=graded(diagnostics, settings.allow),
        strict=strict,
    )


def graded(diagnostics: Iterable[Diagnostic], allow: frozenset[str]) -> tuple[Diagnostic, ...]:
    """Lowers the allowed warnings to notes, and puts the gravest first."""
    lowered = (replace(d, level="note") if d.level == "warning" and d.code in allow else d for d in diagnostics)
    return tuple(sorted(dict.fromkeys(lowered), key=lambda diagnostic: _SEVERITY[diagnostic.level]))


def _plan_sources(
    sources: Iterable[Source], base: Base, adviser: Adviser, common_flags: tuple[str, ...]
) -> dict[str, SourcePlan]:
    """Files with the same groups and declarations are planned once."""
    alike: dict[tuple[Membership, ...], SourcePlan] = {}
    plans = {}
    for source in sources:
        # A file's own group differs from another's only in its name.
        key = tuple(
            Membership(group if group and group.flags else None, recipe) for group, recipe in source.memberships
        )
        if key not in alike:
            alike[key] = _plan_source(source, base, adviser, common_flags)
        groups = tuple(group.name for group, _ in source.memberships if group)
        plans[source.name] = replace(alike[key], path=source.path, groups=groups)
    return plans


def _plan_source(source: Source, base: Base, adviser: Adviser, common_flags: tuple[str, ...]) -> SourcePlan:
    toolkit, recipes = base.toolkit, [recipe for _, recipe in source.memberships]
    given = [(group, adviser.images(recipe, toolkit)) for group, recipe in source.memberships]
    chosen = without_conflicts(image for _, images in given for image in images)
    code = in_order(options.with_unavoidable_images(chosen, toolkit))
    extra = (flag for group, images in given if group and images for flag in options.group_flags(group, toolkit))
    gpus = sorted({*universe(toolkit), *base.wanted})
    return SourcePlan(
        source.path,
        code,
        flags=(*options.image_flags(code, toolkit), *common_flags, *extra) if code else (),
        coverage={str(gpu): coverage(code, gpu) for gpu in sorted(base.wanted)},
        groups=(),
        needs=tuple(dict.fromkeys(feature.name for recipe in recipes for feature in recipe.needs)),
        wants=tuple(dict.fromkeys(feature.name for recipe in recipes for feature in recipe.wants)),
        meant_for=tuple(gpu for gpu in gpus if any(is_meant_for(gpu, recipe, toolkit) for recipe in recipes)),
        serves=tuple(gpu for gpu in gpus if any(provides(pick(code, gpu), r.needs, toolkit.version) for r in recipes)),
    )


def _members(project: Project) -> Mapping[Group | None, Mapping[Recipe, list[str]]]:
    members: dict[Group | None, dict[Recipe, list[str]]] = defaultdict(lambda: defaultdict(list))
    for source in project.sources:
        for group, recipe in source.memberships:
            members[group][recipe].append(source.name)
    return members


def _batches(sources: Iterable[Source], images: Mapping[str, frozenset[Image]]) -> list[Batch]:
    files: dict[tuple[Recipe, frozenset[Image]], dict[str, None]] = defaultdict(dict)
    for source in sources:
        for _, recipe in source.memberships:
            files[recipe, images[source.name]][source.name] = None
    return [Batch(recipe, final, tuple(names)) for (recipe, final), names in files.items()]


def _plan_group(
    group: Group,
    members: Mapping[Recipe, list[str]],
    images: Mapping[str, frozenset[Image]],
    adviser: Adviser,
    toolkit: Toolkit,
) -> GroupPlan:
    # A group whose files are yet to be generated still tells the generator which images they will get.
    given = [adviser.images(recipe, toolkit) for recipe in members or [group.recipe]]
    kinds = dict.fromkeys((recipe.needs, images[name]) for recipe, names in members.items() for name in names)
    return GroupPlan(
        group.name,
        built=bool(members) and all(given),
        code=in_order(without_conflicts(frozenset().union(*given))),
        dispatch=tuple(
            tuple((image, provides(image, needs, toolkit.version)) for image in in_order(final))
            for needs, final in kinds
        ),
    )


def _check_group(
    group: Group, members: Mapping[Recipe, list[str]], base: Base, adviser: Adviser
) -> Iterator[Diagnostic]:
    yield from surroundings.check_stray_flags(f"`flags` of {group.place}", options.group_flags(group, base.toolkit))
    for recipe, names in (members or {group.recipe: []}).items():
        if not adviser.images(recipe, base.toolkit):
            yield shortfalls.explain_not_built(group, recipe, tuple(names), base)


def _check_family_guard(source: Source, images: frozenset[Image]) -> Iterator[Diagnostic]:
    if not source.tests_arch_macro:
        return
    if families := [image for image in in_order(images) if isinstance(image, CudaImage) and image.suffix == "f"]:
        specific = ", ".join(f'"{image.gpu}a"' for image in families if not image.ptx)
        yield Diagnostic.of(
            "warning",
            "family-hides-code",
            f"{source.name} tests a __CUDA_ARCH_FEAT_SM1… macro, which {series(families)} will not define.",
            "The code under that test is compiled out of those images.",
            f"Test __CUDA_ARCH_FAMILY_SPECIFIC__ instead, or put the file in a group with images = [{specific}].",
            sources=(source.name,),
        )
