import os
import sys
from functools import cache

import pytest
from hypothesis import settings
from support import toolchains
from support.installs import Environment
from support.projects import REPOSITORY, run

from archbuild.config.lists import LIST_VARIABLES
from archbuild.machine.gpus import local_gpus

ROUNDS = int(os.environ.get("ARCHBUILD_FUZZ_ROUNDS", "150"))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=ROUNDS)
settings.load_profile("seeded")

_AMBIENT = (
    *LIST_VARIABLES,
    *("ARCHBUILD_LAUNCHER", "ARCHBUILD_LOG", "ARCHBUILD_PLATFORM", "ARCHBUILD_PROJECT_DIR", "ARCHBUILD_STRICT"),
    *("ARCHBUILD_TTY", "CI", "CIBUILDWHEEL", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "FORCE_COLOR"),
    *("CUDACXX", "CUDA_HOME", "CUDA_PATH", "CUDAFLAGS", "CUDAHOSTCXX", "CONDA_PREFIX", "CC", "CXX"),
    *("NVCC_APPEND_FLAGS", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_THREADS", "MAX_JOBS", "MAKEFLAGS", "MAKELEVEL"),
    "CMAKE_BUILD_PARALLEL_LEVEL",
    *("HIPCXX", "ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HIP_PLATFORM", "HIPFLAGS", "HIPCC_COMPILE_FLAGS_APPEND"),
    *("HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH", "HSA_OVERRIDE_GFX_VERSION"),
)


@pytest.fixture(scope="session", autouse=True)
def _neutral_environment():
    """Keeps the settings and the GPUs of whoever runs the tests out of them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in _AMBIENT:
            patch.delenv(name, raising=False)
        # Hundreds of processes would each compile archbuild, pip or torch again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("ARCHBUILD_TEST_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def distributions(tmp_path_factory):
    """URLs of archbuild as a wheel and as an sdist, built from the working tree."""
    directory = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--directory", directory, cwd=REPOSITORY)
    return {
        kind: next(directory.glob(pattern)).as_uri() for kind, pattern in (("wheel", "*.whl"), ("sdist", "*.tar.gz"))
    }


@pytest.fixture
def environment(tmp_path, distributions):
    return lambda *packages: Environment(tmp_path / "venv", distributions["wheel"], *packages)


@pytest.fixture(scope="session")
def two_pythons(tmp_path_factory, distributions):
    """Gives the interpreters of two environments with archbuild, of different versions. They are made on first use."""

    @cache
    def make():
        packages = (f"archbuild @ {distributions['wheel']}", "setuptools", "scikit-build-core")
        bases = map(toolchains.python, ("3.10", "3.13"))
        venvs = (tmp_path_factory.mktemp("venv") for _ in range(2))
        return [
            Environment(venv, distributions["wheel"], *packages, python=base).python
            for venv, base in zip(venvs, bases, strict=True)
        ]

    return make


@pytest.fixture
def gpu_environment():
    """The variables that show the machine's GPU again. Without one, the test is skipped."""
    variables = {"CUDA_VISIBLE_DEVICES": os.environ["ARCHBUILD_TEST_VISIBLE_DEVICES"]}
    if not local_gpus("cuda", os.environ | variables).gpus:
        pytest.skip("needs a GPU")
    return variables


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    """The test compiles for itself, whatever another test or run has left in the user's cache."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    return directory


@pytest.fixture
def with_torch():
    return {
        "PYTHONPATH": toolchains.torch(),
        "CUDA_HOME": toolchains.cuda_home("13.0"),
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
