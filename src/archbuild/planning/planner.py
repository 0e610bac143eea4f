"""Puts the rules together: a project, a list and a toolkit give a plan."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from archbuild.errors import ArchbuildError
from archbuild.hardware.features import Feature, has, serves
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import CudaImage, Image, coverage, in_order
from archbuild.model.build import Machine
from archbuild.model.diagnostic import Diagnostic, allowed_by_source, graded, waived
from archbuild.model.plan import GroupFile, GroupPlan, Plan, SourcePlan
from archbuild.model.project import Group, Membership, Project, Recipe, Source
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.planning import doubts, environment_checks, not_built, related_sources, shortfalls, substitutions
from archbuild.planning.advice import Adviser
from archbuild.planning.base import resolve_base
from archbuild.planning.expansion import all_gpus, check_exists, expand, with_newest_ptx
from archbuild.planning.selection import excluded_gpus, is_asked_for, is_meant_for, minimum_release, without_conflicts
from archbuild.planning.shortfalls import Batch
from archbuild.planning.substitutions import Requester
from archbuild.wording import lines, series


def make_plan(project: Project, targets: TargetList, toolkit: Toolkit, machine: Machine, *, strict: bool) -> Plan:
    """Chooses every source's images, and says where they fall short of the list."""
    check_exists(project.settings.feature_images, toolkit)
    check_exists(project.settings.recipe.excluded, toolkit)
    for group in project.groups:
        check_exists((*group.recipe.images, *group.recipe.targets, *group.recipe.excluded), toolkit)
    return _Planner(project, targets, toolkit, machine).plan(strict=strict)


