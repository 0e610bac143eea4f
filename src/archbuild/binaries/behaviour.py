"""The facts about a kernel that the readers of SASS, PTX and AMD code all give, and the control flow behind them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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

    position: int
    kind: Kind
    is_conditional: bool = False
    target: int | str = ""
    """A position within the same code, or the symbol of another function."""


class Function(NamedTuple):
    """A kernel or a device function."""

    behaviour: Behaviour
    callees: Collection[str] = ()
    steps: Callable[[], Sequence[Step]] = tuple
    """Decodes it, in the order of positions."""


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
        steps = list(function.steps())
        if not steps:
            return whole
        if any(step.kind == "indirect branch" for step in steps):
            return whole._replace(loops=True)
        callees = {name: self.behaviour(name, depth + 1) for name in function.callees}
        for number, step in enumerate(steps):
            if step.kind == "call" and isinstance(step.target, str):
                # A call of no known name may be of any of the callees.
                possible = [callees[step.target]] if step.target in callees else list(callees.values())
                if possible and all(callee.always_traps for callee in possible):
                    steps[number] = step._replace(kind="assert")
                elif any(callee.stores for callee in possible):
                    steps[number] = step._replace(kind="store")
        found = _FlowGraph(steps).describe(whole)
        return found._replace(
            breaks_before_work=found.breaks_before_work or any(each.breaks_before_work for each in callees.values()),
            traps_in_a_loop=found.traps_in_a_loop or any(each.traps_in_a_loop for each in callees.values()),
            loops=found.loops or any(each.loops for each in callees.values()),
        )


class _FlowGraph:
    """Any branch may be taken. So it finds a trap that cannot be avoided, and never mistakes a check for one."""

    def __init__(self, steps: Sequence[Step]) -> None:
        last = max(step.position for step in steps)
        self._steps = [*steps, Step(last + 1, "return")]
        positions = [step.position for step in self._steps]
        self._targets: dict[int, int] = {}
        self._next: list[list[int]] = []
        for number, step in enumerate(self._steps):
            goes_on = step.is_conditional or step.kind not in ("branch", "return")
            self._next.append([number + 1] if goes_on else [])
            if isinstance(step.target, int):
                self._targets[number] = min(bisect_left(positions, step.target), len(steps))
                self._next[number].append(self._targets[number])
        self._asserts = self._certain("assert")
        self._traps = self._certain("trap") | self._asserts
        # A subroutine that never returns is as good as a trap.
        if subroutines := self._certain("call").intersection(self._targets):
            finishing = self._finishing()
            for number in subroutines:
                if self._targets[number] not in finishing:
                    self._traps.add(number)

    def describe(self, whole: Behaviour) -> Behaviour:
        clean = self._reached([0], self._traps)
        loops = any(map(self._is_back_edge, clean))
        if not whole.traps:
            return whole._replace(loops=loops)
        stores = {number for number, step in enumerate(self._steps) if step.kind == "store"}
        after_breakpoint = self._reached([0], self._asserts) - clean
        return whole._replace(
            always_traps=(stores or {0}).isdisjoint(clean & self._finishing()),
            breaks_before_work=self._has_loop(after_breakpoint) or self._cuts_off(stores, after_breakpoint, clean),
            traps_in_a_loop=self._has_loop(self._reached([0], ()) - clean),
            loops=loops,
        )

    def _cuts_off(self, stores: set[int], hidden: set[int], clean: set[int]) -> bool:
        """Whether a breakpoint hides a store, and the branch around it leads to no other."""
        for number in clean if hidden & stores else ():
            traps = [trap for trap in self._next[number] if trap in self._traps - self._asserts]
            hides_a_store = stores & hidden & self._reached(traps, clean | self._asserts) if traps else ()
            if hides_a_store and stores.isdisjoint(self._reached(self._next[number], self._traps)):
                return True
        return False

    def _has_loop(self, numbers: set[int]) -> bool:
        """A check that is laid out last also jumps back, but under no condition."""
        has_condition = any(self._steps[number].is_conditional for number in numbers.intersection(self._targets))
        return has_condition and any(map(self._is_back_edge, numbers))

    def _is_back_edge(self, number: int) -> bool:
        step = self._steps[number]
        return step.kind == "branch" and isinstance(step.target, int) and step.target < step.position

    def _certain(self, kind: Kind) -> set[int]:
        return {number for number, step in enumerate(self._steps) if step.kind == kind and not step.is_conditional}

    def _finishing(self) -> set[int]:
        """The steps from which a return can be reached without a trap."""
        previous: list[list[int]] = [[] for _ in self._steps]
        for number, successors in enumerate(self._next):
            for successor in successors:
                previous[successor].append(number)
        returns = [number for number, step in enumerate(self._steps) if step.kind == "return"]
        return _closure(returns, previous, self._traps)

    def _reached(self, starts: Iterable[int], avoiding: Collection[int]) -> set[int]:
        return _closure(starts, self._next, avoiding)


def _closure(starts: Iterable[int], edges: Sequence[Sequence[int]], avoiding: Collection[int]) -> set[int]:
    reached: set[int] = set()
    pending = list(starts)
    while pending:
        number = pending.pop()
        if number not in reached and number not in avoiding:
            reached.add(number)
            pending += edges[number]
    return reached
