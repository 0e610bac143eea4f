"""CMake builds that a setup.py or scikit-build-core's setuptools backend starts, and the module under CMake."""

import json
import os
import sys
import zipfile

import pytest
from support import binaries, toolchains
from support.plans import pyproject
from support.projects import archbuild, kernel, run, write

LISTS = """
cmake_minimum_required(VERSION 3.25)
project(demo LANGUAGES CXX CUDA)
find_package(archbuild CONFIG REQUIRED)
foreach(name IN LISTS NAMES)
  add_library(${name} MODULE ${name}.cu)
  archbuild_apply(${name})
  install(TARGETS ${name} DESTINATION pkg COMPONENT ${name})
endforeach()
"""
SETUP = """
import os, shutil, tempfile
from subprocess import check_call
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

def build(directory, names, *options, target="all"):
    check_call(["cmake", "-S.", f"-B{{directory}}", "-GNinja", f"-DNAMES={{names}}", *options])
    check_call(["cmake", "--build", directory, "--target", target])

def install(directory, prefix, *options):
    check_call(["cmake", "--install", directory, "--prefix", prefix, *options])

class WithCMake(build_ext):
    def build_extensions(self):
        temp, lib = self.build_temp, os.path.abspath(self.build_lib)
        {steps}

setup(packages=["pkg"], ext_modules=[Extension("pkg.x", [], optional=True)], cmdclass={{"build_ext": WithCMake}})
"""
SETTINGS = {
    "targets": "8.0;9.0",
    "strict": True,
    "python-module": "pkg._kernels",
    "kernels": {"a": {"sources": "a.cu"}, "b": {"sources": "b.cu", "needs": "wgmma"}},
}
ASK = "import pkg._kernels as k; print(k.runs_on('a', '8.0'), k.runs_on('b', '8.0'), k.runs_on('b', '9.0'))"


def make(root, files, scikit_build=""):
    table = f'[project]\nname = "demo"\nversion = "1"\n{scikit_build}\n{pyproject(SETTINGS)}'
    sources = {"a.cu": kernel("a"), "b.cu": kernel("b"), "pkg/__init__.py": ""}
    return write(root, {"pyproject.toml": table, "CMakeLists.txt": LISTS, **sources, **files})


def build(root, backend="setuptools.build_meta", hook="build_wheel", ok=True):
    path = f"{toolchains.cmake('newest').parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environ = {"CUDACXX": toolchains.linkable_nvcc("13.0"), "PATH": path}
    return run(sys.executable, "-c", f"import {backend} as b; b.{hook}('dist')", cwd=root, env=environ, ok=ok).output


def check_wheel(root):
    (wheel,) = root.glob("dist/*.whl")
    archbuild("verify", wheel, "--require", "A100;H100")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(root / "unpacked")
    manifest = next(root.glob("unpacked/*.dist-info/archbuild.json")).read_text()
    assert (sorted(json.loads(manifest)["binaries"]), str(root) in manifest) == (["pkg/liba.so", "pkg/libb.so"], False)
    assert binaries.images(root / "unpacked/pkg/libb.so") == {"sm_90a"}
    assert run(sys.executable, "-S", "-c", ASK, cwd=root / "unpacked").stdout == "True False True\n"


@pytest.mark.parametrize(
    "steps",
    [
        "build(temp, 'a;b'); install(temp, lib, '--component=a'); install(temp, lib, '--component=b')",
        pytest.param("build(temp, 'a;b', f'-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={lib}/pkg')", marks=pytest.mark.slow),
        "for n in 'ab': d = tempfile.mkdtemp(dir='.'); build(d, n); install(d, lib); shutil.rmtree(d)",
    ],
    ids=["by components", "with no install", "two directories that are removed"],
)
def test_a_setup_py_that_runs_cmake(tmp_path, steps):
    build(make(tmp_path, {"setup.py": SETUP.format(steps=steps)}))
    check_wheel(tmp_path)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ("build(temp, 'a;b'); install(temp, lib, '--component=a')", "b.cu is not shipped, since libb.so is not in"),
        ("build(temp, 'a;b', target='a'); install(temp, lib, '--component=a')", "since libb.so was not built"),
        ("build(temp, 'a'); shutil.rmtree(temp)", "could not be checked, since that directory is gone"),
    ],
    ids=["not installed", "not built", "gone"],
)
def test_what_does_not_reach_the_wheel_is_said(tmp_path, steps, said):
    output = build(make(tmp_path, {"setup.py": SETUP.format(steps=steps)}), ok=False)
    assert (said in output, "Traceback" in output, list(tmp_path.glob("dist/*.whl"))) == (True, False, [])


def test_an_editable_install_gets_the_manifest_and_the_module(tmp_path):
    build(
        make(tmp_path, {"setup.py": SETUP.format(steps="build(temp, 'a;b'); install(temp, '.')")}),
        hook="build_editable",
    )
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as archive:
        assert any(name.endswith(".dist-info/archbuild.json") for name in archive.namelist())
    assert run(sys.executable, "-S", "-c", ASK, cwd=tmp_path).stdout == "True False True\n"


WITH_NAMES = {"CMakeLists.txt": LISTS.replace("LISTS NAMES", "ITEMS a b")}


def test_scikit_build_cores_backend_for_setuptools(tmp_path):
    setup = "from setuptools import setup\nsetup(packages=['pkg'], cmake_source_dir='.')"
    build(make(tmp_path, {"setup.py": setup, **WITH_NAMES}), "scikit_build_core.setuptools.build_meta")
    check_wheel(tmp_path)


def test_scikit_build_core_builds_the_module_in_place_and_never_ships_that_one(tmp_path):
    make(tmp_path, WITH_NAMES, '[tool.scikit-build]\nwheel.packages = ["pkg"]\neditable.mode = "inplace"')
    build(tmp_path, "scikit_build_core.build", "build_editable")
    assert run(sys.executable, "-S", "-B", "-c", ASK, cwd=tmp_path).stdout == "True False True\n"
    next(tmp_path.glob("dist/*.whl")).unlink()
    (tmp_path / "CMakeCache.txt").unlink()
    write(tmp_path, {"pkg/_kernels.py": "# Generated by archbuild. For other targets.\n"})
    build(tmp_path, "scikit_build_core.build")
    check_wheel(tmp_path)
