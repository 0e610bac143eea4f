"""`make test-gpu`, as far as it goes without a GPU."""

import json
import sys

import pytest
from support import binaries, mocks, toolchains
from support.projects import REPOSITORY, run

SCRIPT = (sys.executable, REPOSITORY / "scripts/gpu_tests.py")


def test_it_fails_without_a_gpu(tmp_path):
    assert "There is no GPU to test on" in run(*SCRIPT, tmp_path / "out", ok=False).stderr


@pytest.mark.slow
def test_it_builds_for_another_machine_and_fails_where_launches_do(tmp_path):
    run(*SCRIPT, tmp_path / "out", "--build-only", env={"CUDA_HOME": toolchains.cuda_home("13.0")})
    verdicts = json.loads((tmp_path / "out/verdicts.json").read_text())
    of_h100 = {"a_or_plain": 902, "a_or_f": -1, "sass_or_ptx": 900, "older_or_newer_ptx": 860, "hollow": 0, "wide": 7}
    assert verdicts["9.0"].items() >= of_h100.items()
    (library,) = (tmp_path / "out/site").glob("probes.*.so")
    assert {"sm_90", "sm_90a", "sm_100a", "sm_121"} <= binaries.images(library)
    # The mock driver names a GPU, and can launch nothing.
    result = run(*SCRIPT, tmp_path / "out", env={"LD_LIBRARY_PATH": mocks.driver(tmp_path / "driver", [90])}, ok=False)
    assert "expected 902, found -1" in result.stdout
