"""Reads each object's GPU code, follows it into the linked binary, and holds it to the planned images."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from archbuild.audit.matching import difference
from archbuild.binaries import lto, offload_bundle
from archbuild.binaries.bounded import Window
from archbuild.binaries.code_object import Disassembler
from archbuild.binaries.contents import Fatbin
from archbuild.binaries.files import Reader, is_binary
from archbuild.binaries.host_object import HostObject
from archbuild.binaries.kernels import FatbinCode
from archbuild.binaries.launchers import Launchers
from archbuild.binaries.survey import BITCODE_MAGIC
from archbuild.model.manifest import Manifest
from archbuild.wording import some_files

_NAME = re.compile(rb"[\w$]+(?=\0)")
_SIGNS_OF_KERNELS = (b"RegisterFunction", b"LaunchKernel", b"__device_stub__")
_SIGNS_OF_A_DEVICE_LINK = (b"__cudaRegisterLinkedBinary", b"llvm.embedded.object")


@dataclass(eq=False)
class GpuObject:
    """The object of one GPU source."""

    path: Path
    source: str
    """Its name in the plan."""

    @cached_property
    def fatbins(self) -> list[Fatbin]:
        return self._read(Reader(wants_digests=True))

    @cached_property
    def host(self) -> HostObject | None:
        """None if its host code cannot be read."""
        return HostObject.open(self.path) if self.path.is_file() else None

    @cached_property
    def launchers(self) -> Launchers | None:
        launchers = Launchers(self.host) if self.host else None
        return launchers if launchers and launchers.is_readable else None

    @cached_property
    def why_unreadable(self) -> str:
        """Completes the words "since ...". Empty for an object that can be read."""
        if not self.path.is_file():
            return "its object was not found"
        if not self.fatbins and not is_binary(self.path):
            return "its object is in a format that archbuild does not read"
        return ""

    @cached_property
    def hides_its_code(self) -> bool:
        """Whether it has GPU code that shows only once it is linked, as with host `-flto`."""
        if self.fatbins:
            return False
        content = self.path.read_bytes()
        return bool(lto.hidden_code(Window(io.BytesIO(content), 0, len(content)))) or b".llvm.offloading" in content

    @cached_property
    def relocatable(self) -> bool:
        if self.fatbins:
            return any(fatbin.relocatable for fatbin in self.fatbins)
        return self._holds_any(_SIGNS_OF_A_DEVICE_LINK)

    @cached_property
    def has_kernels(self) -> bool:
        if self._own_symbols is not None:
            return bool(self._own_symbols)
        return self._holds_any(_SIGNS_OF_KERNELS)

    @cached_property
    def named_fatbins(self) -> list[Fatbin]:
        """The object's fatbins, with their kernels read.

        That takes time, so it is done only if the bytes do not match.
        """
        return self._read(
            Reader(wants_names=lambda fatbins: fatbins, wants_digests=True, wants_code=lambda fatbin: True)
        )

    def kernels_among(self, symbols: frozenset[str]) -> frozenset[str]:
        """The symbols that the object defines or, where its GPU code cannot be read, that its host code names."""
        if self._own_symbols is not None:
            return symbols & self._own_symbols
        if self._names is not None:
            return symbols & self._names
        content = self.path.read_bytes()
        return frozenset(symbol for symbol in symbols if symbol.encode() in content)

    @cached_property
    def _own_symbols(self) -> frozenset[str] | None:
        """None where its images are not machine code yet, as HIP's relocatable ones, or cannot be seen."""
        fatbins = self.named_fatbins
        if not fatbins or any(fatbin.platform == "hip" and fatbin.relocatable for fatbin in fatbins):
            return None
        return frozenset[str]().union(*(fatbin.code.symbols for fatbin in fatbins))

    @cached_property
    def _names(self) -> frozenset[str] | None:
        """None for bitcode, bare or in a bundle, in which nothing stands between one name and the next."""
        content = self.path.read_bytes()
        if content.startswith((BITCODE_MAGIC, offload_bundle.MAGIC)):
            return None
        names: set[str] = set()
        for name in map(bytes.decode, _NAME.findall(content + lto.unpacked_names(content))):
            # The byte before a name, which may be its length, can look like a letter.
            names.update((name, name[1:]))
        return frozenset(names)

    def _holds_any(self, signs: tuple[bytes, ...]) -> bool:
        content = self.path.read_bytes()
        return any(sign in content for sign in signs)

    def _read(self, reader: Reader) -> list[Fatbin]:
        found = [fatbin for binary in reader.read_all({self.path.name: self.path}) for fatbin in binary.fatbins]
        return [fatbin for fatbin in found if not fatbin.is_placeholder]


