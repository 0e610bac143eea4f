"""Has the build call the audit after each link and at the install, and writes down what it must know then."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from archbuild.files import relative
from archbuild.integrations.cmake import description
from archbuild.integrations.cmake.description import CMakeTarget, Description
from archbuild.integrations.cmake.handover import Handover, note_call
from archbuild.integrations.cmake.notes import LINKED, LOADABLE, NOTES_FILE, Notes, TargetNotes
from archbuild.integrations.cmake.script import as_list, command, literal
from archbuild.integrations.promises import promises_of
from archbuild.integrations.stubs import StubbedLink
from archbuild.machine.process import command_line
from archbuild.model.manifest import FILE_NAME
from archbuild.model.plan import Plan
from archbuild.outputs.python_module import python_module_of, refuse_to_replace
from archbuild.pipeline import Resolved
from archbuild.wrapper.workspace import Workspace

_DIRS_OF_WHEEL = ("SKBUILD_PLATLIB_DIR", "SKBUILD_PURELIB_DIR", "SKBUILD_DATA_DIR", "SKBUILD_SCRIPTS_DIR")
_HOMES_OF_PACKAGES = ("src", "python", ".")
"""Where scikit-build-core looks."""


def audit_commands(cmake: Description, resolved: Resolved, workspace: Workspace | None) -> Iterator[str]:
    plan = resolved.plan
    targets = [target for target in cmake.targets.values() if target.type != "INTERFACE_LIBRARY"]
    notes = Notes(
        promises_of(resolved, workspace),
        targets={target.name: _notes_on(target, cmake, plan) for target in targets},
        wheel_dirs=[cmake.value(name) for name in _DIRS_OF_WHEEL if cmake.value(name)],
        metadata_dir=cmake.value("SKBUILD_METADATA_DIR"),
    )
    notes = _with_python_module(notes, cmake, resolved)
    if notes.metadata_dir:
        note_call()
    else:
        Handover.of(cmake.scratch)
    notes.write(cmake.scratch)

    yield from _link_with_stubs(cmake, notes)
    scratch = cmake.scratch.as_posix()
    with_objects = [name for name, target in notes.targets.items() if target.sources or target.managed]
    with_files = [target.name for target in targets if target.type != "OBJECT_LIBRARY"]
    yield command("_archbuild_audit_on_install", as_list(with_objects), as_list(with_files), scratch)
    audited = [target.name for target in targets if _has_something_to_audit(target, cmake, notes)]
    plan_files = as_list(literal(f"{scratch}/{name}") for name in (NOTES_FILE, FILE_NAME))
    yield command("_archbuild_audit_after_links", as_list(audited), scratch, plan_files)


def _link_with_stubs(cmake: Description, notes: Notes) -> Iterator[str]:
    """A binary may call a left-out file of its own, or one of a library that it links."""
    stubbed = {file.name for file in notes.promises.left_out if file.stub_message}
    for target in cmake.targets.values() if stubbed else ():
        if target.type not in LINKED:
            continue
        own = [name for part in notes.parts_of(target.name) for name in notes.targets[part].left_out]
        others = [notes.targets.get(other.name) for other in description.dependencies(cmake, target)]
        in_reach = [*own, *(name for other in others if other for name in other.left_out)]
        if not stubbed.isdisjoint(in_reach) and (link := StubbedLink.of(target.name, notes.promises, own)):
            launcher, *inputs = link.write_launcher()
            # The Makefiles keep a link's command in a script, which make does not expand.
            in_rule = command_line([str(launcher)]).replace("$", "$$" if "Ninja" in cmake.generator else "$")
            paths = as_list(literal(path.as_posix()) for path in inputs)
            yield command("_archbuild_link_with_stubs", target.name, in_rule, paths)


def _has_something_to_audit(target: CMakeTarget, cmake: Description, notes: Notes) -> bool:
    if target.type not in LINKED and not notes.is_an_end(target.name):
        return False
    parts = [notes.targets[part] for part in notes.parts_of(target.name)]
    if any(part.sources and (part.managed or notes.is_an_end(target.name)) for part in parts):
        return True
    may_call_left_out_code = target.managed or any(other.managed for other in description.dependencies(cmake, target))
    return bool(notes.promises.left_out) and target.type in LOADABLE and may_call_left_out_code


def _with_python_module(notes: Notes, cmake: Description, resolved: Resolved) -> Notes:
    module = python_module_of(resolved.plan)
    if not module:
        return notes
    root, package = resolved.build.root, module.path.parts[0]
    home = next((root / name for name in _HOMES_OF_PACKAGES if (root / name / package).exists()), root)
    refuse_to_replace(home / module.path)
    # An editable install that builds in the source tree has no install step.
    if cmake.value("SKBUILD_STATE") == "editable" and cmake.binary_dir.resolve() == cmake.source_dir.resolve():
        notes = replace(notes, python_module_in_place=str(home / module.path))
        module.write(home / module.path)
    notes = replace(notes, python_module=asdict(module))
    if notes.wheel_dirs and (prefix := cmake.value("CMAKE_INSTALL_PREFIX")):
        notes = replace(notes, packages_from_prefix=relative(notes.wheel_dirs[0], prefix))
    return notes


def _notes_on(target: CMakeTarget, cmake: Description, plan: Plan) -> TargetNotes:
    sources = {}
    undecided = []
    left_out = []
    for source in description.sources_of(cmake, target):
        planned = plan.source_at(source.path) if target.managed else None
        name = plan.names[source.path] if planned else source.path.name
        if planned and not planned.built:
            left_out.append(name)
        elif source.on_gpu:
            sources[source.spelt] = name
            if source.is_undecided:
                undecided.append(name)
    parts = [part.name for part in description.parts_of(cmake, target) if part.type != "INTERFACE_LIBRARY"]
    directories = [str(target.source_dir), str(target.binary_dir)]
    return TargetNotes(target.type, target.managed, directories, sources, undecided, left_out, parts)
