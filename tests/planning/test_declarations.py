"""A group's own `targets`, `deny` and `smem_<N>k`, and one diagnostic for many GPUs."""

import runpy

import pytest
from support.header import evaluate
from support.plans import codes, images_of, message, plan_files, plan_one, project_in, pyproject
from support.projects import archbuild, write

from archbuild import ArchbuildError
from archbuild.config.settings import read_settings
from archbuild.hardware.facts import Release
from archbuild.hardware.images import AMD_MODES
from archbuild.model.build import Machine
from archbuild.model.toolkit import Toolkit
from archbuild.outputs.python_module import python_module_of
from archbuild.planning.planner import make_plan


def plan_for_amd(root, targets, group, offered=frozenset(AMD_MODES)):
    write(root, {"pyproject.toml": pyproject({"targets": targets, "python-module": "m"}, group), "k.cu": ""})
    toolkit = Toolkit("hip", Release(7, 2), offered)
    return make_plan(project_in(root), read_settings(root).targets, toolkit, Machine(), strict=False)


def module_of(root, plan):
    python_module_of(plan).write(root / "m.py")
    return runpy.run_path(str(root / "m.py"))


@pytest.mark.parametrize(
    ("group", "images"),
    [
        ({"targets": "9.0a"}, "sm_90a"),
        ({"targets": ["10.0", "compute_120"]}, "sm_100 compute_120"),
        ({"targets": "8.6;9.0", "needs": "fp8_rowwise"}, "sm_89 sm_90a"),
        ({"targets": "9.0a", "only-if": "bf16_mma"}, "sm_90a"),
        ({"targets": "9.0a", "only-if": "wgmma"}, ""),
        ({"targets": "gfx942"}, ""),
    ],
)
def test_a_groups_own_list(tmp_path, monkeypatch, group, images):
    monkeypatch.setenv("ARCHBUILD_TARGETS", "8.0")
    plan = plan_files(tmp_path, "a.cu k.cu", ptx="newest", strict=True, kernels={"k": {"sources": "k.cu", **group}})
    assert (images_of(plan), plan.ok) == ({"a.cu": "sm_80 compute_80", "k.cu": images}, True)
    assert "8.0" not in map(str, plan.sources["k.cu"].meant_for)


def test_a_groups_own_list_in_an_override_on_hip_and_with_an_old_toolkit(tmp_path):
    overrides = [{"if": {"toolkit": "cuda>=13"}, "kernels": {"k": {"targets": "10.0f"}}}]
    assert images_of(plan_one(tmp_path, "8.0", group={"targets": "9.0a"}, overrides=overrides)) == {"k.cu": "sm_100f"}
    assert images_of(plan_for_amd(tmp_path, "gfx90a", {"targets": "9.0a;gfx942"})) == {"k.cu": "gfx942"}
    plan = plan_one(tmp_path, "8.0", "cuda-12.4", {"targets": "10.0"})
    assert "listed in the `targets` of the group 'k'" in message(plan, "jit-fallback")
    plan = plan_one(tmp_path, "8.0", "cuda-12.4", {"targets": "10.0", "min-toolkit": {"cuda": "12.8"}})
    assert codes(plan, "warning") == {"toolkit-too-old"}
    assert (
        "9.0"
        in archbuild(
            "plan",
            "--toolkit=cuda-13.0",
            cwd=write(tmp_path, {"pyproject.toml": pyproject({"targets": "8.0"}, {"targets": "9.0a"})}),
        ).stdout
    )


@pytest.mark.parametrize(
    ("project", "plain", "hopper", "ok"),
    [
        ({}, {}, {}, True),
        ({"deny": "jit-fallback"}, {}, {}, False),
        ({"deny": "toolkit-too-old"}, {}, {}, True),
        ({}, {"deny": "jit-fallback"}, {}, False),
        ({}, {}, {"deny": "jit-fallback"}, True),
        ({"deny": "jit-fallback"}, {"allow": "jit-fallback"}, {}, True),
        (
            {"deny": "jit-fallback", "overrides": [{"if": {"toolkit": "cuda<12.8"}, "allow": "jit-fallback"}]},
            {},
            {},
            True,
        ),
    ],
)
def test_deny(tmp_path, project, plain, hopper, ok):
    kernels = {"a": {"sources": "a.cu", **plain}, "h": {"sources": "h.cu", "needs": "wgmma", **hopper}}
    assert plan_files(tmp_path, "a.cu h.cu", "cuda-12.4", targets="9.0;12.0", kernels=kernels, **project).ok == ok


@pytest.mark.parametrize("where", [("project", "project"), ("group", "group"), ("group", "project")])
def test_to_deny_what_is_allowed_is_refused(tmp_path, where):
    tables = {"project": {}, "group": {}}
    tables[where[0]]["deny"] = tables[where[1]]["allow"] = "jit-fallback"
    with pytest.raises(ArchbuildError, match="'jit-fallback' is allowed too"):
        plan_one(tmp_path, "8.0", group=tables["group"], **tables["project"])


