import os
import sys

import pytest
from hypothesis import settings
from support.installs import Environment
from support.projects import REPOSITORY, run

from archbuild.config.lists import LIST_VARIABLES
from archbuild.machine.gpus import nvidia_gpus

ROUNDS = int(os.environ.get("ARCHBUILD_FUZZ_ROUNDS", "400"))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=ROUNDS)
settings.load_profile("seeded")

_AMBIENT = (
    *LIST_VARIABLES,
    *("ARCHBUILD_PLATFORM", "ARCHBUILD_STRICT", "ARCHBUILD_TTY", "ARCHBUILD_PROJECT_DIR", "CI", "CIBUILDWHEEL"),
    *("CUDACXX", "CUDA_HOME", "CUDA_PATH", "CUDAFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "CONDA_PREFIX"),
    *("HIPCXX", "ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HIP_PLATFORM", "MAKEFLAGS", "MAKELEVEL", "FORCE_COLOR"),
    *(
        "ARCHBUILD_LAUNCHER",
        "MAX_JOBS",
        "NVCC_THREADS",
        "HIPFLAGS",
        "HIP_DEVICE_LIB_PATH",
        "DEVICE_LIB_PATH",
        "GITHUB_ACTIONS",
        "GITHUB_STEP_SUMMARY",
    ),
)


@pytest.fixture(scope="session", autouse=True)
def _neutral_environment():
    """Keeps the settings and the GPUs of whoever runs the tests out of them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in _AMBIENT:
            patch.delenv(name, raising=False)
        patch.setenv("ARCHBUILD_TEST_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def distributions(tmp_path_factory):
    """URLs of archbuild as a wheel and as an sdist, built from the working tree."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--directory", folder, cwd=REPOSITORY)
    return {kind: next(folder.glob(pattern)).as_uri() for kind, pattern in (("wheel", "*.whl"), ("sdist", "*.tar.gz"))}


@pytest.fixture
def environment(tmp_path, distributions):
    return lambda *packages: Environment(tmp_path / "venv", distributions["wheel"], *packages)


@pytest.fixture
def gpu_environment():
    """The variables that show the machine's GPU again. Without one, the test is skipped."""
    variables = {"CUDA_VISIBLE_DEVICES": os.environ["ARCHBUILD_TEST_VISIBLE_DEVICES"]}
    if not nvidia_gpus(os.environ | variables)[0]:
        pytest.skip("needs a GPU")
    return variables
