"""Checks a tuning record against a real command and the files that it reads. `tune` makes its records the same way.

Both answers come from nvcc itself: its dry run shows every option that reaches a step, even one that a script adds, and
its preprocessor lists the files.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.commands import CompileCommand, arguments_of_steps
from archbuild.compilers.flags import options_without_paths, without_options_holding
from archbuild.digests import fingerprint
from archbuild.wording import series
from archbuild.wrapper.inputs import Depfile, InputReader

_DIGITS = 12


class Offer(NamedTuple):
    """A tuning record, as it applies to the images that a plan gives its source."""

    ordinary_options: Sequence[str]
    """The plan's architecture options."""
    shared_options: Sequence[str]
    """What takes their place if the record holds."""
    in_words: str
    listing_options: Sequence[str]
    """Those of a few architectures whose passes, between them, read every file."""
    project_files: Mapping[str, str]
    options: Sequence[str]
    unread_macros: Sequence[str]
    steps: str
    inputs: str
    """The last five are the record's own."""


class Choice(NamedTuple):
    """The offer that holds and the files that it rests on, or else why none holds."""

    offer: Offer | None = None
    files: Sequence[str] = ()
    reason: str = ""
    """A clause that can follow "since"."""


def read_offers(path: Path) -> tuple[list[Offer], str]:
    """A source's offers. If it has none, the text says why its records were ruled out."""
    document = json.loads(path.read_bytes())
    return [Offer(**fields) for fields in document["offers"]], document["reason"]


def changed_file(project_files: Mapping[str, str], root: Path, reader: InputReader) -> str:
    """Why a record is stale, if one of the project's own files shows that. It takes no compiler."""
    for name, expected in project_files.items():
        if file_digest(root / name, reader) != expected:
            return f"{name} has changed"
    return ""


def file_digest(path: Path, reader: InputReader) -> str:
    return reader.content_digest(path)[:_DIGITS]


def described_options(command: CompileCommand, unread_macros: Collection[str] = ()) -> list[str]:
    """The options that could change a source's code, as a record shows them. They serve messages alone."""
    options = options_without_paths(command.code_options(unread_macros), "cuda")
    return list(without_options_holding("archbuild_", options, "cuda"))


class Examiner(NamedTuple):
    """Asks nvcc about one source's command."""

    command: CompileCommand
    """As the build tool gave it."""
    listed_command: CompileCommand
    """As it will be run, which under a compile cache is with other paths."""
    environ: Mapping[str, str]
    depfile: Path
    """A scratch file."""
    ask: Callable[[CompileCommand], str | None]
    """Runs a command, and returns what it wrote to stderr, or None if it failed."""

    def choose(self, offers: Sequence[Offer], root: Path) -> Choice:
        """Takes the cheapest test first, so that a stale record costs little."""
        reader = InputReader()
        reasons = []
        for offer in reversed(offers):
            reason = self._other_images(offer) or changed_file(offer.project_files, root, reader)
            reason = reason or self._other_steps(offer)
            if not reason:
                files = self.files(offer.listing_options)
                if files and self.inputs(files) == offer.inputs:
                    return Choice(offer, files)
                reason = "it reads other headers, or sees other macros of archbuild's, than when it was tuned"
            reasons.append(reason)
        return Choice(reason=reasons[0])

    def steps(self, architecture_options: Sequence[str], unread_macros: Collection[str]) -> str:
        """A digest of the arguments of every step. Empty if nvcc does not tell."""
        dry_run = self.ask(self.command.with_architectures(architecture_options[:1]).listing_steps(unread_macros))
        arguments = arguments_of_steps(dry_run or "")
        # The dry run shows what nvcc's own options files hold, but not those of the tools that it starts.
        unseen = InputReader().digests_of_files_in_options(self.command.expanded())
        return fingerprint([*arguments, *unseen]) if arguments else ""

    def files(self, architecture_options: Sequence[str]) -> list[str]:
        """The files that the host's pass and those of these architectures read. None if they cannot be listed."""
        command = self.listed_command.with_architectures(architecture_options)
        for quickly in (True, False):
            self.depfile.unlink(missing_ok=True)
            if self.ask(command.listing_dependencies(str(self.depfile), quickly=quickly)) is not None:
                return Depfile.read(self.depfile).files if self.depfile.exists() else []
        return []

    def inputs(self, files: Sequence[str]) -> str:
        return InputReader().digest(self.listed_command, files, self.environ)[:_DIGITS]

    def _other_images(self, offer: Offer) -> str:
        """CMake drops an option that is repeated, and a project may add its own."""
        is_as_planned = sorted(self.command.architecture_options) == sorted(offer.ordinary_options)
        return "" if is_as_planned else "its command has architecture options that are not the plan's"

    def _other_steps(self, offer: Offer) -> str:
        if offer.steps and self.steps(offer.listing_options, offer.unread_macros) == offer.steps:
            return ""
        now = described_options(self.command, offer.unread_macros)
        changes = [f"{option} is new" for option in now if option not in offer.options]
        changes += [f"{option} is gone" for option in offer.options if option not in now]
        if changes:
            return f"the options have changed ({series(changes, limit=3)})"
        return "nvcc's steps have changed, as with another host compiler, build of nvcc or level of optimisation"