@pytest.mark.parametrize(
    ("targets", "group", "images", "served"),
    [
        ("7.5;8.0;8.6;9.0", {"needs": "smem_128k"}, "sm_80 sm_90", "8.0 9.0"),
        ("7.0;8.6", {"needs": "smem_99k"}, "sm_86", "8.6 8.9"),
        ("7.0", {"needs": "smem_96k"}, "sm_70", "7.0"),
        ("8.6+PTX", {"needs": "smem_200k"}, "compute_86", "9.0 10.0"),
        ("8.0;8.6", {"needs": "smem_100k", "images": "8.0;8.6"}, "sm_80", "8.0"),
        ("8.0", {"needs": "big_or_fp8"}, "sm_80 sm_89", "8.0 8.9"),
        ("8.0;8.9", {"needs": "big_or_fp8", "cover": "minimal"}, "sm_80 sm_89", "8.0 8.9"),
        ("7.5+PTX", {"needs": "smem_48k"}, "sm_75 compute_75", "7.5 8.0 8.6 8.9 9.0 10.0 12.0 14.0"),
    ],
)
def test_shared_memory_belongs_to_the_gpu(tmp_path, targets, group, images, served):
    settings = {"python-module": "m", "features": {"big_or_fp8": {"any-of": ["smem_128k", "fp8_mma"]}}}
    plan = plan_one(tmp_path, targets, "cuda-12.9", group, **settings)
    assert (images_of(plan)["k.cu"], codes(plan, "warning")) == (images, set())
    gpus = ["7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0", "14.0"]
    expected = [gpu in served.split() for gpu in gpus]
    assert [module_of(tmp_path, plan)["runs_on"]("k", gpu) for gpu in gpus] == expected
    assert evaluate(tmp_path, plan, [f"archbuild_k_runs_on({gpu.replace('.', ',')})" for gpu in gpus]) == expected


def test_shared_memory_in_a_comment_as_a_want_and_on_amd(tmp_path):
    plan = plan_one(tmp_path, "8.0", group={}, source="// wants: smem_163k", **{"python-module": "m"})
    assert [module_of(tmp_path, plan)["has"]("k", "smem_163k", gpu) for gpu in ("8.0", "8.6")] == [True, False]
    plan = plan_one(tmp_path, "8.0", group={"needs": "smem_163k"}, **{"python-module": "m"})
    assert "has less shared memory" in module_of(tmp_path, plan)["why_not"]("k", "8.6")
    assert "in KiB" in message(plan_one(tmp_path, "9.0", source="// needs: smem_999k"), "impossible-needs")
    with pytest.raises(ArchbuildError, match="smem_128k"):
        plan_one(tmp_path, "9.0", group={"needs": "smem_128KB"})

    plan = plan_for_amd(tmp_path, "gfx9-4-generic;gfx1250-strict", {"needs": "smem_128k"})
    assert images_of(plan) == {"k.cu": "gfx1250-strict gfx9-4-generic"}
    gpus = {"gfx942": False, "gfx950:xnack-": True, "gfx1250": False, "gfx1250-strict:sramecc+": True}
    assert {gpu: module_of(tmp_path, plan)["runs_on"]("k", gpu) for gpu in gpus} == gpus
    assert evaluate(tmp_path, plan, [f'archbuild_k_runs_on("{gpu}")' for gpu in gpus]) == list(gpus.values())


@pytest.mark.parametrize(
    ("targets", "release", "group", "code", "words"),
    [
        ("5.0;6.0;6.1;8.0", "13.0", {}, "target-dropped", "take 5.0, 6.0 and 6.1 off the list"),
        ("9.0;10.0;10.3;12.0", "12.4", {}, "jit-fallback", "10.0, 10.3 and 12.0 needs CUDA 12.9"),
        ("10.0;12.0", "12.4", {"images": "9.0+PTX;10.0;12.0"}, "jit-fallback", "10.0 and 12.0"),
        ("10.0f;12.0f", "12.8", {}, "suffix-replaced", "sm_100a and sm_120a are built"),
        ("B200;B300;DGX Spark", "12.4", {"needs": "fp4_mma"}, "toolkit-too-old", "CUDA 12.9"),
    ],
)
def test_many_gpus_that_are_lost_for_one_reason(tmp_path, targets, release, group, code, words):
    assert words in message(plan_one(tmp_path, targets, f"cuda-{release}", group), code)


def test_no_advice_asks_for_a_target_when_the_toolkit_is_too_old(tmp_path):
    group = {"needs": "fp8_mma", "if-empty": "error"}
    assert "Add a target" in message(plan_one(tmp_path, "A100", group=group), "kernel-not-built")
    assert "newer toolkit" in message(plan_one(tmp_path, "8.9", "cuda-12.1", group), "kernel-not-built")
    plan = plan_for_amd(tmp_path, "gfx90a;gfx942;gfx950", group, offered=frozenset(["gfx90a"]))
    assert "newer toolkit" in message(plan, "kernel-not-built")
    assert "ROCm 7.0 and later support them" in message(plan, "target-dropped")
