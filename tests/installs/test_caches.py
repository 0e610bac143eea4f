"""A second isolated build, whose environment and toolkit are in new folders, takes its kernels from the cache."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support import binaries, toolchains
from support.installs import without_system_toolkit
from support.projects import copy_example, run


class Ccache:
    def __init__(self, folder):
        self.program, self.env = toolchains.program("ccache"), {"CCACHE_DIR": folder / "ccache"}

    def hits_and_misses(self):
        counts = dict(re.findall(r"(\w+)\t(\d+)", run(self.program, "--print-stats", env=self.env).stdout))
        run(self.program, "--zero-stats", env=self.env)
        return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"]), int(counts["cache_miss"])

    def stop(self):
        pass


class Sccache:
    def __init__(self, folder):
        self.program = toolchains.sccache()
        self.env = {"SCCACHE_DIR": folder / "sccache", "SCCACHE_SERVER_UDS": folder / "socket"}
        run(self.program, "--start-server", env=self.env)

    def hits_and_misses(self):
        stats = json.loads(run(self.program, "--show-stats", "--stats-format=json", env=self.env).stdout)["stats"]
        run(self.program, "--zero-stats", env=self.env)
        return tuple(
            sum(count for kind, count in stats[name]["counts"].items() if kind != "C/C++")
            for name in ("cache_hits", "cache_misses")
        )

    def stop(self):
        run(self.program, "--stop-server", env=self.env)


@pytest.fixture(params=[Ccache, Sccache])
def cache(request):
    # Short, as a home is: GCC spells a system header by its real path where that is shorter than the link's.
    with tempfile.TemporaryDirectory() as folder:
        started = request.param(Path(folder))
        started.env["XDG_CACHE_HOME"] = folder
        yield started
        started.stop()


@pytest.mark.parametrize("name", ["setuptools_project", "ext_project"])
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
