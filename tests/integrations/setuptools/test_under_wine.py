"""archbuild in a Python for Windows. Nothing is compiled there, since there is no cl.exe."""

import json

import pytest
from support import toolchains
from support.plans import pyproject
from support.projects import REPOSITORY, archbuild, kernel, write
from support.wine import Windows, windows_path

pytestmark = pytest.mark.windows
FILES = {
    "pyproject.toml": pyproject(
        {"targets": "8.6;9.0", "kernels": {"fp8": {"sources": "c src/fp8/*.cu", "needs": "fp8_mma"}}}
    ),
    "c src/plain.cu": kernel("plain"),
    "c src/fp8/k\u00e9.cu": kernel("fp8"),
}


@pytest.fixture(scope="session")
def windows(distributions):
    return Windows(distributions["wheel"])


def test_the_offline_tests(windows):
    options = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short")
    windows.python(*options, cwd=REPOSITORY, env={"ARCHBUILD_TEST_QUICK": "1", "ARCHBUILD_FUZZ_ROUNDS": "20"})


def test_plan_with_the_real_nvcc_gives_what_it_does_on_linux(windows, tmp_path):
    write(tmp_path, FILES)
    on_linux = archbuild("plan", "--json", "--toolkit", toolchains.nvcc("13.0"), cwd=tmp_path).stdout
    assert json.loads(windows.archbuild("plan", "--json", cwd=tmp_path).stdout) == json.loads(on_linux)
    assert "nvcc.exe" in windows.archbuild("plan", cwd=tmp_path).stdout.casefold()


def test_doctor_and_check_say_that_msvc_is_missing(windows, tmp_path):
    report = json.loads(windows.archbuild("doctor", "--json", cwd=write(tmp_path, FILES)).stdout)
    assert (report["toolkits"][0]["version"], "90a" in report["toolkits"][0]["emits"]) == ("13.0", True)
    assert ["no cl.exe on PATH" in problem for problem in report["problems"]] == [True]
    assert "CUDAHOSTCXX" in windows.archbuild("check", cwd=tmp_path, ok=False).stderr


def test_flags_are_quoted_for_windows(windows, tmp_path):
    write(tmp_path, {"pyproject.toml": pyproject({"targets": "A100", "flags": ["-IC:\\My Files"]}), "k.cu": ""})
    assert '"-IC:\\My Files"' in windows.archbuild("flags", "k.cu", cwd=tmp_path).stdout


def test_a_source_on_another_drive(windows, tmp_path):
    write(windows.env["WINEPREFIX"] / "drive_c", {"elsewhere.cu": "// needs: wgmma"})
    plan = json.loads(windows.archbuild("plan", "--json", "C:\\elsewhere.cu", cwd=write(tmp_path, FILES)).stdout)
    assert plan["sources"]["C:/elsewhere.cu"]["images"] == ["sm_90a"]


def test_inspect_gives_what_it_does_on_linux(windows):
    wheel = toolchains.bitsandbytes_wheel_for_windows()
    here, there = archbuild("inspect", "--json", wheel), windows.archbuild("inspect", "--json", windows_path(wheel))
    fatbins = [{file["path"]: file["units"] for file in json.loads(each.stdout)["files"]} for each in (here, there)]
    assert fatbins[0]
    assert fatbins[0] == fatbins[1]


def test_cmake_finds_the_package_its_python_and_nvcc(windows, tmp_path):
    """It can go no further, since to enable CUDA is to compile."""
    lists = """
        cmake_minimum_required(VERSION 3.25)
        project(demo LANGUAGES NONE)
        find_package(archbuild CONFIG REQUIRED)
        archbuild_enable_language()
    """
    project = write(tmp_path / "my project", FILES | {"CMakeLists.txt": lists})
    root = windows.archbuild("--cmake-dir").stdout.strip()
    options = ("-GNinja", f"-DCMAKE_MAKE_PROGRAM={windows_path(next(windows.site.rglob('ninja.exe')))}")
    cmake = windows.site / "cmake/data/bin/cmake.exe"
    said = windows.run(cmake, *options, f"-Darchbuild_ROOT={root}", "-Bbuild", cwd=project, ok=False).output
    assert "nvcc.exe needs microsoft's c++ compiler" in said.casefold()
