"""`[[tool.archbuild.overrides]]`: when one applies, what it changes, and how a faulty one is refused."""

import json

import jsonschema
import pytest
from support import mocks, toolchains
from support.plans import images_of, message, plan_files, pyproject
from support.projects import archbuild, write

from archbuild import ArchbuildError, plan
from archbuild.config.keys import get_schema
from archbuild.config.settings import Configuration
from archbuild.hardware.facts import tomllib
from archbuild.machine.resources import this_cpu
from archbuild.pipeline import Request, choose_platform


def applies(root, condition, toolkit="cuda-13.0"):
    result = plan_files(root, "k.cu", toolkit, targets="8.0", overrides=[{"if": condition, "targets": "9.0"}])
    assert ("overrides" in result.to_json()) == (result.target_names == ["9.0"])
    return result.target_names == ["9.0"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({"toolkit": "cuda"}, True),
        ({"toolkit": "hip"}, False),
        ({"toolkit": "CUDA >= 12.9, < 14"}, True),
        ({"toolkit": "cuda<13"}, False),
        ({"platform-machine": f"^({this_cpu()}|other)$"}, True),
        ({"platform_machine": "riscv"}, False),
        ({"local-gpu": False}, True),
        ({"local-gpu": True}, False),
        ({"env": {"NEVER_SET": False}}, True),
        ({"env": {"NEVER_SET": ".*"}}, False),
        ({"toolkit": "cuda", "env": {"NEVER_SET": True}}, False),
    ],
)
def test_conditions(tmp_path, condition, expected):
    assert applies(tmp_path, condition) == expected


@pytest.mark.parametrize(
    ("value", "is_true"),
    [
        ("1", True),
        ("TRUE", True),
        ("on", True),
        ("enabled", True),
        ("no", False),
        ("0", False),
        ("FALSE", False),
        ("", False),
    ],
)
def test_a_switch_in_the_environment(tmp_path, monkeypatch, value, is_true):
    monkeypatch.setenv("SWITCH", value)
    assert applies(tmp_path, {"env": {"SWITCH": True}}) == is_true
    assert applies(tmp_path, {"env": {"SWITCH": False}}) != is_true
    assert applies(tmp_path, {"env": {"SWITCH": "^[01]$"}}) == (value in ("0", "1"))


def test_a_local_gpu_serves_a_source_install_and_never_a_release(tmp_path, monkeypatch):
    """The driver is a mock."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("LD_LIBRARY_PATH", mocks.driver(tmp_path / "driver", [89]))
    settings = {"targets": "8.0;9.0", "overrides": [{"if": {"local-gpu": True}, "targets": "native"}]}
    assert images_of(plan_files(tmp_path, "k.cu", **settings)) == {"k.cu": "sm_89"}
    monkeypatch.setenv("CIBUILDWHEEL", "1")
    assert images_of(plan_files(tmp_path, "k.cu", **settings)) == {"k.cu": "sm_80 sm_90"}


def test_the_cpu_is_the_one_that_is_built_for(tmp_path):
    overrides = [{"if": {"platform-machine": "aarch64"}, "targets": "8.7"}]
    write(tmp_path / "p", {"pyproject.toml": pyproject({"targets": "8.0", "overrides": overrides}), "k.cu": ""})
    cross = {
        "CUDA_HOME": toolchains.cuda_for_cross_builds(tmp_path / "cuda"),
        "CUDAHOSTCXX": toolchains.program("aarch64-linux-gnu-g++"),
    }
    assert json.loads(archbuild("plan", "--json", cwd=tmp_path / "p", env=cross).stdout)["targets"]["list"] == ["8.7"]


TABLE = """
[tool.archbuild]
targets = "8.0;9.0"
flags = "-DFIRST"
kernels.k = { sources = "k.cu", needs = "wgmma", define = "HAVE_K" }

[[tool.archbuild.overrides]]
if.toolkit = "cuda"
targets = "8.6"
kernels.k.needs = "fp8_mma"
kernels.new = { sources = "new.cu", images = "8.0" }

