"""The generated header, compiled as strict C and as C++, against the planner's own idea of who is served."""

import pytest
from support.header import evaluate
from support.plans import plan_one, project_in, pyproject
from support.projects import write

from archbuild.config.settings import read_settings
from archbuild.hardware.facts import Release
from archbuild.hardware.features import BUILTIN_FEATURES, provides
from archbuild.hardware.gpus import nvidia_gpu
from archbuild.hardware.images import AMD_MODES, pick
from archbuild.model.build import Machine
from archbuild.model.toolkit import Toolkit
from archbuild.planning.planner import make_plan


@pytest.mark.parametrize(
    ("targets", "release", "needs"),
    [
        ("7.0;8.0;8.7;10.0", "12.9", []),
        ("7.5;8.6+PTX", "13.0", []),
        ("8.6;9.0;10.0;11.0;12.0", "12.9", ["fp8_rowwise"]),
        ("8.0+PTX;10.0f+PTX", "13.0", ["fp8_mma"]),
        ("8.0", "13.0", ["wgmma"]),
    ],
)
def test_cuda_header_agrees_with_the_plan_on_every_number(tmp_path, targets, release, needs):
    plan = plan_one(tmp_path, targets, f"cuda-{release}", {"needs": needs})
    numbers, features = range(30, 150), [BUILTIN_FEATURES[name] for name in needs]
    served = [
        provides(pick(plan.sources["k.cu"].device_images, nvidia_gpu(n)), features, plan.toolkit.version)
        for n in numbers
    ]
    assert evaluate(tmp_path, plan, [f"archbuild_k_runs_on({n // 10}, {n % 10})" for n in numbers]) == served


def test_a_pick_that_lacks_the_feature_is_not_served(tmp_path):
    kernels = {"plain": {"sources": "k.cu"}, "fp8": {"sources": "k.cu", "needs": "fp8_mma"}}
    plan = plan_one(tmp_path, "8.0", kernels=kernels)
    calls = ["archbuild_plain_runs_on(8, 6)", "archbuild_fp8_runs_on(8, 6)", "archbuild_fp8_runs_on(8, 9)"]
    assert evaluate(tmp_path, plan, [*calls, "ARCHBUILD_HAVE_FP8"], ("c++", "-x", "c++")) == [True, False, True, True]


def test_hip_header_matches_gpu_targets_and_modes(tmp_path):
    write(tmp_path, {"pyproject.toml": pyproject({"targets": "gfx90a:xnack-;gfx12-generic;gfx1030"}, {}), "k.cu": ""})
    settings, toolkit = read_settings(tmp_path), Toolkit("hip", Release(6, 4), frozenset(AMD_MODES))
    plan = make_plan(project_in(tmp_path), settings.targets, toolkit, Machine(), strict=False)
    served = {
        '"gfx90a:sramecc+:xnack-"': True,
        '"gfx90a:sramecc+:xnack+"': False,
        '"gfx1201"': True,
        '"gfx1030"': True,
        '"gfx103"': False,
        '"gfx10300"': False,
        '""': False,
        "0": False,
    }
    assert evaluate(tmp_path, plan, [f"archbuild_k_runs_on({name})" for name in served]) == list(served.values())


def test_an_excluded_gpu_is_not_served_though_an_image_runs_on_it(tmp_path):
    plan = plan_one(tmp_path, "8.0;8.6+PTX", group={"exclude-gpus": "8.6;9.0;gfx90a"})
    calls = [f"archbuild_k_runs_on({gpu})" for gpu in ("8, 0", "8, 6", "8, 9", "9, 0", "10, 0")]
    assert evaluate(tmp_path, plan, calls) == [True, False, True, False, True]
    assert {"8.6", "9.0"}.isdisjoint(map(str, plan.sources["k.cu"].serves))
