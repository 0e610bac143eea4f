import os

import pytest
from hypothesis import settings

from archbuild.project.lists import LIST_VARIABLES

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=400)
settings.load_profile("seeded")

_AMBIENT = (
    *LIST_VARIABLES,
    *("ARCHBUILD_PLATFORM", "ARCHBUILD_STRICT", "ARCHBUILD_TTY", "ARCHBUILD_PROJECT_DIR", "CI", "CIBUILDWHEEL"),
    *("CUDACXX", "CUDA_HOME", "CUDA_PATH", "CUDAFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "CONDA_PREFIX"),
    *("HIPCXX", "ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HIP_PLATFORM", "MAKEFLAGS", "MAKELEVEL", "FORCE_COLOR"),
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
