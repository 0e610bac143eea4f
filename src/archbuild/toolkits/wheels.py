"""Makes NVIDIA's compiler wheels usable as a toolkit."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from archbuild.errors import ArchbuildError
from archbuild.model.toolkit import Toolkit
from archbuild.toolkits.cache import cache_folder

REQUIREMENT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]"
"""Without `crt` and `nvvm`, pip would mix releases."""


def linkable_compiler(toolkit: Toolkit) -> Path:
    """The toolkit's compiler, from a tree of links if the toolkit itself cannot link.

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
    tree = cache_folder("links") / sha256(os.fsencode(root)).hexdigest()[:16]
    try:
        _link(tree, links)
    except OSError as error:
        raise ArchbuildError(
            f"Cannot write {tree}: {error.strerror}.\nSet XDG_CACHE_HOME to a writable folder."
        ) from None
    # The toolkits of isolated builds are gone after them.
    for other in tree.parent.iterdir():
        if (other / "bin/nvcc").is_symlink() and not (other / "bin/nvcc").exists():
            shutil.rmtree(other, ignore_errors=True)
    return tree / "bin/nvcc"


def _link(tree: Path, links: Mapping[Path, Path]) -> None:
    for name, to in links.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        if (tree / name).is_symlink() and (tree / name).readlink() != to:
            (tree / name).unlink(missing_ok=True)
        # Another build may be making the same tree.
        with suppress(FileExistsError):
            (tree / name).symlink_to(to)
