"""The records that a build leaves of each compile and link. Every compile imports this, so it imports little."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

OWN_MACRO_PREFIX = "ARCHBUILD_HAVE_"
MACROS_HEADER = "archbuild_macros.h"
"""The generated header that defines those macros. The compiler reads it before every source."""
HEADER_NAME = "archbuild_kernels.h"
"""The generated header for dispatchers, which a source includes by itself."""


class ObjectRecord(NamedTuple):
    """What only the compile could see. The object's images, kernels and symbols are read from the object itself."""

    source: str
    directory: str
    """The compile's working directory, from which the relative paths start."""
    family: str
    arguments: Sequence[str]
    """The command as the build tool gave it, without any launcher."""
    files: Sequence[str]
    """Every file that any pass of the compiler read."""
    inputs: str
    """A digest of what those files held. Empty if one was edited during the compile."""
    toolchain: str
    """A digest of all else that decides the result: the compiler, its environment and the source's tuning."""
    object_stamp: str
    seconds: float
    started: float = 0
    """In seconds since the epoch."""
    build: str = ""
    """The same for all compiles of one build."""
    step_times: str = ""
    """The compiler's own report of its steps, as it wrote it."""
    cached: bool = False
    """Whether the object came from ccache."""
    shared: str = ""
    """The runs of cicc that it shared, in words. Empty after a cache hit."""
    untuned: str = ""
    """Why its tuning record was not used, as a clause."""
    uncached: str = ""
    """Why the compile cache was bypassed, as a clause."""

    @staticmethod
    def path_for(object_path: Path) -> Path:
        return object_path.with_name(f"{object_path.name}.archbuild.json")

    @staticmethod
    def stamp_of(path: Path) -> str:
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns}"

    @classmethod
    def of(cls, object_path: Path) -> "ObjectRecord | None":
        """None if the object has no record, or has been replaced since the record was written."""
        with suppress(OSError, ValueError, TypeError):
            record = cls(**json.loads(cls.path_for(object_path).read_bytes()))
            if record.object_stamp == cls.stamp_of(object_path):
                return record
        return None

    def to_json(self) -> str:
        return json.dumps(self._asdict())


class LinkRecord(NamedTuple):
    """When a binary was linked and audited. Times are in seconds since the epoch."""

    binary: str
    objects: Sequence[str]
    linked: float
    audit_started: float
    audit_ended: float
