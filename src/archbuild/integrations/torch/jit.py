"""Gives each source its images in an extension that torch compiles on first use, with `load` or `load_inline`.

torch still writes and runs the ninja file, keeps the build directory and loads the result.
"""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archbuild import log, pipeline
from archbuild.audit import results
from archbuild.audit.link import audit_link
from archbuild.compilers import cxx
from archbuild.compilers.commands import Family
from archbuild.compilers.flags import include_dirs_in
from archbuild.compilers.launcher import launcher_for
from archbuild.compilers.splitting import split_as_shell
from archbuild.config.settings import FILE_NAME, has_table
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError, CheckFailed
from archbuild.files import location, package_dir_of, write_if_changed
from archbuild.hardware.facts import language_of
from archbuild.integrations.announce import explain_failure
from archbuild.integrations.compile_wrapper import install_wrapper
from archbuild.integrations.declarations import find_carried
from archbuild.integrations.promises import promises_of
from archbuild.integrations.setuptools.jobs import is_gpu_source
from archbuild.integrations.stubs import StubbedLink
from archbuild.integrations.torch import patches
from archbuild.integrations.torch.command import TorchDialect
from archbuild.machine.process import command_line
from archbuild.machine.resources import is_windows
from archbuild.model.build import Build, GpuCompile, Link, OptionList, Purpose
from archbuild.model.diagnostic import Diagnostic, why_fatal
from archbuild.model.project import BuildFile
from archbuild.model.records import MACROS_HEADER, ObjectRecord
from archbuild.outputs.header import render_header, write_headers
from archbuild.outputs.plan_report import summary_of
from archbuild.wording import lines, some_files
from archbuild.wrapper.workspace import Workspace

_MARKS_OF_A_PROJECT = (FILE_NAME, "setup.py")


