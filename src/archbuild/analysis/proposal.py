"""The `[tool.archbuild]` table that `init` proposes, and how it is added to pyproject.toml."""

import json
import os
import re
from codecs import BOM_UTF16_BE
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from archbuild.config.settings import FILE_NAME, has_table
from archbuild.errors import ArchbuildError
from archbuild.files import read_text
from archbuild.hardware.facts import tomllib


@dataclass(frozen=True)
class Proposal:
    """A table, and what the user should know beside it."""

    targets: list[str]
    groups: Mapping[str, Mapping[str, object]]
    notes: list[str]
    overrides: Sequence[Mapping[str, object]] = ()

    def to_toml(self) -> str:
        """The table as TOML, in ASCII, which suits a file in any encoding."""
        table: dict[str, object] = {"targets": self.targets}
        if self.groups:
            table["kernels"] = {name: _with_inline_tables(group) for name, group in self.groups.items()}
        if self.overrides:
            table["overrides"] = list(map(_with_inline_tables, self.overrides))
        text = tomlkit.dumps({"tool": {"archbuild": table}})
        # Any other character stands between double quotes, where TOML takes an escape for it.
        return re.sub(r"[^\0-\x7f]", lambda match: f"\\U{ord(match[0]):08X}", text)


def _with_inline_tables(group: Mapping[str, object]) -> dict[str, object]:
    """Keeps a group or an override under one heading, as people write it."""
    values = dict(group)
    for key, value in group.items():
        if isinstance(value, dict):
            values[key] = inline = tomlkit.inline_table()
            inline.update(value)
    return values


def refuse_to_overwrite(root: Path) -> None:
    if has_table(root):
        raise ArchbuildError(
            f"{root / FILE_NAME} has a [tool.archbuild] table already.\nRun without --write, and merge by hand."
        )


def add_table(root: Path, proposal: Proposal) -> None:
    """Appends, so that every byte of the file stays as it is."""
    refuse_to_overwrite(root)
    path = root / FILE_NAME
    before = read_text(path) if os.path.exists(path) else ""
    addition = _blank_line_after(before) + proposal.to_toml()
    try:
        tomllib.loads(before + addition)
        with open(path, "a+b") as file:
            file.seek(0)
            file.write(_encoded_like(file.read(), addition))
    except tomllib.TOMLDecodeError as error:
        raise ArchbuildError(f"The table cannot be appended to {path}: {error}.\nAdd it by hand.") from None
    except OSError as error:
        raise ArchbuildError(f"Cannot write {path}: {error.strerror}.") from None


def _blank_line_after(text: str) -> str:
    if not text or text.endswith("\n\n"):
        return ""
    return "\n" if text.endswith("\n") else "\n\n"


def _encoded_like(content: bytes, text: str) -> bytes:
    """With the encoding and the line endings that a file has."""
    # These two codecs would write a second byte order mark.
    without_mark = {"utf-8-sig": "utf-8", "utf-16": "utf-16-be" if content.startswith(BOM_UTF16_BE) else "utf-16-le"}
    detected = json.detect_encoding(content)
    encoding = without_mark.get(detected, detected)
    if "\r\n".encode(encoding) in content:
        text = text.replace("\n", "\r\n")
    return text.encode(encoding)
