"""Every change that archbuild makes to torch's extension builder, and every look at its insides, with its reason.

The insides are undocumented: https://github.com/pytorch/pytorch/blob/main/torch/utils/cpp_extension.py
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from archbuild.errors import ArchbuildError

_BUILDER = "torch.utils.cpp_extension"
_HOST_EDGE = re.compile(r"build (?P<output>.+?): compile ")
_GPU_EDGE = re.compile(r"build (?P<output>.+?): cuda_compile (?P<source>.+)")
_replacements: ContextVar[Mapping[str, Callable[..., Any]]] = ContextVar("replacements")


class JitFiles(NamedTuple):
    """What the ninja file of `load` makes."""

    gpu_objects: dict[str, Path]
    """By source."""
    host_objects: list[Path]
    library: Path | None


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


def taking_over_jit(ours: Callable[[Callable[..., Any], dict[str, Any]], Any]) -> AbstractContextManager[None]:
    """Has `ours` called in place of `_jit_compile`, with that function and its arguments by name.

    Only there are the sources of `load_inline` files, and is the build directory known.
    """

    def jit_compile(theirs: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        return ours(theirs, dict(signature(theirs).bind(*arguments, **named).arguments))

    return _replacing(_jit_compile=jit_compile)


def around_jit_ninja(ours: Callable[[Path, Callable[[], None]], None]) -> AbstractContextManager[None]:
    """Has `ours` called with the build directory and a way to run ninja there, and keeps torch's own GPU list out.

    torch reads its list even where it would not use it, and fails on an `f` target or for want of a GPU.
    """

    def run_ninja_build(theirs: Callable[..., None], directory: str, *arguments: Any, **named: Any) -> None:
        ours(Path(directory).absolute(), partial(theirs, directory, *arguments, **named))

    def rocm_arch_flags(theirs: Callable[..., list[str]], flags: Sequence[str] | None = None) -> list[str]:
        # This argument has it give only its other options.
        return theirs([*(flags or ()), "offload-arch"])

    return _replacing(
        _run_ninja_build=run_ninja_build, _get_cuda_arch_flags=lambda *_, **__: [], _get_rocm_arch_flags=rocm_arch_flags
    )


def add_flags_to_ninja_file(directory: Path, flags_for: Callable[[str], str | None]) -> JitFiles:
    """Gives each GPU source its own value of a variable that torch has only one of."""
    path = directory / "build.ninja"
    gpu_objects = {}
    host_objects = []
    library = None
    edited = []
    for line in os.fsdecode(path.read_bytes()).splitlines():
        edited.append(line)
        if edge := _GPU_EDGE.fullmatch(line):
            source = _unescaped(edge["source"])
            if flags := flags_for(source):
                edited.append(f"  cuda_post_cflags = $cuda_post_cflags {flags}")
                gpu_objects[source] = directory / _unescaped(edge["output"])
        elif edge := _HOST_EDGE.match(line):
            host_objects.append(directory / _unescaped(edge["output"]))
        elif line.startswith("default "):
            library = directory / _unescaped(line.removeprefix("default "))
    path.write_bytes(os.fsencode("\n".join(edited) + "\n"))
    return JitFiles(gpu_objects, host_objects, library)


def put_launchers_into_ninja_file(directory: Path, for_host: str, for_gpu: str, depfile_options: Sequence[str]) -> None:
    """Puts each in front of its rule's command. On ROCm torch tracks no headers, so the GPU's rule gets that too."""
    path = directory / "build.ninja"
    text = os.fsdecode(path.read_bytes())
    for name, launcher in (("compile", for_host), ("cuda_compile", for_gpu)):
        rule = re.search(rf"(?m)^rule {name}\n(?:  .*\n)*?  command = (?P<command>.*)\n(?:  .*\n)*", text)
        if not rule:
            raise ArchbuildError(f"This release of torch has no ninja rule '{name}'.\nUpgrade archbuild.")
        command = f"{launcher} {rule['command']}"
        if "depfile" not in rule[0]:
            command += f" {' '.join(depfile_options)}\n  depfile = $out.d\n  deps = gcc"
        text = text[: rule.start("command")] + command + text[rule.end("command") :]
    path.write_bytes(os.fsencode(text))


def put_link_launcher_into_ninja_file(directory: Path, launcher: str) -> None:
    path = directory / "build.ninja"
    start, rule, rest = os.fsdecode(path.read_bytes()).partition("rule link\n  command = ")
    if not rule:
        raise ArchbuildError("This release of torch has no ninja rule 'link'.\nUpgrade archbuild.")
    path.write_bytes(os.fsencode(f"{start}{rule}{launcher} {rest}"))


def _unescaped(path: str) -> str:
    return re.sub(r"\$([ :$])", r"\1", path)


@contextmanager
def _replacing(**functions: Callable[..., Any]) -> Iterator[None]:
    """Replaces functions of torch's builder for this thread alone. Each gets torch's own as its first argument."""
    builder = sys.modules[_BUILDER]
    for name in functions:
        theirs = getattr(builder, name, None)
        if not theirs:
            raise ArchbuildError(f"This release of torch has no {name}, which archbuild needs.\nUpgrade archbuild.")
        if not hasattr(theirs, "archbuild_can_replace"):
            setattr(builder, name, _replaceable(name, theirs))
    token = _replacements.set({**_replacements.get({}), **functions})
    try:
        yield
    finally:
        _replacements.reset(token)


def _replaceable(name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function of torch's, so that one thread can replace it.

    It stays in place for good, since another thread may be loading too. Outside `_replacing` it changes nothing.
    """

    @wraps(theirs)
    def either(*arguments: Any, **named: Any) -> Any:
        ours = _replacements.get({}).get(name)
        return ours(theirs, *arguments, **named) if ours else theirs(*arguments, **named)

    vars(either)["archbuild_can_replace"] = True
    return either
