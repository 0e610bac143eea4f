"""What archbuild has to say, be it about a plan, a source's code, a machine or a wheel."""

from collections.abc import Container, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, get_args

from archbuild.wording import lines

Level = Literal["error", "warning", "note"]
"""The gravest comes first."""

PlanCode = Literal[
    "compression",
    "driver-too-old",
    "family-hides-code",
    "generic-target",
    "intended-jit",
    "jit-fallback",
    "kernel-not-built",
    "local-gpu-uncovered",
    "mixed-device-link",
    "mixed-toolkit",
    "older-sass",
    "ptx-replaced",
    "spirv-translator-missing",
    "stray-arch-flag",
    "suffix-replaced",
    "target-dropped",
    "targets-guessed",
    "toolkit-too-old",
    "unknown-declaration",
    "unknown-gpu",
    "unmatched-sources",
]
CheckCode = Literal["missing-need", "hollow-kernel", "dark-code", "shared-stub", "unused-need", "redundant-image"]
# The reports of `doctor` and `verify` give messages without codes, so these names are not public.
DoctorCode = Literal["unusable-compiler", "cannot-plan", "gpu-out-of-reach"]
VerifyCode = Literal["no-gpu-code", "no-manifest", "not-as-planned", "gpu-not-served", "other-code", "passed-over"]

PLAN_CODES: tuple[str, ...] = get_args(PlanCode)
"""The codes that a project can name in `allow`."""


@dataclass(frozen=True)
class Diagnostic:
    """One thing that a user should know: what happened, what it costs and what to do."""

    code: PlanCode | CheckCode | DoctorCode | VerifyCode
    level: Level
    summary: str
    sources: tuple[str, ...] = ()
    """The files that it concerns; empty when it concerns the whole build."""
    _: KW_ONLY
    cost: str = ""
    cure: str = ""

    @property
    def message(self) -> str:
        """The summary, the cost and the cure, a line each."""
        return lines(self.summary, self.cost, self.cure)

    def concerns(self, names: Container[str]) -> bool:
        """Whether it is about any of these files, or about the whole build."""
        return not self.sources or any(name in names for name in self.sources)

    def to_json(self) -> dict[str, str]:
        return {"code": self.code, "level": self.level, "message": self.message}

    def __str__(self) -> str:
        return f"{self.level}[{self.code}]: " + self.message.replace("\n", "\n  ")


def graded(diagnostics: Iterable[Diagnostic], allow: Container[str] = ()) -> tuple[Diagnostic, ...]:
    """Lowers the allowed warnings to notes, drops repeats, and puts the gravest first."""
    unique: dict[Diagnostic, None] = {}
    for diagnostic in diagnostics:
        if diagnostic.level == "warning" and diagnostic.code in allow:
            diagnostic = replace(diagnostic, level="note")
        unique[diagnostic] = None
    levels = get_args(Level)
    return tuple(sorted(unique, key=lambda diagnostic: levels.index(diagnostic.level)))
