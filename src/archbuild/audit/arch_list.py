"""Checks host code that reads __CUDA_ARCH_LIST__, which compiles to another body in each file whose list differs."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from archbuild.audit.suspicions import Mentions
from archbuild.binaries.launchers import Launchers
from archbuild.binaries.mangling import last_name
from archbuild.compilers.preprocessed import ARCH_LIST
from archbuild.files import from_here, package_dir_of, text_or_nothing
from archbuild.hardware.images import Image
from archbuild.model.diagnostic import Diagnostic
from archbuild.wording import series, some_files

_STANDARD_LIBRARY = re.compile(r"_ZN?K?(?:S[tasiod]|9__gnu_cxx)")


class TranslationUnit(NamedTuple):
    """One source of a binary. Its functions are called only when the answer matters, since `check` must compile."""

    source: str
    images: Iterable[Image]
    own_files: Callable[[], Iterable[str]]
    """What the compiler read, apart from the toolkit's and the system's headers."""
    launchers: Callable[[], Launchers | None]


def check_arch_list(units: Sequence[TranslationUnit], mentions: Mentions) -> Iterator[Diagnostic]:
    lists = {unit.source: frozenset(image.gpu for image in unit.images) for unit in units}
    if len(set(lists.values())) < 2:
        return
    read = {unit.source: list(filter(mentions.reads_arch_list, unit.own_files())) for unit in units}
    readers = {unit.source: unit for unit in units if read[unit.source]}
    if not readers:
        return
    where = some_files(dict.fromkeys(from_here(path) for paths in read.values() for path in paths))
    summary = f"The code of {where} reads {ARCH_LIST}, which differs between the files of one binary."
    fix = "Declare the functions that read it `static`. To ask about another file, use archbuild_<group>_runs_on()."
    bodies = cache(lambda source: _shared_bodies(readers[source].launchers()))
    for first, second in combinations(readers, 2):
        if lists[first] != lists[second] and (names := _differing(bodies(first), bodies(second), readers[first])):
            pair = (first, second)
            cost = f"{series(pair)} compile {series(names, limit=4)} differently, and the linker keeps one copy."
            yield Diagnostic("shared-arch-list", "error", summary, pair, cost=cost, fix=fix)
            return
    cost = "Each file sees its own list, which says nothing of the kernels in another."
    yield Diagnostic("shared-arch-list", "note", summary, tuple(readers), cost=cost)


def _shared_bodies(launchers: Launchers | None) -> dict[str, bytes]:
    """The inline functions and variables of which the linker keeps one copy. The wrapper gives launchers their own."""
    if not launchers:
        return {}
    host, private = launchers.host, launchers.separable()
    weak = (each for number, each in enumerate(host.symbols) if each.is_weak and number not in private)
    return {each.name: host.body(each.section) for each in weak if each.name in launchers.used and each.section > 0}


def _differing(first: dict[str, bytes], second: dict[str, bytes], unit: TranslationUnit) -> list[str]:
    """The project's names whose bytes differ. A library's may differ harmlessly, as inlining does."""
    different = {last_name(name) for name in first.keys() & second.keys() if first[name] != second[name]}
    different -= {last_name(name) for name in first if _STANDARD_LIBRARY.match(name)}
    texts = (text_or_nothing(path) for path in unit.own_files() if different and not package_dir_of(Path(path)))
    return sorted(different & {word for text in texts for word in re.findall(r"\w+", text)})