def compile_and_load(torchs_own: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Takes the place of the function that both of torch's loaders end in. `arguments` are its own, by name."""
    sources = list(map(os.fspath, arguments["sources"]))
    if arguments["with_cuda"] is False or not any(map(is_gpu_source, sources)):
        return torchs_own(**arguments)
    log.enable_if_asked(os.environ)
    extension = _Extension(sources, arguments)
    with patches.around_jit_ninja(extension.run_ninja):
        return torchs_own(**arguments | extension.changed_arguments())


class _Extension:
    """One call of a loader, with its plan."""

    def __init__(self, sources: list[str], arguments: dict[str, Any]) -> None:
        self._sources = sources
        self._arguments = arguments
        self._verbose = bool(arguments["verbose"])
        self._directory = Path(arguments["build_directory"], "archbuild").absolute()
        self._dialect = TorchDialect(use_ninja=True)
        request = replace(self._dialect.request(), prefers_local_gpus=True)
        self._resolved = pipeline.plan(self._describe(), request)
        self._plan = self._resolved.plan
        self._workspace = None if is_windows() else Workspace(self._directory / "wrapper")
        if self._verbose:
            for line in summary_of(self._plan, self._plan.names):
                print(f"archbuild: {line}", file=sys.stderr)
        self._report(self._plan.diagnostics)
        self._resolved.enforce()

    def changed_arguments(self) -> dict[str, Any]:
        """What torch must be told besides: the sources that are left, the macros, and where the runtime is."""
        plan = self._plan
        write_headers(plan, self._directory / "include")
        for_all = [
            cxx.include_option(self._directory / "include"),
            *cxx.options_for_macros(plan.macros_in_every_command),
        ]
        for_host = [*for_all, *cxx.pre_include_options(MACROS_HEADER, for_msvc=is_windows())]
        common = self._resolved.setup.flags(plan.toolkit.platform).arguments
        for_gpu = [*for_all, *self._resolved.compiler.pre_include_options(MACROS_HEADER), *common]
        # Within one process, torch builds again only if it sees other options, and it does not see those of each file.
        # This directory stands for them. It goes to the link, so that it recompiles nothing by itself.
        of_each = [argument for name, source in plan.sources.items() for argument in (name, *source.flags)]
        stamp = self._directory / f"plan-{fingerprint([render_header(plan), *of_each])}"
        stamp.mkdir(exist_ok=True)
        for_link = map(cxx.library_dir_option, (*self._resolved.compiler.runtime.directories, stamp))
        added = {"extra_cflags": for_host, "extra_cuda_cflags": for_gpu, "extra_ldflags": for_link}
        changed = {name: [*map(_for_ninja, arguments), *self._given(name)] for name, arguments in added.items()}
        planned = {source: plan.source_at(location(Path(source).absolute())) for source in self._sources}
        changed["sources"] = [source for source, its_plan in planned.items() if not its_plan or its_plan.built]
        return changed

    def run_ninja(self, directory: Path, run: Callable[[], None]) -> None:
        """Adds each source's options to the ninja file that torch has written, runs that, and checks the result."""
        flags = {source.path: " ".join(map(_for_ninja, source.flags)) for source in self._plan.sources.values()}
        location_of = self._dialect.location_of
        made = patches.add_flags_to_ninja_file(directory, lambda source: flags.get(location_of(source)))
        objects = {path: self._plan.names[location_of(source)] for source, path in made.gpu_objects.items()}
        compiled = self._plan.sources_at(each.path for each in self._resolved.build.compiles)
        missed = [name for name, source in compiled.items() if source.built and name not in objects.values()]
        if missed or not made.library:
            raise ArchbuildError(
                f"This release of torch writes its ninja file in a way that archbuild cannot follow, "
                f"for {some_files(missed) or 'the library'}.\nUpgrade archbuild."
            )
        if self._workspace:
            self._compile_through_wrapper(directory, self._workspace)
        promises = promises_of(self._resolved, self._workspace)
        left_out = [name for name, source in self._plan.sources.items() if not source.built]
        if stubbed := StubbedLink.of(made.library.name, promises, left_out):
            launcher, *inputs = stubbed.write_launcher()
            # ninja links again when the command changes.
            stamp = fingerprint(map(ObjectRecord.stamp_of, inputs))
            patches.put_link_launcher_into_ninja_file(directory, f"STUBS={stamp} {_for_ninja(str(launcher))}")
        try:
            run()
        except RuntimeError as error:
            explain_failure(str(error), self._plan, self._resolved.compiler.doubts())
            raise

        link = results.Link(made.library, objects, made.host_objects, set(objects.values()), left_out=left_out)
        with results.removing_on_error([made.library]):
            self._report(audit_link(promises, link).findings)

    def _compile_through_wrapper(self, directory: Path, workspace: Workspace) -> None:
        def prefix(language: str, family: Family) -> str:
            return " ".join(map(_for_ninja, workspace.prefix(launcher_for(language, os.environ), family)))

        install_wrapper(self._resolved, workspace)
        workspace.discard_stale_objects(os.environ)
        for_gpu = prefix(language_of(self._plan.toolkit.platform), self._resolved.build_compiler.family)
        patches.put_launchers_into_ninja_file(
            directory, prefix("CXX", "host"), for_gpu, cxx.dependency_options("$out.d")
        )

    def _report(self, diagnostics: Sequence[Diagnostic]) -> None:
        """Reports by warnings and exceptions, and is otherwise quiet, since it runs within someone's program."""
        if reason := why_fatal(diagnostics, self._plan.strictness):
            raise CheckFailed(lines(*(str(found) for found in diagnostics if found.level != "note"), reason))
        for found in diagnostics:
            if found.level == "warning":
                warnings.warn_explicit(str(found), UserWarning, "archbuild", 0)
            elif self._verbose:
                print(found, file=sys.stderr)

    def _given(self, name: str) -> list[str]:
        return list(self._arguments[name] or ())

    def _describe(self) -> Build:
        paths = [location(Path(source).absolute()) for source in self._sources]
        on_gpu = [path for path in paths if is_gpu_source(path.name)]
        # torch joins the options into a shell's command.
        options = OptionList("extra_cuda_cflags", split_as_shell(" ".join(self._given("extra_cuda_cflags"))))
        compiles = tuple(GpuCompile(path, (options,)) for path in on_gpu)
        directories = [*map(os.path.abspath, self._given("extra_include_paths")), *include_dirs_in(options.arguments)]

        names: dict[Path, str] = {}
        root = _project_of(on_gpu)
        if carried := find_carried(on_gpu):
            root, names = self._directory / "project", carried.names
            write_if_changed(root / FILE_NAME, carried.table)
        fix = "load it only where a GPU has what its files need. ARCHBUILD_TARGETS sets the list."
        return Build(
            root,
            Purpose.LINK,
            tuple(BuildFile(path, on_gpu=path in on_gpu, name=names.get(path, "")) for path in paths),
            outside_project=bool(carried) or not has_table(root),
            takes_tuning=False,
            include_dirs=tuple(directories),
            build_dir=self._directory.parent,
            lasting_dir=self._directory,
            compiles=compiles,
            binaries=(Link(f"the extension {self._arguments['name']}", compiles, fix),),
        )


def _project_of(sources: Sequence[Path]) -> Path:
    """The nearest directory above the first source that has the table. Without one, the root to name files from."""
    above = list(sources[0].parents)
    # An environment may lie within some other project, whose table is not for the packages in it.
    installed = package_dir_of(sources[0].parent)
    if installed:
        above = above[: above.index(installed) + 1]
    marked = [directory for directory in above if any(os.path.isfile(directory / name) for name in _MARKS_OF_A_PROJECT)]
    without_table = [*marked, installed or Path(os.path.commonpath([source.parent for source in sources]))]
    return next(filter(has_table, marked), without_table[0])


def _for_ninja(argument: str) -> str:
    """torch puts an option into its ninja file as it is, and ninja hands it to a shell."""
    return command_line([argument]).replace("$", "$$")
