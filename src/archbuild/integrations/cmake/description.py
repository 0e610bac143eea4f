"""Reads the records that cmake/describe.cmake writes."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from archbuild.hardware.facts import Platform
from archbuild.model.project import GPU_SUFFIXES, HOST_SUFFIXES
from archbuild.pipeline import location

LANGUAGES: dict[Platform, str] = {"cuda": "CUDA", "hip": "HIP"}


def is_true(text: str) -> bool:
    """As CMake reads a constant."""
    word = text.upper()
    return word not in ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE") and not word.endswith("NOTFOUND")


@dataclass(frozen=True)
class Variable:
    value: str
    from_user: bool
    """False for a cache entry that CMake or a package may have filled in."""


@dataclass(frozen=True)
class CMakeSource:
    spelt: str
    """The absolute path by which CMake knows it."""
    path: Path
    entry: str
    """The item of the target's list that names it, which may be a generator expression."""
    language: str
    generated: bool
    options: str

    @property
    def on_gpu(self) -> bool:
        return self.language in LANGUAGES.values() or (not self.language and self.path.suffix in GPU_SUFFIXES)

    @property
    def compiled(self) -> bool:
        return self.on_gpu or bool(self.language) or self.path.suffix in HOST_SUFFIXES


@dataclass(eq=False)
class CMakeTarget:
    name: str
    type: str
    managed: bool
    source_dir: Path
    binary_dir: Path
    separable: bool
    resolves_device_symbols: bool | None
    links: list[str] = field(default_factory=list)
    interface_links: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    sources: list[CMakeSource] = field(default_factory=list)
    interface_sources: list[CMakeSource] = field(default_factory=list)

    @property
    def is_binary(self) -> bool:
        return self.type in ("EXECUTABLE", "MODULE_LIBRARY", "SHARED_LIBRARY")


@dataclass
class Description:
    source_dir: Path
    calling_dir: Path
    binary_dir: Path
    languages: list[str]
    device_link_takes_options: bool
    generator: str
    variables: dict[str, Variable] = field(default_factory=dict)
    queries: list[str] = field(default_factory=list)
    targets: dict[str, CMakeTarget] = field(default_factory=dict)

    @property
    def scratch(self) -> Path:
        return self.binary_dir / "archbuild"

    def value(self, name: str) -> str:
        return self.variables[name].value if name in self.variables else ""


def read_description(path: Path) -> Description:
    records = [line.split(" ") for line in path.read_text(encoding="ascii").splitlines()]
    decoded = [(kind, [os.fsdecode(bytes.fromhex(value)) for value in values]) for kind, *values in records]
    source_dir, calling_dir, binary_dir, languages, policy, generator = decoded[0][1]
    build = Description(
        Path(source_dir), Path(calling_dir), Path(binary_dir), languages.split(";"), policy == "NEW", generator
    )
    for kind, values in decoded[1:]:
        if kind == "variable":
            name, value, help_text = values
            build.variables[name] = Variable(value, from_user=not help_text or "command line" in help_text)
        elif kind == "query":
            build.queries += values
        elif kind == "target":
            name, target_type, managed, folder, output_folder, separable, resolves = values
            target = build.targets[name] = CMakeTarget(
                name,
                target_type,
                is_true(managed),
                Path(folder),
                Path(output_folder),
                is_true(separable),
                is_true(resolves) if resolves else None,
            )
        elif kind == "links":
            target.links, target.interface_links = (names.split(";") for names in values)
        elif kind == "option":
            target.options[values[0]] = values[1]
        elif kind == "source":
            held_in, spelt, entry, language, generated, options = values
            unreadable = is_true(generated) or not os.path.exists(spelt)
            source = CMakeSource(spelt, location(Path(spelt)), entry, language, unreadable, options)
            if source.compiled:
                (target.sources if held_in == "SOURCES" else target.interface_sources).append(source)
    return build
