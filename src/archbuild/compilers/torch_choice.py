"""What torch's extension builder would choose, found without importing torch, which takes seconds."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from archbuild.compilers import cxx
from archbuild.compilers.launcher import Launched, command_in, split_launcher
from archbuild.files import read_text
from archbuild.hardware.facts import Platform, Release

OWN_NVCC = "PYTORCH_NVCC"
"""The variable with which a user gives torch a command in the place of nvcc."""


@dataclass(frozen=True)
class Torch:
    """The torch that is installed beside archbuild."""

    directory: Path
    platform: Platform | None
    """None for a torch that is built for no GPU."""
    cuda: Release | None
    """The release that it is built for. It refuses a toolkit of another major release."""

    def cxx_options(self, platform: Platform, setup_script: str) -> list[str]:
        """What it gives each GPU source of an extension. A `setup_script` often takes some of its macros back."""
        builder = _text_of(self.directory / "utils/cpp_extension.py")
        lists = re.findall(rf"(?ms)^COMMON_(?:{_flag_lists(platform)})_FLAGS = \[(.*?)\]", builder)
        macros = re.findall(r"""['"]-D([\w=]+)['"]""", "".join(lists))
        macros += ["TORCH_API_INCLUDE_EXTENSION_H", "TORCH_EXTENSION_NAME=extension"]
        taken_back = re.findall(r"""['"]-U(\w+)['"]""", setup_script)
        options = cxx.without_macros(map(cxx.define_option, macros), taken_back)

        include = self.directory / "include"
        options += map(cxx.include_option, (include, include / "torch/csrc/api/include"))
        if standard := re.search(r"""['"]-std=c\+\+(\d+)['"]""", builder):
            options.append(cxx.standard_option(standard[1]))
        return options


def installed_torch() -> Torch | None:
    directory = _package_dir("torch")
    if not directory:
        return None
    # Such a line is `cuda: Optional[str] = '13.0'`, or has None.
    versions = dict(re.findall(r"""(?m)^(cuda|hip)\b[^=\n]*= ['"](\d+\.\d+)""", _text_of(directory / "version.py")))
    if "hip" in versions:
        return Torch(directory, "hip", None)
    if "cuda" in versions:
        return Torch(directory, "cuda", Release.parse(versions["cuda"]))
    return Torch(directory, None, None)


def home_variable(platform: Platform) -> str:
    """torch's name for the toolkit's directory, which is also the variable that it reads first."""
    match platform:
        case "cuda":
            return "CUDA_HOME"
        case "hip":
            return "ROCM_HOME"


def find_home(platform: Platform, environ: Mapping[str, str], default: Path) -> str | None:
    """The toolkit's directory, in torch's order. It reads neither CUDACXX nor HIPCXX, nor NVIDIA's wheels."""
    match platform:
        case "cuda":
            home = environ.get("CUDA_HOME") or environ.get("CUDA_PATH")
            if not home and (nvcc := shutil.which("nvcc", path=environ.get("PATH"))):
                home = str(Path(nvcc).absolute().parents[1])
        case "hip":
            home = environ.get("ROCM_HOME") or environ.get("ROCM_PATH")
            if not home and (in_wheel := _package_dir("_rocm_sdk_core")):
                home = str(in_wheel)
            if not home and (hipcc := shutil.which("hipcc", path=environ.get("PATH"))):
                home = str(Path(hipcc).resolve().parents[1]).removesuffix(f"{os.sep}hip")
    return home or (str(default) if os.path.isdir(default) else None)


def own_nvcc(platform: Platform, environ: Mapping[str, str]) -> Launched:
    """The command that the user has given torch in the place of nvcc. It has no arguments if there is none."""
    text = environ.get(OWN_NVCC, "") if platform == "cuda" else ""
    return split_launcher(command_in(text.strip(), environ))


def own_launcher(environ: Mapping[str, str]) -> str | None:
    """The compile cache that a recent torch puts in front of nvcc unasked."""
    if environ.get("TORCH_NO_COMPILER_WRAPPER"):
        return None
    return shutil.which("ccache", path=environ.get("PATH")) or shutil.which("sccache", path=environ.get("PATH"))


def _flag_lists(platform: Platform) -> str:
    match platform:
        case "cuda":
            return "NVCC"
        case "hip":
            return "HIP|HIPCC"


def _package_dir(name: str) -> Path | None:
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _text_of(path: Path) -> str:
    return read_text(path) if os.path.isfile(path) else ""
