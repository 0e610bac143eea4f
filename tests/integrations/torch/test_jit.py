"""`load` and `load_inline`, with a real CUDA build of torch. The sources leave out torch's headers, which are slow."""

import json
import sys
import zipfile

import pytest
from support import binaries, mocks, toolchains
from support.extensions import MODULE, SetuptoolsProject
from support.plans import pyproject
from support.projects import guarded_kernel, kernel, run, write

BINDING = """
#include "archbuild_kernels.h"
#if !defined(NO_HOPPER) || !defined(ARCHBUILD_HAVE_FP8) || defined(FOR_FP8)
#error the macros are not the plan's
#endif
extern "C" int serves(int major, int minor) { return archbuild_fp8_runs_on(major, minor); }
"""
FILES = {
    "csrc/plain.cu": "#ifdef FOR_FP8\n#error another file's flag\n#endif\n" + kernel("plain"),
    "csrc/fp8.cu": 'static_assert(sizeof FOR_FP8 == sizeof "a b");\n' + kernel("rowwise"),
    "csrc/hopper.cu": "syntax error",
    "csrc/binding.cpp": BINDING,
}
KERNELS = {
    "fp8": {"sources": "**/csrc/fp8.cu", "needs": "fp8_mma", "flags": ['-DFOR_FP8="a b"']},
    "hopper": {"sources": "**/csrc/hopper.cu", "needs": "wgmma", "else-define": "NO_HOPPER"},
}
START = """
import ctypes, glob, inspect, json, os, sys, warnings
from torch.utils import cpp_extension
from archbuild import ArchbuildError
from archbuild.hooks.torch import load, load_inline
def load_directory(directory):
    return load("ext", sorted(glob.glob(f"{directory}/*")), is_python_module=False)
def say(*values):
    print("said", json.dumps(values))
"""


@pytest.fixture
def evaluate(tmp_path, with_torch):
    def evaluate(code, **variables):
        environ = with_torch | {"TORCH_EXTENSIONS_DIR": tmp_path / "built", **variables}
        output = run(sys.executable, "-c", START + code, cwd=tmp_path, env=environ).stdout
        return [value for line in output.splitlines() if line.startswith("said ") for value in json.loads(line[5:])]

    return evaluate


def test_each_file_gets_its_images_and_another_list_builds_again(tmp_path, evaluate):
    write(tmp_path / "my project", {"pyproject.toml": pyproject({"targets": "7.5", "kernels": KERNELS}), **FILES})
    code = """
first = load_directory("my project/csrc")
os.environ["TORCH_CUDA_ARCH_LIST"] = "10.0f"
second = load_directory("my project/csrc")
say(first, second, [ctypes.CDLL(first).serves(8, minor) for minor in (6, 9)])
say([inspect.signature(f) == inspect.signature(getattr(cpp_extension, f.__name__)) for f in (load, load_inline)])
"""
    first, second, served, same_signatures = evaluate(code, TORCH_CUDA_ARCH_LIST="8.6")
    assert binaries.images_by_kernel(first, "plain", "rowwise") == {"plain": {"sm_86"}, "rowwise": {"sm_89"}}
    assert binaries.images(second) == {"sm_100f"}
    assert (served, same_signatures) == ([0, 1], [True, True])


def test_an_installed_package_keeps_its_table_and_builds_for_this_machine(tmp_path, evaluate):
    """The driver is a mock."""
    files = {f"src/pkg/{name}": text for name, text in FILES.items()} | {"src/pkg/__init__.py": ""}
    kernels = {name: group | {"sources": group["sources"].replace("**", "src/pkg")} for name, group in KERNELS.items()}
    arguments = "packages=['pkg'], package_dir={'': 'src'}, package_data={'pkg': ['csrc/*']}"
    project = SetuptoolsProject(tmp_path / "p", arguments, files, {"targets": "8.0;9.0", "kernels": kernels})
    with zipfile.ZipFile(project.wheel()) as wheel:
        wheel.extractall(tmp_path / "site-packages")
    code = f"""
os.environ |= {{"LD_LIBRARY_PATH": {mocks.driver(tmp_path / "driver", [89])!r}, "CUDA_VISIBLE_DEVICES": "0"}}
say(load_directory("site-packages/pkg/csrc"))
"""
    (library,) = evaluate(code)
    assert binaries.image_counts(library) == {"sm_89": 2}


def test_inline_sources_declare_and_faults_are_exceptions_or_warnings(evaluate):
    hollow = guarded_kernel("k", "__CUDA_ARCH__ >= 900")
    code = f"""
def inline(name, cuda, cpp="", **more):
    return load_inline(name, cpp, cuda, no_implicit_headers=True, **more)
say(inline("ext", {kernel("k", "needs: wgmma")!r}, {MODULE!r}).__file__)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    inline("hollow", {hollow!r}, is_python_module=False)
say([str(warning.message).split(":")[0] for warning in caught if warning.filename == "archbuild"])
try:
    inline("none", "// needs: tcgen05")
except ArchbuildError as error:
    say(str(error))
os.environ["TORCH_CUDA_ARCH_LIST"] = "7.5"
say(cpp_extension.load_inline("theirs", "", {kernel("k")!r}, no_implicit_headers=True, is_python_module=False))
"""
    # By itself, torch cannot link with NVIDIA's wheels as they are laid out.
    home = toolchains.linkable_nvcc("13.0").parents[1]
    module, warned, refusal, torchs_own = evaluate(code, ARCHBUILD_TARGETS="8.0;9.0", CUDA_HOME=home)
    assert (binaries.images(module), warned) == ({"sm_90a"}, ["warning[hollow-kernel]"])
    assert "no target has tcgen05" in refusal
    assert binaries.images(torchs_own) == {"sm_75"}