[[tool.archbuild.overrides]]
targets = "8.9"
[tool.archbuild.overrides.if]
env.SECRET = "^s"
"""


def test_later_entries_win_key_by_key_and_every_report_names_them(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "swordfish")
    result = plan(write(tmp_path, {"pyproject.toml": TABLE, "k.cu": "", "new.cu": ""}), toolkit="cuda-13.0")
    assert (result.target_names, images_of(result)) == (["8.9"], {"k.cu": "sm_89", "new.cu": "sm_80"})
    assert "HAVE_K" in result.defines
    assert "-DFIRST" in result.sources["k.cu"].flags
    names = ["pyproject.toml:7 (the toolkit is cuda)", "pyproject.toml:13 (SECRET matches '^s')"]
    assert result.to_json()["overrides"] == names
    for form in ("text", "markdown"):
        shown = archbuild("plan", "--toolkit=cuda-13.0", "--format", form, cwd=tmp_path).stdout
        assert shown.count("The override at pyproject.toml:") == 2
        assert "swordfish" not in shown
    jsonschema.validate(tomllib.loads(TABLE)["tool"]["archbuild"], get_schema())


def test_a_comment_that_names_an_overrides_feature_counts_where_that_does_not_apply(tmp_path):
    settings = {"targets": "9.0", "overrides": [{"if": {"toolkit": "cuda>=13"}, "features": {"x": {"images": "9.0a"}}}]}
    for toolkit, images in (("cuda-13.0", "sm_90a"), ("cuda-12.8", "")):
        assert images_of(plan_files(tmp_path, {"k.cu": "// needs: x"}, toolkit, **settings)) == {"k.cu": images}


def test_a_group_that_is_switched_off(tmp_path):
    kernels = {"k": {"sources": ["k.cu", "absent/*.cu"], "if-empty": "error", "else-define": "NO_K"}}
    overrides = [{"if": {"toolkit": "cuda"}, "kernels": {"k": {"enabled": False}}}]
    files = {"k.cu": "// wants: tma\n"}
    result = plan_files(tmp_path, files, targets="9.0", strict=True, kernels=kernels, overrides=overrides)
    assert (result.ok, images_of(result), result.defines) == (True, {"k.cu": ""}, ("NO_K",))
    assert "`enabled` is false" in message(result, "kernel-not-built")


@pytest.mark.parametrize(
    ("condition", "environ", "platform"),
    [
        ({"toolkit": "hip"}, {}, None),
        ({"env": {"ROCM": True}}, {}, "cuda"),
        ({"env": {"ROCM": True}}, {"ROCM": "1"}, "hip"),
    ],
)
def test_the_tables_list_does_not_rule_out_an_overrides_platform(tmp_path, condition, environ, platform):
    settings = {"targets": "8.0", "overrides": [{"if": condition, "targets": "gfx942"}]}
    write(tmp_path, {"pyproject.toml": pyproject(settings)})
    assert choose_platform(Configuration(tmp_path), Request(environ=environ)) == platform


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('targets = "9.0"', "pyproject.toml:6: .*needs a condition"),
        ('if.toolkits = "cuda"', "pyproject.toml:7: .*Did you mean 'toolkit'"),
        ('if.toolkit = "rocm>=6"', "unknown toolkit 'rocm>=6'"),
        ('if.toolkit = "cuda 13"', "not a range of versions"),
        ('if.env.X = "*"', "not a regular expression"),
        ("if.env.X = 1", "expected true, false"),
        ('if.local-gpu = "yes"', "expected true or false"),
        ('if.toolkit = "hip"\ntarget = "9.0"', "pyproject.toml:8: .*Did you mean 'targets'"),
        ('if.toolkit = "hip"\ntargets = "9.9x"', "pyproject.toml:8: .*not a target"),
        ('if.toolkit = "hip"\nkernels.hoper.enabled = false', "no group 'hoper'.*Did you mean 'hopper'"),
        ('if.toolkit = "hip"\nkernels.hopper.needs = "wgma"', "pyproject.toml:8: .*Did you mean 'wgmma'"),
        ('if.toolkit = "hip"\nfetch-toolkit = "13.0"', "cannot set what chooses the toolkit"),
        ('if.toolkit = "hip"\nkernels.hopper.flags = "-ccbin g++"', "cannot set what chooses the toolkit"),
        ('if.toolkit = "hip"\noverrides = []', "unknown key 'overrides'"),
    ],
)
def test_a_fault_shows_even_where_the_override_does_not_apply(tmp_path, lines, said):
    start = '[tool.archbuild]\ntargets = "8.0"\nkernels.hopper.sources = "k.cu"\n'
    start += '[[tool.archbuild.overrides]]\nif.toolkit = "cuda"\n[[tool.archbuild.overrides]]\n'
    with pytest.raises(ArchbuildError, match=f"(?s){said}"):
        plan(write(tmp_path, {"pyproject.toml": start + lines}), toolkit="cuda-13.0")


def test_single_brackets_are_explained(tmp_path):
    write(tmp_path, {"pyproject.toml": '[tool.archbuild.overrides]\nif.toolkit = "cuda"'})
    with pytest.raises(ArchbuildError, match=r"\[\[tool.archbuild.overrides\]\], in double brackets"):
        plan(tmp_path, toolkit="cuda-13.0")
