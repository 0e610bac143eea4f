"""Takes C++ symbols apart, as far as messages and comparisons need."""

import re
from functools import cache

VERSIONED_NAMESPACE = re.compile(
    r"(?<!\d)\d*(?:THRUST|CUB)_\d+(?:_SM)?(?:_\d{2,3}0)+(?:_NS)?|(?<!\d)\d*_V_\d+_SM(?:_\d{2,3}0)+"
)
"""Thrust and CUB put the list of architectures into the name of a namespace. In a symbol, its length comes first."""
_MAY_BE_VERSIONED = re.compile(r"_(?:(?<=THRUST_)|(?<=CUB_)|V_)\d")
_MANGLED_START = re.compile(r"_Z(?:T[VIS])?(?:N[rVKRO]*)?L?")
_FIRST_ARGUMENT = re.compile(r"I(?:N(?:S[0-9A-Z]*_)?)?")
_PRIVATE_PREFIX = re.compile(r"__nv_static_(\d{1,4})_")
"""In relocatable code, nvcc puts this before a static kernel's symbol, and then a name for the file of that length."""
_SIGNS_OF_A_FILE = ("_GLOBAL__N_", "_INTERNAL_", "__nv_static_")
_NAMED_FOR_ITS_FILE = re.compile(r"(?P<length>[1-9]\d{1,2})(?=_GLOBAL__N_|_INTERNAL_)|__nv_static_(?P<static>\d{1,4})_")
_PRIVATE_SUFFIX = re.compile(r"\.(?:intern|static)\.[0-9a-f]+")
"""In relocatable code, clang puts this after a static kernel's symbol."""
_NAME_LENGTH = re.compile(r"L?([1-9]\d{0,3})")


@cache
def plain_name(symbol: str) -> str:
    """The qualified name in a C++ symbol, without its template arguments or parameters."""
    start = _MANGLED_START.match(symbol)
    if not start:
        return symbol
    parts, _ = _name_parts(symbol, start.end(), nested="N" in start[0])
    return "::".join(parts) or symbol


def unversioned(text: str) -> str:
    """Takes the list of architectures out of Thrust's and CUB's namespaces, so that two compiles can be compared."""
    # The pattern is slow on megabytes of text, of which a few lines at most can match.
    if not _MAY_BE_VERSIONED.search(text):
        return text
    lines = text.split("\n")
    return "\n".join(VERSIONED_NAMESPACE.sub("2NS", line) if _MAY_BE_VERSIONED.search(line) else line for line in lines)


def portable(text: str) -> str:
    """Takes out of symbols what depends on a file's name, path or options, so that two builds can be compared."""
    kept = []
    position = 0
    for name in _NAMED_FOR_ITS_FILE.finditer(text) if any(map(text.__contains__, _SIGNS_OF_A_FILE)) else ():
        if name.start() >= position:
            kept += [text[position : name.start()], "1_" if name["length"] else ""]
            position = name.end() + int(name["length"] or name["static"]) + bool(name["static"])
    return _PRIVATE_SUFFIX.sub("", unversioned("".join(kept) + text[position:]))


def is_cubs_empty_kernel(symbol: str) -> bool:
    """Every file that includes the library CUB gets this kernel, which is meant to do nothing."""
    return "EmptyKernel" in symbol


def is_surely_a_function(symbol: str) -> bool:
    """A C++ function's symbol ends with its parameters, and a variable's with the `E` of its name or an ABI tag."""
    return symbol.startswith("_Z") and not re.match("_Z[TG]", symbol) and not symbol.endswith(("E", "cxx11"))


def last_name(symbol: str) -> str:
    """The name by which a source would define the symbol: that of the function, or of the template it belongs to."""
    return plain_name(symbol).rpartition("::")[2].removeprefix("__device_stub__")


@cache
def kernel_label(symbol: str) -> str:
    """The plain name, with the first template argument if that is a class. All of CUTLASS's kernels have one name."""
    if prefix := _PRIVATE_PREFIX.match(symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :] or symbol
    start = _MANGLED_START.match(symbol)
    if not start:
        return symbol
    _, position = _name_parts(symbol, start.end(), nested="N" in start[0])
    argument = _FIRST_ARGUMENT.match(symbol, position)
    parts = _name_parts(symbol, argument.end(), nested="N" in argument[0])[0] if argument else []
    return f"{plain_name(symbol)}<{parts[-1]}>" if parts else plain_name(symbol)


def _name_parts(symbol: str, position: int, *, nested: bool) -> tuple[list[str], int]:
    """Gives the parts of a name, and the position after them. Each is its length and its text, as in 2ns6kernel."""
    parts = []
    while length := _NAME_LENGTH.match(symbol, position):
        position = length.end() + int(length[1])
        part = symbol[length.end() : position]
        if not part.startswith(("_GLOBAL__N", "_INTERNAL")):
            parts.append(part)
        if not nested:
            break
    return parts, position
