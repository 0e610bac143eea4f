"""Finds the fix for a shortfall by planning again with other toolkits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from archbuild.hardware.facts import Release
from archbuild.hardware.images import Image
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.model.build import Machine
from archbuild.model.project import Recipe
from archbuild.model.toolkit import ChosenBy, Toolkit, choosing_variables
from archbuild.planning.base import Base, Outcome, resolve_base
from archbuild.planning.selection import is_asked_for, is_meant_for, minimum_release, select
from archbuild.wording import series


def torch_catch(release: Release, torch_cuda: Release | None) -> str:
    """A sentence, after a space, for a fix that names a CUDA release which the project's torch would refuse."""
    if not torch_cuda or torch_cuda.major == release.major:
        return ""
    return f" That takes a torch for CUDA {release.major} too, since this one is for {torch_cuda} and would refuse it."


class Adviser:
    """Says what the build's list would give with any toolkit, and remembers its answers."""

    def __init__(self, base: Base, machine: Machine) -> None:
        self._base = base
        self.installed = machine.other_toolkits
        self._torch_cuda = machine.torch_cuda
        self._bases = {base.toolkit: base}
        self._selections: dict[tuple[Recipe, Toolkit], frozenset[Image]] = {}

    def images(self, recipe: Recipe, toolkit: Toolkit) -> frozenset[Image]:
        """What the recipe would get from the same list with this toolkit."""
        if (recipe, toolkit) not in self._selections:
            self._selections[recipe, toolkit] = select(recipe, self._base_with(toolkit))
        return self._selections[recipe, toolkit]

    def newer_would_build(self, recipe: Recipe) -> bool:
        """Whether a later release would give the recipe any image for the same list."""
        if any(self.images(recipe, newer) for newer in self.newer_toolkits(recipe)):
            return True
        # No data says what a later HIP emits, but a target that this one lacks is no fault of the list.
        base = self._base.for_recipe(recipe)
        lost = [gpu for gpu in base.dropped if gpu.platform == "hip" and gpu.known]
        return is_asked_for(recipe, base) and any(is_meant_for(gpu, recipe, base.toolkit) for gpu in lost)

    def newer_toolkits(self, recipe: Recipe) -> Iterator[Toolkit]:
        """Later releases than the build's, oldest first, up to the recipe's `min-toolkit` at least."""
        newest = self._base.toolkit
        for toolkit in self._releases_in_data():
            if toolkit.release > newest.release:
                newest = toolkit
                yield toolkit
        # A release that the data lacks is taken to emit what the newest known one does.
        minimum = minimum_release(recipe, newest)
        if newest.release < minimum:
            yield replace(newest, version=minimum, program=None, compiler_name="")

    def installed_fix(self, able: Iterable[Toolkit]) -> str:
        """A sentence, after a space, that names the one of these toolkits that loses fewest targets; or nothing."""
        best = min(able, key=lambda toolkit: len(self._losses(toolkit)), default=None)
        if not best:
            return ""
        losses = self._losses(best)
        catch = f", though it cannot emit {series(losses)}" if losses else ""
        return f" {best} is installed at {best.root}{catch}: {self._how_to_choose(best)}."

    def catch_of(self, release: Release) -> str:
        """A sentence, after a space, on what else it takes to build with this CUDA release; or nothing."""
        return torch_catch(release, self._torch_cuda) if self._base.toolkit.platform == "cuda" else ""

    def _releases_in_data(self) -> list[Toolkit]:
        if not self._base.toolkit.is_cuda_or_hip:
            return []
        match self._base.toolkit.platform:
            case "cuda":
                return [Toolkit.from_data(release) for release in CUDA_RELEASES]
            case "hip":
                # HIP's version does not tell which GPU targets its clang has.
                return []

    def _base_with(self, toolkit: Toolkit) -> Base:
        if toolkit not in self._bases:
            self._bases[toolkit] = resolve_base(self._base.targets, toolkit)
        return self._bases[toolkit]

    def _losses(self, other: Toolkit) -> list[str]:
        """The targets that the build's toolkit has machine code for, and the other has not."""
        losses = []
        for change in self._base_with(other).changes:
            if change.outcome in (Outcome.DROPPED, Outcome.JIT) and self._base.toolkit.spelling(change.asked):
                losses.append(str(change.target))
        return losses

    def _how_to_choose(self, other: Toolkit) -> str:
        variables = choosing_variables(other.platform)
        match self._base.toolkit.origin.chosen_by:
            case ChosenBy.TOOLKIT_OPTION:
                return "pass that directory to --toolkit to use it"
            case ChosenBy.CMAKE:
                # CMake reads no home variable.
                return f"set {variables.compiler}={other.program} to use it, in a fresh build directory"
            case ChosenBy.COMPILER_VARIABLE:
                # That variable, be it torch's or CMake's, overrides a home variable.
                return f"set {self._base.toolkit.origin}={other.program} to use it, in a fresh build directory"
            case ChosenBy.HOME_VARIABLE | ChosenBy.WHEELS | ChosenBy.SEARCH:
                return f"set {variables.homes[0]} to use it"
