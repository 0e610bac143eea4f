"""Makes NVIDIA's compiler wheels usable as a toolkit.

The wheels have no `libcudart.so`, and in some nvcc looks for `lib64` where there is only `lib`. nvcc finds its parts
from the path that it was started by, so a tree of links to them fixes both, with no option.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path

from archbuild import log
from archbuild.digests import fingerprint
from archbuild.errors import ArchbuildError
from archbuild.machine.cache import cache_dir

_NVCC = Path("bin/nvcc")
_ORIGIN = "origin"
"""A link to the toolkit that a tree stands for. It is made last, and so shows that the tree is whole."""


def installed_compilers() -> Iterator[Path]:
    """The nvcc of each such wheel in this environment."""
    # importlib.metadata is slow to load, and most environments have no such wheel.
    if not any(os.path.isdir(Path(entry, "nvidia")) for entry in sys.path):
        return
    from importlib.metadata import distributions

    for wheel in distributions(name="nvidia-cuda-nvcc"):
        for file in wheel.files or ():
            if file.name in ("nvcc", "nvcc.exe"):
                yield Path(str(file.locate()))


def linkable_program(nvcc: Path) -> Path:
    """The path to start an nvcc by, judged from its location alone."""
    root = nvcc.parent.parent
    tree = linkable_root(root)
    return nvcc if tree == root else tree / _NVCC


@cache
def linkable_root(root: Path, build_dir: Path | None = None) -> Path:
    """The toolkit's own directory if a program can be linked from it, and otherwise a tree of links."""
    if not any(root.glob("lib/libcudart.so.*")) or (root / "lib/libcudart.so").exists():
        return root
    from filelock import FileLock

    trees = cache_dir("links", build_dir)
    try:
        name = _name_of_release(root)
        with FileLock(trees / "lock"):
            _remove_orphans(trees)
            tree = _tree_for(root, trees, name)
            _fill(tree, root, modified=int(name[:7], 16) + 10**9)
    except OSError as error:
        raise ArchbuildError(
            f"Cannot write {trees}: {error.strerror}.\nSet XDG_CACHE_HOME to a writable directory."
        ) from None
    log.debug("%s cannot link as it is laid out, so it is used through the links in %s.", root, tree)
    return tree


def _name_of_release(root: Path) -> str:
    """Made from the wheels' versions, so that to a compile cache the next isolated build has the same compiler."""
    wheels = [*root.glob("../../nvidia_cuda*.dist-info"), *root.glob("../../nvidia_nvvm*.dist-info")]
    return fingerprint([str((root / _NVCC).stat().st_size), *sorted(wheel.name for wheel in wheels)])


def _remove_orphans(trees: Path) -> None:
    """The toolkits of isolated builds are gone after them, which frees their trees."""
    for tree in trees.iterdir():
        if tree.is_dir() and not (tree / _ORIGIN).exists():
            shutil.rmtree(tree, ignore_errors=True)


def _tree_for(root: Path, trees: Path, name: str) -> Path:
    """Two builds at once may have the same release in different directories, and each gets a tree of its own."""
    for number in count():
        tree = trees / f"{name}-{number}"
        if not tree.exists() or (tree / _ORIGIN).resolve() == root.resolve():
            break
    return tree


def _fill(tree: Path, root: Path, modified: int) -> None:
    """Brings a tree up to date, since more wheels may have been installed beside nvcc's."""
    for name, target in _links_to(root).items():
        link = tree / name
        if link.is_symlink() and link.readlink() == target:
            continue
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    if not (tree / _ORIGIN).exists():
        # ccache knows a compiler by its date, which pip sets anew at each install.
        # https://ccache.dev/manual/latest.html#config_compiler_check
        shutil.copy(root / _NVCC, tree / _NVCC)
        os.utime(tree / _NVCC, (modified, modified))
        (tree / _ORIGIN).symlink_to(root)


def _links_to(root: Path) -> dict[Path, Path]:
    """Each link's path in the tree, with what it leads to."""
    # The runtime for another CPU, in a cross build, has a directory under `targets`.
    library_dirs = [root / "lib", *root.glob("targets/*/lib")]
    # A directory that gains an entry must be a real one in the tree, and so must those above it.
    real_dirs = {root, root / "bin", root / "nvvm", root / "targets", *root.glob("targets/*"), *library_dirs}
    links = {}
    for directory in real_dirs:
        for entry in directory.glob("*"):
            if entry not in real_dirs:
                links[entry.relative_to(root)] = entry
    del links[_NVCC]

    for directory in library_dirs:
        for library in sorted(directory.glob("*.so.*")):
            unversioned = library.name.partition(".so.")[0] + ".so"
            links[directory.relative_to(root) / unversioned] = library
    links[Path("lib64")] = Path("lib")
    # Link-time optimisation looks for libnvvm here.
    links.setdefault(Path("nvvm/lib64"), Path("../lib"))
    return links
