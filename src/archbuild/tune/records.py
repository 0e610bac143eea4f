"""Reads and writes archbuild-tuning.json."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from archbuild.errors import ArchbuildError
from archbuild.files import read_text, write_if_changed
from archbuild.hardware.images import CudaImage
from archbuild.model.tuning import FILE_NAME, Basis, Record

_SCHEMA = 2

Records = dict[str, list[Record]]
"""By source, the newest last. One may have a record for each toolkit, each set of options and each set of headers."""


class Unreadable(ArchbuildError):
    """The file is damaged, as by a merge."""


def read_records(root: Path) -> Records:
    """Reads a project's records. It has none if it has no such file."""
    if not os.path.lexists(root / FILE_NAME):
        return {}
    try:
        document = json.loads(read_text(root / FILE_NAME))
        if document["schema"] > _SCHEMA:
            raise ArchbuildError(f"{FILE_NAME} was written by a later release of archbuild.\nUpgrade archbuild.")
        return {name: list(map(_record_from_json, records)) for name, records in document["sources"].items()}
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON, at line {error.lineno}"
    except KeyError as error:
        problem = f"lacks the field {error}"
    except (TypeError, ValueError, AttributeError, RecursionError):
        problem = "has a value of the wrong kind"
    raise Unreadable(f"{FILE_NAME} {problem}.\nRun `archbuild tune --write` to make it again.")


def write_records(root: Path, records: Mapping[str, Sequence[Record]]) -> None:
    """Writes the sources in a fixed order, so that version control shows only what has changed."""
    sources = {name: list(map(_record_to_json, records[name])) for name in sorted(filter(records.get, records))}
    write_if_changed(root / FILE_NAME, json.dumps({"schema": _SCHEMA, "sources": sources}, indent=1) + "\n")


def _record_to_json(record: Record) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "toolkit": record.toolkit,
        "images": _names(record.images),
        "same-code": list(map(_names, record.classes)),
        "obstacle": record.obstacle,
        "seconds": float(record.seconds),
        "seconds-saved": float(record.seconds_saved),
    }
    if basis := record.basis:
        fields["basis"] = {
            "compiled-for": _names(basis.compiled_for),
            "listed-with": _names(basis.listed_with),
            "steps": basis.steps,
            "inputs": basis.inputs,
            "options": basis.options,
            "unread-macros": basis.unread_macros,
            "kernels": basis.kernels,
            "project-files": basis.project_files,
        }
    return fields


def _record_from_json(fields: Mapping[str, Any]) -> Record:
    """Raises KeyError, TypeError, ValueError or AttributeError for a record of another shape.

    A record of schema 1 has the same fields, but no basis.
    """
    classes = tuple(map(_images, fields["same-code"]))
    members = [image for each in classes for image in each]
    if len(set(members)) != len(members) or any(image.suffix for image in members):
        raise ValueError("an image is in two classes, or has a suffix")
    return Record(
        toolkit=str(fields["toolkit"]),
        images=_images(fields["images"]),
        classes=classes,
        basis=_basis_from_json(fields["basis"]) if "basis" in fields else None,
        obstacle=str(fields["obstacle"]),
        seconds=float(fields["seconds"]),
        seconds_saved=float(fields["seconds-saved"]),
    )


def _basis_from_json(fields: Mapping[str, Any]) -> Basis:
    files = fields["project-files"]
    return Basis(
        compiled_for=_images(fields["compiled-for"]),
        listed_with=_images(fields["listed-with"]),
        steps=str(fields["steps"]),
        inputs=str(fields["inputs"]),
        options=_strings(fields["options"]),
        unread_macros=_strings(fields["unread-macros"]),
        kernels=_strings(fields["kernels"]),
        project_files=dict(zip(_strings(list(files)), _strings(list(files.values())), strict=True)),
    )


def _strings(items: object) -> tuple[str, ...]:
    if not isinstance(items, list) or not all(isinstance(item, str) and "\0" not in item for item in items):
        raise TypeError("not a list of strings")
    return tuple(items)


def _names(images: Sequence[CudaImage]) -> str:
    return " ".join(map(str, images))


def _images(text: str) -> tuple[CudaImage, ...]:
    if not re.fullmatch(r"(?:sm_[1-9]\d{1,2}[af]?\b ?)*", text):
        raise ValueError("not SASS")
    return tuple(CudaImage(int(number), suffix) for number, suffix in re.findall(r"(\d+)([af]?)", text))
