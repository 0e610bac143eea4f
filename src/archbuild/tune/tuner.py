"""Makes and checks the records of a project's sources."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from archbuild.audit.suspicions import Mentions
from archbuild.compilers.commands import CompileCommand
from archbuild.compilers.preprocessed import ARCH_LIST, foreign_dirs, is_own
from archbuild.files import relative, text_or_nothing
from archbuild.hardware.images import CudaImage
from archbuild.machine import process
from archbuild.model.tuning import Basis, Record, classes_among, plain_sass
from archbuild.pipeline import Resolved
from archbuild.tune.offers import Candidates, offer_of
from archbuild.tune.sharing import Finding, find_sharing, prove_sharing
from archbuild.tune.trials import Trials, TrialSource
from archbuild.wrapper.inputs import InputReader
from archbuild.wrapper.tuning import Examiner, changed_file, described_options, file_digest


class Tuner:
    """Works with one compiler, on one build's commands."""

    def __init__(self, resolved: Resolved, trials: Trials) -> None:
        pool = trials.pool
        self._trials = trials
        self._resolved = resolved
        self._root = resolved.build.root
        self._pool = pool
        self._compiler = pool.compiler
        self._environ = pool.compiler.environment(os.environ)
        self._candidates = Candidates(resolved)
        self._project_files = frozenset(resolved.tree.under().all)
        self._names_in = cache(_names_in)
        self._mentions = Mentions(foreign_dirs(pool.compiler.toolkit))

    def verdict(self, source: TrialSource, records: Sequence[Record]) -> tuple[Record | None, str]:
        """What a build would make of the source's records: the one that holds, or else why none does."""
        candidates, reason = self._candidates.among(records)
        if not candidates:
            return None, reason
        offers = [offer_of(record, self._resolved.plan.sources[source.name], self._compiler) for record in candidates]
        choice = self._examiner(source).choose(offers, self._root)
        return (candidates[offers.index(choice.offer)], "") if choice.offer else (None, choice.reason)

    def current(self, source: TrialSource, records: Sequence[Record]) -> Record | None:
        """The record that a new tuning would only make again."""
        complete = [record for record in records if set(record.images).issuperset(plain_sass(source.images))]
        return self.verdict(source, complete)[0] if complete else None

    def may_still_serve(self, record: Record) -> bool:
        """Whether a record could hold on another machine, or with other options."""
        return record.basis is not None and not changed_file(record.basis.project_files, self._root, InputReader())

    def tune(self, source: TrialSource, threads: int) -> Record:
        """Raises Failed if the source does not compile."""
        examiner = self._examiner(source)
        compiled_for = tuple(dict.fromkeys(each.machine_code for each in source.images if isinstance(each, CudaImage)))
        every_file = examiner.files(self._compiler.image_options(compiled_for))
        listed_with, files = self._fewest_passes(examiner, compiled_for, every_file)
        # This comes before the proof, so that an edit during it leaves a stale record.
        inputs = examiner.inputs(files)
        project_files = self._project_files_among(source, files)

        if obstacle := self._obstacle_in_sight(source, files):
            finding = Finding(obstacle=obstacle)
        else:
            finding = self._with_hazards_outside_the_compile(source, self._find(source, files, threads))
        unread = tuple(finding.unread_macros) if finding.classes else ()
        steps = examiner.steps(self._compiler.image_options(listed_with), unread)
        options = tuple(described_options(source.command, unread))
        return Record(
            toolkit=str(self._compiler.toolkit.version),
            images=plain_sass(source.images),
            classes=finding.classes,
            basis=Basis(compiled_for, listed_with, steps, inputs, options, unread, finding.kernels, project_files),
            obstacle=finding.obstacle,
            seconds=round(finding.seconds, 1),
            seconds_saved=round(finding.seconds_saved, 1) if finding.classes else 0,
        )

    def fault_in(self, source: TrialSource, record: Record, threads: int) -> str:
        """Proves a record again, with nothing taken from earlier runs. Gives why it is wrong, or nothing."""
        if not classes_among(source.images, record.classes):
            return ""
        files = self._examiner(source).files(self._compiler.image_options(source.images))
        if obstacle := self._obstacle_in_sight(source, files):
            return obstacle
        finding = prove_sharing(source, record.classes, self._trials, threads)
        return self._with_hazards_outside_the_compile(source, finding).obstacle

    def _examiner(self, source: TrialSource) -> Examiner:
        depfile = Path(tempfile.mkdtemp(dir=self._pool.directory), "dependencies")
        return Examiner(source.command, source.command, self._environ, depfile, self._ask)

    def _ask(self, command: CompileCommand) -> str | None:
        finished = process.run(command.arguments, self._environ, directory=command.directory)
        return finished.output if finished.succeeded else None

    def _fewest_passes(
        self, examiner: Examiner, images: Sequence[CudaImage], every_file: Sequence[str]
    ) -> tuple[tuple[CudaImage, ...], list[str]]:
        """A few architectures that read every file between them, and those files. A build lists only their passes."""
        chosen: tuple[CudaImage, ...] = ()
        files: list[str] = []
        for image in images:
            more = examiner.files(self._compiler.image_options([*chosen, image]))
            if not chosen or len(more) > len(files):
                chosen, files = (*chosen, image), more
            if set(files).issuperset(every_file):
                break
        return chosen, files

    def _project_files_among(self, source: TrialSource, files: Sequence[str]) -> dict[str, str]:
        reader = InputReader()
        paths = [os.path.abspath(source.command.directory / path) for path in files]
        names = {relative(spelling, self._root) for path in paths for spelling in (path, os.path.realpath(path))}
        return {name: file_digest(self._root / name, reader) for name in sorted(names & self._project_files)}

    def _obstacle_in_sight(self, source: TrialSource, files: Sequence[str]) -> str:
        """What rules sharing out, and takes no compile to see."""
        if source.command.options.relocatable:
            return "its GPU code is relocatable, and so is linked with that of other files"
        of_toolkit = foreign_dirs(self._compiler.toolkit)
        for path in (os.path.realpath(source.command.directory / each) for each in files):
            if is_own(path, of_toolkit) and self._mentions.reads_arch_list(path):
                name = relative(path, self._root) if Path(path).is_relative_to(self._root) else Path(path).name
                return f"{name} reads {ARCH_LIST}, which sharing changes"
        return ""

    def _with_hazards_outside_the_compile(self, source: TrialSource, finding: Finding) -> Finding:
        """Any file can ask for the `ptxVersion` of this one's kernels, and a build may have another list of GPUs."""
        obstacle = self._candidates.veto(finding.kernels)
        if not obstacle and ARCH_LIST in " ".join(source.command.options.expanded().arguments):
            obstacle = f"an option names {ARCH_LIST}, which sharing changes"
        return replace(finding, classes=(), obstacle=obstacle) if finding.classes and obstacle else finding

    def _find(self, source: TrialSource, files: Sequence[str], threads: int) -> Finding:
        """A look at the savings is often followed by --write, which should not compile it all again."""
        store = self._pool.store
        command = source.command
        key = store.key_of_command(command.arguments, command.directory)
        directories = [os.path.abspath(command.directory / each) for each in command.include_directories(self._environ)]
        if kept := store.get_if_files_unchanged(key, directories):
            classes = tuple(tuple(map(CudaImage, numbers)) for numbers in kept.pop("classes"))
            return Finding(classes, **kept)
        finding = find_sharing(source, self._unnamed_macros(source, files), self._trials, threads)
        numbers = [[image.number for image in members] for members in finding.classes]
        store.put_watching_files(key, {**asdict(finding), "classes": numbers}, finding.files_read, directories)
        return finding

    def _unnamed_macros(self, source: TrialSource, files: Sequence[str]) -> tuple[str, ...]:
        """The macros of the command that no file names, such as the project's version. A name may still be pasted."""
        command = source.command
        options = [option for option in command.options.expanded().items if option.macro_names]
        suspects = {name for option in options for name in option.macro_names}
        # One macro's value may name another.
        suspects -= {name for option in options for name in re.findall(r"\w+", option.value.partition("=")[2])}
        for path in files:
            suspects -= suspects & self._names_in(os.path.realpath(command.directory / path))
        return tuple(sorted(suspects))


def _names_in(path: str) -> frozenset[str]:
    """The identifiers in a file."""
    return frozenset(re.findall(r"\w+", text_or_nothing(path)))
