"""Has the compiler spell a plan's options, and checks the options that the user gives it besides."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from archbuild.compilers.interface import Compiler, CompressionChoice
from archbuild.compilers.options import Role
from archbuild.hardware.images import Image
from archbuild.model.build import Build, OptionList, all_arguments
from archbuild.model.diagnostic import Diagnostic, waived
from archbuild.model.plan import Plan
from archbuild.model.project import Flags, Project
from archbuild.wording import series


def with_options(plan: Plan, project: Project, build: Build, compiler: Compiler) -> Plan:
    """The plan with each source's `flags`, and with what there is to say about options."""
    diagnostics = list(_check_for_stray_flags(project, build, compiler))
    compression = CompressionChoice()
    if mode := project.settings.compress:
        compression = compiler.compression(mode)
    if compression.remark:
        diagnostics.append(Diagnostic("compression", "note", f'compress = "{mode}" {compression.remark}'))

    of_build: dict[Path, dict[OptionList, None]] = defaultdict(dict)
    for each in build.compiles:
        of_build[each.path].update(dict.fromkeys(each.options))

    # Thousands of sources have only a few kinds of command line between them.
    flags_by_kind: dict[tuple[tuple[Image, ...], tuple[str, ...], tuple[OptionList, ...]], tuple[str, ...]] = {}
    sources = dict(plan.sources)
    for source in project.sources:
        planned = plan.sources[source.name]
        if not planned.built:
            continue
        kind = (planned.device_images, planned.group_flags, tuple(of_build.get(source.path, ())))
        if kind not in flags_by_kind:
            images, group_flags, lists = kind
            of_groups = OptionList(_location_of(project.settings.flags_of(source.groups)), group_flags)
            diagnostics += compiler.check_source(source.name, images, [*lists, of_groups], build.purpose)
            arguments = all_arguments((*lists, of_groups))
            flags_by_kind[kind] = (
                *compiler.image_options(images, arguments),
                *compression.options,
                *compiler.as_text(group_flags),
            )
        sources[source.name] = planned._replace(flags=flags_by_kind[kind])
    return replace(plan, sources=sources, compression_flags=compression.options).with_diagnostics(diagnostics)


def _location_of(declared: Sequence[Flags]) -> str:
    return f"`flags` of {series((flags.location for flags in declared), word='or')}"


def _check_for_stray_flags(project: Project, build: Build, compiler: Compiler) -> Iterator[Diagnostic]:
    """An option that chooses GPUs adds images which the plan knows nothing of."""
    toolkit = compiler.toolkit

    def as_options(flags: Flags) -> OptionList:
        return OptionList(_location_of([flags]), flags.for_toolkit(toolkit.platform, toolkit.release))

    for group in project.groups:
        if group.flags and group.recipe.enabled:
            yield from waived(_find_stray_flags([as_options(group.flags)], compiler), group.recipe.allow)
    lists = [as_options(project.settings.flags), *compiler.common_options]
    for each in build.compiles:
        lists += each.options
    yield from _find_stray_flags([*lists, *build.link_options], compiler)


def _find_stray_flags(lists: Sequence[OptionList], compiler: Compiler) -> Iterator[Diagnostic]:
    for options in dict.fromkeys(lists):
        if stray := compiler.parse(options.arguments).find(Role.ARCHITECTURE):
            yield Diagnostic(
                "stray-arch-flag",
                "warning",
                f"{options.location} holds {series(stray, limit=3)}, which chooses GPUs behind archbuild's back.",
                cost="Files get images that the plan does not show, and a kernel may be hollow in them.",
                fix="Remove it, and name the GPU in the target list.",
            )
