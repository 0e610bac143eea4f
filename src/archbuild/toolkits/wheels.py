"""Makes NVIDIA's compiler wheels usable as a toolkit."""

import os
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from archbuild.model.toolkit import Toolkit

REQUIREMENT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]"
"""Without `crt` and `nvvm`, pip would mix releases."""


def linkable_compiler(toolkit: Toolkit, scratch: Path) -> Path:
    """The toolkit's compiler, from a tree of links under `scratch` if the toolkit itself cannot link.

    The wheels have no `libcudart.so`, and in some nvcc looks for `lib64` where there is only `lib`.
    nvcc finds its parts from the path that it was started by, so a tree of links mends both, with no flag.
    """
    root = toolkit.root
    assert toolkit.compiler
    if not root or not any(root.glob("lib/libcudart.so.*")) or (root / "lib/libcudart.so").exists():
        return toolkit.compiler
    links = {Path(entry.name): entry for entry in root.iterdir() if entry.name not in ("bin", "lib", "lib64")}
    links |= {entry.relative_to(root): entry for folder in ("bin", "lib") for entry in (root / folder).iterdir()}
    links |= {Path("lib", f"{library.name.partition('.so.')[0]}.so"): library for library in root.glob("lib/*.so.*")}
    links[Path("lib64")] = Path("lib")
    if any(not (scratch / name).is_symlink() or (scratch / name).readlink() != to for name, to in links.items()):
        shutil.rmtree(scratch, ignore_errors=True)
        for name, to in links.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            # Another build may be making the same tree.
            with suppress(FileExistsError):
                (scratch / name).symlink_to(to)
    return scratch / "bin" / "nvcc"


def lasting_folder(toolkit: Toolkit) -> Path:
    """A place for the tree of links that lasts just as long as the toolkit does: beside it, if that is writable."""
    if toolkit.root and os.access(toolkit.root.parent, os.W_OK):
        return toolkit.root.with_name(f".archbuild-{toolkit.root.name}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return cache / "archbuild" / sha256(os.fsencode(str(toolkit.root))).hexdigest()[:16]
