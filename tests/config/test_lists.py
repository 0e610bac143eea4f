"""Where the list comes from, and which platform it is for."""

import pytest
from support import mocks
from support.plans import codes, message, plan_one, pyproject
from support.projects import write

import archbuild
from archbuild.config.settings import Configuration
from archbuild.pipeline import Request, choose_platform


def chosen(root, **options):
    targets = archbuild.plan(root, toolkit="cuda-13.0", **options).to_json()["targets"]
    return targets["from"], " ".join(targets["list"])


def test_the_first_list_that_is_set_and_not_empty_wins(tmp_path, monkeypatch):
    variables = {"ARCHBUILD_TARGETS": "8.0", "TORCH_CUDA_ARCH_LIST": "8.6", "CUDAARCHS": "89-real"}
    for name, value in {**variables, "PYTORCH_ROCM_ARCH": "nonsense"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LD_LIBRARY_PATH", mocks.driver(tmp_path, [120, 103, 120]))
    write(tmp_path, {"pyproject.toml": pyproject({"targets": [9.0, "gfx942"]})})

    assert chosen(tmp_path, targets=["7.5"]) == ("the targets argument", "7.5")
    for name, number in zip(variables, ("8.0", "8.6", "8.9"), strict=True):
        assert chosen(tmp_path) == (name, number)
        monkeypatch.setenv(name, " ; ")
    assert chosen(tmp_path) == ("pyproject.toml", "9.0")
    write(tmp_path, {"pyproject.toml": pyproject({"targets": []})})
    assert chosen(tmp_path) == ("this machine's GPUs", "10.3 12.0")
    mocks.driver(tmp_path, [])
    assert chosen(tmp_path)[0] == "all-major"


def test_a_guess_is_a_note_and_under_cibuildwheel_a_warning(tmp_path, monkeypatch):
    assert codes(plan_one(tmp_path, []), "note") == {"targets-guessed"}
    monkeypatch.setenv("CIBUILDWHEEL", "1")
    assert codes(plan_one(tmp_path, []), "warning") == {"targets-guessed"}


def test_under_cibuildwheel_another_tools_variable_may_not_lose_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    assert not codes(plan_one(tmp_path, "8.0;9.0"), "warning")
    monkeypatch.setenv("CIBUILDWHEEL", "1")
    assert "leaves out 9.0" in message(plan_one(tmp_path, "8.0;9.0;gfx942"), "target-dropped")
    assert not codes(plan_one(tmp_path, "8.0;8.6;gfx942"), "warning")
    monkeypatch.setenv("ARCHBUILD_TARGETS", "8.0")
    assert not codes(plan_one(tmp_path, "8.0;9.0"), "warning")


def test_native_without_a_gpu_names_the_setting(tmp_path):
    with pytest.raises(archbuild.ArchbuildError, match=r"pyproject.toml asks for 'native'(.|\n)*ARCHBUILD_TARGETS"):
        plan_one(tmp_path, "native")


@pytest.mark.parametrize(
    ("listed", "environ", "request_", "platform"),
    [
        ("gfx942", {}, {}, "hip"),
        ("9.0;gfx942", {}, {}, None),
        ("9.0;gfx942", {"PYTORCH_ROCM_ARCH": "gfx90a"}, {}, "hip"),
        ("gfx942", {"ARCHBUILD_TARGETS": "H100"}, {}, "cuda"),
        ("gfx942", {}, {"build_platform": "cuda"}, "cuda"),
        ("9.0", {"ARCHBUILD_PLATFORM": "HIP"}, {"build_platform": "cuda"}, "hip"),
        ("9.0", {"ARCHBUILD_PLATFORM": "hip"}, {"platform": "cuda"}, "cuda"),
    ],
)
def test_platform(tmp_path, listed, environ, request_, platform):
    write(tmp_path, {"pyproject.toml": pyproject({"targets": listed})})
    assert choose_platform(Configuration(tmp_path), Request(environ=environ, **request_)) == platform
