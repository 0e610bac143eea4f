"""The facts about a kernel that the readers of SASS, PTX and AMD code all give, and the control flow behind them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import Literal, NamedTuple

_DEEPEST_CALL = 50


class Behaviour(NamedTuple):
    """What a function's instructions can do."""

    size: int = 0
    """Its own bytes."""
    stores: bool = False
    """Whether it may write global memory, which is the only way for a kernel to leave a result."""
    traps: bool = False
    """Whether it may stop the program, by a trap, a breakpoint or a failed assertion."""
    calls_unknown_code: bool = False
    """Whether it calls a function that is not in the image, or through a pointer. That function may do anything."""
    tensor_instructions: frozenset[str] = frozenset()
    checksum: int = 0
    """Of its own code."""

    # The rest takes time to find, and is known only for a function that traps, has no store, or uses tensor cores.
    always_traps: bool = False
    """Whether every path that stores meets a trap. With no store, whether every path does."""
    breaks_before_work: bool = False
    """Whether a loop, or the rest of its stores, can be reached only through a breakpoint."""
    traps_in_a_loop: bool = False
    """Whether some loop meets a trap or a failed assertion in every iteration."""
    loops: bool = False
    """Whether it has a loop that need not trap."""

    @property
    def works(self) -> bool:
        """Whether it can leave a result."""
        return self.calls_unknown_code or (self.stores and not self.always_traps)


Kind = Literal["store", "trap", "assert", "branch", "indirect branch", "call", "return"]


class Step(NamedTuple):
    """An instruction that matters to control flow. A "trap" may be a breakpoint, after which the code goes on."""

    kind: Kind
    is_conditional: bool = False
    target: int | str = ""
    """The distance to a position within the same code, or the symbol of another function."""


Steps = dict[int, Step]
"""Those of one function, by position and in that order."""


class Function(NamedTuple):
    """A kernel or a device function."""

    behaviour: Behaviour
    callees: Collection[str] = ()
    steps: Callable[[], Steps] = dict
    """Decodes it."""


FAILED_ASSERTION = Function(Behaviour(traps=True, always_traps=True))
PRINTF = Function(Behaviour())
"""What it writes to the runtime's buffer is no result of the kernel's."""
_UNKNOWN = Function(Behaviour(calls_unknown_code=True))


