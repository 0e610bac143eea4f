"""Reads listings, which are PTX or AMD assembly."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from archbuild.binaries import assembly
from archbuild.binaries.kernels import Kernels
from archbuild.binaries.mangling import VERSIONED_NAMESPACE, is_cubs_empty_kernel, unversioned
from archbuild.compilers.preprocessed import Line
from archbuild.hardware.facts import Platform
from archbuild.hardware.features import BUILTIN_FEATURES, Feature

_TARGET = re.compile(r"\.target sm_\w+")
_NAME_OF_FILE = re.compile(r"_(?:INTERNAL|GLOBAL__N_)_[0-9a-f]{8}_\d+_\w+?_[0-9a-f]{8}")
"""nvcc makes up such a name for each compile, and puts it into private symbols."""
_PRIVATE_NAMESPACE = re.compile(rf"\d*{_NAME_OF_FILE.pattern}")
_FILE_DIRECTIVE = re.compile(r'(?m)^\s*\.file\s+(\d+)\s+(?:"[^"]*"\s+)?"([^"]*)"')
_LINE_DIRECTIVES = re.compile(r"(?m)^\s*\.(?:loc|file)\s.*$")
_DEBUG_LABEL = re.compile(r"(?m)^\$?L__(?:tmp|func_\w+)\d+:")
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


@dataclass(frozen=True)
class Listing:
    """The GPU code of one source, for one image."""

    platform: Platform
    instructions: str
    """Each different mnemonic once."""
    kernels: Kernels
    """By their symbols, as `comparable` gives them."""
    emitted: frozenset[Line]
    """The source lines that became code, if the compiler was asked to tell."""
    size: int
    digest: int
    """Equal, within one run, for two images whose PTX is the same but for its target."""

    @cached_property
    def features(self) -> frozenset[Feature]:
        """The built-in features whose instructions it has."""
        return frozenset(each for each in BUILTIN_FEATURES.values() if each.used_in(self.instructions, self.platform))


def read_listing(text: str, platform: Platform, locate: Callable[[str], str] = str) -> Listing:
    """`locate` turns a path as the compiler wrote it into one that holds in this process."""
    bare = assembly.without_comments(_LINE_DIRECTIVES.sub("", text), platform)
    bodies = assembly.function_bodies(bare, platform)
    read = assembly.read_kernels(bare, bodies, platform)
    kernels = {comparable(symbol): kernel for symbol, kernel in read.items() if not is_cubs_empty_kernel(symbol)}
    code = _DEBUG_LABEL.sub("", assembly.DEBUG_SECTION.split(bare, 1)[0]) if platform == "cuda" else bare
    digest = hash(" ".join(_NAME_OF_FILE.sub("", unversioned(_TARGET.sub("", code))).split()))
    return Listing(
        platform, mnemonics("\n".join(bodies.values())), kernels, _emitted_lines(text, locate), len(text), digest
    )


def comparable(symbol: str) -> str:
    """The symbol without the parts that differ from one compile to another. It can still be demangled."""
    return _PRIVATE_NAMESPACE.sub("9_INTERNAL", VERSIONED_NAMESPACE.sub("", symbol))


def retargeted(ptx: str, image_name: str) -> str:
    """The same PTX for another image. Its lines for a debugger go, since they would count in the assembled size."""
    ptx = _TARGET.sub(f".target {image_name}", ptx)
    return assembly.DEBUG_SECTION.split(_LINE_DIRECTIVES.sub("", ptx))[0]


def is_for_debugging(ptx: str) -> bool:
    """Whether PTX was made for a debugger. It is then not optimised, and still has the code that can never run."""
    return bool(re.search(r"\.target sm_\w+, debug", ptx))


def _emitted_lines(text: str, locate: Callable[[str], str]) -> frozenset[Line]:
    paths = {number: locate(path) for number, path in _FILE_DIRECTIVE.findall(text)}
    locations = set(re.findall(r"(?:\.loc|inlined_at)\s+(\d+) (\d+)", text))
    return frozenset(Line(paths[file], int(number)) for file, number in locations if file in paths)


def mnemonics(body: str) -> str:
    """Symbols are left out: a kernel may well be named after an instruction that it lacks."""
    # The pattern is slow, and a listing has the same few words over and over.
    words = " ".join(set(body.split())) + " "
    return "".join(f"{word}\n" for word in sorted(set(_MNEMONIC.findall(words))))
