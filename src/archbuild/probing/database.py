"""Takes each file's include paths and macros from a compile_commands.json."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from archbuild import pipeline as api
from archbuild.errors import ArchbuildError
from archbuild.files import read_text

NAME = "compile_commands.json"
_WITH_A_PATH = re.compile(r"(-I|-isystem|-include|--pre-include)=?(.*)", re.DOTALL)
_KEPT = re.compile(r"-[DU].+|--?std=.*|--?expt-.*|--?extended-lambda|-rdc=true|-fgpu-rdc|--?static-global-.*|-ccbin=.*")
_OWN = re.compile(r"archbuild_guard\.h|-DARCHBUILD_(?:HAVE_|PLANNED)")


def find_database(root: Path) -> Path | None:
    return next(
        filter(os.path.isfile, (root / NAME, root / "build" / NAME, *sorted(root.glob(f"build/*/{NAME}")))), None
    )


def read_database(path: Path) -> dict[Path, list[str]]:
    path = path / NAME if os.path.isdir(path) else path
    try:
        return {
            api.location(Path(entry["directory"], entry["file"])): list(
                _options(entry.get("arguments") or api.split_flags(entry["command"]), Path(entry["directory"]))
            )
            for entry in json.loads(read_text(path))
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ArchbuildError(f"{path} is no compilation database ({error!r}).\nGenerate it again.") from None


def _options(command: Sequence[str], folder: Path) -> Iterator[str]:
    words = iter(command)
    for word in words:
        if word in ("-D", "-U"):
            word += next(words, "")
        if word in ("-ccbin", "-std"):
            word += f"={next(words, '')}"
        if word in ("--options-file", "-optf"):
            # CMake's Makefiles keep include paths there.
            yield from _options(api.split_flags(read_text(folder / next(words, ""))), folder)
        elif match := _WITH_A_PATH.fullmatch(word):
            value = match[2] or next(words, "")
            is_header = "include" in match[1]
            if not _OWN.search(value):
                found = str(folder / value) if not is_header or (folder / value).exists() else value
                yield from ("-include" if is_header else match[1], found)
        elif _KEPT.fullmatch(word) and not _OWN.match(word):
            yield word