class Found(NamedTuple):
    """The code of one source in a binary."""

    object: GpuObject
    fatbin: Fatbin
    code: FatbinCode
    """The source's part of the fatbin."""
    device_linked: bool = False

    @property
    def source(self) -> str:
        return self.object.source


@dataclass
class Trace:
    """What became of each object of one binary. One that has no GPU code is in none of the lists."""

    found: list[Found] = field(default_factory=list)
    dropped: list[GpuObject] = field(default_factory=list)
    """Those whose kernels are not in the binary, as when nothing refers to a member of a static library."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """Sources, each with the words that complete "since ..."."""
    other_fatbins: list[Fatbin] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """A sentence for each way in which the code is not as planned."""


def trace(binary: Path, objects: Sequence[GpuObject], manifest: Manifest, disassembler: Disassembler) -> Trace:
    return _Tracer(binary, manifest, disassembler).follow(objects)


class _Tracer:
    """Takes the binary's fatbins away one by one, as it finds whose they are."""

    def __init__(self, binary: Path, manifest: Manifest, disassembler: Disassembler) -> None:
        self._binary = binary
        self._manifest = manifest
        self._disassembler = disassembler
        self._trace = Trace()
        self._why_unreadable = ""
        # Fatbins are told apart by identity, since two may well be equal.
        self._untaken: dict[int, Fatbin] = {}

    def follow(self, objects: Sequence[GpuObject]) -> Trace:
        result = self._trace
        with_code = []
        for each in objects:
            if each.why_unreadable:
                result.unchecked[each.source] = each.why_unreadable
            elif each.fatbins or each.hides_its_code:
                with_code.append(each)
                for fatbin in each.fatbins:
                    self._hold_to_plan(each.source, fatbin)
        # After a faulty object, a faulty link would be no news.
        if result.faults:
            return result

        self._read_binary(with_code)
        self._take_changed(self._take_unchanged(with_code))
        numbers = {each: number for number, each in enumerate(objects)}
        result.found.sort(key=lambda found: numbers[found.object])
        result.other_fatbins = list(self._untaken.values())
        return result

    def _read_binary(self, objects: list[GpuObject]) -> None:
        """Other libraries' code can be large, so it is unpacked only if an object must be looked for in it."""
        digests = {fatbin.digest for each in objects for fatbin in each.fatbins}
        must_search = any(each.relocatable or each.hides_its_code for each in objects)
        reader = Reader(
            wants_names=lambda fatbins: fatbins,
            wants_digests=True,
            wants_code=lambda fatbin: must_search or fatbin.digest in digests,
            disassembler=self._disassembler,
        )
        for binary in reader.read_all({self._binary.name: self._binary}):
            self._untaken.update({id(fatbin): fatbin for fatbin in binary.fatbins})
            if binary.skipped:
                self._why_unreadable = f"{binary.path} holds {binary.skipped.reason}"

    def _take_unchanged(self, objects: list[GpuObject]) -> list[GpuObject]:
        """An ordinary link copies a fatbin byte for byte. Gives the objects that are not found so."""
        by_digest = defaultdict(list)
        for fatbin in self._untaken.values():
            by_digest[fatbin.digest].append(fatbin)
        changed = []
        for each in objects:
            if not each.fatbins or not all(by_digest[fatbin.digest] for fatbin in each.fatbins):
                changed.append(each)
                continue
            for digest in dict.fromkeys(fatbin.digest for fatbin in each.fatbins):
                fatbin = by_digest[digest].pop()
                self._take(fatbin, [Found(each, fatbin, fatbin.code)])
        return changed

    def _take_changed(self, objects: list[GpuObject]) -> None:
        by_images = defaultdict(list)
        # Objects with kernels go first, since one with none could take any fatbin.
        for each in sorted(objects, key=lambda each: not each.has_kernels):
            if each.relocatable:
                by_images[self._manifest.planned_images([each.source], device_linked=True)].append(each)
            else:
                self._take_by_kernels(each)
        for planned, linked_together in by_images.items():
            self._take_device_link(planned, linked_together)

    def _take_by_kernels(self, each: GpuObject) -> None:
        """Where the bytes cannot be compared, a fatbin is the object's if that names all of its kernels."""
        planned = self._manifest.planned_images([each.source])
        candidates = []
        if each.hides_its_code:
            for fatbin in self._untaken.values():
                symbols = fatbin.code.symbols
                is_akin = each.kernels_among(symbols) == symbols if symbols else not each.has_kernels
                if is_akin and not fatbin.is_placeholder:
                    candidates.append(fatbin)
        if not candidates:
            self._give_up_on(each)
            return
        fatbin = max(candidates, key=lambda fatbin: (len(fatbin.code.symbols), fatbin.image_names == planned))
        self._hold_to_plan(each.source, fatbin)
        self._take(fatbin, [Found(each, fatbin, fatbin.code)])

    def _take_device_link(self, planned: frozenset[str], objects: list[GpuObject]) -> None:
        fatbins = list(self._untaken.values())
        names = [each.source for each in objects]
        fitting = [fatbin for fatbin in fatbins if self._fits(planned, _machine_code(fatbin), names)]
        if not fitting and self._why_unreadable:
            self._trace.unchecked.update({each.source: self._why_unreadable for each in objects})
            return
        if not fitting:
            nearest = max(map(_machine_code, fatbins), key=lambda found: len(found & planned), default=frozenset[str]())
            sources = some_files(each.source for each in objects)
            self._trace.faults.append(f"The device link of {sources} {difference(planned, nearest)}.")
            return

        found = []
        for each in objects:
            fatbin = max(
                fitting, key=lambda fatbin: (len(each.kernels_among(fatbin.code.symbols)), len(fatbin.code.symbols))
            )
            kernels = each.kernels_among(fatbin.code.symbols)
            if each.has_kernels and not kernels:
                self._give_up_on(each)
            else:
                found.append(Found(each, fatbin, fatbin.code.only(kernels), device_linked=True))
        for fatbin in fitting:
            if within := [each for each in found if each.fatbin is fatbin]:
                self._take(fatbin, within)

    def _give_up_on(self, each: GpuObject) -> None:
        if not each.has_kernels:
            return
        if self._why_unreadable:
            self._trace.unchecked[each.source] = self._why_unreadable
        elif each.hides_its_code:
            reason = f"its object shows no GPU code before it is linked, and no fatbin of {self._binary.name} fits it"
            self._trace.unchecked[each.source] = reason
        else:
            self._trace.dropped.append(each)

    def _take(self, fatbin: Fatbin, found: list[Found]) -> None:
        del self._untaken[id(fatbin)]
        self._trace.found += found
        for image, fault in fatbin.code.damaged.items():
            self._trace.faults.append(f"{image} of {some_files(each.source for each in found)} is damaged: {fault}.")

    def _hold_to_plan(self, source: str, fatbin: Fatbin) -> None:
        planned = self._manifest.planned_images([source])
        if not self._fits(planned, fatbin.image_names, [source]):
            found = fatbin.image_names & planned if self._allows_extra_images(source) else fatbin.image_names
            self._trace.faults.append(f"{source} {difference(planned, found)}.")

    def _fits(self, planned: frozenset[str], found: frozenset[str], sources: Sequence[str]) -> bool:
        return planned <= found if all(map(self._allows_extra_images, sources)) else planned == found

    def _allows_extra_images(self, source: str) -> bool:
        """A project or a group that accepts an architecture option of its own accepts the images that it adds."""
        return "stray-arch-flag" in self._manifest.allow | self._manifest.sources[source].allow


def _machine_code(fatbin: Fatbin) -> frozenset[str]:
    return frozenset(str(image) for image in fatbin.images if not image.jit)
