"""The files that a plan leaves out, and what they would have defined."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from archbuild.audit.definitions import Definitions, definitions_in
from archbuild.config.includes import IncludeFinder, text_or_nothing
from archbuild.model.plan import Plan
from archbuild.model.project import Project


@dataclass(frozen=True)
class LeftOut:
    """A file that got no image, and so was not compiled."""

    name: str
    path: str
    macros: Sequence[str]
    """Those of its groups, which are not defined."""
    headers: Sequence[str]
    """The project's files that it includes."""

    @cached_property
    def definitions(self) -> Definitions:
        return definitions_in(text_or_nothing(self.path), list(map(text_or_nothing, self.headers)))

    @cached_property
    def included_definitions(self) -> list[Definitions]:
        """A file may consist of a macro's value and an #include of all the rest."""
        return [definitions_in(text_or_nothing(path), []) for path in self.headers]


def files_left_out(plan: Plan, project: Project, finder: IncludeFinder) -> list[LeftOut]:
    left_out = []
    for source in project.sources:
        if not plan.sources[source.name].built:
            macros = [group.own_macro for group in source.groups]
            headers = [path for path in finder.closure(str(source.path)) if path != str(source.path)]
            left_out.append(LeftOut(source.name, str(source.path), macros, headers))
    return left_out
