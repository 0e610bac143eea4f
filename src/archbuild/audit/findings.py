"""What `verify` finds, one GPU and one file at a time: how findings are accepted, and how they are grouped."""

import glob
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple, get_args

from archbuild.audit.packages import stable_path
from archbuild.binaries.contents import Fatbin
from archbuild.binaries.mangling import is_cubs_empty_kernel, kernel_label, plain_name, portable
from archbuild.errors import ArchbuildError
from archbuild.model.diagnostic import VERIFY_FAILURES, Code, Diagnostic, Level
from archbuild.near_misses import suggestion
from archbuild.wording import agree, printable, series, tallied

_MOST_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """A failure if its level is "error"."""

    code: Code
    level: Level
    template: str
    """A sentence for `str.format`, which may have the fields `gpus`, `items` and `are`."""
    _: KW_ONLY
    binary: str = ""
    gpu: str = ""
    item: str = ""
    """The source or the fatbin that it concerns."""
    fatbin: Fatbin | None = field(default=None, compare=False)
    sources: tuple[str, ...] = ()
    """Their names in the manifest, for the project's own code."""
    detail: str = ""
    """More about the item, which is shown unless there are several."""
    fix: str = ""
    accepted_by: str = ""

    @classmethod
    def saying(cls, code: Code, level: Level, text: str, binary: str = "", sources: Sequence[str] = ()) -> "Finding":
        template = text.replace("{", "{{").replace("}", "}}")
        return cls(code, level, template, binary=binary, sources=tuple(sources))

    @classmethod
    def of(cls, diagnostic: Diagnostic) -> "Finding":
        text = " ".join(diagnostic.message.split("\n"))
        return cls.saying(diagnostic.code, diagnostic.level, text, sources=diagnostic.sources)

    def with_text(self, template: str, detail: str) -> "Finding":
        return replace(self, template=template, detail=detail)

    @property
    def fails(self) -> bool:
        return self.level == "error"

    @property
    def kernels(self) -> list[str]:
        symbols = self.fatbin.code.symbols if self.fatbin else ()
        return [symbol for symbol in symbols if not is_cubs_empty_kernel(symbol)]


class Waiver(NamedTuple):
    """One `--allow`."""

    code: str
    pattern: str = ""

    @classmethod
    def parse(cls, text: str) -> "Waiver":
        code, colon, pattern = text.strip().partition(":")
        if code not in VERIFY_FAILURES:
            fix = suggestion(code, VERIFY_FAILURES, f"The codes are {series(VERIFY_FAILURES)}.")
            raise ArchbuildError(f"--allow: '{code}' is no code with which `verify` fails.\n{fix}")
        if colon and not pattern:
            raise ArchbuildError(f"--allow: '{text}' has no pattern.\nAdd one, or take the colon out to accept all.")
        return cls(code, pattern)

    def accepts(self, finding: Finding) -> bool:
        """A pattern must match the binary, the file, or each of the file's kernels."""
        if finding.code != self.code:
            return False
        names = [finding.binary, stable_path(finding.binary), finding.item, *finding.sources]
        if not self.pattern or self._matches_any(names):
            return True
        kernels = finding.kernels
        return bool(kernels) and all(
            self._matches_any([each, plain_name(each), kernel_label(each)]) for each in kernels
        )

    def _matches_any(self, names: Iterable[str]) -> bool:
        return any(fnmatchcase(name, self.pattern) for name in names if name)

    def __str__(self) -> str:
        return "--allow " + shlex.quote(f"{self.code}:{self.pattern}" if self.pattern else self.code)


def accepting(findings: Iterable[Finding], waivers: Sequence[Waiver], known: Iterable[Finding]) -> Iterator[Finding]:
    """Lowers to notes the failures that a waiver names, and those that are among the `known` ones of a baseline."""
    marks: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for old in known:
        if old.fails:
            marks[_kind(old)].update(_marks(old))
    for finding in findings:
        reasons = [str(waiver) for waiver in waivers if finding.fails and waiver.accepts(finding)]
        if finding.fails and not marks[_kind(finding)].isdisjoint(_marks(finding)):
            reasons.append("the baseline")
        yield replace(finding, level="note", accepted_by=reasons[0]) if reasons else finding


def _kind(finding: Finding) -> tuple[str, ...]:
    return finding.code, stable_path(finding.binary), finding.gpu, "" if finding.item else finding.template


def _marks(finding: Finding) -> list[str]:
    """What a file is known again by. A label that is made from a template's name would fit other files too."""
    kernels = list(map(portable, finding.kernels))
    is_named = finding.sources or (finding.fatbin and finding.fatbin.source)
    return [finding.item, *kernels] if is_named or not kernels else kernels


def waivers_for(findings: Iterable[Finding]) -> list[Waiver]:
    """Few and narrow ones that would accept these failures."""
    by_code = defaultdict(list)
    for finding in findings:
        if finding.fails:
            by_code[finding.code].append(finding)
    waivers = []
    for code, group in by_code.items():
        by_source = {each.sources[0] if each.sources else stable_path(each.binary) for each in group}
        by_binary = {stable_path(each.binary) for each in group}
        # A name that had to be escaped for the terminal could not be pasted.
        fit = (names for names in (by_source, by_binary) if all(name and name.isprintable() for name in names))
        names = next((names for names in fit if len(names) <= _MOST_NAMED), {""})
        waivers += [Waiver(code, glob.escape(name)) for name in sorted(names)]
    return waivers


class Group(NamedTuple):
    """Findings that one sentence can state."""

    first: Finding
    gpus: list[str]
    items: list[str]

    def message(self, *, in_full: bool = False) -> str:
        finding = self.first
        items = tallied(self.items, limit=None if in_full else _MOST_NAMED)
        text = finding.template.format(gpus=series(self.gpus), items=items, are=agree(len(self.items), "is", "are"))
        parts = [f"{finding.binary}:" if finding.binary and not finding.sources else "", text]
        if finding.accepted_by:
            parts.append(f"Accepted by {finding.accepted_by}.")
        else:
            parts += [finding.detail if len(self.items) < 2 else "", finding.fix]
        return printable(" ".join(filter(None, parts)))


def grouped(findings: Iterable[Finding]) -> list[Group]:
    """A group for each kind of finding in each binary, and for each set of GPUs that share it. Failures come first."""
    kinds: dict[Hashable, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for each in findings:
        kind = (each.code, each.level, each.template, each.binary, bool(each.sources), each.accepted_by)
        kinds[kind][each.gpu].append(each)
    groups: list[Group] = []
    for by_gpu in kinds.values():
        by_items: dict[tuple[str, ...], Group] = {}
        for gpu, same in by_gpu.items():
            # Several fatbins may have one label.
            items = [item for item, _ in dict.fromkeys((each.item, id(each.fatbin)) for each in same) if item]
            by_items.setdefault(tuple(items), Group(same[0], [], items)).gpus.extend(filter(None, [gpu]))
        groups += by_items.values()
    return sorted(groups, key=lambda group: get_args(Level).index(group.first.level))
