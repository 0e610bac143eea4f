"""ROCm 7 with its own hipcc, and no variable set but the list. `make test-rocm` runs these."""

import json
import re
import sys

import pytest
from support import binaries
from support.cmake import START
from support.extensions import MODULE, library_in
from support.hip import HEADER, RELOCATABLE_SOURCES
from support.plans import pyproject
from support.projects import copy_example, kernel, run, write
from support.rocm import within_rocm

pytestmark = pytest.mark.rocm

ALL = {"gfx90a", "gfx942", "gfx950", "gfx1201"}
WITH_FP8 = ALL - {"gfx90a"}
LIST = "gfx90a;gfx942;gfx950;gfx1201"


def python(directory, *arguments, **options):
    return run(*within_rocm(directory), f"ARCHBUILD_TARGETS={LIST}", sys.executable, *arguments, **options)


def verified_library(directory):
    """Builds the project's wheel with pip, and holds it to the list."""
    python(directory, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--wheel-dir=dist", ".")
    (wheel,) = directory.glob("dist/*.whl")
    python(directory, "-m", "archbuild", "verify", wheel, "--require", LIST)
    return library_in(wheel, directory / "unpacked")


def test_the_compiler_is_a_current_hipcc(tmp_path):
    banner = run(*within_rocm(tmp_path), "HIP_PLATFORM=amd", "hipcc", "--version").stdout
    assert int(re.search(r"HIP version: (\d+)", banner)[1]) >= 7


@pytest.mark.parametrize(
    ("name", "kernels", "instruction"),
    [
        ("ext_project", {"axpy": ALL, "fp8_rowwise_gemm": WITH_FP8}, "v_mfma_f32_16x16x32_fp8_fp8"),
        ("setuptools_project", {"scale": ALL, "round_to_fp8": WITH_FP8}, "v_cvt_pk_fp8_f32"),
    ],
)
def test_an_example_builds_and_loads(tmp_path, name, kernels, instruction):
    example = copy_example(name, tmp_path / name)
    library = verified_library(example)
    assert binaries.amd_images_by_kernel(library, *kernels) == kernels
    assert any(image == "gfx942" and instruction in text for image, text in binaries.amd_code(library))
    python(example, "-c", f"import ctypes; ctypes.CDLL({library!r})")


def test_check_passes_the_example_and_finds_a_lost_declaration(tmp_path):
    example = copy_example("ext_project", tmp_path / "example")
    report = json.loads(python(example, "-m", "archbuild", "check", "--json").stdout)
    assert "csrc/rowwise.cu" in report["checked"]
    assert report["findings"] == []

    source = example / "csrc/rowwise.cu"
    source.write_text(source.read_text().replace("// needs: fp8_rowwise", ""))
    (finding,) = json.loads(python(example, "-m", "archbuild", "check", "--json", ok=False).stdout)["findings"]
    assert (finding["code"], finding["sources"]) == ("missing-need", ["csrc/rowwise.cu"])


@pytest.mark.parametrize("backend", ["setuptools.build_meta", "scikit_build_core.build"])
def test_relocatable_code(tmp_path, backend):
    table = pyproject({"kernels": {"k": {"sources": "*.hip", "flags": {"hip": "-fgpu-rdc"}}}})
    metadata = f'[build-system]\nrequires = []\nbuild-backend = "{backend}"\n[project]\nname = "demo"\nversion = "1"\n'
    sources = ["module.cpp", *RELOCATABLE_SOURCES]
    setup = f"from setuptools import Extension, setup\nsetup(ext_modules=[Extension('ext', {sources})])"
    lists = "add_library(k MODULE caller.hip callee.hip)\narchbuild_apply(k)\ninstall(TARGETS k DESTINATION demo)"
    files = {"pyproject.toml": metadata + table, "setup.py": setup, "CMakeLists.txt": START + lists}
    write(tmp_path, {**files, "module.cpp": MODULE, **RELOCATABLE_SOURCES})
    library = verified_library(tmp_path)
    assert binaries.amd_images_by_kernel(library, "caller") == {"caller": ALL}
    python(tmp_path, "-c", f"import ctypes; ctypes.CDLL({library!r})")


def test_compression_names_the_release_that_loads_what_this_compiler_writes(tmp_path):
    write(tmp_path, {"pyproject.toml": pyproject({"compress": "size"}), "k.hip": HEADER + kernel("k")})
    plan = json.loads(python(tmp_path, "-m", "archbuild", "plan", "--json").stdout)
    run(*within_rocm(tmp_path), "hipcc", *plan["sources"]["k.hip"]["flags"], "-c", "k.hip")
    assert b"CCOB\x03\x00" in (tmp_path / "k.o").read_bytes()
    assert ["needs ROCm 7.0 or later to load." in found["message"] for found in plan["diagnostics"]] == [True]
