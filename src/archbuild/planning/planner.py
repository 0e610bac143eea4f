"""Puts the rules together: a project, a list and a toolkit give a plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Platform
from archbuild.hardware.features import Feature, provides
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import CudaImage, Image, coverage, in_order, pick
from archbuild.model.diagnostic import Diagnostic, graded
from archbuild.model.machine import Machine
from archbuild.model.plan import Choice, GroupPlan, Plan, SourcePlan
from archbuild.model.project import Group, Membership, Project, Recipe, Source
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.planning import environment_checks, inclusions, shortfalls, substitutions
from archbuild.planning.advice import Adviser
from archbuild.planning.base import resolve_base
from archbuild.planning.expansion import all_gpus, check_exists, expand
from archbuild.planning.selection import excluded_gpus, is_meant_for, without_conflicts
from archbuild.planning.shortfalls import Batch
from archbuild.planning.substitutions import Asker
from archbuild.wording import lines, series


def make_plan(project: Project, targets: TargetList, toolkit: Toolkit, machine: Machine, *, strict: bool) -> Plan:
    """Chooses every source's images, and says where they fall short of the list."""
    check_exists(project.settings.feature_images, toolkit)
    for group in project.groups:
        check_exists((*group.recipe.images, *group.recipe.excluded), toolkit)
    return _Planner(project, targets, toolkit, machine).plan(strict=strict)


class _Planner:
    """Holds what the steps of one plan share."""

    def __init__(self, project: Project, targets: TargetList, toolkit: Toolkit, machine: Machine) -> None:
        self._project = project
        self._targets = targets
        self._toolkit = toolkit
        self._machine = machine
        self._base = resolve_base(expand(targets, toolkit, machine), toolkit)
        self._adviser = Adviser(self._base, machine.other_toolkits)
        self._asker = Asker.setting(targets.origin)
        self._unavoidable: set[Image] = set()
        # Each group's files, by recipe. A file's comments can make its recipe differ from its group's.
        self._files: dict[Group | None, dict[Recipe, list[str]]] = defaultdict(lambda: defaultdict(list))
        for source in project.sources:
            for group, recipe in source.memberships:
                self._files[group][recipe].append(source.name)

    def plan(self, *, strict: bool) -> Plan:
        base = self._base
        if not base.images:
            reasons = [found.message for found in substitutions.explain_changes(base, self._asker, {}, self._adviser)]
            raise ArchbuildError(lines(f"{self._toolkit} can build for none of the targets.", *reasons))

        sources = self._plan_sources()
        images_by_file = {name: frozenset(source.device_images) for name, source in sources.items()}
        groups = []
        defines: list[str] = []
        for group in self._project.groups:
            groups.append(self._plan_group(group, images_by_file))
            if groups[-1].built:
                defines += group.macros

        allow = self._project.settings.allow
        return Plan(
            toolkit=self._toolkit,
            targets=base.targets,
            targets_from=self._targets.origin,
            list_kind=self._targets.kind,
            listed=base.listed,
            wanted=tuple(sorted(base.wanted)),
            sources=sources,
            groups=tuple(groups),
            defines=tuple(dict.fromkeys(defines)),
            diagnostics=graded(self._diagnose(images_by_file), allow),
            strict=strict,
            allow=allow,
        )

    def _images(self, recipe: Recipe) -> frozenset[Image]:
        return self._adviser.images(recipe, self._toolkit)

    def _plan_sources(self) -> dict[str, SourcePlan]:
        """Files with the same declarations and flags are planned once, since a project may have thousands."""
        alike: dict[tuple[Membership, ...], SourcePlan] = {}
        plans = {}
        for source in self._project.sources:
            # A group matters beyond its recipe only if it has flags.
            kind = tuple(Membership(group if group and group.flags else None, r) for group, r in source.memberships)
            if kind not in alike:
                alike[kind] = self._plan_kind(kind)
            group_names = tuple(group.name for group in source.groups)
            plans[source.name] = replace(alike[kind], path=source.path, groups=group_names)
        return plans

    def _plan_kind(self, memberships: tuple[Membership, ...]) -> SourcePlan:
        """A file in several groups gets the union of their images, and the flags of those that gave it any."""
        toolkit = self._toolkit
        chosen: set[Image] = set()
        flags: list[str] = []
        for group, recipe in memberships:
            chosen |= self._images(recipe)
            if group and self._images(recipe):
                flags += group.flags_for(toolkit.platform, toolkit.release)
        images = without_conflicts(chosen)
        if toolkit.ptx_needs_sass:
            images |= {image.machine_code for image in images}
            self._unavoidable |= images - chosen

        recipes = [membership.recipe for membership in memberships]
        meant_for: list[Gpu] = []
        serves: list[Gpu] = []
        for gpu in sorted(self._base.wanted.union(all_gpus(toolkit))):
            if any(is_meant_for(gpu, recipe, toolkit) for recipe in recipes):
                meant_for.append(gpu)
            allowing = [recipe for recipe in recipes if gpu not in excluded_gpus(recipe)]
            if any(provides(pick(images, gpu), recipe.needs, toolkit.version) for recipe in allowing):
                serves.append(gpu)
        return SourcePlan(
            path=Path(),
            device_images=in_order(images),
            group_flags=tuple(flags),
            coverage={str(gpu): coverage(images, gpu) for gpu in sorted(self._base.wanted)},
            groups=(),
            needs=_names(recipe.needs for recipe in recipes),
            wants=_names(recipe.wants for recipe in recipes),
            meant_for=tuple(meant_for),
            serves=tuple(serves),
            # With one group that needs none, the file has images that may do without.
            needs_tensor_cores=all(any(need.uses_tensor_cores for need in recipe.needs) for recipe in recipes),
        )

    def _plan_group(self, group: Group, images_by_file: substitutions.ImagesByFile) -> GroupPlan:
        """A group is built when it has files, and gives each of them an image."""
        files_by_recipe = self._files[group]
        # A group whose files are yet to be generated still tells the generator which images they will get.
        given = [self._images(recipe) for recipe in files_by_recipe or [group.recipe]]
        choices: dict[tuple[tuple[Feature, ...], frozenset[Image]], tuple[Choice, ...]] = {}
        for recipe, names in files_by_recipe.items():
            for images in dict.fromkeys(images_by_file[name] for name in names):
                choices[recipe.needs, images] = tuple(
                    Choice(image, provides(image, recipe.needs, self._toolkit.version)) for image in in_order(images)
                )
        return GroupPlan(
            group.name,
            built=bool(files_by_recipe) and all(given),
            images=in_order(without_conflicts(image for images in given for image in images)),
            choices=tuple(choices.values()),
            excluded=tuple(
                gpu for gpu in sorted(excluded_gpus(group.recipe)) if gpu.platform == self._toolkit.platform
            ),
        )

    def _diagnose(self, images_by_file: substitutions.ImagesByFile) -> Iterator[Diagnostic]:
        project, base, adviser = self._project, self._base, self._adviser
        batches = _batches(project.sources, images_by_file)
        yield from _of_project(project, self._toolkit.platform)
        yield from environment_checks.check_origin(self._targets, project.settings, base, self._machine)
        yield from environment_checks.check_toolkit(self._toolkit)
        yield from substitutions.explain_changes(base, self._asker, images_by_file, adviser)
        yield from substitutions.note_unknown_gpus(base)
        yield from substitutions.note_unavoidable_images(self._unavoidable, self._toolkit)
        yield from shortfalls.explain_jit(batches, base, adviser)
        for batch in batches:
            yield from shortfalls.explain_unserved(batch, base, adviser)
        yield from self._explain_unbuilt_groups()
        for source in project.sources:
            yield from inclusions.check_included(source, images_by_file[source.name], base)
            if source.tests_arch_macro:
                yield from _check_family_guard(source.name, images_by_file[source.name])
        yield from environment_checks.check_local_gpus(batches, base, self._machine)

    def _explain_unbuilt_groups(self) -> Iterator[Diagnostic]:
        unplanned_groups = {group for source in self._project.unplanned for group in source.groups}
        for group in self._project.groups:
            # A group whose files the build has switched off is not asked for, whatever images they would get.
            if not self._files[group] and group in unplanned_groups:
                continue
            for recipe, names in (self._files[group] or {group.recipe: []}).items():
                if not self._images(recipe):
                    yield shortfalls.explain_not_built(group, recipe, tuple(names), self._base)


