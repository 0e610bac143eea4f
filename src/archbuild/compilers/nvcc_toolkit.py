"""Asks an nvcc what it can emit, and where its parts come from."""

import mmap
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from archbuild.hardware.facts import Release
from archbuild.machine.process import NoAnswer, ask
from archbuild.model.toolkit import Toolkit

_BANNER = "Cuda compilation tools, release "


def is_nvcc(version_text: str) -> bool:
    return _BANNER in version_text


def describe_nvcc(compiler: Path, version_text: str, origin: str, environ: Mapping[str, str]) -> Toolkit:
    version = release_in(version_text)
    if not version:
        raise NoAnswer("does not state its release")
    # A dry run shows the folders that nvcc will really use, even from behind a wrapper script.
    steps = ask(compiler, "--dryrun", "-c", "-x", "cu", os.devnull, environ=environ, check=False)
    profile = dict(re.findall(r"^#\$ (\w+)=(.*)$", steps, re.MULTILINE))
    if "_HERE_" in profile and "TOP" not in profile:
        raise NoAnswer(f"finds no nvcc.profile beside it, as happens to a link (the real file is {compiler.resolve()})")
    here = Path(profile.get("_HERE_") or compiler.parent).absolute()
    search_path = os.pathsep.join(filter(None, (profile.get("CICC_PATH"), profile.get("PATH"), str(here))))
    ptxas, cicc = (shutil.which(name, path=search_path) for name in ("ptxas", "cicc"))
    if profile and not (ptxas and cicc):
        raise NoAnswer(f"belongs to an incomplete toolkit, which lacks {'nvvm/bin/cicc' if ptxas else 'ptxas'}")

    offered = architectures_in(ask(compiler, "--help", environ=environ))
    parts = {"nvvm": _release_of_cicc(cicc), "headers": _release_of_headers(profile.get("INCLUDES", ""))}
    if ptxas:
        parts["ptxas"] = release_in(ask(Path(ptxas), "--version", environ=environ))
        # nvcc's help leaves out some suffixes that it accepts; ptxas has the last word on all of them.
        plain = {name.rstrip("af") for name in offered}
        assembled = architectures_in(ask(Path(ptxas), "--help", environ=environ))
        offered = {name for name in assembled if name.rstrip("af") in plain}
    if not offered:
        raise NoAnswer("lists no GPU architecture in its help")
    default = re.search(r"-arch[= ](?:compute|sm)_(\d+)", steps)
    return Toolkit(
        "cuda",
        version,
        frozenset(offered),
        compiler,
        origin,
        root=here.parent,
        default_architecture=default[1] if default else None,
        foreign_parts=tuple(
            (part, release) for part, release in sorted(parts.items()) if release and release != version
        ),
        banner=version_text,
        host_options=tuple(f"-I{os.path.normpath(folder)}" for folder in _include_folders(profile.get("INCLUDES", ""))),
        library_dirs=tuple(
            Path(os.path.normpath(name)) for name in re.findall(r'"-L([^"]*)"', profile.get("LIBRARIES", ""))
        ),
    )


def release_in(text: str) -> Release | None:
    match = re.search(rf"{_BANNER}(\d+)\.(\d+)", text)
    return Release(int(match[1]), int(match[2])) if match else None


def architectures_in(help_text: str) -> set[str]:
    """Only quoted names count: the prose around them gives examples that the release may lack."""
    return set(re.findall(r"'sm_(\d+[af]?)'", help_text))


def _release_of_cicc(cicc: str | None) -> Release | None:
    """cicc has no --version. It holds the banner that it writes into PTX, near the end of the file."""
    with (
        suppress(OSError, ValueError),
        open(cicc or "", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        start = content.rfind(_BANNER.encode())
        return release_in(content[start : start + 64].decode("latin-1")) if start >= 0 else None
    return None


def _release_of_headers(includes: str) -> Release | None:
    for folder in _include_folders(includes):
        with suppress(OSError):
            if match := re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", (folder / "cuda_runtime_api.h").read_bytes()):
                return Release(int(match[1]) // 1000, int(match[1]) % 1000 // 10)
    return None


def _include_folders(includes: str) -> Iterator[Path]:
    return map(Path, re.findall(r'"-I([^"]*)"', includes))
