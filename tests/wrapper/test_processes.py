"""The build tool sees the compiler's output, status and signals, and never trusts what a killed compile left."""

import os
import signal
import subprocess
import time

import pytest
from support.cmake import CMakeProject
from support.projects import kernel, on_posix_alone, run, script, write

from archbuild.wrapper.workspace import Settings, Workspace

pytestmark = on_posix_alone


@pytest.fixture
def wrapped(tmp_path):
    """Gives the command that compiles a C file through the wrapper and a launcher with the given text."""
    workspace = Workspace(tmp_path / "the wrapper's $directory")
    workspace.install(Settings(str(tmp_path), str(tmp_path)))
    write(tmp_path, {"k.c": "int k;"})
    return lambda text: [*workspace.prefix([script(tmp_path / "go", text)], "host"), "cc", "-c", "k.c", "-o", "k.o"]


def test_output_and_status(tmp_path, wrapped):
    result = run(*wrapped('"$@"; echo out; echo err >&2; exit 3'), cwd=tmp_path, ok=False)
    assert (result.returncode, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert not list(tmp_path.glob("k.o*"))
    run(*wrapped('exec "$@"'), cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.glob("k.o*")) == ["k.o", "k.o.archbuild.json"]


def test_a_compiler_that_is_killed(tmp_path, wrapped):
    assert run(*wrapped('"$@"; kill -KILL $$'), cwd=tmp_path, ok=False).returncode == -signal.SIGKILL
    assert not list(tmp_path.glob("k.o*"))


@pytest.mark.parametrize("number", [2, 15])
def test_a_signal_reaches_the_compiler(tmp_path, wrapped, number):
    command = wrapped(f'"$@"; trap "touch told; exit 0" {number}; touch ready; while :; do sleep 0.05; done')
    restore = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731 - a test that runs in the background ignores it
    process = subprocess.Popen(command, cwd=tmp_path, preexec_fn=restore)
    while not (tmp_path / "ready").exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(number)
    assert process.wait() == -number
    assert ((tmp_path / "told").exists(), (tmp_path / "k.o").exists()) == (True, False)


def test_a_launcher_that_does_not_exist(tmp_path, wrapped):
    command = wrapped("")
    (tmp_path / "go").unlink()
    assert run(*command, cwd=tmp_path, ok=False).stderr.startswith(f"error: Cannot run {tmp_path}/go")


def test_make_does_not_trust_the_object_of_a_build_that_was_killed(tmp_path):
    """make goes by dates alone, and the half-written object is newer than its source."""
    half = 'for each; do [ "$last" = -o ] && object=$each; last=$each; done; echo half >"$object"; kill -KILL 0'
    launcher = script(tmp_path / "launcher", f'if [ -e {tmp_path}/die ]; then {half}; fi; exec "$@"')
    lists = "add_library(k SHARED k.cu)\narchbuild_apply(k)"
    options = {"generator": "Unix Makefiles", "release": "3.25"}
    project = CMakeProject(tmp_path / "p", lists, {"k.cu": kernel("k")}, {"targets": "8.0"}, **options)
    project.configure(f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}")
    write(tmp_path, {"die": ""})
    project.build(ok=False)
    assert next(project.out.rglob("k.cu.o")).read_text() == "half\n"
    os.remove(tmp_path / "die")
    assert "Building CUDA" in project.build(install=False)
    assert "Building CUDA" not in project.build(install=False)
