"""Takes from a plan what its audit will need. The audit itself then loads nothing of the planner."""

from archbuild.audit.promises import LeftOut, Promises
from archbuild.compilers import cxx
from archbuild.compilers.preprocessed import foreign_dirs
from archbuild.hardware.features import provides
from archbuild.hardware.images import pick
from archbuild.model.project import GPU_SUFFIXES, Source
from archbuild.outputs.manifest import start_manifest
from archbuild.pipeline import Resolved
from archbuild.planning.selection import is_meant_for
from archbuild.wrapper.workspace import Workspace


def promises_of(resolved: Resolved, workspace: Workspace | None) -> Promises:
    plan, toolkit = resolved.plan, resolved.plan.toolkit
    promised = [gpu for gpu in sorted(plan.listed) if is_meant_for(gpu, plan.settings.recipe, toolkit)]
    own = {gpu: toolkit.own_machine_code(gpu) for gpu in (*plan.wanted, *plan.of_groups)}
    planned = {source.device_images for source in plan.sources.values()}
    images = {image.machine_code for each in (*own.values(), *planned) for image in each}
    return Promises(
        start_manifest(plan),
        str(resolved.build.root),
        plan.strictness,
        _files_left_out(resolved),
        listed=[str(gpu) for gpu in promised if pick(toolkit.plain_images, gpu) and plan.list_kind != "guess"],
        in_groups=[name for name, source in plan.sources.items() if source.groups],
        with_own_images=[each.name for each in resolved.project.sources if all(r.images for r in each.recipes)],
        architectures={str(gpu): [image.architecture for image in each] for gpu, each in own.items()},
        image_options={
            str(image): resolved.compiler.image_options([image]) for image in sorted(images, key=str) if not image.jit
        },
        tool_dirs=list(map(str, resolved.compiler.tool_dirs)),
        foreign_dirs=foreign_dirs(resolved.compiler.toolkit),
        wrapper=str(workspace.directory.absolute()) if workspace else "",
    )


def _files_left_out(resolved: Resolved) -> list[LeftOut]:
    on_gpu = {each.path for each in resolved.build.compiles}
    left_out = []
    for source in resolved.project.sources:
        planned = resolved.plan.sources[source.name]
        if not planned.built:
            is_for_gpu = source.path in on_gpu or source.path.suffix in GPU_SUFFIXES
            options = cxx.options_for_macros(macro for group in source.groups for macro in group.macros)
            if is_for_gpu:
                options += _options_for_host_code(source, resolved)
            headers = [path for path in resolved.includes.closure(str(source.path)) if path != str(source.path)]
            macros = [group.own_macro for group in source.groups]
            why = (planned.lacks_toolkit, planned.stub_message)
            left_out.append(LeftOut(source.name, str(source.path), is_for_gpu, macros, headers, options, *why))
    return left_out


def _options_for_host_code(source: Source, resolved: Resolved) -> list[str]:
    """The file may refuse to compile for a GPU that lacks what it needs, even with no code generated."""
    toolkit = resolved.plan.toolkit
    needs = [need for recipe in source.recipes for need in recipe.needs]
    suited = (image for image in toolkit.machine_code if provides(image, needs, toolkit.version))
    compiler = resolved.build_compiler
    group_flags = compiler.as_text(resolved.plan.sources[source.name].group_flags)
    return [*group_flags, *compiler.host_only_options(next(suited, toolkit.plain_images[-1]))]
