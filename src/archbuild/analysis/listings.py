"""Reads listings, which are PTX or AMD assembly."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from archbuild.binaries.names import PTX_KERNEL, is_cubs_empty_kernel, kernel_label
from archbuild.hardware.facts import Platform

VERSIONED_NAMESPACE = re.compile(
    r"(?<!\d)\d*(?:THRUST|CUB)_\d+(?:_SM)?(?:_\d{2,3}0)+(?:_NS)?|(?<!\d)\d*_V_\d+_SM(?:_\d{2,3}0)+"
)
"""Thrust and CUB put the list of architectures into the name of a namespace. In a symbol, its length comes first."""

_MAY_BE_VERSIONED = re.compile(r"_(?:(?<=THRUST_)|(?<=CUB_)|V_)\d")
_TARGET = re.compile(r"\.target sm_\w+")
_NAME_OF_FILE = re.compile(r"_(?:INTERNAL|GLOBAL__N_)_[0-9a-f]{8}_\d+_\w+?_[0-9a-f]{8}")
"""nvcc makes up such a name for each compile, and puts it into private symbols."""
_FILE_DIRECTIVE = re.compile(r'(?m)^\s*\.file\s+(\d+)\s+(?:"[^"]*"\s+)?"([^"]*)"')
_LINE_DIRECTIVES = re.compile(r"(?m)^\s*\.(?:loc|file)\s.*$")
_DEBUG_SECTION = re.compile(r"(?m)^\s*\.section\s")
_MNEMONIC = re.compile(
    r"""(?<![\w$.])(?:
          [a-z][a-z0-9]*(?:\.[\w:]+)+   # a PTX instruction with its modifiers
        | [vs]_\w+(?=\s)                # an AMD instruction
        | %n?cluster\w* | dp4a
        )
      | \.\w*cluster\w*                 # a PTX directive
    """,
    re.VERBOSE,
)


class Line(NamedTuple):
    """A line of a source or a header."""

    path: str
    number: int


def unversioned(text: str) -> str:
    """Takes the list of architectures out of Thrust's and CUB's namespaces, so that two compiles can be compared."""
    # The pattern is slow on megabytes of text, of which a few lines at most can match.
    if not _MAY_BE_VERSIONED.search(text):
        return text
    lines = text.split("\n")
    return "\n".join(VERSIONED_NAMESPACE.sub("2NS", line) if _MAY_BE_VERSIONED.search(line) else line for line in lines)


@dataclass(frozen=True)
class Kernel:
    """What a kernel does, with the functions that it calls. Each instantiation of a template is a kernel of its own."""

    name: str
    """As messages show it."""
    instructions: str
    """Each different mnemonic once."""
    stores: bool
    """Whether it writes to memory that outlives it."""
    gives_up: int
    """How often it traps, asserts or prints."""
    traps: bool
    """Whether it has a bare trap, which unlike an assertion is seldom part of code that works."""


@dataclass(frozen=True)
class Listing:
    """The GPU code of one source, for one image."""

    instructions: str
    kernels: Mapping[str, Kernel]
    """By their symbols, without the parts that differ from one image to another."""
    shared_kernels: frozenset[str]
    """The symbols of kernels that another file could define too."""
    emitted: frozenset[Line]
    """The source lines that became code, if the compiler was asked to tell."""
    size: int
    digest: int
    """Equal, within one run, for two images whose PTX is the same but for its target."""


class _Language(NamedTuple):
    """How to read one kind of listing."""

    comment: str
    kernel_symbol: str
    store: str
    trap: str
    complaint: str
    functions: Callable[[str], dict[str, str]]


def _language(platform: Platform) -> _Language:
    match platform:
        case "cuda":
            return _Language(
                comment=r"//.*",
                kernel_symbol=PTX_KERNEL,
                store=r"\b(?:st|atom|red|sust|cp\.reduce|cp\.async\.bulk|multimem|wmma\.store)\.(?!param|local)",
                trap=r"\b(?:trap|brkpt)\b",
                complaint=r"\b(?:__assertfail|vprintf)\b",
                functions=_ptx_functions,
            )
        case "hip":
            return _Language(
                comment=r"(?://|; ).*",
                kernel_symbol=r"\.amdhsa_kernel ([\w$.]+)",
                store=r"\b(?:global|flat|buffer|image)_(?:store|atomic)",
                trap=r"\bs_trap\b",
                complaint=r"__assert_fail",
                functions=_amd_functions,
            )


def read_listing(text: str, platform: Platform) -> Listing:
    language = _language(platform)
    bare = re.sub(language.comment, "", _LINE_DIRECTIVES.sub("", text))
    functions = language.functions(bare)
    kernels = {}
    for symbol in re.findall(language.kernel_symbol, bare):
        if not is_cubs_empty_kernel(symbol):
            same_everywhere = VERSIONED_NAMESPACE.sub("", symbol)
            body = _with_callees(symbol, functions)
            kernels[_NAME_OF_FILE.sub("", same_everywhere)] = _read_kernel(same_everywhere, body, language)

    digest = hash(_NAME_OF_FILE.sub("", unversioned(_TARGET.sub("", bare))))
    visible = re.findall(r"\.(?:visible|weak) \.entry\s+([\w$]+)", bare)
    # An unnamed namespace, or one that is named by the images, keeps a kernel apart from other files'.
    shared = [symbol for symbol in visible if "_GLOBAL__N" not in symbol and not VERSIONED_NAMESPACE.search(symbol)]
    return Listing(
        _mnemonics("\n".join(functions.values())), kernels, frozenset(shared), _emitted_lines(text), len(text), digest
    )


def _read_kernel(symbol: str, body: str, language: _Language) -> Kernel:
    traps = len(re.findall(language.trap, body))
    complaints = len(re.findall(language.complaint, body))
    stores = bool(re.search(language.store, body))
    return Kernel(kernel_label(symbol), _mnemonics(body), stores, gives_up=traps + complaints, traps=bool(traps))


def retargeted(ptx: str, image_name: str) -> str:
    """The same PTX for another image. Its lines for a debugger go, since they would count in the assembled size."""
    ptx = _TARGET.sub(f".target {image_name}", ptx)
    return _DEBUG_SECTION.split(_LINE_DIRECTIVES.sub("", ptx))[0]


def is_for_debugging(ptx: str) -> bool:
    """Whether PTX was made for a debugger. It is then not optimised, and still has the code that can never run."""
    return bool(re.search(r"\.target sm_\w+, debug", ptx))


def _emitted_lines(text: str) -> frozenset[Line]:
    paths = dict(_FILE_DIRECTIVE.findall(text))
    locations = set(re.findall(r"(?:\.loc|inlined_at)\s+(\d+) (\d+)", text))
    return frozenset(Line(paths[file], int(number)) for file, number in locations if file in paths)


def _amd_functions(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?ms)^\t\.type\t([\w$.]+),@function\n(.*?)^\.Lfunc_end", text))


def _ptx_functions(text: str) -> dict[str, str]:
    """A function runs to the start of the next, or to the debugging sections."""
    pieces = re.split(r"(?m)^(?:\.\w+ )*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", _DEBUG_SECTION.split(text)[0])
    functions = {}
    for name, body in zip(pieces[1::2], pieces[2::2], strict=True):
        # A mere declaration has a semicolon before any brace.
        if re.match(r"[^;{]*\{", body):
            functions[name] = body
    return functions


def _with_callees(symbol: str, functions: Mapping[str, str]) -> str:
    """The body of a function, and those of all that it names, directly or not."""
    bodies = {}
    pending = [symbol]
    while pending:
        name = pending.pop()
        if name in functions and name not in bodies:
            bodies[name] = functions[name]
            pending += functions.keys() & re.findall(r"[A-Za-z_][\w$]+", bodies[name])
    return "\n".join(bodies.values())


def _mnemonics(body: str) -> str:
    """Symbols are left out: a kernel may well be named after an instruction that it lacks."""
    # The pattern is slow, and a listing has the same few words over and over.
    words = " ".join(set(body.split())) + " "
    return "".join(f"{word}\n" for word in sorted(set(_MNEMONIC.findall(words))))
