"""What archbuild has to say, be it about a plan, a source's code, a machine or a wheel."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, NamedTuple, Protocol, get_args

from archbuild.wording import lines, printable, printable_lines, series

Level = Literal["error", "warning", "note"]
"""The gravest comes first."""

PlanCode = Literal[
    "compression",
    "declaration-not-applied",
    "doubtful-target",
    "driver-too-old",
    "family-hides-code",
    "generic-target",
    "impossible-needs",
    "intended-jit",
    "jit-fallback",
    "kernel-not-built",
    "local-gpu-uncovered",
    "mixed-device-link",
    "mixed-toolkit",
    "name-collision",
    "older-sass",
    "ptx-replaced",
    "spirv-translator-missing",
    "stray-arch-flag",
    "suffix-replaced",
    "target-dropped",
    "targets-guessed",
    "targets-overridden",
    "toolkit-too-old",
    "tuning-stale",
    "unknown-declaration",
    "unknown-gpu",
    "unmatched-sources",
]
AuditCode = Literal[
    "cache-bypassed",
    "dark-code",
    "dropped-but-called",
    "hollow-kernel",
    "kernels-not-judged",
    "missing-kernel",
    "not-shipped",
    "shared-arch-list",
    "shared-stub",
    "smaller-block",
    "unchecked",
    "undefined-symbol",
    "unmanaged-project",
    "unmanaged-target",
]
CheckCode = Literal["missing-need", "hollow-kernel", "dark-code", "shared-arch-list", "unused-need", "redundant-image"]
# `doctor` gives these messages without their codes, so the names are not public.
DoctorCode = Literal["unusable-compiler", "cannot-plan", "gpu-out-of-reach"]
VerifyFailure = Literal[
    "damaged",
    "driver-too-old",
    "gpu-not-served",
    "hollow-kernel",
    "jit-only",
    "missing-image",
    "missing-ptx",
    "no-gpu-code",
    "no-manifest",
    "not-as-planned",
    "not-shipped",
    "too-large",
    "unchecked",
    "wrong-cpu",
]
VerifyNote = Literal["condition", "other-code", "skipped", "unused-waiver"]
Code = PlanCode | AuditCode | CheckCode | DoctorCode | VerifyFailure | VerifyNote

PLAN_CODES: tuple[str, ...] = get_args(PlanCode)
AUDIT_CODES: tuple[str, ...] = get_args(AuditCode)
FINDING_CODES = tuple(dict.fromkeys((*AUDIT_CODES, *get_args(CheckCode))))
"""What is found in compiled code. `allow` waives these even as errors, since a project may know better."""
PUBLIC_CODES = (*PLAN_CODES, *FINDING_CODES)
"""The codes that a project can name in `allow`."""
VERIFY_FAILURES: tuple[str, ...] = get_args(VerifyFailure)
"""The codes that `verify --allow` takes."""


@dataclass(frozen=True)
class Diagnostic:
    """One thing that a user should know: what happened, what it costs and what to do."""

    code: Code
    level: Level
    summary: str
    sources: tuple[str, ...] = ()
    """The files that it concerns; empty when it concerns the whole build."""
    _: KW_ONLY
    cost: str = ""
    fix: str = ""

    @property
    def message(self) -> str:
        """The summary, the cost and the fix, a line each."""
        text = lines(self.summary, self.cost, self.fix)
        # A line break in a file's name is none of the message's own.
        for name in self.sources:
            if "\n" in name:
                text = text.replace(name, printable(name))
        return printable_lines(text)

    def concerns(self, names: Container[str]) -> bool:
        """Whether it is about any of these files, or about the whole build."""
        return not self.sources or any(name in names for name in self.sources)

    def to_json(self) -> dict[str, str]:
        return {"code": self.code, "level": self.level, "message": self.message}

    def __str__(self) -> str:
        return f"{self.level}[{self.code}]: " + self.message.replace("\n", "\n  ")


class _Source(Protocol):
    """A source as a plan or a manifest holds it."""

    @property
    def allow(self) -> frozenset[str]: ...


def allowed_by_source(sources: Mapping[str, _Source]) -> dict[str, frozenset[str]]:
    """The codes that each source's groups allow, by the source's name."""
    return {name: source.allow for name, source in sources.items() if source.allow}


def waived(
    diagnostics: Iterable[Diagnostic], allow: Container[str], by_source: Mapping[str, Container[str]] | None = None
) -> Iterator[Diagnostic]:
    """Lowers to notes the warnings and findings whose codes are in `allow`, or are allowed for all of their sources."""
    for diagnostic in diagnostics:
        code = diagnostic.code
        for_each = [code in (by_source or {}).get(name, ()) for name in diagnostic.sources]
        is_allowed = code in allow or (bool(for_each) and all(for_each))
        can_be_waived = diagnostic.level == "warning" or code in FINDING_CODES
        yield replace(diagnostic, level="note") if is_allowed and can_be_waived else diagnostic


def graded(
    diagnostics: Iterable[Diagnostic], allow: Container[str] = (), by_source: Mapping[str, Container[str]] | None = None
) -> tuple[Diagnostic, ...]:
    """Waives what is allowed, drops repeats, and puts the gravest first."""
    unique = dict.fromkeys(waived(diagnostics, allow, by_source))
    levels = get_args(Level)
    return tuple(sorted(unique, key=lambda diagnostic: levels.index(diagnostic.level)))


class Strictness(NamedTuple):
    """Which warnings stop a build. It is plain data, so that one process can leave it for another."""

    strict: bool = False
    deny: Sequence[str] = ()
    deny_by_source: Mapping[str, Sequence[str]] = {}
    """The codes that each source's groups deny."""

    def denies(self, diagnostic: Diagnostic) -> bool:
        """A warning about the whole build concerns every group."""
        names = diagnostic.sources or self.deny_by_source
        return any(diagnostic.code in codes for codes in (self.deny, *(self.deny_by_source.get(n, ()) for n in names)))


def why_fatal(diagnostics: Sequence[Diagnostic], strictness: Strictness) -> str:
    """The message with which a build must stop for these diagnostics. Empty if it may go on."""
    if errors := dict.fromkeys(found.code for found in diagnostics if found.level == "error"):
        return f"Stopping because of {series(errors)}."
    warnings = [found for found in diagnostics if found.level == "warning"]
    if strictness.strict and warnings:
        fix = "Fix them, or accept one by adding its code to `allow` in [tool.archbuild]."
        return lines(f"Strict mode makes warnings fatal: {series(dict.fromkeys(each.code for each in warnings))}.", fix)
    if denied := dict.fromkeys(found.code for found in warnings if strictness.denies(found)):
        return f"Stopping because of {series(denied)}, which `deny` in pyproject.toml makes fatal."
    return ""
