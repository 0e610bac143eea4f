"""Makes NVIDIA's compiler wheels usable as a toolkit."""

import os
import shutil
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from archbuild.errors import ArchbuildError
from archbuild.machine.cache import cache_folder, fingerprint, locked
from archbuild.model.toolkit import Toolkit

REQUIREMENT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]"
"""Without `crt` and `nvvm`, pip would mix releases."""


def linkable_compiler(toolkit: Toolkit) -> Path:
    """The toolkit's compiler, from a tree of links if the toolkit itself cannot link.

    The wheels have no `libcudart.so`, and in some nvcc looks for `lib64` where there is only `lib`.
    nvcc finds its parts from the path that it was started by, so a tree of links mends both, with no flag.
    """
    assert toolkit.compiler
    return _tree_of(toolkit) / "bin/nvcc" if _is_unlinkable(toolkit) else toolkit.compiler


def library_folders(toolkit: Toolkit) -> tuple[Path, ...]:
    return (_tree_of(toolkit) / "lib",) if _is_unlinkable(toolkit) else toolkit.library_dirs


def _is_unlinkable(toolkit: Toolkit) -> bool:
    root = toolkit.root if toolkit.driver == "nvcc" else None
    return bool(root and any(root.glob("lib/libcudart.so.*")) and not (root / "lib/libcudart.so").exists())


@cache
def _tree_of(toolkit: Toolkit) -> Path:
    """Named by the wheels' versions, so that to a cache the next isolated build has the same compiler."""
    root, trees = toolkit.root, cache_folder("links")
    assert root
    wheels = (wheel.name for name in ("cuda", "nvvm") for wheel in root.glob(f"../../nvidia_{name}*.dist-info"))
    name = fingerprint([toolkit.banner, *sorted(wheels)])
    try:
        with locked(trees):
            # The toolkits of isolated builds are gone after them, which frees their trees.
            for tree in trees.iterdir():
                if tree.is_dir() and not (tree / "origin").exists():
                    shutil.rmtree(tree, ignore_errors=True)
            candidates = (trees / f"{name}-{number}" for number in count())
            tree = next(t for t in candidates if not t.exists() or (t / "origin").resolve() == root.resolve())
            _fill(tree, root, modified=int(name[:7], 16) + 10**9)
    except OSError as error:
        raise ArchbuildError(
            f"Cannot write {trees}: {error.strerror}.\nSet XDG_CACHE_HOME to a writable folder."
        ) from None
    return tree


def _fill(tree: Path, root: Path, modified: int) -> None:
    links = {Path(entry.name): entry for entry in root.iterdir() if entry.name not in ("bin", "lib", "lib64", "nvvm")}
    links |= {entry.relative_to(root): entry for folder in ("bin", "lib", "nvvm") for entry in root.glob(f"{folder}/*")}
    links |= {Path("lib", f"{library.name.partition('.so.')[0]}.so"): library for library in root.glob("lib/*.so.*")}
    links[Path("lib64")] = Path("lib")
    # Link-time optimisation looks for libnvvm here.
    links.setdefault(Path("nvvm/lib64"), Path("../lib"))
    nvcc = links.pop(Path("bin/nvcc"))
    for name, to in links.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        if (tree / name).is_symlink() and (tree / name).readlink() != to:
            (tree / name).unlink()
        with suppress(FileExistsError):
            (tree / name).symlink_to(to)
    if not (tree / "origin").exists():
        # ccache knows a compiler by its date, which pip sets anew at each install.
        shutil.copy(nvcc, tree / "bin/nvcc")
        os.utime(tree / "bin/nvcc", (modified, modified))
        (tree / "origin").symlink_to(root)
