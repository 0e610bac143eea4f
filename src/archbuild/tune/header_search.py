"""Searches for the lightest headers that can replace a project's umbrella headers, in every file that they reach."""

import os
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from archbuild.analysis.umbrellas import candidates_for, is_vendored, umbrella_names
from archbuild.files import relative, text_or_nothing
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES
from archbuild.pipeline import Resolved
from archbuild.sources.globs import Glob
from archbuild.tune.edits import Editor, Edits, Site
from archbuild.tune.header_proof import HeaderProof, Objection
from archbuild.tune.offers import Candidates
from archbuild.tune.trials import Failed, Trials, TrialSource
from archbuild.wording import some_files

_MOST_OBJECTIONS = 16
"""Of one source. The combinations for several umbrellas are many, and each costs a compile."""


@dataclass(frozen=True)
class LighterHeaders:
    """The result of a search."""

    edits: Edits = field(default_factory=dict)
    kept: Mapping[Site, str] = field(default_factory=dict)
    """The umbrellas that stay, each with the reason as a clause."""
    seconds: Sequence[tuple[str, float, float]] = ()
    """Each source that an edit reaches, with what its compile takes before and after."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """By GPU source that cannot be preprocessed, what the compiler said."""


def names_an_umbrella(resolved: Resolved) -> bool:
    """Spares most projects the search. The preprocessor then says which of these lines count."""
    include = re.compile(rf"include\s*[<\"](?:{'|'.join(map(re.escape, umbrella_names()))})")
    return any(include.search(text_or_nothing(str(path))) for path in Candidates(resolved).code_files)


class HeaderSearch:
    """Starts with the lightest set at each site. When a source objects, its most local site takes its next set."""

    def __init__(self, resolved: Resolved, sources: Sequence[TrialSource], trials: Trials, editor: Editor) -> None:
        """`sources` are all that the build compiles, C++ files too."""
        self._resolved = resolved
        self._sources = list({source.key: source for source in sources}.values())
        self._pool = trials.pool
        self._editor = editor
        self._proof = HeaderProof(trials, editor)
        self._failures: dict[str, str] = {}
        self._readers: dict[Site, list[TrialSource]] = defaultdict(list)
        self._untried: dict[Site, list[tuple[str, ...]]] = {}
        """The first is the one on trial. With none left, the umbrella stays."""
        self._candidates: dict[Site, list[tuple[str, ...]]] = {}
        self._reasons: dict[Site, str] = {}
        self._objections: Counter[str] = Counter()

    def run(self, wanted: Sequence[str]) -> LighterHeaders:
        """Looks at the umbrellas that the GPU sources of these names reach."""
        self._find_sites(wanted)
        threads = self._pool.threads_for(len({each.key for site in self._untried for each in self._readers[site]}))
        # Each round starts with the cheapest check. What has passed before is not compiled again.
        while (
            self._any_objects(self._proof.check_macros)
            or self._drop_what_gains_nothing()
            or self._any_objects(self._proof.check_compiles)
            or self._any_objects(lambda source, edits: self._proof.check_code(source, edits, threads))
        ):
            pass
        edits = self._edits()
        seconds = [(source.name, *self._proof.seconds[source.key]) for source in self._reached_by(edits)]
        kept = {site: reason for site, reason in sorted(self._reasons.items()) if site not in edits}
        return LighterHeaders(
            edits, kept, seconds, {name: self._failures[name] for name in self._failures.keys() & wanted}
        )

    def _find_sites(self, wanted: Sequence[str]) -> None:
        def sites_of(source: TrialSource) -> list[Site]:
            try:
                return list(self._proof.survey(source, {}).sites)
            except Failed as failure:
                self._failures[source.name] = str(failure)
                return []

        on_gpu = [source for source in self._sources if source.name in wanted]
        sites = {site for found in self._pool.map(sites_of, on_gpu) for site in found}
        files = {site.file for site in sites}
        # A file counts as an includer even if a condition keeps it from the line in question.
        others = self._sources if files.difference(wanted) else on_gpu
        self._pool.map(sites_of, others)
        surveyed = [source for source in others if source.name not in self._failures]
        for site in sites:
            self._readers[site] = [each for each in surveyed if site.file in self._proof.survey(each, {}).own_files]

        unproved = self._includers_outside({source.name for source in surveyed}, files)
        for site in sorted(sites, key=lambda site: (len(self._readers[site]), site)):
            self._reasons[site] = self._obstacle(site, unproved[site.file])
            if not self._reasons[site]:
                self._candidates[site] = list(self._sets_for(site))
                self._untried[site] = [*self._candidates[site]]
                self._reasons[site] = "the code names what no lighter set of headers has"

    def _includers_outside(self, compiled: set[str], files: set[str]) -> dict[str, list[str]]:
        """For each of some files, the sources that may include it and have no command to prove anything with."""
        root = self._editor.root
        includers = defaultdict(list)
        for name in self._resolved.tree.under().all:
            if name.endswith((*GPU_SUFFIXES, *HOST_SUFFIXES)) and name not in compiled:
                reached = {
                    relative(os.path.realpath(each), root) for each in self._resolved.includes.closure(str(root / name))
                }
                for file in files & reached:
                    includers[file].append(name)
        # A source that another includes is proved with that one.
        surveys = [self._proof.survey(each, {}) for each in self._sources if each.name in compiled]
        included = {name for survey in surveys for name in survey.own_files}
        return defaultdict(list, {file: sorted(set(names) - included) for file, names in includers.items()})

    def _obstacle(self, site: Site, unproved: Sequence[str]) -> str:
        root, path = self._editor.root, Path(site.file)
        is_submodule = any((root / directory / ".git").exists() for directory in path.parents[:-1])
        is_excluded = any(Glob(pattern).covers(site.file) for pattern in self._resolved.plan.settings.exclude)
        if is_submodule or is_excluded or is_vendored(site.file):
            return "the file is vendored"
        if site.file not in self._resolved.tree.under().all:
            return "the file is generated or installed"
        if not (root / path).stat().st_mode & 0o200:
            return "the file is read-only"
        if unproved:
            return f"the file is also included by {some_files(unproved)}, which this build cannot compile"
        return "" if self._editor.can_edit(site) else "the line is no plain #include"

    def _sets_for(self, site: Site) -> Iterator[tuple[str, ...]]:
        surveys = [self._proof.survey(source, {}) for source in self._readers[site]]
        code = "\n".join(map(self._proof.code_of, sorted({name for each in surveys for name in each.own_files})))
        return candidates_for(site.umbrella, code, {path for each in surveys for path in each.files})

    def _edits(self) -> dict[Site, tuple[str, ...]]:
        """A header that an earlier edit of the same file brings is not repeated."""
        edits = {}
        brought: dict[str, set[str]] = defaultdict(set)
        for site in sorted(filter(self._untried.get, self._untried)):
            edits[site] = tuple(header for header in self._untried[site][0] if header not in brought[site.file])
            brought[site.file].update(edits[site])
        return edits

    def _reached_by(self, edits: Edits) -> list[TrialSource]:
        keys = {source.key for site in edits for source in self._readers[site]}
        return [source for source in self._sources if source.key in keys]

    def _edits_for(self, source: TrialSource) -> dict[Site, tuple[str, ...]]:
        files = self._proof.survey(source, {}).own_files
        return {site: headers for site, headers in self._edits().items() if site.file in files}

    def _any_objects(self, check: Callable[[TrialSource, Edits], None]) -> bool:
        """Answers the first objection. That may change the edits for every source, so the others are not started."""
        has_failed = threading.Event()

        def objection_of(source: TrialSource) -> Objection | None:
            try:
                if not has_failed.is_set():
                    check(source, self._edits_for(source))
            except Objection as objection:
                has_failed.set()
                return objection
            return None

        sources = self._reached_by(self._edits())
        for source, objection in zip(sources, self._pool.map_by_job(objection_of, sources), strict=True):
            if objection:
                self._answer(source, objection)
                return True
        return False

    def _answer(self, source: TrialSource, objection: Objection) -> None:
        edited = self._edits_for(source)
        has_added = False
        for site, headers in objection.needed.items():
            current = self._untried[site][0]
            if new := sorted(headers.difference(current, umbrella_names())):
                self._untried[site][0] = (*current, *new)
                has_added = True
        if has_added:
            return
        self._objections[source.key] += 1
        most_local_first = [site for site in self._untried if site in edited]
        if self._objections[source.key] < _MOST_OBJECTIONS:
            self._advance(most_local_first[0], str(objection))
            return
        for site in most_local_first:
            self._untried[site], self._candidates[site], self._reasons[site] = [], [], str(objection)

    def _advance(self, site: Site, reason: str) -> None:
        """Like an odometer: the sites that are more local start again, since a heavier set here may let them pass."""
        del self._untried[site][0]
        self._reasons[site] = reason
        readers = {source.key for source in self._readers[site]}
        order = list(self._untried)
        for other in order[: order.index(site)]:
            if not readers.isdisjoint(source.key for source in self._readers[other]):
                self._untried[other] = [*self._candidates[other]]

    def _drop_what_gains_nothing(self) -> bool:
        """Another line may bring the umbrella in all the same, or all that it holds."""
        idle = [site for site in self._edits() if not any(self._gains(source, site) for source in self._readers[site])]
        for site in idle:
            self._untried[site], self._reasons[site] = [], "other headers bring in all that it does"
        return bool(idle)

    def _gains(self, source: TrialSource, site: Site) -> bool:
        edits = self._edits_for(source)
        dropped = self._proof.survey(source, {}).files - self._proof.survey(source, edits).files
        umbrellas = {path for path in dropped if path.endswith(tuple(f"/{each.umbrella}" for each in edits))}
        return dropped != umbrellas and any(path.endswith(f"/{site.umbrella}") for path in umbrellas)
