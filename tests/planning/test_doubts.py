"""Lists that are legal, and probably not meant."""

import pytest
from support import toolchains
from support.plans import codes, message, plan_one


@pytest.mark.parametrize(
    ("targets", "says"),
    [
        ("9.0a;10.0a", "no file has SASS for 10.3 (B300"),
        ("8.0;9.0+PTX;12.0+PTX", "is served by PTX alone"),
        ("compute_90", "9.0 (H100"),
        ("8.0+PTX;9.0", "Add 9.0+PTX"),
        ("9.0a", None),
        ("10.0a;10.3a;10.7a", None),
        ("7.5;8.0;8.6;9.0;10.0;12.0+PTX", None),
        ("8.0;12.0", None),
        ("all", None),
    ],
)
def test_a_doubt_is_a_note(tmp_path, targets, says):
    plan = plan_one(tmp_path, targets, "cuda-13.4", strict=True)
    assert plan.ok
    if says:
        assert says in message(plan, "doubtful-target").replace(" are ", " is ")
    else:
        assert "doubtful-target" not in codes(plan, "note")


@pytest.mark.parametrize("version", ["12.8", "13.0", "12.4"])
def test_a_cuda_version_fails_a_strict_build(tmp_path, version):
    plan = plan_one(tmp_path, version, strict=True)
    assert not plan.ok
    assert f"{version} is a CUDA version" in plan.diagnostics[0].message


def test_a_retired_gpu_target_is_a_warning_that_names_its_successor(tmp_path):
    plan = plan_one(tmp_path, "gfx90a;gfx940", str(toolchains.program("clang++-22")))
    assert (plan.sources["k.cu"].images, codes(plan, "warning")) == (("gfx90a",), {"target-dropped"})
    assert "gfx942" in message(plan, "target-dropped")
