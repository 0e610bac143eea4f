"""A record is used only while all that it rests on is unchanged. One real tuning serves every case."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.plans import pyproject
from support.projects import kernel, write
from support.tuning import TunedProject

import archbuild
from archbuild.hardware.images import CudaImage
from archbuild.model.tuning import sharing_for

TARGETS = "8.0;8.6;8.9"
SHARED = {"sm_86": "compute_80", "sm_89": "compute_80"}
FLAGS = ["-Ifirst", "-Iinclude", "-DVERSION=1", "-DMODE=1"]
FILES = {
    "k.cu": '#include <deep.h>\n#define HEADER "computed.h"\n#include HEADER\n#include <lib/lib.h>\n' + kernel("k"),
    "include/deep.h": '#include "deeper.h"\n#if MODE == 2 || defined(ARCHBUILD_HAVE_OTHER)\n#endif\n',
    "include/deeper.h": "// nothing yet\n",
    "computed.h": "",
    "first/unrelated.h": "",
    "site-packages/lib/lib.h": "",
    "site-packages/lib-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: lib\nVersion: 1.0+cu130\n",
    "site-packages/lib-1.0.dist-info/RECORD": "lib/lib.h,,\nlib-1.0.dist-info/METADATA,,\n",
}


def table(flags):
    return {"kernels": {"k": {"sources": "k.cu", "flags": [*flags, "-Isite-packages"]}}}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    project = TunedProject(tmp_path_factory.mktemp("tuned"), TARGETS, FILES, **table(FLAGS))
    project.run("tune", "--write", env={"XDG_CACHE_HOME": tmp_path_factory.mktemp("cache")})
    return project.root


@pytest.fixture
def root(tuned, tmp_path, monkeypatch):
    """A copy, as in another checkout."""
    copy = shutil.copytree(tuned, tmp_path / "a copy")
    monkeypatch.syspath_prepend(copy / "site-packages")
    return copy


def shared(root, toolkit="cuda-13.0", **more):
    plan = archbuild.plan(root, ["k.cu"], toolkit=toolkit, **more)
    notes = [found.message for found in plan.diagnostics if (found.code, found.level) == ("tuning-stale", "note")]
    return plan.to_json()["sources"]["k.cu"].get("shared", {}), "".join(notes)


def with_flags(flags):
    return {"pyproject.toml": pyproject({"targets": TARGETS, **table(flags)})}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"first/unrelated.h": "int x;", "another.cu": kernel("another")},
        {name: text.replace("\n", "\r\n").encode() for name, text in FILES.items() if name.endswith((".h", ".cu"))},
        with_flags([flag.replace("VERSION=1", "VERSION=2") for flag in FLAGS]),
        with_flags([*FLAGS, "-O2", "-g", "--threads=4", "-DNDEBUG"]),
    ],
)
def test_what_cannot_matter_keeps_the_record(root, change):
    assert shared(write(root, change)) == (SHARED, "")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"k.cu": FILES["k.cu"] + "int x;"}, "has changed"),
        ({"include/deeper.h": "int x;"}, "has changed"),
        ({"computed.h": "int x;"}, "has changed"),
        ({"first/deep.h": ""}, "has changed"),
        (with_flags([flag.replace("MODE=1", "MODE=2") for flag in FLAGS]), "-DMODE=2 is new"),
        (with_flags([*FLAGS, "--use_fast_math"]), "--use_fast_math is new"),
        (with_flags(["-Ielsewhere", *FLAGS]), "-Ielsewhere is new"),
        (with_flags([*FLAGS, "-rdc=true"]), "-rdc=true is new"),
        ({"other.cu": kernel("other", "needs: fp8_mma")}, "-DARCHBUILD_HAVE_OTHER=1 is new"),
        ({"site-packages/lib-1.0.dist-info/METADATA": "Name: lib\nVersion: 2.0\n"}, "lib 1.0, and this Python has 2.0"),
        ({"archbuild-tuning.json": "<<<<<<< HEAD"}, "not valid JSON"),
        ({"archbuild-tuning.json": "[]"}, "wrong kind"),
        ({"archbuild-tuning.json": '{"schema": 1, "sources": {"k.cu": [{}]}}'}, "lacks the field"),
        ({"archbuild-tuning.json": '{"schema": 2}'}, "later release"),
    ],
)
def test_any_other_change_makes_it_stale(root, change, reason):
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
