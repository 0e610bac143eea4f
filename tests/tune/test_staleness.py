"""A record is used only while all that it rests on is unchanged. One real tuning serves every case."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import toolchains
from support.plans import pyproject
from support.projects import archbuild as run_archbuild
from support.projects import kernel, script, write
from support.tuning import TunedProject, compiles_in, proved
from support.wrapper import front_ends_used

import archbuild
from archbuild.hardware.images import CudaImage
from archbuild.model.tuning import sharing_for

TARGETS = "8.0;8.6;8.9"
SHARED = {"sm_86": "compute_80", "sm_89": "compute_80"}
FLAGS = ["-Ifirst", "-Iinclude", "-DVERSION=1", "-DMODE=1", "-O3"]
FILES = {
    "k.cu": '#include <deep.h>\n#define HEADER "computed.h"\n#include HEADER\n#include <lib/lib.h>\n' + kernel("k"),
    "include/deep.h": '#if __CUDA_ARCH__ == 860\n#include "deeper.h"\n#endif\n'
    "#if MODE == 2 || defined(ARCHBUILD_HAVE_OTHER)\n#endif\n",
    "include/deeper.h": "// Only a pass that sharing skips reads this.\n",
    "computed.h": "",
    "first/unrelated.h": "",
    "site-packages/lib/lib.h": "",
}


def with_flags(flags):
    group = {"sources": "k.cu", "flags": [*flags, "-Isite-packages"]}
    return {"pyproject.toml": pyproject({"targets": TARGETS, "kernels": {"k": group}})}


def replacing(old, new):
    return with_flags([flag.replace(old, new) for flag in FLAGS])


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    project = TunedProject(tmp_path_factory.mktemp("tuned"), TARGETS, FILES | with_flags(FLAGS))
    project.run("tune", "--write", env={"XDG_CACHE_HOME": tmp_path_factory.mktemp("cache")})
    return project.root


@pytest.fixture
def root(tuned, tmp_path):
    """A copy, as in another checkout."""
    return shutil.copytree(tuned, tmp_path / "a copy")


def compiled(root, *options, nvcc=None, env=None):
    """The front end of each image in a real compile, and what was said about it."""
    command = (nvcc or toolchains.nvcc("13.0"), *options, "-c", "k.cu", "-o", "k.o")
    said = run_archbuild("compile", *command, cwd=root, env={"ARCHBUILD_LOG": "debug", **(env or {})}).stderr
    return front_ends_used(said), said


def test_what_cannot_matter_keeps_the_record(root):
    write(root, {"first/unrelated.h": "int x;", "another.cu": kernel("another", "needs: cp_async")})
    write(root, {name: text.replace("\n", "\r\n").encode() for name, text in FILES.items()})
    write(root, with_flags(["-Ielsewhere", *FLAGS[:2], "-DVERSION=2", "-DMODE=1", "-O2", "-g", "--threads=2"]))
    assert compiled(root)[0] == {"sm_80": 80, "sm_86": 80, "sm_89": 80}
    assert shared(root) == (SHARED, "")


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ({"include/deeper.h": "int x;"}, (), "include/deeper.h has changed"),
        ({"first/deep.h": ""}, (), "reads other headers"),
        ({"site-packages/lib/lib.h": "int x;"}, (), "reads other headers"),
        ({"other.cu": kernel("other", "needs: cp_async")}, (), "other macros"),
        ({"ask.cpp": "cudaFuncGetAttributes(&a, k); return a.ptxVersion;"}, (), "ask.cpp may ask for the ptxVersion"),
        ({}, ("--use_fast_math",), "--use_fast_math is new"),
    ],
)
def test_a_compile_notices_any_other_change(root, change, options, reason):
    front_ends, said = compiled(write(root, change), *options)
    assert front_ends == {"sm_80": 80, "sm_86": 86, "sm_89": 89}
    assert "note[tuning-stale]" in said
    assert reason in said


def test_a_compile_notices_an_option_that_a_script_adds(root, tmp_path):
    nvcc = script(tmp_path / "nvcc", f'exec {toolchains.nvcc("13.0")} -Xptxas=-O1 "$@"')
    front_ends, said = compiled(root, nvcc=nvcc, env={"ARCHBUILD_TARGETS": "8.0;8.6"})
    assert front_ends["sm_86"] == 86
    assert "nvcc's steps have changed" in said


def test_a_compile_notices_a_change_in_the_host_compilers_options_file(tmp_path):
    files = {
        "k.cu": f"#if SPECIAL && __CUDA_ARCH__ == 860\n{kernel('special')}#endif\n{kernel('k')}",
        "host/options": "-w",
    }
    project = TunedProject(tmp_path, TARGETS, files | with_flags(["-Xcompiler=@host/options"]))
    project.run("tune", "--write")
    assert compiled(project.root)[0]["sm_86"] == 80
    assert compiled(write(project.root, {"host/options": "-DSPECIAL"}))[0]["sm_86"] == 86


def test_a_compile_for_another_list_shares_among_the_images_that_were_compared(root):
    assert compiled(root, env={"ARCHBUILD_TARGETS": "8.6;8.9;9.0"})[0] == {"sm_86": 86, "sm_89": 86, "sm_90": 90}


@pytest.mark.parametrize("host", ["g++", pytest.param("clang++-22", marks=pytest.mark.slow)])
def test_a_macro_whose_name_is_pasted_together_is_not_taken_for_unread(tmp_path, host):
    pasting = """
        #define CAT(a, b) a##b
        __global__ void k(int *out) {
        #if __CUDA_ARCH__ == 860
        #if CAT(MY_, MODE) == %d
            *out = 1;
        #endif
        #endif
        }
    """
    files = {f"{mode}.cu": pasting % mode for mode in (1, 2)}
    flags = ["-allow-unsupported-compiler"]
    project = TunedProject(tmp_path, "8.0;8.6", files | {"k.cu": kernel("k")}, flags=flags)
    project.run("tune", "--write", "-DMY_MODE=1", env={"CUDAHOSTCXX": toolchains.program(host)})
    assert proved(tmp_path) == {"1.cu": ([], []), "2.cu": (["sm_80 sm_86"], []), "k.cu": (["sm_80 sm_86"], ["MY_MODE"])}


def test_an_unread_macro_takes_no_run_of_its_own(tmp_path):
    project = TunedProject(tmp_path, "8.0;8.6", {"k.cu": kernel("k")})
    log = project.run("tune", "-v", "-DVERSION=1").stderr
    assert [line for line in log.splitlines() if "poison.h" in line and " -c " not in line] == []
    assert "poison.h" in compiles_in(log)[0]
    assert "poison.h" not in project.run("tune", "--write", "-v", "-DVERSION=1").stderr
    assert proved(tmp_path) == {"k.cu": (["sm_80 sm_86"], ["VERSION"])}


def test_records_of_schema_1_open_and_are_stale(root):
    """The release that wrote this file did not record the files that the compiler read."""
    shutil.copy(Path(__file__).with_name("tuning-1.json"), root / "archbuild-tuning.json")
    write(root, {"k.cu": kernel("k"), "kept.cu": kernel("kept")})
    found, note = shared(root)
    assert (found, "an earlier release of archbuild made it" in note) == ({}, True)
    run_archbuild("tune", "--write", "k.cu", cwd=root, env={"CUDA_HOME": toolchains.cuda_home("13.0")})
    assert shared(root) == (SHARED, "")
    (kept,) = json.loads((root / "archbuild-tuning.json").read_text())["sources"]["kept.cu"]
    assert kept["same-code"] == ["sm_80 sm_86 sm_89"]


def shared(root, toolkit="cuda-13.0", **more):
    """What `plan` shows, and its notes on stale records."""
    plan = archbuild.plan(root, ["k.cu"], toolkit=toolkit, **more)
    notes = [found.message for found in plan.diagnostics if (found.code, found.level) == ("tuning-stale", "note")]
    assert "-gencode=arch=compute_86,code=sm_86" in plan.sources["k.cu"].flags
    return plan.to_json()["sources"]["k.cu"].get("shared", {}), "".join(notes)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"k.cu": FILES["k.cu"] + "int x;"}, "k.cu has changed"),
        ({"computed.h": "int x;"}, "computed.h has changed"),
        (replacing("MODE=1", "MODE=2"), "-DMODE=2 is new"),
        (with_flags([*FLAGS, "-rdc=true"]), "-rdc=true is new"),
        ({"archbuild-tuning.json": "<<<<<<< HEAD"}, "not valid JSON"),
        ({"archbuild-tuning.json": "[]"}, "wrong kind"),
        ({"archbuild-tuning.json": '{"schema": 2, "sources": {"k.cu": [{}]}}'}, "lacks the field"),
        ({"archbuild-tuning.json": '{"schema": 3}'}, "later release"),
    ],
)
def test_plan_sees_what_takes_no_compiler(root, change, reason):
    found, note = shared(write(root, change))
    assert found == {}
    assert reason in note


def test_another_toolkit_or_environment_makes_it_stale(root, monkeypatch):
    assert shared(root, "cuda-12.8")[0] == {}
    assert "made with CUDA 13.0, and this is CUDA 12.8" in shared(root, "cuda-12.8")[1]
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DMODE=3")
    assert shared(root)[0] == {}


def test_another_list_shares_only_among_the_images_that_were_compared(root):
    assert shared(root, targets="7.5;8.6;8.9;9.0") == ({"sm_89": "compute_86"}, "")
    assert shared(root, targets="8.0;8.6+PTX;8.9") == ({"sm_89": "compute_86"}, "")


def test_a_record_cannot_name_an_image_with_a_suffix(root):
    text = (root / "archbuild-tuning.json").read_text()
    assert json.loads(text)["sources"]["k.cu"][0]["same-code"] == ["sm_80 sm_86 sm_89"]
    write(root, {"archbuild-tuning.json": text.replace("sm_89", "sm_90a")})
    assert shared(root, targets="8.0;8.6;9.0a")[0] == {}


_IMAGES = st.builds(CudaImage, st.sampled_from([75, 80, 86, 90, 100, 120]), st.sampled_from(["", "a"]), st.booleans())


@given(st.lists(_IMAGES, unique=True), st.lists(st.sampled_from([75, 80, 86, 90, 100, 120]), unique=True))
def test_a_front_end_is_always_an_older_planned_member_of_the_class(images, numbers):
    for image, front_end in sharing_for(images, (tuple(map(CudaImage, numbers)),)):
        assert {image, front_end.machine_code} <= {*images} & {*map(CudaImage, numbers)}
        assert front_end.number < image.number
        assert CudaImage(image.number, ptx=True) not in images
