"""A link as the audit is given it, and what the audit answers. An install needs these without the audit itself."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from archbuild.audit.promises import Promises
from archbuild.errors import ArchbuildError
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.manifest import FatbinRecord
from archbuild.wording import agree, some_files


@dataclass(frozen=True)
class Link:
    """A binary that has just been linked, as its build system describes it."""

    binary: Path
    gpu_objects: Mapping[Path, str]
    """The objects of planned GPU sources, each with its source's name."""
    other_objects: Sequence[Path] = ()
    must_hold: Collection[str] = ()
    """The sources whose code can ship through no other binary."""
    not_compiled: Sequence[str] = ()
    """Planned sources that a condition of the build system's has left out, though a macro says that they are built."""
    not_identified: Sequence[str] = ()
    """Planned sources whose objects could not be told from the others."""
    unmanaged: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """By CMake target, the GPU objects that were compiled without archbuild."""
    left_out: Collection[str] = ()
    """The names of its own sources that got no image."""
    library_dirs: Sequence[str] = ()


class Loss(NamedTuple):
    """Code that a binary should have brought to the wheel, and does not."""

    fatbins: Sequence[FatbinRecord]
    reason: str
    """A clause that can follow "since"."""
    fix: str

    @classmethod
    def of_sources(cls, sources: Iterable[str], reason: str, fix: str) -> "Loss":
        return cls(list(map(FatbinRecord.unseen, sources)), reason, fix)

    def report(self) -> Iterator[Diagnostic]:
        if sources := tuple(dict.fromkeys(name for fatbin in self.fatbins for name in fatbin.sources)):
            summary = f"The code of {some_files(sources)} is not shipped, since {self.reason}."
            whose = agree(len(sources), "its", "their")
            cost = f"The plan, and any macro and `runs_on` of {whose} group, say that it is."
            yield Diagnostic("not-shipped", "warning", summary, sources, cost=cost, fix=self.fix)


@dataclass(frozen=True)
class LinkResult:
    """What one binary was found to hold."""

    fatbins: Sequence[FatbinRecord] = ()
    losses: Sequence[Loss] = ()
    hollow: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By source, the images in which it is hollow."""
    unchecked: Mapping[str, str] = field(default_factory=dict)
    """By source, why its code could not be checked."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """By source, the runs of cicc that its compile shared."""
    findings: Sequence[Diagnostic] = ()

    @classmethod
    def of_unchecked(cls, promises: Promises, sources: Iterable[str], reason: str) -> "LinkResult":
        """For a binary that the audit cannot be given."""
        unchecked = dict.fromkeys(sources, reason)
        return cls(unchecked=unchecked, findings=promises.graded(explain_unchecked(unchecked)))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "LinkResult":
        """The reverse of `dataclasses.asdict`, after a trip through JSON."""

        def with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

        def fatbins(items: Sequence[Any]) -> list[FatbinRecord]:
            return [FatbinRecord(**with_tuples(item)) for item in items]

        losses = [Loss(fatbins(items), reason, fix) for items, reason, fix in fields["losses"]]
        findings = [Diagnostic(**with_tuples(item)) for item in fields["findings"]]
        return cls(**{**fields, "fatbins": fatbins(fields["fatbins"]), "losses": losses, "findings": findings})


@contextmanager
def removing_on_error(binaries: Iterable[Path]) -> Iterator[None]:
    """A binary that fails the audit is removed, so that nothing ships or loads it, and the next build links again."""
    try:
        yield
    except ArchbuildError:
        for binary in binaries:
            binary.unlink(missing_ok=True)
        raise


def by_reason(reasons: Mapping[str, str]) -> Iterable[tuple[str, tuple[str, ...]]]:
    """Turns each source's reason, if it has one, into each reason's sources."""
    names = defaultdict(list)
    for name, reason in reasons.items():
        if reason:
            names[reason].append(name)
    return [(reason, tuple(sources)) for reason, sources in names.items()]


def explain_unchecked(reasons: Mapping[str, str]) -> Iterator[Diagnostic]:
    for reason, names in by_reason(reasons):
        yield Diagnostic(
            "unchecked",
            "warning",
            f"The code of {some_files(names)} could not be checked, since {reason}.",
            names,
            cost="It may lack a planned image, or be missing altogether.",
            fix="Look at the binary with `archbuild inspect`, and if it is right, add this code to `allow`.",
        )
