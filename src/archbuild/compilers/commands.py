"""The options of GPU compilers, and what nvcc's own shell does to them."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from archbuild.errors import ArchbuildError
from archbuild.model.toolkit import Toolkit

RELOCATABLE = re.compile(r"(?:-rdc|--relocatable-device-code)[= ;]true|(?<![\w-])(?:-dc|--device-c|-fgpu-rdc)\b")
_FOR_BOTH_SIDES = re.compile(r"-std=c\+\+\w+|-O[0-3]|-g|-w|-I.+")
_WITH_A_PATH = ("-I", "-isystem", "-include")


def host_options(options: Iterable[str], toolkit: Toolkit) -> Iterator[str]:
    """Passes options that were written for the host's compiler to a GPU compiler."""
    words = iter(options)
    for word in words:
        if word in ("-D", "-U"):
            word += next(words, "")
        word = word.replace("-std=gnu++", "-std=c++", 1) if toolkit.driver == "nvcc" else word
        if word in _WITH_A_PATH:
            yield from (word, next(words, ""))
        elif re.match(r"-std=(c|gnu)\d", word):
            continue  # A standard of C, for the extension's other files.
        elif toolkit.driver != "nvcc":
            # Clang itself keeps most host options from the device, but not these.
            yield from ("-Xarch_host", word) if word.startswith(("-march=", "-mtune=", "-mcpu=")) else (word,)
        elif word.startswith(("-D", "-U")):
            # nvcc hands a macro to a shell between double quotes.
            yield _list_item(re.sub(r"[\\$`]", r"\\\g<0>", word))
        else:
            yield word if _FOR_BOTH_SIDES.fullmatch(word) else f"-Xcompiler={_list_item(shlex.quote(word))}"


def _list_item(text: str) -> str:
    return re.sub(r'[\\,"]', r"\\\g<0>", text)


def own_threads(command: Sequence[str]) -> int | None:
    match = re.search(r"(?:^|\0)(?:--threads[=\0]|-t[=\0]?)(\d+)(?:\0|$)", "\0".join(command))
    return int(match[1]) if match else None


def check_nvcc_can_take(source: str, *folders: str) -> None:
    """nvcc puts paths into shell commands unescaped. The source's absolute path is there too, but only as a label."""
    faults = [
        (source, re.search(r'\$[\w({$@*#?!-]|[`"\\]|,(?=[^/]*$)', source.replace(os.sep, "/"))),
        (os.path.realpath(source), re.search(r'\$[({]|[`"]', os.path.realpath(source))),
        *((folder, re.search(r'[`",]', folder)) for folder in folders),
    ]
    for path, fault in faults:
        if fault:
            raise ArchbuildError(
                f"nvcc cannot take the path {path}, because of the character {fault[0][0]} in it.\n"
                "Rename the file or folder, or build from a copy elsewhere."
            )


def runtime_libraries(toolkit: Toolkit, *, relocatable: bool) -> list[str]:
    if toolkit.platform == "hip":
        return ["amdhip64"]
    return [*(["cudadevrt"] if relocatable else []), "cudart_static", "rt", "pthread", "dl"]


def compiler_identity(program: str) -> str:
    """Changes when the program is replaced in place, which ninja would not see in the command."""
    status = os.stat(program) if os.path.exists(program) else None
    return f"{program} {status.st_size} {status.st_mtime_ns}" if status else program
