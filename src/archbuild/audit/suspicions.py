"""Cheap reasons to look more closely at an object. Text raises a suspicion here, and never settles one."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from archbuild.compilers.preprocessed import ARCH_LIST, is_own, read_output
from archbuild.files import package_dir_of
from archbuild.hardware.gpus import Gpu, nvidia_gpu
from archbuild.hardware.images import Image
from archbuild.model.records import ObjectRecord
from archbuild.sources.lexer import without_comments_and_strings

_OF_INTEREST = (b"__CUDA_ARCH", b"NV_HAS_FEATURE", b"__gfx", b"__GFX")
_SUFFIX_MACRO = re.compile(r"__CUDA_ARCH_FEAT_SM\d+_ALL|NV_HAS_FEATURE_SM_\d+[af]|__CUDA_ARCH_(?:FAMILY_)?SPECIFIC__")
_TESTS_THE_GPU = re.compile(r"__CUDA_ARCH__[\s)]*[<>=!]|[<>=]\s*__CUDA_ARCH__|__CUDA_ARCH_[FS]|__gfx|__GFX")
FALSE_ASSERTION = re.compile(r"\bassert\s*\([\s(]*(?:false|0|!\s*[\"')])")
_ASKS_IF_THE_LIST_IS_DEFINED = re.compile(rf"\b(?:defined|ifn?def)[\s(]*{ARCH_LIST}")
_ASSERT_FOR_TENSOR_CORES = frozenset({"cutlass", "cute"})
"""Their stubs replace tensor-core instructions, whose absence shows in the compiled code."""


class Mentions:
    """What the files that the compiler read say about the GPU. The toolkit's and the system's do not count."""

    def __init__(self, foreign: Sequence[str]) -> None:
        self._foreign = tuple(foreign)
        self._real_directory = cache(os.path.realpath)
        self._own_path = cache(self._path_if_own)
        self._code = cache(_code_if_of_interest)

    def tests_a_suffix(self, record: ObjectRecord, picks: Mapping[Gpu, Image], *, in_headers: bool) -> set[Gpu]:
        """The GPUs whose `a` or `f` image defines a macro that is tested, and that their pick leaves undefined."""
        macros = {
            macro for _, code in self._files(record, in_headers=in_headers) for macro in _SUFFIX_MACRO.findall(code)
        }
        return {gpu for gpu, picked in picks.items() if any(_is_undefined(macro, gpu, picked) for macro in macros)}

    def may_assert_in_place_of_code(self, record: ObjectRecord) -> bool:
        """Whether a file of the project's both tests the GPU, and has an assertion that always fails."""
        for path, code in self._files(record, in_headers=True):
            is_a_librarys = package_dir_of(Path(path)) or not _ASSERT_FOR_TENSOR_CORES.isdisjoint(Path(path).parts)
            counts = path == os.path.realpath(record.source) or not is_a_librarys
            if counts and FALSE_ASSERTION.search(code) and _TESTS_THE_GPU.search(code):
                return True
        return False

    def reads_arch_list(self, path: str) -> bool:
        """Whether a file uses the macro's value, and does not just ask if it is defined."""
        code = self._code(path)
        is_read = ARCH_LIST in code and ARCH_LIST in _ASKS_IF_THE_LIST_IS_DEFINED.sub("", code)
        return is_read and not _keeps_arch_lists_apart(path)

    def own_files(self, record: ObjectRecord) -> Iterator[str]:
        return filter(None, (self._own_path(record.directory, spelling) for spelling in record.files))

    def _path_if_own(self, start: str, spelling: str) -> str:
        directory, name = os.path.split(os.path.join(start, spelling))
        path = os.path.join(self._real_directory(directory), name)
        return path if is_own(path, self._foreign) else ""

    def _files(self, record: ObjectRecord, *, in_headers: bool) -> Iterator[tuple[str, str]]:
        for path in self.own_files(record) if in_headers else [record.source]:
            if code := self._code(path):
                yield path, code


def _keeps_arch_lists_apart(path: str) -> bool:
    """Whether a header is CCCL's, which has a namespace for each list. A project may have its own copy of CCCL."""
    return not {"cub", "thrust", "libcudacxx", "cccl"}.isdisjoint(Path(path).parent.parts)


def _is_undefined(macro: str, gpu: Gpu, picked: Image) -> bool:
    is_of_a_family = "FAMILY" in macro or macro.endswith("f")
    # A later member of a family has another value in such a macro, but code seldom tells the members apart.
    if is_of_a_family and picked.suffixed:
        return False
    number = re.search(r"\d+", macro)
    if not number:
        return True
    named = nvidia_gpu(int(number[0]))
    return named.major == gpu.major if is_of_a_family else named == gpu


def _code_if_of_interest(path: str) -> str:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return ""
    return without_comments_and_strings(read_output(Path(path))) if any(map(content.__contains__, _OF_INTEREST)) else ""
