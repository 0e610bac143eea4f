"""Each rule at its edges. A row is: targets, CUDA release, group, images, diagnostics ("!" marks a warning)."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.plans import codes, message, plan_one, project_in, pyproject
from support.projects import write

import archbuild
from archbuild.config.settings import read_settings
from archbuild.config.targets import parse_list
from archbuild.hardware.facts import Release
from archbuild.model.build import Machine
from archbuild.model.project import Project, Settings
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.planning.planner import make_plan

BASE = [
    ("10.1a", "13.0", None, "sm_110a", ""),
    ("11.0f", "12.8", None, "sm_101a", "suffix-replaced"),
    ("10.0f", "12.8", None, "sm_100a", "suffix-replaced toolkit-too-old"),
    ("9.0a", "11.8", None, "sm_90", "!suffix-replaced"),
    ("10.3a", "12.8", None, "sm_100", "older-sass !suffix-replaced"),
    ("8.9", "11.7", None, "sm_86", "older-sass"),
    ("8.7", "11.1", None, "compute_86", "!jit-fallback"),
    ("11.0", "12.4", None, "compute_90", "!jit-fallback"),
    ("13.0", "13.0", None, "compute_121", "!jit-fallback"),
    ("12.2", "13.0", None, "sm_121", "!older-sass"),
    ("3.0", "11.8", None, "sm_35", "!target-dropped"),
    ("7.0;7.5", "13.0", None, "sm_75", "!target-dropped"),
    ("V100;8.0", "13.0", None, "sm_80", "!target-dropped"),
    ("6.1+PTX", "13.0", None, "compute_75", "!target-dropped ptx-replaced"),
    ("9.0a+PTX", "13.0", None, "sm_90a compute_90a", ""),
    ("10.0f+PTX", "12.8", None, "sm_100a compute_100", "suffix-replaced !suffix-replaced"),
    ("compute_120", "12.4", None, "compute_90", "ptx-replaced"),
    ("10.0;10.0f;10.0a", "13.0", None, "sm_100a sm_100f", ""),
    ("all-major", "13.0", None, "sm_75 sm_80 sm_90 sm_100 sm_120 compute_120", ""),
    ("all-major", "11.8", None, "sm_35 sm_50 sm_60 sm_70 sm_80 sm_90 compute_90", ""),
    ("all", "11.1", None, "sm_35 sm_37 sm_50 sm_52 sm_60 sm_61 sm_70 sm_75 sm_80 sm_86 compute_80", ""),
]
EXCLUDE = [
    ("8.0;8.6;9.0", "13.0", {"exclude-gpus": "8.0"}, "sm_86 sm_90", ""),
    ("8.0;9.0", "13.0", {"exclude-gpus": "A100"}, "sm_80 sm_90", ""),
    ("8.0", "13.0", {"exclude-gpus": "8.0", "needs": "bf16_mma"}, "sm_80", ""),
    ("8.6;9.0", "13.0", {"exclude-gpus": "8.9", "needs": "fp8_mma"}, "sm_90", ""),
    ("12.0", "13.0", {"exclude-gpus": "12.1", "needs": "fp4_mma"}, "sm_120a", ""),
    ("9.0", "13.0", {"exclude-gpus": "9.0"}, "", "kernel-not-built"),
]
NEEDS = [
    ("7.5;8.0;8.6", "13.0", {"needs": "bf16_mma"}, "sm_80 sm_86", ""),
    ("7.0", "12.4", {"needs": "int8_mma"}, "sm_75", ""),
    ("9.0;9.0a", "13.0", {"needs": "tma"}, "sm_90 sm_90a", ""),
    ("10.0a", "13.0", {"needs": "tcgen05"}, "sm_100a", ""),
    ("10.7", "13.0", {"needs": "tcgen05"}, "sm_103f", "older-sass"),
    ("10.3", "12.8", {"needs": "tcgen05"}, "", "older-sass !toolkit-too-old toolkit-too-old kernel-not-built"),
    ("11.0", "12.9", {"needs": "tcgen05"}, "sm_101a", ""),
    ("8.6+PTX", "13.0", {"needs": "tma"}, "compute_90", ""),
    ("8.6+PTX", "12.1", {"needs": "fp8_mma"}, "", "toolkit-too-old kernel-not-built"),
    ("9.0a+PTX", "13.0", {"needs": "fp8_rowwise"}, "sm_90a compute_90a", ""),
    ("8.9+PTX", "13.0", {"needs": "fp8_rowwise"}, "sm_89", ""),
    ("9.0;10.0", "13.0", {"needs": ["wgmma", "tcgen05"]}, "", "kernel-not-built !impossible-needs"),
    ("7.0;8.0", "13.0", {"needs": "fp16_mma"}, "sm_75 sm_80", "!target-dropped"),
    ("9.0", "12.4", {"min-toolkit": {"cuda": "12.8", "hip": "6.2"}}, "", "!toolkit-too-old kernel-not-built"),
    ("9.0", "13.0", {"min-toolkit": {"cuda": "14.1"}}, "", "!toolkit-too-old kernel-not-built"),
    ("9.0", "12.8", {"min-toolkit": {"cuda": "12.8"}}, "sm_90", ""),
]
WANTS = [
    ("8.0+PTX", "13.0", {"wants": "fp8_mma"}, "sm_80 sm_89 compute_80 compute_89", ""),
    ("8.9", "12.1", {"wants": "fp8_mma"}, "sm_89", "!toolkit-too-old"),
    ("10.0", "13.0", {"wants": ["tcgen05", "tcgen05_int8"]}, "sm_100a sm_100f", ""),
    ("10.0", "13.0", {"wants": "tcgen05_int8"}, "sm_100 sm_100a", ""),
    ("7.5;8.0;9.0", "13.0", {"needs": "bf16_mma", "wants": "wgmma"}, "sm_80 sm_90a", ""),
]
IMAGES = [
    ("9.0", "13.0", {"images": ["9.0", "9.0a"]}, "sm_90", ""),
    ("9.0", "13.0", {"images": ["9.0", "9.0a"], "wants": "wgmma"}, "sm_90a", ""),
    ("9.0", "13.0", {"images": ["9.0", "9.0a"], "needs": "wgmma"}, "sm_90a", ""),
    ("10.0", "13.0", {"images": ["10.0a", "10.3a"]}, "sm_100a sm_103a", ""),
    ("8.0+PTX", "13.0", {"images": ["8.0+PTX", "compute_90"]}, "sm_80 compute_90", ""),
    ("12.1", "12.8", {"images": ["8.0+PTX", "12.0f"]}, "compute_80", "older-sass !jit-fallback"),
    ("7.5;8.0", "13.0", {"images": ["7.0", "8.0"]}, "sm_80", "!target-dropped"),
    ("9.0", "11.8", {"images": ["9.0a"]}, "", "!toolkit-too-old kernel-not-built"),
    ("8.0", "13.0", {"images": ["9.0a", "gfx942"]}, "", "kernel-not-built"),
]
MINIMAL = [
    ("8.0;8.6;8.9", "13.0", {"cover": "minimal"}, "sm_80", ""),
    ("8.0;8.7", "13.0", {"cover": "minimal"}, "sm_80 sm_87", ""),
    ("10.0;10.3a", "13.0", {"cover": "minimal"}, "sm_100 sm_103a", ""),
    ("10.0;10.3", "13.0", {"cover": "minimal", "needs": "tcgen05"}, "sm_100f", ""),
    ("8.0+PTX;9.0", "13.0", {"cover": "minimal"}, "sm_80 sm_90 compute_80", ""),
]
AMD = [
    ("gfx90a:xnack+;gfx90a:xnack-;gfx1030", {"needs": "mfma"}, "gfx90a:xnack+ gfx90a:xnack-", ""),
    ("gfx9-4-generic:xnack-", {"needs": "fp8_fnuz"}, "gfx942:xnack-", ""),
    ("gfx9-4-generic", {"needs": "mfma"}, "gfx9-4-generic", ""),
    ("gfx9-4-generic", {"needs": "fp8_mma"}, "gfx942", "!target-dropped"),
    ("gfx9-4-generic", {"wants": "tf32_mma"}, "gfx942 gfx9-4-generic", ""),
    ("gfx942;amdgcnspirv", {"needs": "wave64"}, "gfx942", ""),
    ("gfx950;amdgcnspirv", None, "amdgcnspirv", "!target-dropped"),
    ("gfx942;gfx1030", {"exclude-gpus": "gfx1030"}, "gfx942", ""),
    ("gfx942;gfx9-4-generic", {"cover": "minimal"}, "gfx9-4-generic", ""),
    ("gfx942", {"min-toolkit": {"hip": "7.0"}}, "", "!toolkit-too-old kernel-not-built"),
    ("gfx1300", {"needs": "wave32"}, "gfx1300", "unknown-gpu"),
    ("all", None, "gfx90a gfx942 gfx1030", ""),
]


def outcome(plan):
    """The notes on a doubtful list have tests of their own."""
    said = {("!" if d.level == "warning" else "") + d.code for d in plan.diagnostics} - {"doubtful-target"}
    return " ".join(plan.sources["k.cu"].images), said


@pytest.mark.parametrize(
    ("targets", "release", "group", "images", "said"), BASE + EXCLUDE + NEEDS + WANTS + IMAGES + MINIMAL
)
def test_cuda_rule(tmp_path, monkeypatch, targets, release, group, images, said):
    monkeypatch.setattr("archbuild.compilers.nvcc.this_cpu", lambda: "x86_64")
    assert outcome(plan_one(tmp_path, targets, f"cuda-{release}", group)) == (images, set(said.split()))


def plan_with(root, toolkit, targets, group=None, machine=Machine()):  # noqa: B008
    write(root, {"pyproject.toml": pyproject({"targets": targets}, group), "k.cu": ""})
    settings = read_settings(root)
    return make_plan(project_in(root), settings.targets, toolkit, machine, strict=False)


@pytest.mark.parametrize(("targets", "group", "images", "said"), AMD)
def test_amd_rule(tmp_path, targets, group, images, said):
    offered = frozenset(["gfx90a", "gfx942", "gfx1030", "gfx1300", "gfx9-4-generic", "amdgcnspirv"])
    toolkit = Toolkit("hip", Release(6, 4), offered)
    assert outcome(plan_with(tmp_path, toolkit, targets, group)) == (images, set(said.split()))


def test_a_gpu_that_only_the_compiler_knows_follows_the_general_rules(tmp_path):
    known = Toolkit.from_data(Release(13, 4))
    toolkit = replace(known, architectures=known.architectures | {"109", "109a", "109f"})
    plan = plan_with(tmp_path, toolkit, "10.9", {"needs": "tcgen05"})
    assert outcome(plan) == ("sm_109a", {"unknown-gpu"})
    assert plan_with(tmp_path, toolkit, "10.0").sources["k.cu"].coverage["10.9"] == "compatible"


def test_all_takes_tegra_on_arm_alone():
    project = Project(Path(), Settings(), (), ())
    targets = TargetList(parse_list("all", "test"), "test", "explicit")
    toolkits = [replace(Toolkit.from_data(Release(13, 0)), cpu=cpu) for cpu in ("x86_64", "aarch64")]
    plans = [make_plan(project, targets, toolkit, Machine(), strict=False) for toolkit in toolkits]
    on_x86, on_arm = ({str(gpu) for gpu in plan.listed} for plan in plans)
    assert on_arm - on_x86 == {"8.7", "11.0"}


def test_own_features(tmp_path):
    features = {
        "fast": {"any-of": ["wgmma", "tcgen05"]},
        "both": {"all-of": "fast tcgen05_int8"},
        "picky": {"images": ["8.6", "10.3a"]},
        "ptx": {"images": "compute_90"},
    }

    def planned(need):
        return outcome(plan_one(tmp_path, "8.0;9.0;10.0", group={"needs": need}, features=features))

    assert planned("fast") == ("sm_90a sm_100f", set())
    assert planned("both") == ("sm_100a", set())
    assert planned("picky") == ("sm_86 sm_103a", set())
    assert planned("ptx") == ("", {"!target-dropped", "kernel-not-built"})


def two_groups(root, targets, first, second):
    kernels = {"first": {"sources": "k.cu", **first}, "second": {"sources": "k.cu", **second}}
    return plan_one(root, targets, "cuda-13.0", kernels=kernels)


def test_a_file_in_two_groups_gets_both_images_and_both_flags_in_order(tmp_path):
    first = {"needs": "wgmma", "flags": {"cuda": ["-b", "-a"], "hip": "-h"}}
    second = {"needs": "tcgen05", "flags": {"cuda>=12.8": "-a", "cuda<13": "-old"}, "define": "ENABLE_X"}
    plan = two_groups(tmp_path, "9.0;10.0", first, second)
    assert plan.sources["k.cu"].flags == (
        *("-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_100f,code=sm_100f"),
        *("-b", "-a", "-a"),
    )
    assert plan.defines == ("ARCHBUILD_HAVE_FIRST", "ARCHBUILD_HAVE_SECOND", "ENABLE_X")


def test_a_group_that_gives_a_shared_file_no_image_gives_it_no_macro_or_flag(tmp_path):
    plan = two_groups(tmp_path, "9.0", {"needs": "wgmma"}, {"needs": "tcgen05", "flags": {"cuda": "-x"}})
    assert plan.defines == ("ARCHBUILD_HAVE_FIRST",)
    assert "-x" not in plan.sources["k.cu"].flags


def test_one_group_hiding_the_image_of_another_is_reported(tmp_path):
    plan = two_groups(tmp_path, "10.0;10.3", {}, {"needs": "tcgen05", "images": "10.0f"})
    assert plan.sources["k.cu"].images == ("sm_100f", "sm_103")
    assert "picks sm_103, from another group" in plan.diagnostics[0].message
    assert codes(plan, "warning") == {"target-dropped"}


def test_the_jit_warning_says_what_happened_what_it_costs_and_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0 12.0 12.0a")
    write(tmp_path, {"a.cu": "", "b.cu": "", "c.cu": "", "d.cu": "// needs: wgmma"})
    assert message(archbuild.plan(tmp_path, toolkit="cuda-12.4"), "jit-fallback").splitlines() == [
        "CUDA 12.4 cannot emit SASS for 12.0 (RTX 50 series), listed in TORCH_CUDA_ARCH_LIST.",
        "3 files get compute_90 PTX instead, which the driver must JIT-compile on first launch, "
        "without Blackwell's instructions.",
        "SASS for 12.0 needs CUDA 12.8 or later.",
    ]


def test_a_dropped_target_names_the_gpus_lost_with_it(tmp_path):
    assert "Nothing in this build runs on 5.0 or 5.2" in message(plan_one(tmp_path, "5.0;8.0"), "target-dropped")


def test_allow_lowers_a_warning_and_strict_then_passes(tmp_path):
    assert not plan_one(tmp_path, "12.0", "cuda-12.4", strict=True).ok
    plan = plan_one(tmp_path, "12.0", "cuda-12.4", strict=True, allow="jit-fallback")
    assert plan.ok
    assert "jit-fallback" in codes(plan, "note")


def test_if_empty_is_an_error_that_allow_cannot_lower(tmp_path):
    plan = plan_one(tmp_path, "8.0", group={"needs": "wgmma", "if-empty": "error"}, allow="kernel-not-built")
    assert not plan.ok
    assert codes(plan, "error") == {"kernel-not-built"}


@pytest.mark.parametrize(
    ("source", "targets", "warned"),
    [
        ("#ifdef __CUDA_ARCH_FEAT_SM100_ALL\n#endif", "10.0", True),
        ("#ifdef __CUDA_ARCH_FEAT_SM100_ALL\n#endif", "B200", False),
        ("// not __CUDA_ARCH_FEAT_SM100_ALL", "10.0", False),
    ],
)
def test_family_hides_code(tmp_path, source, targets, warned):
    plan = plan_one(tmp_path, targets, group={"needs": "tcgen05"}, source=source)
    assert codes(plan, "warning") == ({"family-hides-code"} if warned else set())


@pytest.mark.parametrize("flags", ["-arch=sm_80", "-O3 -gencode arch=compute_80,code=sm_80", "--generate-code=x"])
@pytest.mark.parametrize("variable", ["NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "CUDAFLAGS"])
def test_stray_arch_flags(tmp_path, monkeypatch, variable, flags):
    monkeypatch.setenv(variable, "-O3 -Xcompiler=-march=native -DSEARCH='it")
    assert not plan_one(tmp_path, "9.0").diagnostics
    monkeypatch.setenv(variable, flags)
    assert variable in message(plan_one(tmp_path, "9.0"), "stray-arch-flag")


def test_an_arch_flag_in_a_group_is_stray_too(tmp_path):
    assert codes(plan_one(tmp_path, "9.0", group={"flags": {"cuda": "-arch=sm_80"}}), "warning") == {"stray-arch-flag"}


@pytest.mark.parametrize(
    ("targets", "allowed", "images"),
    [
        ("compute_80;compute_90", "compute_80;compute_90", "compute_80 compute_90"),
        ("compute_86", "compute_75;compute_80;compute_90", "compute_80"),
        ("compute_75", "compute_80;compute_90", "compute_80"),
        ("compute_90", "compute_80;compute_90a", "compute_80"),
        ("compute_90a", "compute_80;compute_90a", "compute_90a"),
        ("compute_80;9.0+PTX", "compute_80;9.0;compute_100", "sm_90 compute_80 compute_100"),
    ],
)
def test_images_loses_no_ptx_only_target(tmp_path, targets, allowed, images):
    assert plan_one(tmp_path, targets, group={"images": allowed}).sources["k.cu"].images == tuple(images.split())


@pytest.mark.parametrize(
    ("targets", "images"),
    [
        ("9.0;8.0", "sm_80 sm_90 compute_90"),
        ("8.0+PTX;8.9", "sm_80 sm_89 compute_80 compute_89"),
        ("8.0;9.0a", "sm_80 sm_90a compute_90"),
        ("A100;gfx942", "sm_80 compute_80"),
    ],
)
def test_the_newest_entry_gets_ptx(tmp_path, targets, images):
    assert plan_one(tmp_path, targets, ptx="newest").sources["k.cu"].images == tuple(images.split())


def test_a_toolkit_below_the_projects_minimum_is_one_error(tmp_path):
    settings = {"group": {"needs": "wgmma"}, "min-toolkit": {"cuda": "12.0"}}
    plan = plan_one(tmp_path, "8.0;9.0", "cuda-11.8", **settings)
    assert [(each.code, each.level) for each in plan.diagnostics] == [("toolkit-too-old", "error")]
    assert plan_one(tmp_path, "8.0;9.0", "cuda-11.8", allow="toolkit-too-old", **settings).ok


def test_advice_names_the_toolkit_and_the_family(tmp_path):
    assert "That takes CUDA 12.9 or later" in message(plan_one(tmp_path, "8.6;12.0", "cuda-12.4"), "doubtful-target")
    with pytest.raises(archbuild.ArchbuildError, match="Did you mean 'gfx94X-all'"):
        parse_list("gfx94x", "here")
