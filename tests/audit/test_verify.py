"""Wheels that keep their promise, and wheels that break it."""

import json
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from support import toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.projects import archbuild, kernel, run, script
from support.wheels import altered, failures, member, verify

from archbuild.binaries.files import Reader

FILES = {
    "a.cu": kernel("a"),
    "b.cu": kernel("b"),
    "fp8.cu": kernel("rowwise", "needs: fp8_rowwise"),
    "x.cu": kernel("x"),
}


def nvcc(*arguments, cwd):
    run(toolchains.nvcc("12.8"), "-Xcompiler=-fPIC", *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """With code from another library in it, for the very images of its own files."""
    extension = "ext_modules=[Extension('ext', ['module.cpp', 'a.cu', 'b.cu', 'fp8.cu'], extra_objects=['x.o'])]"
    environ = {"CUDA_HOME": toolchains.cuda_home("12.8")}
    project = SetuptoolsProject(tmp_path_factory.mktemp("p"), extension, FILES, {"targets": "8.0;9.0+PTX"}, env=environ)
    nvcc(
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=[sm_90,compute_90]",
        "-c",
        "x.cu",
        cwd=project.root,
    )
    return project, project.wheel()


def test_it_holds_after_repair_and_strip(built, tmp_path):
    assert "1 fatbin comes from other libraries" in verify(built[1], status=0)
    run(sys.executable, "-m", "auditwheel", "repair", "--strip", "-w", tmp_path, built[1])
    verify(*tmp_path.glob("*.whl"), "--require", "A100;RTX 4090;H100", status=0)


@pytest.mark.parametrize(
    ("replacement", "says"),
    [
        (["-arch=sm_90"], "b.cu lacks sm_80."),
        (["-arch=sm_90", "-gencode=arch=compute_80,code=[sm_80,sm_86]"], "b.cu holds sm_86, against the plan."),
        (None, "the code of b.cu is missing"),
    ],
)
def test_a_swapped_object(built, tmp_path, replacement, says):
    project, wheel = built
    objects = [project.root / "x.o", *(o for o in project.root.glob("build/**/*.o") if o.name != "b.cu.o")]
    if replacement:
        nvcc(*replacement, "-c", project.root / "b.cu", cwd=tmp_path)
        objects.append("b.o")
    run("c++", "-shared", "-s", *objects, "-o", "ext.so", cwd=tmp_path)
    said = verify(altered(wheel, tmp_path, ".so", (tmp_path / "ext.so").read_bytes()), status=1)
    assert (says in said, said.count("failure:")) == (True, 1), said


def test_code_that_is_changed_behind_sound_headers(built, tmp_path):
    library = bytearray(member(built[1], ".so"))
    (tmp_path / "ext.so").write_bytes(library)
    (binary,) = Reader(wants_names=lambda fatbins: fatbins).read(tmp_path / "ext.so")
    (cubin, *_) = next(fatbin for fatbin in binary.fatbins if fatbin.kernels == ("b",)).entries
    library[cubin.payload.holder.start + cubin.size // 2] ^= 1
    (failure,) = failures(altered(built[1], tmp_path, ".so", bytes(library)))
    assert "b.cu is damaged or replaced" in failure


def test_a_manifest_of_the_first_release(built, tmp_path):
    """That release wrote the file for the project above. It has no digests, and the binary is made afresh."""
    content = Path(__file__).with_name("manifest-1.json").read_text()
    wheel = altered(built[1], tmp_path, "archbuild.json", content.replace("ext.so", f"ext{EXTENSION_SUFFIXES[0]}"))
    assert "1 fatbin comes from other libraries" in verify(wheel, "--require", "A100;RTX 4090;H100", status=0)
    assert "B200 (10.0) cannot run fp8.cu. [missing-image]" in failures(wheel, "--require", "B200")


def test_code_that_cannot_be_read_does_not_pass_for_a_required_gpu(built, tmp_path):
    wheel = altered(built[1], tmp_path, "top_level.txt", b"KPAK, as a mock of a later version")
    verify(wheel, "--require", "A100", status=0)
    assert any(text.endswith("[unchecked]") for text in failures(wheel, "--require", "MI300X"))


def test_required_gpus(built, tmp_path):
    found = json.loads(archbuild("verify", built[1], "--json", "--require", "T4;8.0;B200;MI300X", ok=False).stdout)
    assert sorted(found["wheels"][0]["failures"]) == [
        "B200 (10.0) cannot run fp8.cu. [missing-image]",
        "B200 (10.0) would JIT-compile a.cu and b.cu. [jit-only]",
        "Nothing in it runs on T4 (7.5) and MI300X (gfx942). [gpu-not-served]",
        f"ext{EXTENSION_SUFFIXES[0]}: B200 (10.0) would JIT-compile the fatbin with x. [jit-only]",
        f"ext{EXTENSION_SUFFIXES[0]}: T4 (7.5) cannot run the fatbin with x. [missing-image]",
    ]
    # The FP8 file is tied to Hopper, and so can have no plain PTX.
    verify(built[1], "--require", "9.0+PTX", status=0)
    assert "compute_80 is missing from a.cu and b.cu" in verify(built[1], "--require", "8.0+PTX", status=1)
    assert "19.0 would JIT-compile a.cu and b.cu" in verify(built[1], "--require", "19.0", status=1)
    bare = altered(built[1], tmp_path, "archbuild.json", None)
    assert "has no archbuild.json" in verify(bare, status=1)
    assert "8.0 cannot run the fatbin with rowwise" in verify(bare, "--require", "8.0;9.0", status=0)
    assert "10.0 would JIT-compile" in verify(bare, "--require", "10.0", status=1)
    assert "7.5 cannot run" in verify(bare, "--require", "7.5", status=1)


def test_inspect_reads_the_manifest(built):
    said = archbuild("inspect", built[1], "--gpu", "A100").stdout
    assert ("Yes: A100" in said, "not meant to run fp8.cu" in said, "Build it with" in said) == (True, True, False)
    (file,) = json.loads(archbuild("inspect", built[1], "--json").stdout)["files"]
    assert {each.get("source") for each in file["units"]} == {"a.cu", "b.cu", "fp8.cu", None}


def test_listed_gpus_that_the_build_left_out(tmp_path):
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0"), "TORCH_CUDA_ARCH_LIST": "6.1;7.5"}
    extension = "ext_modules=[Extension('ext', ['a.cu'])]"
    said = verify(SetuptoolsProject(tmp_path, extension, FILES, {"targets": "9.0"}, env=environ).wheel(), status=0)
    assert "cannot emit code for 6.1" in said
    assert "overrides the `targets` of pyproject.toml. That leaves out 9.0 (H100)." in said


@pytest.mark.parametrize(
    ("content", "says"),
    [("{", "not valid JSON"), ('{"schema": 2}', "Upgrade archbuild"), ('{"schema": 1, "sources": []}', "at 'sources'")],
)
def test_a_broken_manifest(built, tmp_path, content, says):
    assert says in verify(altered(built[1], tmp_path, "archbuild.json", content), status=2)


def test_github_gets_annotations_and_a_summary(built, tmp_path):
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "summary.md"}
    said = verify(built[1], "--require", "12.0", "--format", "markdown", status=1, env=github)
    assert "::12.0 would JIT-compile a.cu and b.cu. [jit-only]\n" in said
    table = "| 12.0 (RTX 50 series) |  |  | 3 | 1 |  |"
    assert table in said
    said = archbuild("plan", "--toolkit", "cuda-12.4", "--targets", "12.0", cwd=built[0].root, env=github).stderr
    assert "::warning title=archbuild%3A jit-fallback::CUDA 12.4 cannot emit SASS" in said
    assert table in (tmp_path / "summary.md").read_text()
    assert "| a.cu | jit | jit | compute_90 |" in (tmp_path / "summary.md").read_text()


def meddling_nvcc(directory, rewrite):
    real = toolchains.nvcc("12.8")
    return {"CUDACXX": script(directory / "nvcc", f'case "$*" in {rewrite};; esac\nexec {real} "$@"')}


def test_setuptools_refuses_a_flag_that_a_wrapper_slips_in(tmp_path):
    environ = meddling_nvcc(tmp_path, '*b.cu*) set -- "$@" -gencode=arch=compute_75,code=sm_75')
    arguments = "ext_modules=[Extension('ext', ['a.cu', 'b.cu'])]"
    project = SetuptoolsProject(tmp_path / "p", arguments, FILES, {"targets": "8.0"}, env=environ)
    assert "b.cu holds sm_75, against the plan" in project.build(ok=False)
    assert not list(project.root.rglob("*.so"))


@pytest.mark.parametrize("generator", ["Ninja", pytest.param("Ninja Multi-Config", marks=pytest.mark.slow)])
def test_cmake_refuses_a_default_device_link(tmp_path, generator):
    environ = meddling_nvcc(tmp_path, "*-dlink*) set -- $(echo \"$@\" | sed 's/-gencode=[^ ]*//g')")
    lists = """
        add_library(k SHARED a.cu b.cu)
        set_target_properties(k PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
        archbuild_apply(k)
    """
    project = CMakeProject(tmp_path / "p", lists, FILES, {"targets": "8.0"}, env=environ, generator=generator)
    project.configure()
    assert "The device link of a.cu and b.cu lacks sm_80" in project.build(ok=False)