def _of_project(project: Project, platform: Platform) -> tuple[Diagnostic, ...]:
    match platform:
        case "cuda":
            return (*project.diagnostics, *(replace(found, level="note") for found in project.hip_diagnostics))
        case "hip":
            return (*project.diagnostics, *project.hip_diagnostics)


def _names(feature_lists: Iterable[tuple[Feature, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(feature.name for features in feature_lists for feature in features))


def _batches(sources: Iterable[Source], images_by_file: substitutions.ImagesByFile) -> list[Batch]:
    """Groups the files so that those with the same shortfall share one diagnostic."""
    files: dict[tuple[Recipe, frozenset[Image]], list[str]] = defaultdict(list)
    for source in sources:
        for recipe in dict.fromkeys(source.recipes):
            files[recipe, images_by_file[source.name]].append(source.name)
    return [Batch(recipe, images, tuple(names)) for (recipe, images), names in files.items()]


def _check_family_guard(name: str, images: frozenset[Image]) -> Iterator[Diagnostic]:
    """Only an `a` image defines the macro that this file tests, so in an `f` image its kernel would be hollow."""
    families = [image for image in in_order(images) if isinstance(image, CudaImage) and image.suffix == "f"]
    if families:
        specific = ", ".join(f'"{image.gpu}a"' for image in families if not image.ptx)
        yield Diagnostic(
            "family-hides-code",
            "warning",
            f"{name} tests a __CUDA_ARCH_FEAT_SM1… macro, which {series(families)} will not define.",
            (name,),
            cost="The code under that test is compiled out of those images.",
            cure=f"Test __CUDA_ARCH_FAMILY_SPECIFIC__ instead, or put the file in a group with images = [{specific}].",
        )