class Program:
    """The functions of one image."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._known: dict[str, Behaviour] = {}

    def behaviour(self, symbol: str, depth: int = 0) -> Behaviour:
        """What a function does, counting all that it calls."""
        if symbol not in self._known:
            function = self._functions.get(symbol, _UNKNOWN)
            # A recursive call finds this first answer.
            whole = self._known[symbol] = self._with_callees(symbol) if function.callees else function.behaviour
            may_matter = whole.traps or not whole.stores or whole.tensor_instructions
            if may_matter and not whole.calls_unknown_code and depth < _DEEPEST_CALL:
                self._known[symbol] = self._with_control_flow(whole, function, depth)
        return self._known[symbol]

    def _with_callees(self, symbol: str) -> Behaviour:
        reached = {symbol}
        pending = [symbol]
        parts = []
        while pending:
            function = self._functions.get(pending.pop(), _UNKNOWN)
            parts.append(function.behaviour)
            pending += set(function.callees) - reached
            reached.update(function.callees)
        return parts[0]._replace(
            stores=any(part.stores for part in parts),
            traps=any(part.traps for part in parts),
            calls_unknown_code=any(part.calls_unknown_code for part in parts),
            tensor_instructions=frozenset[str]().union(*(part.tensor_instructions for part in parts)),
        )

    def _with_control_flow(self, whole: Behaviour, function: Function, depth: int) -> Behaviour:
        steps = function.steps()
        distinct = set(steps.values())
        if not steps:
            return whole
        if any(step.kind == "indirect branch" for step in distinct):
            return whole._replace(loops=True)
        callees = {name: self.behaviour(name, depth + 1) for name in function.callees}
        effects = {}
        for step in distinct:
            if step.kind == "call" and isinstance(step.target, str):
                # A call of no known name may be of any of the callees.
                possible = [callees[step.target]] if step.target in callees else list(callees.values())
                if possible and all(callee.always_traps for callee in possible):
                    effects[step] = step._replace(kind="assert")
                elif any(callee.stores for callee in possible):
                    effects[step] = step._replace(kind="store")
        if effects:
            steps = {position: effects.get(step, step) for position, step in steps.items()}
        found = _FlowGraph(steps).describe(whole)
        return found._replace(
            breaks_before_work=found.breaks_before_work or any(each.breaks_before_work for each in callees.values()),
            traps_in_a_loop=found.traps_in_a_loop or any(each.traps_in_a_loop for each in callees.values()),
            loops=found.loops or any(each.loops for each in callees.values()),
        )


class _FlowGraph:
    """Any branch may be taken. So it finds a trap that cannot be avoided, and never mistakes a check for one.

    A large library has tens of millions of steps. So edges are followed as they are needed, and never stored.
    """

    def __init__(self, steps: Steps) -> None:
        self._positions = [*steps, max(steps) + 1]
        self._steps = [*steps.values(), Step("return")]
        effects = [(number, step) for number, step in enumerate(self._steps) if step.kind != "branch"]
        certain = [(number, step) for number, step in effects if not step.is_conditional]
        self._stores = {number for number, step in effects if step.kind == "store"}
        self._asserts = {number for number, step in certain if step.kind == "assert"}
        self._traps = {number for number, step in certain if step.kind == "trap"} | self._asserts

        # A subroutine that never returns is as good as a trap.
        calls = [number for number, step in certain if step.kind == "call" and isinstance(step.target, int)]
        targets = {number: self._next(number)[-1] for number in calls}
        dead_ends = {target for target in set(targets.values()) if not self._can_return([target])}
        self._traps.update(number for number in calls if targets[number] in dead_ends)

    def describe(self, whole: Behaviour) -> Behaviour:
        if not whole.traps:
            return whole._replace(loops=self._has_back_edge(self._walk([0], self._traps)))
        if self._is_plainly_sound():
            return whole
        met: list[int] = []
        clean = set(self._walk([0], self._traps, met))
        after_breakpoint = set(self._walk(met, clean | self._asserts))
        return whole._replace(
            always_traps=not self._can_return((self._stores or {0}) & clean),
            breaks_before_work=self._has_loop(after_breakpoint) or self._cuts_off(after_breakpoint, clean),
            traps_in_a_loop=self._has_loop(set(self._walk(met, clean))),
            loops=self._has_back_edge(clean),
        )

    def _is_plainly_sound(self) -> bool:
        """The usual kernel with assertions has no loop, so one path that stores and returns says all there is."""
        if self._traps != self._asserts or any(map(_is_back_edge, set(self._steps))):
            return False
        return self._can_return(islice(filter(self._stores.__contains__, self._walk([0], self._traps)), 1))

    def _cuts_off(self, hidden: set[int], clean: set[int]) -> bool:
        """Whether a breakpoint hides a store, and the branch around it leads to no other."""
        hidden_stores, breakpoints = hidden & self._stores, self._traps - self._asserts
        for successors in map(self._next, clean if hidden_stores else ()):
            traps = breakpoints.intersection(successors)
            hides_a_store = traps and not hidden_stores.isdisjoint(self._walk(traps, clean | self._asserts))
            if hides_a_store and self._stores.isdisjoint(self._walk(successors, self._traps)):
                return True
        return False

    def _has_loop(self, numbers: set[int]) -> bool:
        """A check that is laid out last also jumps back, but under no condition."""
        steps = (self._steps[number] for number in numbers)
        has_condition = any(step.is_conditional and isinstance(step.target, int) for step in steps)
        return has_condition and self._has_back_edge(numbers)

    def _has_back_edge(self, numbers: Iterable[int]) -> bool:
        return any(_is_back_edge(self._steps[number]) for number in numbers)

    def _can_return(self, starts: Iterable[int]) -> bool:
        """Whether a return can be reached without a trap."""
        return any(self._steps[number].kind == "return" for number in self._walk(starts, self._traps))

    def _next(self, number: int) -> tuple[int, ...]:
        kind, is_conditional, target = self._steps[number]
        if isinstance(target, str):
            return (number + 1,) if is_conditional or kind != "return" else ()
        taken = bisect_left(self._positions, self._positions[number] + target, 0, len(self._positions) - 1)
        return (number + 1, taken) if is_conditional or kind != "branch" else (taken,)

    def _walk(self, starts: Iterable[int], avoiding: Container[int], met: list[int] | None = None) -> Iterator[int]:
        """The steps that can be reached. Those that were avoided are added to `met`."""
        seen = set()
        pending = list(starts)
        while pending:
            number = pending.pop()
            if number not in seen:
                seen.add(number)
                if number not in avoiding:
                    yield number
                    pending += self._next(number)
                elif met is not None:
                    met.append(number)


def _is_back_edge(step: Step) -> bool:
    return step.kind == "branch" and isinstance(step.target, int) and step.target < 0
