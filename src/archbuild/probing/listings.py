"""Reads what compilers write: preprocessed source, PTX and AMD assembly."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256

from archbuild.binaries.names import plain_name
from archbuild.hardware.facts import Platform

Line = tuple[str, int]

VERSIONED_NAMESPACE = re.compile(r"(?:\d+)?(?:THRUST|CUB)_\d+_(?:SM_)?[\d_]*NS|\d*_V_\d+_SM(?:_\d+)+")
"""Thrust and CUB put the list of architectures into the name of an inline namespace."""

_MARKER = re.compile(r'# (\d+) "(.*)"([ \d]*)')
_AMD_FUNCTION = re.compile(r"(?ms)^\t\.type\t([\w$.]+),@function\n(.*?)^\.Lfunc_end")
_STORES = {
    "cuda": re.compile(r"\b(?:st|atom|red|sust|cp\.reduce|cp\.async\.bulk|multimem|wmma\.store)\.(?!param|local)"),
    "hip": re.compile(r"\b(?:global|flat|buffer|image)_(?:store|atomic)"),
}
_GIVES_UP = {
    "cuda": re.compile(r"\b(?:trap|brkpt|__assertfail|vprintf)\b"),
    "hip": re.compile(r"\bs_trap\b|__assert_fail"),
}


@dataclass(frozen=True)
class Preprocessed:
    digest: bytes
    """Equal for two images when the compiler sees the same tokens."""
    lines: Mapping[Line, int]
    """Each line of the project's own code, with a hash of its text."""
    uses_thrust: bool


def read_preprocessed(text: str, toolkit_folders: tuple[str, ...], number: str) -> Preprocessed:
    """`number` is the value of __CUDA_ARCH__, which alone does not make a line another path."""
    text, namespaces = VERSIONED_NAMESPACE.subn("NS", text)
    digest = sha256()
    lines: dict[Line, str] = defaultdict(str)
    path, position, own = "", 0, False
    for line in text.split("\n"):
        if line.startswith("# ") and (marker := _MARKER.fullmatch(line)):
            path, position = marker[2], int(marker[1])
            own = not path.startswith(("<", *toolkit_folders))
            continue
        if stripped := line.strip():
            digest.update(f"{stripped}\n".encode(errors="replace"))
            if own:
                lines[path, position] += stripped
        position += 1
    hashed = {place: hash(content.replace(number, "") if number else content) for place, content in lines.items()}
    return Preprocessed(digest.digest(), hashed, bool(namespaces))


@dataclass(frozen=True)
class Kernel:
    instructions: str
    """Each different mnemonic once, with those of the functions that it calls."""
    stores: bool
    gives_up: int
    """How often it traps, asserts or prints."""


@dataclass(frozen=True)
class DeviceCode:
    instructions: str
    kernels: Mapping[str, Kernel]
    shared_kernels: frozenset[str]
    """The symbols of kernels that another file could define too."""
    emitted: frozenset[Line]
    """The source lines that became code."""


def read_code(text: str, platform: Platform) -> DeviceCode:
    files = dict(re.findall(r'(?m)^\s*\.file\s+(\d+)\s+(?:"[^"]*"\s+)?"([^"]*)"', text))
    places = set(re.findall(r"(?:\.loc|inlined_at)\s+(\d+) (\d+)", text))
    bare = re.sub(
        r"(?m)(?://|; ).*$|^\s*\.(?:loc|file)\s.*$" if platform == "hip" else r"(?m)//.*$|^\s*\.(?:loc|file)\s.*$",
        "",
        text,
    )
    functions = dict(_functions(bare, platform))
    symbols = re.findall(r"\.entry\s+([\w$]+)" if platform == "cuda" else r"\.amdhsa_kernel ([\w$.]+)", bare)
    bodies: dict[str, str] = defaultdict(str)
    for symbol in symbols:
        bodies[plain_name(VERSIONED_NAMESPACE.sub("", symbol))] += _with_callees(symbol, functions)
    kernels = {
        name: Kernel(_mnemonics(body), bool(_STORES[platform].search(body)), len(_GIVES_UP[platform].findall(body)))
        for name, body in bodies.items()
    }
    visible = re.findall(r"\.(?:visible|weak) \.entry\s+([\w$]+)", bare)
    return DeviceCode(
        _mnemonics("\n".join(functions.values())),
        kernels,
        frozenset(name for name in visible if "_GLOBAL__N" not in name and not VERSIONED_NAMESPACE.search(name)),
        frozenset((files[number], int(line)) for number, line in places if number in files),
    )


def _functions(text: str, platform: Platform) -> Iterator[tuple[str, str]]:
    if platform == "hip":
        yield from _AMD_FUNCTION.findall(text)
        return
    # A function runs to the start of the next, or to the debugging sections.
    code = re.split(r"(?m)^\s*\.section\s", text)[0]
    pieces = re.split(r"(?m)^(?:\.\w+ )*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", code)
    for name, body in zip(pieces[1::2], pieces[2::2], strict=True):
        if re.match(r"[^;{]*\{", body):
            yield name, body


def _with_callees(symbol: str, functions: Mapping[str, str]) -> str:
    seen, pending = {}, [symbol]
    while pending:
        if (name := pending.pop()) in functions and name not in seen:
            seen[name] = functions[name]
            pending += set(re.findall(r"[A-Za-z_][\w$]+", seen[name])) & functions.keys()
    return "\n".join(seen.values())


def _mnemonics(body: str) -> str:
    """Symbols are left out: a kernel may well be named after an instruction that it lacks."""
    words = re.findall(
        r"(?<![\w$.])(?:[a-z][a-z0-9]*(?:\.[\w:]+)+|[vs]_\w+(?=\s)|%n?cluster\w*|dp4a)|\.\w*cluster\w*", body
    )
    return "".join(f"{word}\n" for word in sorted(set(words)))
