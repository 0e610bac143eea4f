"""What a CMake build leaves for the setup.py that started it, which alone knows what goes into the wheel.

setup.py names a directory in the environment. Each build directory that is configured or installed gets a
subdirectory there.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archbuild.digests import fingerprint
from archbuild.files import write_if_changed

if TYPE_CHECKING:
    from archbuild.audit.shipping import Product
    from archbuild.model.diagnostic import Strictness
    from archbuild.model.manifest import Manifest

VARIABLE = "_ARCHBUILD_HANDOVER"

_SCRATCH_FILE = "scratch"
_OUTCOME_FILE = "outcome.json"


@dataclass(frozen=True)
class Outcome:
    """One build directory's audited binaries, for setup.py to look for in the wheel."""

    manifest: "Manifest"
    products: "list[Product]"
    strictness: "Strictness"
    python_module: dict[str, Any] | None


def note_call() -> None:
    """Lets a setup.py that has started this command know that its build does use archbuild."""
    if os.path.isdir(waiting := os.environ.get(VARIABLE, "")):
        Path(waiting, "called").touch()


@dataclass(frozen=True)
class Handover:
    """The subdirectory for one build directory."""

    directory: Path

    @classmethod
    def of(cls, scratch: Path) -> "Handover | None":
        """Registers archbuild's directory within a build directory. None unless a setup.py awaits the result."""
        waiting = os.environ.get(VARIABLE, "")
        if not os.path.isdir(waiting):
            return None
        handover = cls(Path(waiting, fingerprint([os.path.realpath(scratch)])))
        write_if_changed(handover.directory / _SCRATCH_FILE, os.path.realpath(scratch))
        return handover

    @classmethod
    def all_in(cls, directory: Path) -> list["Handover"]:
        """Every handover in a directory, in the order of the build directories' paths, which is the same each time."""
        return sorted(map(cls, filter(Path.is_dir, directory.iterdir())), key=lambda handover: handover.scratch)

    @property
    def scratch(self) -> Path:
        return Path(os.fsdecode((self.directory / _SCRATCH_FILE).read_bytes()))

    def read(self) -> Outcome | None:
        # Every setup.py loads this module, and few of them run CMake.
        from archbuild.audit.shipping import Product
        from archbuild.model.diagnostic import Strictness
        from archbuild.model.manifest import FILE_NAME
        from archbuild.outputs.manifest import parse_manifest

        if not (self.directory / _OUTCOME_FILE).is_file():
            return None
        products, strictness, python_module = json.loads((self.directory / _OUTCOME_FILE).read_bytes())
        manifest = parse_manifest((self.directory / FILE_NAME).read_bytes(), self.directory)
        return Outcome(manifest, list(map(Product.from_json, products)), Strictness(*strictness), python_module)

    def write(self, outcome: Outcome) -> None:
        from archbuild.outputs.manifest import write_manifest

        write_manifest(outcome.manifest, self.directory)
        fields = [list(map(asdict, outcome.products)), outcome.strictness, outcome.python_module]
        write_if_changed(self.directory / _OUTCOME_FILE, json.dumps(fields))
