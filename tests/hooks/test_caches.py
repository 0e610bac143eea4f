"""A second isolated build, whose environment and toolkit are in new directories, takes its kernels from the cache."""

import shutil

import pytest
from support import binaries
from support.caches import Sccache, started_cache
from support.installs import without_system_toolkit
from support.projects import copy_example, run


@pytest.fixture
def cache(request):
    with started_cache(request.param) as started:
        yield started


@pytest.mark.parametrize(
    ("cache", "name"),
    [
        ("ccache", "setuptools_project"),
        pytest.param("sccache", "ext_project", marks=pytest.mark.slow),
        pytest.param("ccache", "ext_project", marks=pytest.mark.slow),
        pytest.param("sccache", "setuptools_project", marks=pytest.mark.slow),
    ],
    indirect=["cache"],
)
def test_the_second_build_hits(tmp_path, environment, cache, name):
    example = copy_example(name, tmp_path / "example")
    if name == "setuptools_project":
        text = (example / "pyproject.toml").read_text().replace("setuptools.build_meta", "archbuild.hooks.setuptools")
        (example / "pyproject.toml").write_text(text + 'fetch-toolkit = "13.0.*"\n')
    venv = environment("numpy")
    variable = (
        "CMAKE_CUDA_COMPILER_LAUNCHER" if (name, type(cache)) == ("ext_project", Sccache) else "ARCHBUILD_LAUNCHER"
    )
    environ = cache.env | {variable: cache.program, "ARCHBUILD_TARGETS": "9.0"}
    # Copies have new dates, as after an install by pip.
    environ |= {"UV_LINK_MODE": "copy", "UV_CACHE_DIR": run(venv.uv, "cache", "dir").stdout.strip()}
    counts = []
    for _ in range(2):
        shutil.rmtree(example / "build", ignore_errors=True)
        venv.install("--reinstall-package", name, ".", cwd=example, env=environ, prefix=without_system_toolkit())
        counts.append(cache.hits_and_misses())
    assert counts[0][1] >= 2
    assert counts[1][0] >= 2
    assert counts[1][1] == 0, counts
    assert "sm_90" in binaries.images(venv.extension(name))
