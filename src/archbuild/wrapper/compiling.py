"""One compile: through any cache, tuned if its record holds, and with every file that it read accounted for."""

import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.commands import NVCC_APPEND, CompileCommand
from archbuild.digests import fingerprint
from archbuild.files import from_here, relative
from archbuild.wrapper.caches import SCCACHE_KEY, Caches, below_ccache
from archbuild.wrapper.inputs import Depfile, InputReader, without_macros_header
from archbuild.wrapper.processes import run
from archbuild.wrapper.stable_paths import StablePaths
from archbuild.wrapper.workspace import SCRATCH_VARIABLE, Workspace

_COMMAND_FILE = "command"
_SEAL = "archbuild-inputs-"
"""Starts an empty rule in the dependency file that ccache stores. The digest of the compile's inputs follows."""


class Outcome(NamedTuple):
    """What a compile that succeeded leaves for its record, where the fields are explained."""

    files: list[str]
    inputs: str = ""
    shared: str = ""
    untuned: str = ""
    uncached: str = ""
    step_times: str = ""
    cached: bool = False


class Compile(NamedTuple):
    """A compile in progress. Under ccache, a second process of the wrapper takes it over on a miss."""

    workspace: Workspace
    command: CompileCommand
    """The build tool's command, with the options from nvcc's environment variables."""
    environ: Mapping[str, str]
    scratch: Path

    @classmethod
    def started(cls, workspace: Workspace, command: CompileCommand, environ: Mapping[str, str]) -> "Compile":
        command, environ = command.with_nvcc_variables(environ)
        # The path is relative where it can be, since nvcc hands it to a shell.
        scratch = Path(from_here(workspace.scratch_for(os.getpid())))
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        (scratch / _COMMAND_FILE).write_text(json.dumps([command.family, command.arguments]), encoding="ascii")
        return cls(workspace, command, environ, scratch)

    @classmethod
    def resumed(cls, workspace: Workspace, environ: Mapping[str, str]) -> "Compile":
        scratch = Path(environ[SCRATCH_VARIABLE])
        return cls(workspace, command_in_progress(scratch)[0], environ, scratch)

    def run(self, launcher: Sequence[str]) -> tuple[int, Outcome | None]:
        """Returns the compiler's exit status, and an outcome if that is 0."""
        self.command.refuse_unprotected_options()
        caches = Caches.find(launcher, self.command, self.environ)
        command = self.command.with_section_for_each_symbol()
        settings = self.workspace.settings()
        if command.family == "clang" or (command.family == "nvcc" and settings.takes_random_seed):
            # The seed tells this object from the build's others, wherever the build is.
            output = relative(command.output or "", self.workspace.directory)
            command = command.with_random_seed(fingerprint([command.source or "", output]))
        paths = StablePaths(Path(from_here(self.workspace.links)), Path(settings.build_dir), settings.python_dirs)
        if caches.may_cache:
            command = command.renaming_include_dirs(paths.name_for).for_compile_cache()
        else:
            command = command.renaming_include_dirs(paths.name_if_installed)
        environ = caches.environment(command, self.workspace, self.scratch, self.environ)
        command = command.as_text().with_depfile(str(self._depfile))

        if caches.needs_inputs_in_key(command, self.environ):
            status, outcome = self._run_keyed_by_inputs(caches, command, environ)
        else:
            status, outcome = self._run_checking_hits(caches, command, environ, None)
        if not outcome:
            return status, None
        step_times = os.fsdecode(self._step_times.read_bytes()) if self._step_times.exists() else ""
        return status, outcome._replace(uncached=outcome.uncached or caches.bypassed, step_times=step_times)

    def _run_keyed_by_inputs(
        self, caches: Caches, command: CompileCommand, environ: dict[str, str]
    ) -> tuple[int, Outcome | None]:
        """Adds the files that the preprocessor reads today to sccache's key."""
        known = self._ask_for_files(command)
        key = environ[SCCACHE_KEY] + InputReader().digest(self.command, known, environ)
        return self._run_checking_hits(caches, command, environ | {SCCACHE_KEY: key}, known)

    def _run_checking_hits(
        self, caches: Caches, command: CompileCommand, environ: dict[str, str], known: list[str] | None
    ) -> tuple[int, Outcome | None]:
        """`known` has the compile's inputs, if the preprocessor was asked for them."""
        # Under ccache, tuning is left to the second process, so that a hit costs no check of the record.
        tunes = not caches.ccache
        status, outcome = self._run_compiler(caches, command, environ, tunes=tunes)
        if not outcome:
            return status, None
        reader = InputReader()
        has_missed = (self.scratch / "outcome").exists()
        if has_missed:
            below = Outcome(*json.loads((self.scratch / "outcome").read_bytes()))
            outcome = outcome._replace(files=_joined(outcome.files, below.files)) if tunes else below
        elif seal := self._seal():
            sealed = Depfile.read(self._depfile).files
            if seal != reader.digest(self.command, sealed, environ) and "CCACHE_RECACHE" not in environ:
                # ccache does not see a new header that hides an old one.
                # https://ccache.dev/manual/latest.html#_caveats
                return self._run_checking_hits(caches, command, environ | {"CCACHE_RECACHE": "1"}, known)
        elif command.family == "clang" and known is None and not self._header_list.exists():
            if caches.launcher:
                status, outcome = self._run_checking_hits(Caches(), command, environ, known)
                reason = f"{caches.launcher[0]} answered from a cache that archbuild cannot check"
                return status, outcome and outcome._replace(uncached=reason)
            # No clang has run, so a script that poses as the compiler has a cache in it.
            return self._run_keyed_by_inputs(caches, command, environ)
        files = _joined(outcome.files, known or ())
        if not has_missed and (caches.may_cache or self._seal()) and reader.embeds_files(self.command, files):
            uncached = environ | {"CCACHE_DISABLE": "1", "CCACHE_PREFIX": "", "SCCACHE_RECACHE": "1"}
            status, outcome = self._run_checking_hits(Caches(), command, uncached, known)
            reason = "a cache does not hash the file that .incbin embeds"
            return status, outcome and outcome._replace(uncached=reason)
        inputs = self._digest_unless_edited(files, reader)
        return status, outcome._replace(files=files, inputs=inputs, cached=bool(self._seal()) and not has_missed)

    def run_for_ccache(self, arguments: Sequence[str]) -> int:
        """Compiles on a miss, and gives ccache the dependency file that it should store and hash."""
        prefix, environ = below_ccache(self.environ)
        command = CompileCommand.parse(self.command.family, arguments, self.command.directory)
        status, outcome = self._run_compiler(Caches(tuple(prefix)), command, environ, tunes=True)
        if outcome:
            (self.scratch / "outcome").write_text(json.dumps(outcome), encoding="ascii")
            files, reader = outcome.files, InputReader()
            # An entry that cannot see the macros then survives a change of them.
            if not reader.macro_names(self.command, files):
                files = without_macros_header(files)
            seal = self._digest_unless_edited(files, reader) or "edited"
            Depfile(files, [_SEAL + seal]).write(self._depfile, "object")
        return status

    def _run_compiler(
        self, caches: Caches, command: CompileCommand, environ: Mapping[str, str], *, tunes: bool
    ) -> tuple[int, Outcome | None]:
        untuned = ""
        tuning_file = self.workspace.tuning_file(Path(self.command.source or ""))
        if tunes and command.family == "nvcc" and tuning_file.exists():
            outcome = self._run_tuned(caches, command, environ, tuning_file)
            if not outcome.untuned:
                return 0, outcome
            untuned = outcome.untuned
        status, files = self._compile(caches, command, environ)
        return (status, None) if status else (0, Outcome(files or self._ask_for_files(command), untuned=untuned))

    def _run_tuned(
        self, caches: Caches, command: CompileCommand, environ: Mapping[str, str], tuning_file: Path
    ) -> Outcome:
        """The outcome says `untuned` if the source must still be compiled in the ordinary way."""
        from archbuild.wrapper.tuning import Examiner, read_offers

        offers, reason = read_offers(tuning_file)
        if not offers:
            return Outcome([], untuned=reason)
        if caches.sccache:
            # It takes nvcc's work apart into steps, and loses each run of ptxas after the first on one PTX file.
            return Outcome([], untuned="sccache cannot compile a command that shares runs of cicc")

        def ask(question: CompileCommand) -> str | None:
            # Only the number of threads is left in that variable, and with threads nvcc orders its steps differently.
            status, said = run(question.arguments, {**environ, NVCC_APPEND: ""}, capture=True)
            return None if status else said

        # ccache has put the real compiler in the place of a link to itself.
        given = self.command._replace(program=command.program).as_text()
        examiner = Examiner(given, command, environ, self._depfile, ask)
        offer, files, reason = examiner.choose(offers, Path(self.workspace.settings().root))
        if not offer:
            return Outcome([], untuned=reason)
        tuned = command.with_architectures(offer.shared_options)
        status, read = self._compile(caches, tuned.for_compile_cache() if caches.may_cache else tuned, environ)
        if status:
            return Outcome([], untuned="it did not compile with shared runs of cicc")
        if not set(map(os.path.realpath, read)) <= set(map(os.path.realpath, files)) or self._was_edited(files):
            return Outcome([], untuned="the compile read other text than was checked before it")
        return Outcome(_joined(read, files), shared=offer.in_words)

    def _compile(self, caches: Caches, command: CompileCommand, environ: Mapping[str, str]) -> tuple[int, list[str]]:
        # Under ccache the second process does this. sccache runs nvcc's steps itself, with files of its own.
        if not caches.ccache and not caches.sccache:
            self._step_times.unlink(missing_ok=True)
            environ = {**environ, **command.variables_for_compile(environ, self._step_times)}
        return self._run_for_files([*caches.launcher, *command.arguments], environ)

    def _run_for_files(
        self, arguments: Sequence[str], environ: Mapping[str, str], *, capture: bool = False
    ) -> tuple[int, list[str]]:
        """Runs a command that writes the scratch dependency file, and returns its status and the files that it read."""
        self._depfile.unlink(missing_ok=True)
        self._header_list.unlink(missing_ok=True)
        if self.command.family == "clang":
            # Each of clang's passes overwrites the dependency file, and the host's is last. To this list, each appends:
            # https://github.com/llvm/llvm-project/blob/main/clang/tools/driver/driver.cpp
            environ = {**environ, "CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": str(self._header_list.absolute())}
        status, _ = run(arguments, environ, capture=capture)
        files = Depfile.read(self._depfile).files if self._depfile.exists() else []
        if files and self._header_list.exists():
            files = _joined(files, os.fsdecode(self._header_list.read_bytes()).replace("\\\\", "\\").splitlines())
        return status, files

    def _ask_for_files(self, command: CompileCommand) -> list[str]:
        """Has the compiler list its inputs by preprocessing, where a cache has not passed that list on."""
        listing = command.listing_dependencies(str(self._depfile))
        return self._run_for_files(listing.arguments, self.environ, capture=True)[1]

    def _seal(self) -> str:
        """The digest that came with ccache's answer, if there was one."""
        rules = Depfile.read(self._depfile).empty_rules if self._depfile.exists() else []
        return next((name.removeprefix(_SEAL) for name in rules if name.startswith(_SEAL)), "")

    def _digest_unless_edited(self, files: Sequence[str], reader: InputReader) -> str:
        result = reader.digest(self.command, files, self.environ)
        return "" if self._was_edited(files) or not files else result

    def _was_edited(self, files: Sequence[str]) -> bool:
        """Whether a file has changed since the compile began, so that the compiler may have read either version."""
        start = (self.scratch / _COMMAND_FILE).stat().st_mtime_ns
        for path in files:
            with suppress(OSError):
                if start < os.stat(path).st_mtime_ns <= time.time_ns():
                    return True
        return False

    @property
    def _depfile(self) -> Path:
        return self.scratch / "dependencies"

    @property
    def _step_times(self) -> Path:
        return self.scratch / "steps.csv"

    @property
    def _header_list(self) -> Path:
        return self.scratch / "headers"


def command_in_progress(scratch: Path) -> tuple[CompileCommand, float]:
    """The command of the compile that has this scratch directory, and the time at which it started."""
    path = scratch / _COMMAND_FILE
    family, arguments = json.loads(path.read_bytes())
    return CompileCommand.parse(family, arguments, Path.cwd()), path.stat().st_mtime


def _joined(files: Sequence[str], more: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*files, *more]))
