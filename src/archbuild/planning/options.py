"""The compiler options that a plan gives besides its images."""

from collections.abc import Iterator

from archbuild.hardware.releases import COMPRESS_MODE_DRIVER, COMPRESS_MODE_SINCE
from archbuild.model.diagnostic import Diagnostic
from archbuild.model.project import Compression, Group
from archbuild.model.toolkit import Toolkit


def group_flags(group: Group, toolkit: Toolkit) -> Iterator[str]:
    for entry in group.flags:
        if entry.platform == toolkit.platform and (not entry.versions or str(toolkit.release) in entry.versions):
            yield from entry.flags


def compression(mode: Compression | None, toolkit: Toolkit) -> tuple[tuple[str, ...], list[Diagnostic]]:
    def note(text: str) -> list[Diagnostic]:
        return [Diagnostic.of("note", "compression", f'compress = "{mode}" {text}')]

    if mode is None:
        return (), []
    if toolkit.platform == "hip":
        return (), [] if mode == "none" else note(f"has no effect with {toolkit}.")
    if mode == "none":
        return ("-Xfatbin=--compress=false",), []
    if toolkit.release < COMPRESS_MODE_SINCE:
        return (), note(f"has no effect with {toolkit}: it needs CUDA {COMPRESS_MODE_SINCE} or later.")
    flags = ("-Xfatbin=-compress-all", f"--compress-mode={mode}")
    return flags, note(f"makes code that needs driver {COMPRESS_MODE_DRIVER} or later.")
