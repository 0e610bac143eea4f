"""Finds the cure for a shortfall by planning again with other toolkits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from archbuild.hardware.images import Image
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.model.project import Recipe
from archbuild.model.toolkit import Toolkit
from archbuild.planning.base import Base, Outcome, resolve_base
from archbuild.planning.selection import minimum_release, select
from archbuild.wording import series


class Adviser:
    def __init__(self, base: Base, installed: tuple[Toolkit, ...]) -> None:
        self._base = base
        self.installed = installed
        self._bases = {base.toolkit: base}
        self._selections: dict[tuple[Recipe, Toolkit], frozenset[Image]] = {}

    def images(self, recipe: Recipe, toolkit: Toolkit) -> frozenset[Image]:
        """What the recipe would get from the same list with this toolkit."""
        if (recipe, toolkit) not in self._selections:
            self._selections[recipe, toolkit] = select(recipe, self._base_with(toolkit))
        return self._selections[recipe, toolkit]

    def newer_toolkits(self, recipe: Recipe) -> Iterator[Toolkit]:
        """Oldest first. Releases that the data lacks are taken to emit what the newest known toolkit does."""
        toolkit = newest = self._base.toolkit
        for release in CUDA_RELEASES if toolkit.platform == "cuda" else ():
            if release > toolkit.release:
                yield (newest := Toolkit.from_data(release))
        if newest.release < (minimum := minimum_release(recipe, toolkit)):
            yield replace(newest, version=minimum, compiler=None)

    def installed_cure(self, able: Iterable[Toolkit]) -> str:
        """A sentence, after a space, that names the one of these toolkits that loses fewest targets; or nothing."""
        best = min(able, key=lambda toolkit: len(self._losses(toolkit)), default=None)
        if not best:
            return ""
        losses = self._losses(best)
        catch = f", though it cannot emit {series(losses)}" if losses else ""
        return f" {best} is installed at {best.root}{catch}: {self._how_to_choose(best)}."

    def _base_with(self, toolkit: Toolkit) -> Base:
        if toolkit not in self._bases:
            self._bases[toolkit] = resolve_base(self._base.targets, toolkit)
        return self._bases[toolkit]

    def _losses(self, other: Toolkit) -> list[str]:
        changes = (c for c in self._base_with(other).changes if c.outcome in (Outcome.DROPPED, Outcome.JIT))
        return [str(change.target) for change in changes if self._base.toolkit.spelling(change.asked)]

    def _how_to_choose(self, other: Toolkit) -> str:
        origin = self._base.toolkit.origin
        compiler_variable, home_variable = (
            ("CUDACXX", "CUDA_HOME") if other.platform == "cuda" else ("HIPCXX", "ROCM_PATH")
        )
        if origin == "--toolkit":
            return "pass that folder to --toolkit to use it"
        # CMake reads no home variable, and the compiler variable outranks one.
        if origin in ("CMake", compiler_variable):
            return f"set {compiler_variable}={other.compiler} to use it, in a fresh build folder"
        return f"set {home_variable} to use it"
