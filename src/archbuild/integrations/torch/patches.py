"""Every change that archbuild makes to torch's extension builder, and every look at its insides, with its reason."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def turn_off_ninja(command: Any) -> None:
    """torch's ninja file gives all sources the same flags. Without it, torch makes a command for each, to record."""
    command.use_ninja = False


def take_device_link_options(ext: Any) -> Sequence[str] | None:
    """Takes `nvcc_dlink` out of an extension's arguments, since torch refuses it once its own ninja file is off."""
    if not isinstance(ext.extra_compile_args, Mapping) or "nvcc_dlink" not in ext.extra_compile_args:
        return None
    # The table may be shared with another extension.
    ext.extra_compile_args = dict(ext.extra_compile_args)
    return list(ext.extra_compile_args.pop("nvcc_dlink"))


def launcher_of(cpp_extension: Any) -> tuple[str, ...]:
    """The compile cache that torch puts in front of nvcc by itself, if one is on PATH. Older releases put none."""
    wrap = getattr(cpp_extension, "_wrap_compiler", None)
    return tuple(wrap(["nvcc"])[:-1]) if wrap else ()


def original_of(source: str) -> str:
    """The absolute path of the file that the project named.

    On ROCm, CUDAExtension swaps each source for a translation under another name, and only a table within torch's
    translator remembers which came from which.
    """
    path = os.path.abspath(source)
    translations = getattr(sys.modules.get("torch.utils.hipify.hipify_python"), "HIPIFY_FINAL_RESULT", {})
    for original, result in translations.items():
        if result.hipified_path == path and original != path:
            return str(original)
    return path
