"""Finds LLVM's disassembler, which comes with every ROCm, and has it list AMD code."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from archbuild import log
from archbuild.hardware.images import AmdImage
from archbuild.machine.process import NoAnswer, run
from archbuild.model.toolkit import choosing_variables

_NAME = "llvm-objdump"
_DIRS_IN_ROCM = ("llvm/bin", "lib/llvm/bin", "bin")
_TIMEOUT_SECONDS = 600


class AmdDisassembler:
    """Tries each llvm-objdump in turn, since an old one does not know the new GPU targets."""

    def __init__(self, environ: Mapping[str, str], compiler_dirs: Iterable[str | Path] = ()) -> None:
        self._environ = environ
        self._compiler_dirs = list(map(str, compiler_dirs))
        self._unfit: set[tuple[str, str]] = set()

    def __call__(self, code_object: bytes, image: AmdImage) -> str | None:
        """The listing, or None if no program can give it."""
        programs = [program for program in self._programs if (program, image.gpu_target) not in self._unfit]
        if not programs:
            return None
        with tempfile.TemporaryDirectory(prefix="archbuild-") as directory:
            path = Path(directory, "code-object")
            path.write_bytes(code_object)
            for program in programs:
                if listing := self._listing(program, path, image):
                    return listing
                self._unfit.add((program, image.gpu_target))
        return None

    def _listing(self, program: str, path: Path, image: AmdImage) -> str | None:
        try:
            command = [program, "--disassemble", f"--mcpu={image.gpu_target}", str(path)]
            finished = run(command, self._environ, _TIMEOUT_SECONDS)
        except NoAnswer as problem:
            log.debug("%s", problem.describe(program))
            return None
        # Some releases go on with another GPU target's instructions.
        if not finished.succeeded or "not a recognized processor" in finished.output:
            return None
        return finished.output

    @cached_property
    def _programs(self) -> list[str]:
        """The compiler's own, then those on PATH with the newest first, then those of ROCm's usual locations."""
        found = [shutil.which(_NAME, path=directory) for directory in self._compiler_dirs]
        on_path = []
        for directory in os.get_exec_path(dict(self._environ)):
            on_path += [path for path in Path(directory).glob(f"{_NAME}*") if re.fullmatch(r"[a-z-]+\d*", path.stem)]
        found += map(str, sorted(on_path, key=_release_in_name, reverse=True))
        homes = [self._environ.get(name) for name in choosing_variables("hip").homes]
        for home in filter(None, [*homes, "/opt/rocm"]):
            found += [shutil.which(_NAME, path=os.path.join(home, directory)) for directory in _DIRS_IN_ROCM]
        return list(dict.fromkeys(filter(None, found)))


def _release_in_name(program: Path) -> int:
    """Debian names them like llvm-objdump-22."""
    number = program.stem.rpartition("-")[2]
    return int(number) if number.isdigit() else 0
