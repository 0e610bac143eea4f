"""Writes a proposed `[tool.archbuild]` table, and adds it to pyproject.toml."""

import codecs
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from archbuild.config.settings import FILE_NAME, has_table
from archbuild.errors import ArchbuildError
from archbuild.files import read_text
from archbuild.hardware.facts import tomllib


@dataclass(frozen=True)
class Proposal:
    targets: list[str]
    groups: Mapping[str, Mapping[str, object]]
    notes: list[str]

    def __str__(self) -> str:
        tables = {"tool.archbuild": {"targets": self.targets}} | {
            f"tool.archbuild.kernels.{_key(name)}": dict(group) for name, group in self.groups.items()
        }
        return "\n".join(
            f"[{title}]\n" + "".join(f"{key} = {_value(value)}\n" for key, value in table.items())
            for title, table in tables.items()
        )


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    """In ASCII, which suits a file in any encoding."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08X}", json.dumps(value, ensure_ascii=False))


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
    addition = "\n" * (0 if not before or before.endswith("\n\n") else 1 if before.endswith("\n") else 2) + str(
        proposal
    )
    try:
        tomllib.loads(before + addition)
        content = path.read_bytes() if before else b""
        wide = "utf-16-be" if content.startswith((codecs.BOM_UTF16_BE, b"\0")) else "utf-16-le"
        encoding = wide if b"\0" in content else "ascii"
        newline = "\r\n" if "\r\n".encode(encoding) in content else "\n"
        with open(path, "ab") as file:
            file.write(addition.replace("\n", newline).encode(encoding))
    except tomllib.TOMLDecodeError as error:
        raise ArchbuildError(f"The table cannot be appended to {path}: {error}.\nAdd it by hand.") from None
    except OSError as error:
        raise ArchbuildError(f"Cannot write {path}: {error.strerror}.") from None