class _Planner:
    """Holds what the steps of one plan share."""

    def __init__(self, project: Project, targets: TargetList, toolkit: Toolkit, machine: Machine) -> None:
        self._project = project
        self._targets = targets
        self._toolkit = toolkit
        self._machine = machine
        expanded = expand(targets, toolkit, machine)
        self._base = resolve_base(with_newest_ptx(expanded) if project.settings.adds_newest_ptx else expanded, toolkit)
        self._adviser = Adviser(self._base, machine)
        self._reason_for = cache(partial(not_built.why_not_built, base=self._base, adviser=self._adviser))
        self._requester = Requester.setting(targets.origin)
        self._unavoidable: set[Image] = set()
        # Each group's files, by recipe. A file's comments can make its recipe differ from its group's.
        self._files: dict[Group | None, dict[Recipe, list[str]]] = defaultdict(lambda: defaultdict(list))
        for source in project.sources:
            for group, recipe in source.memberships:
                self._files[group][recipe].append(source.name)
        self._unplanned: dict[Group | None, list[Recipe]] = defaultdict(list)
        for source in project.unplanned:
            for group, recipe in source.memberships:
                self._unplanned[group].append(recipe)

    def plan(self, *, strict: bool) -> Plan:
        base = self._base
        if not base.images:
            reasons = [
                found.message for found in substitutions.explain_changes(base, self._requester, {}, self._adviser)
            ]
            raise ArchbuildError(lines(f"{self._toolkit} can build for none of the targets.", *reasons))

        sources = self._plan_sources()
        images_by_file = {name: frozenset(source.device_images) for name, source in sources.items()}
        groups = []
        defines: list[str] = []
        for group in self._project.groups:
            groups.append(self._plan_group(group, images_by_file))
            defines += group.macros if groups[-1].built else group.else_defines

        settings = self._project.settings
        allow_by_source = allowed_by_source(sources)
        return Plan(
            toolkit=self._toolkit,
            targets=base.targets,
            targets_from=self._targets.origin,
            list_kind=self._targets.kind,
            listed=base.listed,
            wanted=tuple(sorted(base.wanted)),
            of_groups=tuple(sorted(self._gpus_of_own_lists() - base.wanted)),
            sources=sources,
            groups=tuple(groups),
            defines=tuple(dict.fromkeys(defines)),
            diagnostics=graded(self._diagnose(images_by_file, set(defines), allow_by_source), settings.allow),
            strict=strict,
            settings=settings,
        )

    def _gpus_of_own_lists(self) -> set[Gpu]:
        recipes = [group.recipe for group in self._project.groups if group.recipe.targets]
        return {gpu for recipe in recipes if recipe.enabled for gpu in self._base.for_recipe(recipe).wanted}

    def _images(self, recipe: Recipe) -> frozenset[Image]:
        return self._adviser.images(recipe, self._toolkit)

    def _plan_sources(self) -> dict[str, SourcePlan]:
        """Files with the same declarations and flags are planned once, since a project may have thousands."""
        alike: dict[tuple[Membership, ...], SourcePlan] = {}
        plans = {}
        for source in self._project.sources:
            kind = tuple(Membership(group if _matters(group) else None, r) for group, r in source.memberships)
            if kind not in alike:
                alike[kind] = self._plan_kind(kind)
            group_names = tuple(group.name for group in source.groups)
            plans[source.name] = alike[kind]._replace(path=source.path, groups=group_names)
        return plans

    def _plan_kind(self, memberships: tuple[Membership, ...]) -> SourcePlan:
        """A file in several groups gets the union of their images, and the flags of those that gave it any."""
        toolkit = self._toolkit
        chosen: set[Image] = set()
        giving: list[Group] = []
        for group, recipe in memberships:
            chosen |= self._images(recipe)
            if group and self._images(recipe):
                giving.append(group)
        flags: list[str] = []
        if chosen:
            for declared in self._project.settings.flags_of(giving):
                flags += declared.for_toolkit(toolkit.platform, toolkit.release)
        images = without_conflicts(chosen)
        if toolkit.ptx_needs_sass:
            images |= {image.machine_code for image in images}
            self._unavoidable |= images - chosen

        all_recipes = [membership.recipe for membership in memberships]
        recipes = [recipe for recipe in all_recipes if is_asked_for(recipe, self._base)]
        # Such a file is for the GPUs that have those features. With one of them in the list, it is built.
        gated = [replace(recipe, needs=(*recipe.needs, *recipe.only_if)) for recipe in all_recipes]
        wanted = self._base.for_recipes(all_recipes).wanted
        meant_for: list[Gpu] = []
        served: list[Gpu] = []
        for gpu in sorted(wanted.union(all_gpus(toolkit))):
            if any(is_meant_for(gpu, recipe, toolkit) for recipe in gated):
                meant_for.append(gpu)
            allowing = [recipe for recipe in recipes if gpu not in excluded_gpus(recipe) and has(gpu, recipe.only_if)]
            if any(serves(images, gpu, recipe.needs, toolkit.version) for recipe in allowing):
                served.append(gpu)
        stubbing = [(group, recipe) for group, recipe in memberships if group and group.if_empty == "stub"]
        return SourcePlan(
            path=Path(),
            device_images=in_order(images),
            group_flags=tuple(flags),
            coverage={str(gpu): coverage(images, gpu) for gpu in sorted(wanted)},
            groups=(),
            needs=_names(recipe.needs for recipe in recipes or all_recipes),
            wants=_names(recipe.wants for recipe in recipes or all_recipes),
            meant_for=tuple(meant_for),
            serves=tuple(served),
            # With one group that needs none, the file has images that may do without.
            needs_tensor_cores=bool(recipes) and all(map(_needs_tensor_cores, recipes)),
            allow=frozenset(code for recipe in all_recipes for code in recipe.allow),
            deny=frozenset(code for recipe in all_recipes for code in recipe.deny),
            lacks_toolkit=not images and any(map(self._adviser.newer_would_build, all_recipes)),
            stub_message="" if images or not stubbing else self._stub_message(*stubbing[0]),
        )

    def _stub_message(self, group: Group, recipe: Recipe) -> str:
        """The sentence that the Python module's `why_not` gives."""
        return f"The {group.name} kernels were not built, since {self._reason_for(recipe)}."

    def _plan_group(self, group: Group, images_by_file: substitutions.ImagesByFile) -> GroupPlan:
        """A group is built when it has files, and gives each of them an image."""
        files_by_recipe = self._files[group]
        # A group whose files are yet to be generated still tells the generator which images they will get.
        given = [self._images(recipe) for recipe in files_by_recipe or [group.recipe]]
        files = []
        for recipe, names in files_by_recipe.items():
            for images in dict.fromkeys(images_by_file[name] for name in names):
                files.append(GroupFile(in_order(images), recipe.needs, recipe.wants))
        every_recipe = [group.recipe, *files_by_recipe, *self._unplanned[group]]
        gated = known_gpus(self._toolkit.platform) if group.recipe.only_if else ()
        return GroupPlan(
            group.name,
            group.c_name,
            built=bool(files_by_recipe) and all(given),
            images=in_order(without_conflicts(image for images in given for image in images)),
            files=tuple(dict.fromkeys(files)),
            wants=tuple(dict.fromkeys(want for recipe in every_recipe for want in recipe.wants)),
            only_if=group.recipe.only_if,
            lacking=tuple(gpu for gpu in gated if not has(gpu, group.recipe.only_if)),
            why_not_built=self._why_not_built(group),
            excluded=tuple(
                gpu for gpu in sorted(excluded_gpus(group.recipe)) if gpu.platform == self._toolkit.platform
            ),
        )

    def _why_not_built(self, group: Group) -> str:
        for recipe in self._files[group] or self._unplanned[group] or [group.recipe]:
            if not self._images(recipe):
                return self._reason_for(recipe)
        return "" if self._files[group] else "this build has none of its files"

    def _diagnose(
        self, images_by_file: substitutions.ImagesByFile, defined: Container[str], allow: Mapping[str, Container[str]]
    ) -> Iterator[Diagnostic]:
        """`allow` has the codes that each file's groups allow."""
        project, base, adviser = self._project, self._base, self._adviser
        if project.sources and (too_old := not_built.refuse_old_toolkit(project.settings, self._toolkit, adviser)):
            # All else that there is to say follows from this.
            yield too_old
            return
        batches = _batches(project.sources, images_by_file)
        yield from waived(project.diagnostics, (), allow)
        for unmatched in project.unmatched:
            recipe = unmatched.group.recipe
            found = not_built.explain_unmatched(unmatched, base, group_has_images=bool(self._images(recipe)))
            yield from waived(found, recipe.allow)
        yield from environment_checks.check_origin(self._targets, project.settings, base, self._machine)
        yield from environment_checks.check_toolkit(self._toolkit)
        yield from waived(self._explain_changes(images_by_file), (), allow)
        yield from substitutions.note_unknown_gpus(base)
        yield from substitutions.note_unavoidable_images(self._unavoidable, self._toolkit)
        yield from doubts.note_doubts(base, (batch.recipe for batch in batches), self._machine)
        yield from not_built.note_ruled_out_targets(project.settings.recipe, base)
        yield from self._explain_shortfalls(batches)
        yield from self._explain_unbuilt_files(defined)
        for source in project.sources:
            of_file = list(related_sources.check_included(source, images_by_file[source.name], base))
            if source.tests_arch_macro:
                of_file += _check_family_guard(source.name, images_by_file[source.name])
            if source.conditional_needs and not images_by_file[source.name]:
                of_file += not_built.explain_conditional_needs(source, self._images)
            yield from waived(of_file, (), allow)
        yield from environment_checks.check_local_gpus(batches, base, self._machine)

    def _explain_changes(self, images_by_file: substitutions.ImagesByFile) -> Iterator[Diagnostic]:
        """What the toolkit makes of the project's list, and of each group's own."""
        following = [each.name for each in self._project.sources if not all(r.targets for r in each.recipes)]
        of_project = {name: images_by_file[name] for name in following}
        if following or not self._project.sources:
            yield from substitutions.explain_changes(self._base, self._requester, of_project, self._adviser)
        for group in self._project.groups:
            recipe = group.recipe
            files = {name: images_by_file[name] for names in self._files[group].values() for name in names}
            # Below its `min-toolkit`, a group has that to say and nothing else.
            is_tried = is_asked_for(recipe, self._base) and self._toolkit.release >= minimum_release(
                recipe, self._toolkit
            )
            if recipe.targets and files and is_tried:
                requester = Requester.setting(f"the `targets` of the group '{group.name}'")
                found = substitutions.explain_changes(self._base.for_recipe(recipe), requester, files, self._adviser)
                yield from waived((replace(each, sources=tuple(files)) for each in found), recipe.allow)

    def _explain_shortfalls(self, batches: list[Batch]) -> Iterator[Diagnostic]:
        """Each of these comes from one group's recipe, so only that group can allow it."""
        by_allow: dict[frozenset[str], list[Batch]] = defaultdict(list)
        for batch in batches:
            by_allow[batch.recipe.allow].append(batch)
        for allow, alike in by_allow.items():
            yield from waived(shortfalls.explain_jit(alike, self._base, self._adviser), allow)
            for batch in alike:
                yield from waived(shortfalls.explain_unserved(batch, self._base, self._adviser), allow)

    def _explain_unbuilt_files(self, defined: Container[str]) -> Iterator[Diagnostic]:
        for group in (None, *self._project.groups):
            files_by_recipe = self._files[group]
            # A group whose files the build has switched off is not asked for, whatever images they would get.
            if group and not files_by_recipe and not self._unplanned[group]:
                files_by_recipe = {group.recipe: []}
            for recipe, names in files_by_recipe.items():
                if not self._images(recipe):
                    reason, lacks_toolkit = self._reason_for(recipe), self._adviser.newer_would_build(recipe)
                    yield not_built.explain_not_built(group, tuple(names), reason, defined, lacks_toolkit=lacks_toolkit)
                    impossible = not_built.explain_impossible_needs(group, recipe, tuple(names), self._toolkit)
                    yield from waived(impossible, recipe.allow)


def _matters(group: Group | None) -> bool:
    """Whether a group gives its files anything beyond its recipe."""
    return group is not None and (bool(group.flags) or group.if_empty == "stub")


def _needs_tensor_cores(recipe: Recipe) -> bool:
    return any(need.uses_tensor_cores for need in recipe.needs if need not in recipe.of_project)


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
            fix=f"Test __CUDA_ARCH_FAMILY_SPECIFIC__ instead, or put the file in a group with images = [{specific}].",
        )
