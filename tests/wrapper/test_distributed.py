"""A build through sccache-dist, with a scheduler and a server on loopback, has the machine code of a local one."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest
from support import toolchains
from support.extensions import SetuptoolsProject
from support.projects import guarded_kernel, kernel, run, write
from support.tuning import instructions


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def configurations(directory):
    scheduler, bwrap = free_address(), toolchains.program("bwrap")
    token = 'type = "token", token = "test"'
    return {
        "scheduler.toml": f"""
            public_addr = "{scheduler}"
            client_auth = {{ {token} }}
            server_auth = {{ {token} }}
        """,
        "server.toml": f"""
            cache_dir = "{directory}/toolchains"
            public_addr = "{free_address()}"
            scheduler_url = "http://{scheduler}"
            scheduler_auth = {{ {token} }}
            builder = {{ type = "overlay", build_dir = "{directory}/builds", bwrap_path = "{bwrap}" }}
        """,
        "client.toml": f"""
            [dist]
            scheduler_url = "http://{scheduler}"
            cache_dir = "{directory}/sent"
            auth = {{ {token} }}
        """,
    }


@pytest.mark.slow
def test_through_a_scheduler_and_a_server(tmp_path_factory):
    if os.geteuid():
        toolchains.missing("root, which sccache-dist's server demands")
    directory = tmp_path_factory.mktemp("dist")
    write(directory, configurations(directory))
    sccache = toolchains.old_sccache()
    environ = {"SCCACHE_CONF": directory / "client.toml", "SCCACHE_DIR": directory / "cache"}
    environ |= {"SCCACHE_SERVER_UDS": directory / "socket", "ARCHBUILD_LAUNCHER": sccache}
    files = {"a.cu": kernel("a") + guarded_kernel("late", "__CUDA_ARCH__ >= 900"), "b.cu": kernel("b", "needs: wgmma")}
    extension = "ext_modules=[Extension('ext', ['a.cu', 'b.cu'])]"
    project = SetuptoolsProject(directory / "p", extension, files, {"targets": "8.0;9.0"})

    with ExitStack() as stack:
        for role in ("scheduler", "server"):
            command = [sccache.with_name("sccache-dist"), role, "--config", directory / f"{role}.toml"]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | {"SCCACHE_NO_DAEMON": "1"}))
            stack.callback(process.terminate)
            time.sleep(1)
        run(sccache, "--start-server", env=environ)
        stack.callback(run, sccache, "--stop-server", env=environ)
        deadline = time.monotonic() + 60
        while '"num_servers":1' not in run(sccache, "--dist-status", env=environ).stdout:
            assert time.monotonic() < deadline
            time.sleep(1)
        project.build(env=environ)
        stats = json.loads(run(sccache, "--show-stats", "--stats-format=json", env=environ).stdout)["stats"]
    assert (sum(stats["dist_compiles"].values()) >= 6, stats["dist_errors"]) == (True, 0), stats

    distributed = instructions(project.library())
    shutil.rmtree(project.root / "build")
    project.build()
    assert set(distributed) == {"sm_80", "sm_90", "sm_90a"}
    assert distributed == instructions(project.library())
