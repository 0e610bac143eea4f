"""Reads what each kernel does from text: PTX, or AMD assembly as clang writes it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from zlib import crc32

from archbuild.binaries.behaviour import FAILED_ASSERTION, PRINTF, Behaviour, Function, Kind, Program, Step, Steps
from archbuild.hardware.facts import AMD, NVIDIA, Platform

DRIVER_FUNCTIONS = {"vprintf": PRINTF, "__assertfail": FAILED_ASSERTION}
"""NVIDIA's driver supplies these."""
PTX_KERNEL = re.compile(r"\.entry\s+([\w$]+)")
DEBUG_SECTION = re.compile(r"(?m)^\s*\.section\s")
"""PTX has no other sections."""

_PTX = NVIDIA["ptx"]
_PTX_FUNCTION = re.compile(r"\n(?:\.\w+ )*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_PTX_STORE = re.compile(rf"[\s{{;](?:{_PTX['stores']})")
_PTX_TRAP = re.compile(rf"[\s{{;](?:{_PTX['traps']})\s*;")
_PTX_TENSOR_INSTRUCTION = re.compile(rf"[\s{{;]({_PTX['tensor-core']})\.")
_PTX_CALL = re.compile(r"\scall(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?([\w$%]+)")
_PTX_STEP = re.compile(
    rf"""[\s{{;](?=[@a-z])(?P<condition>@!?[\w%$]+\s+)?(?:
        (?P<store>{_PTX["stores"]}) | (?P<trap>{_PTX["traps"]})(?=\s*;) | (?P<return>ret|exit)(?=[\s.;])
        | bra(?:\.uni)?\s+(?P<branch>[\w$]+) | (?P<indirect>brx)\.
        | call(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?(?P<call>[\w$%]+)
    )""",
    re.VERBOSE,
)
_COLON = re.compile(r":(?<!::)(?!:)")
_LAST_WORD = re.compile(r"(?<![^\s{;])([\w$.]+)\s*\Z")

_AMD = AMD["amdgcn"]
_AMD_STORE = re.compile(rf"\t{_AMD['stores']}\b")
_AMD_TRAP = re.compile(rf"\t{_AMD['traps']}\b")
_AMD_TENSOR_INSTRUCTION = re.compile(rf"\t({_AMD['tensor-core']})")
_AMD_CALL = re.compile(r"\ts_(?:swap_?pc|call)_")
AMD_STEP = re.compile(
    rf"""\t(?:
        (?P<store>{_AMD["stores"]})\b | (?P<trap>{_AMD["traps"]})\b | (?P<return>s_endpgm) | (?P<indirect>s_set_?pc)_
        | s_(?P<condition>c)?branch\w*\ (?P<branch>[\w.-]+) | s_(?:swap_?pc|call)_(?P<call>)
    )""",
    re.VERBOSE,
)
_AMD_RUNTIME_FUNCTIONS = {
    re.compile(r"__assert_?fail"): FAILED_ASSERTION,
    re.compile(r"__ockl_(?:f?printf|hostcall)\w*|__printf_alloc"): PRINTF,
}


def without_comments(text: str, platform: Platform) -> str:
    return re.sub(r"//.*" if platform == "cuda" else r"(?://|; ).*", "", text)


def function_bodies(text: str, platform: Platform) -> dict[str, str]:
    """The text must have no comments."""
    if platform == "hip":
        return dict(re.findall(r"(?ms)^\t\.type\t([\w$.]+),@function\n(.*?)^\.Lfunc_end", text))
    # A function runs to the start of the next, or to the debugging sections.
    pieces = _PTX_FUNCTION.split(DEBUG_SECTION.split(text, 1)[0] if ".section" in text else text)
    # A mere declaration has a semicolon before any brace.
    return {name: body for name, body in zip(pieces[1::2], pieces[2::2], strict=True) if re.match(r"[^;{]*\{", body)}


def read_kernels(text: str, bodies: Mapping[str, str], platform: Platform) -> dict[str, Behaviour]:
    """What each kernel does. `bodies` comes from `function_bodies`."""
    if platform == "cuda":
        program = Program(DRIVER_FUNCTIONS | {name: _ptx_function(body) for name, body in bodies.items()})
        return {symbol: program.behaviour(symbol) for symbol in PTX_KERNEL.findall(text) if symbol in bodies}
    functions = {}
    for name, body in bodies.items():
        callees = [callee for callee in re.findall(r"([\w$.]+)@(?:gotpc)?rel(?:32@lo|64)", body) if callee in bodies]
        functions[name] = amd_function(name, len(body), body, callees, partial(_labelled_steps, body, AMD_STEP))
    program = Program(functions)
    return {symbol: program.behaviour(symbol) for symbol in re.findall(r"\.amdhsa_kernel ([\w$.]+)", text)}


def amd_function(name: str, size: int, text: str, callees: list[str], steps: Callable[[], Steps]) -> Function:
    """A disassembler's listing has the same instructions as assembly, and only names its targets differently."""
    for pattern, function in _AMD_RUNTIME_FUNCTIONS.items():
        if pattern.fullmatch(name):
            return function
    behaviour = Behaviour(
        size,
        stores=bool(_AMD_STORE.search(text)),
        traps=bool(_AMD_TRAP.search(text)),
        # With more calls than addresses of functions, one may go through a pointer.
        calls_unknown_code=len(_AMD_CALL.findall(text)) > len(callees),
        tensor_instructions=frozenset(_AMD_TENSOR_INSTRUCTION.findall(text)),
        checksum=crc32(re.sub(r"//.*", "", text).encode()),
    )
    return Function(behaviour, callees, steps)


def step_of(match: re.Match[str], distance: int | None) -> Step:
    """For a match of either vendor's pattern. `distance` is None unless it is a branch whose target is known."""
    is_conditional = bool(match["condition"])
    if distance is not None:
        return Step("branch", is_conditional, distance)
    kinds: tuple[Kind, ...] = ("store", "trap", "return", "call")
    for kind in kinds:
        if match[kind] is not None:
            return Step(kind, is_conditional, match["call"] or "")
    # On AMD, the same instruction makes a long jump and returns from a function, by the address in these registers.
    is_return = match.string.startswith("s[30:31]", match.string.find(" ", match.end()) + 1)
    return Step("return" if is_return else "indirect branch")


def _ptx_function(body: str) -> Function:
    behaviour = Behaviour(
        len(body),
        stores=bool(_PTX_STORE.search(body)),
        traps=("trap" in body or "brkpt" in body) and bool(_PTX_TRAP.search(body)),
        tensor_instructions=frozenset(_PTX_TENSOR_INSTRUCTION.findall(body) if "mma" in body else ()),
        checksum=crc32(body.encode("utf-8", "surrogateescape")),
    )
    callees = set(_PTX_CALL.findall(body) if "call" in body else ())
    return Function(behaviour, callees, partial(_labelled_steps, body, _PTX_STEP))


def _labelled_steps(body: str, pattern: re.Pattern[str]) -> Steps:
    labels = defaultdict(list)
    # To try each word for a label would take longer than all the rest.
    for colon in _COLON.finditer(body):
        if label := _LAST_WORD.search(body, body.rfind("\n", 0, colon.start()) + 1, colon.start()):
            labels[label[1]].append(label.start())

    steps = {}
    for match in pattern.finditer(body):
        # Each copy of some inline assembly has the same labels, within braces of its own.
        distances = [position - match.start() for position in labels.get(match["branch"], ())]
        steps[match.start()] = step_of(match, min(distances, key=abs, default=None))
    return steps
