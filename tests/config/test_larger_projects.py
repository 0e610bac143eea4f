"""The keys that larger projects have: for every file, for leaving files out, and for the project's own variables."""

import pytest
from support.plans import codes, images_of, message, plan_files, plan_one

from archbuild import ArchbuildError


def test_a_floor_holds_whatever_list_is_given_and_is_said(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5+PTX;8.0;9.0")
    files = {"plain.cu": "", "own.cu": "// needs: wgmma\n", "grouped.cu": ""}
    plan = plan_files(tmp_path, files, needs="sm_80", strict=True, kernels={"g": {"sources": "grouped.cu"}})
    usual = "sm_80 sm_90 compute_80"
    assert (plan.ok, images_of(plan)) == (True, {"plain.cu": usual, "grouped.cu": usual, "own.cu": "sm_90a"})
    assert "No file is built for 7.5" in message(plan, "target-dropped")
    assert plan.defines == ("ARCHBUILD_HAVE_G", "ARCHBUILD_HAVE_OWN")


def test_a_file_in_no_group_is_not_left_out_in_silence(tmp_path):
    assert "k.cu is not built" in message(plan_one(tmp_path, "7.5", needs="sm_80"), "kernel-not-built")


def test_the_projects_need_does_not_say_that_each_file_uses_tensor_cores(tmp_path):
    plan = plan_files(tmp_path, {"plain.cu": "", "gemm.cu": "// needs: bf16_mma\n"}, targets="8.0", needs="bf16_mma")
    assert [name for name, source in plan.sources.items() if source.needs_tensor_cores] == ["gemm.cu"]


def test_the_projects_flags_come_once_and_first(tmp_path):
    kernels = {"a": {"sources": "k.cu", "flags": "-DA"}, "b": {"sources": "k.cu", "flags": "-DB"}}
    flags = {"cuda": "-DALL", "cuda<13": "-DOLD", "hip": "-DHIP"}
    plan = plan_files(tmp_path, "k.cu plain.cu", targets="8.0", flags=flags, kernels=kernels)
    assert (plan.sources["k.cu"].flags[1:], plan.sources["plain.cu"].flags[1:]) == (("-DALL", "-DA", "-DB"), ("-DALL",))
    assert codes(plan_one(tmp_path, "8.0", flags="-arch=sm_90"), "warning") == {"stray-arch-flag"}


@pytest.mark.parametrize(
    ("needs", "targets", "images"),
    [
        ("sm_80", "7.5;8.7;9.0;12.0", "sm_87 sm_90 sm_120"),
        ("SM-89", "8.6", "sm_89"),
        ("sm_90a", "8.0;9.0+PTX;10.0", "sm_90a"),
        ("sm_100f", "9.0;10.3;11.0;12.0", "sm_103f"),
        ("sm_103f", "B200", ""),
        ("sm_101a", "11.0", "sm_110a"),
        ("sm_990", "12.0", ""),
    ],
)
def test_an_architecture_stands_for_a_feature(tmp_path, needs, targets, images):
    assert images_of(plan_one(tmp_path, targets, group={"needs": needs})) == {"k.cu": images}
    assert images_of(plan_one(tmp_path, targets, source=f"// needs: {needs}")) == {"k.cu": images}


def test_a_projects_own_feature_overrides_an_architecture_of_its_name(tmp_path):
    plan = plan_one(tmp_path, "8.0;9.0", group={"needs": "sm_80"}, features={"sm_80": {"images": "8.0"}})
    assert images_of(plan) == {"k.cu": "sm_80"}


@pytest.mark.parametrize(
    ("targets", "images"), [("B200", "sm_100f"), ("10.0", "sm_100f"), ("10.3", "sm_103f"), ("11.0;12.0", "")]
)
def test_a_family_image_in_a_feature_serves_its_family(tmp_path, targets, images):
    plan = plan_one(tmp_path, targets, group={"needs": "mine"}, features={"mine": {"images": "10.0f"}})
    assert images_of(plan) == {"k.cu": images}


@pytest.mark.parametrize("patterns", [["**/*.cu", "!*_sm90.cu", "!old"], ["!*_sm90.cu", "! old/", "**/*.cu"]])
def test_a_negated_pattern_counts_wherever_it_stands(tmp_path, patterns):
    kernels = {"most": {"sources": patterns, "images": "8.0"}}
    plan = plan_files(tmp_path, "a.cu a_sm90.cu old/deep/b.cu", targets="8.6", kernels=kernels)
    assert images_of(plan) == {"a.cu": "sm_80", "a_sm90.cu": "sm_86", "old/deep/b.cu": "sm_86"}
    assert plan.diagnostics == ()


def test_patterns_that_cancel_out_or_do_nothing_are_reported(tmp_path):
    plan = plan_one(tmp_path, "8.0", group={"sources": ["k.cu", "!*.cu"]})
    assert codes(plan, "warning") == {"unmatched-sources"}
    plan = plan_one(tmp_path, "8.0", group={"sources": ["k.cu", "!typo.cu"]})
    assert (codes(plan, "warning"), codes(plan, "note")) == (set(), {"unmatched-sources"})


@pytest.mark.parametrize("exclude", ["vendor", "./vendor/", "vendor/**", "v*r", "**/lib"])
def test_exclude_hides_files_from_scans_and_wildcards_but_not_from_their_own_names(tmp_path, exclude):
    files = {"a.cu": "", "vendor/lib/x.cu": "// archbuild: not ours\n", "vendor/lib/used.cu": "", "vendored.cu": ""}
    kernels = {"all": {"sources": "**/*.cu"}, "used": {"sources": "vendor/lib/used.cu"}}
    plan = plan_files(tmp_path, files, targets="8.0", exclude=exclude, kernels=kernels)
    groups = {name: source.groups for name, source in plan.sources.items()}
    assert groups == {"a.cu": ("all",), "vendor/lib/used.cu": ("used",), "vendored.cu": ("all",)}


@pytest.mark.parametrize(
    ("pattern", "targets", "warns"),
    [
        ("generated/*.cu", "8.0", False),
        ("generated/*.cu", "9.0", True),
        ("csrc/hoper.cu", "8.0", True),
        ("hopper.cu", "8.0", True),
        ("csrc", "8.0", True),
    ],
)
def test_files_need_not_exist_for_a_group_with_no_image_but_a_typo_still_shows(tmp_path, pattern, targets, warns):
    plan = plan_files(
        tmp_path, "csrc/hopper.cu", targets=targets, kernels={"g": {"sources": pattern, "needs": "wgmma"}}
    )
    assert ("unmatched-sources" in {found.code for found in plan.diagnostics}) == warns


def test_else_define_and_the_macros_that_a_note_names(tmp_path):
    kernels = {
        "ada": {"sources": "ada.cu", "define": "FP8", "else-define": "NO_ADA"},
        "hopper": {"sources": "hopper.cu", "needs": "wgmma", "define": "FP8", "else-define": "NO_HOPPER"},
    }
    plan = plan_files(tmp_path, "ada.cu hopper.cu", targets="8.9", kernels=kernels)
    assert plan.defines == ("ARCHBUILD_HAVE_ADA", "FP8", "NO_HOPPER")
    assert message(plan, "kernel-not-built").endswith("\nARCHBUILD_HAVE_HOPPER stays undefined.\nNO_HOPPER is defined.")


@pytest.mark.parametrize(
    ("group", "targets", "release", "reason"),
    [
        ({"images": "9.0a"}, "8.0", "13.0", "none of its `images` runs on a target."),
        ({"images": "gfx942"}, "8.0", "13.0", "none of its `images` is for NVIDIA's GPUs."),
        ({"images": "9.0", "needs": "wgmma"}, "9.0", "13.0", "none of its `images` for these targets provides wgmma."),
        ({"images": "10.0a"}, "9.0;10.0", "12.4", "CUDA 12.4 can emit none of its `images` for these targets."),
        ({"needs": "wgmma", "min-toolkit": {"cuda": "13.0"}}, "8.0", "12.8", "no target has wgmma."),
        ({"images": "9.0", "min-toolkit": {"cuda": "13.0"}}, "8.0", "12.8", "none of its `images` runs on a target."),
        ({"min-toolkit": {"cuda": "13.0"}}, "compute_80", "12.8", "CUDA 12.8 is older than its min-toolkit, 13.0."),
        ({"only-if": "bf16_mma"}, "7.5", "13.0", "no target has bf16_mma, which `only-if` asks for."),
        ({"exclude-gpus": "9.0"}, "9.0", "13.0", "`exclude-gpus` rules out every target."),
    ],
)
def test_the_reason_for_not_building_is_the_true_one(tmp_path, group, targets, release, reason):
    said = message(plan_one(tmp_path, targets, f"cuda-{release}", group), "kernel-not-built")
    assert said.splitlines()[0].endswith(f"is not built: {reason}")


def test_a_closed_gate_is_held_only_to_the_gpus_that_would_open_it(tmp_path):
    meant_for = set(map(str, plan_one(tmp_path, "7.5", group={"only-if": "bf16_mma"}).sources["k.cu"].meant_for))
    assert ("7.5" in meant_for, "8.0" in meant_for) == (False, True)


def test_a_group_allows_for_itself_alone_even_in_a_shared_file(tmp_path):
    gate = {"min-toolkit": {"cuda": "13.0"}}
    kernels = {"x": {"sources": ["x.cu", "both.cu"], "allow": "toolkit-too-old", **gate}, "y": {"sources": "both.cu"}}
    plan = plan_files(tmp_path, "x.cu both.cu", "cuda-12.8", targets="8.0", kernels=kernels)
    assert (codes(plan, "warning"), "toolkit-too-old" in codes(plan, "note")) == (set(), True)
    kernels["y"] |= gate
    plan = plan_files(tmp_path, "x.cu both.cu", "cuda-12.8", targets="8.0", kernels=kernels)
    assert [found.sources for found in plan.diagnostics if found.level == "warning"] == [("both.cu",)]


def test_a_group_cannot_allow_what_concerns_the_whole_list(tmp_path):
    group = {"sources": ["k.cu", "typo.cu"], "flags": "-arch=sm_80"}
    group["allow"] = "jit-fallback unmatched-sources stray-arch-flag"
    assert codes(plan_one(tmp_path, "12.0", "cuda-12.4", group), "warning") == set()
    # A file outside the group gets the PTX too.
    (tmp_path / "other.cu").touch()
    assert codes(plan_one(tmp_path, "12.0", "cuda-12.4", group), "warning") == {"jit-fallback"}


@pytest.mark.parametrize(
    ("names", "environ", "origin"),
    [
        (None, {"TORCH_CUDA_ARCH_LIST": "9.0"}, "TORCH_CUDA_ARCH_LIST"),
        ([], {"TORCH_CUDA_ARCH_LIST": "nonsense", "CUDAARCHS": "90"}, "pyproject.toml"),
        ([], {"ARCHBUILD_TARGETS": "9.0"}, "ARCHBUILD_TARGETS"),
        (["MINE"], {"TORCH_CUDA_ARCH_LIST": "7.5", "MINE": "90"}, "MINE"),
        (["MINE", "TORCH_CUDA_ARCH_LIST"], {"TORCH_CUDA_ARCH_LIST": "9.0", "MINE": ""}, "TORCH_CUDA_ARCH_LIST"),
        (["FOR_AMD", "MINE"], {"FOR_AMD": "gfx942", "MINE": "H100"}, "MINE"),
        (["GPU_TARGETS"], {"GPU_TARGETS": "gfx942"}, "pyproject.toml"),
    ],
)
def test_target_variables(tmp_path, monkeypatch, names, environ, origin):
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    plan = plan_one(tmp_path, "8.0", **({} if names is None else {"target-variables": names}))
    from_table = origin == "pyproject.toml"
    assert (plan.targets_from, plan.target_names) == (origin, ["8.0" if from_table else "9.0"])
    assert codes(plan, "note") == (set() if from_table else {"targets-overridden"})


def test_the_projects_variable_is_not_skipped_for_naming_the_other_vendor(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "gfx942")
    with pytest.raises(ArchbuildError, match="MINE names no NVIDIA GPU"):
        plan_one(tmp_path, "8.0", **{"target-variables": "MINE"})


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"needs": "8.0"}, "Did you mean 'sm_80'"),
        ({"wants": "sm_89a"}, "unknown feature 'sm_89a'.\n`archbuild gpus`"),
        ({"exclude-gpus": "8.5"}, "'8.5' is no GPU"),
        ({"min-toolkit": {"cuda": "new"}}, "not a release"),
        ({"exclude": "."}, "cannot be excluded"),
        ({"exclude": "!keep"}, "cannot be excluded"),
        ({"target-variables": "$MINE"}, "not a variable's name"),
        ({"python-module": "pkg/_kernels.py"}, "not a module's name"),
        ({"python-module": "_kernels.py"}, "not a module's name"),
        ({"group": {"sources": "!k.cu"}}, "none takes any"),
        ({"group": {"only-if": "bf16"}}, "only-if: unknown feature"),
        ({"group": {"enabled": "no"}}, "expected true or false"),
        ({"group": {"else-define": "X=1"}}, "not a macro's name"),
        ({"group": {"define": "X", "else-define": "X"}}, "would always be 1"),
        ({"group": {"if-empty": "drop"}}, '"drop-extension"'),
        ({"group": {"allow": "toolkit-to-old"}}, "Did you mean 'toolkit-too-old'"),
    ],
)
def test_bad_values(tmp_path, settings, said):
    with pytest.raises(ArchbuildError, match=r"^pyproject.toml:\d") as error:
        plan_one(tmp_path, "8.0", **settings)
    assert said in str(error.value)
