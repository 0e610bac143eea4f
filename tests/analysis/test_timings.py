"""`timings` accounts for the last build, and a long build says what it is doing."""

import json
import sys

import pytest
from support import toolchains
from support.caches import started_cache
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.hip import HEADER
from support.projects import archbuild, kernel, script, write
from support.terminal import run_on_terminal

FILES = {"a.cu": kernel("a"), "b.cu": kernel("b")}
EXTENSION = "ext_modules=[Extension('ext', ['a.cu', 'b.cu', 'module.cpp'])]"


def timings(*arguments, cwd):
    return json.loads(archbuild("timings", "--json", *arguments, cwd=cwd).stdout)


def named(report, kind):
    return sorted(task["name"] for task in report["tasks"] if task["kind"] == kind)


def test_by_file_image_and_step_with_a_trace(tmp_path):
    project = SetuptoolsProject(tmp_path, EXTENSION, FILES, {"targets": "8.0;9.0a"})
    assert "no record of a compile" in archbuild("timings", cwd=tmp_path, ok=False).stderr
    with started_cache("ccache") as cache:
        project.env |= cache.env | {"ARCHBUILD_LAUNCHER": cache.program, "NVCC_THREADS": 1}
        project.build()
        report = timings("--trace", "trace.json", cwd=tmp_path)
        assert named(report, "compile") == ["a.cu", "b.cu", "module.cpp"]
        assert set(report["images"]) == {"host", "sm_80", "sm_90a"}
        assert {"cicc", "ptxas", "preprocessor", "host compiler"} <= set(report["steps"])
        assert [task["kind"] for task in report["critical_path"]] == ["compile", "link", "audit"]
        assert sum(task["seconds"] for task in report["critical_path"]) <= report["seconds"] + 0.01
        for task in report["tasks"]:
            assert sum(step["seconds"] for step in task["steps"]) <= task["seconds"]

        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        assert {"a.cu", "cicc sm_90a"} <= {event["name"] for event in events}
        spans = [(event["tid"], event["ts"], event["ts"] + event["dur"]) for event in events]
        for lane, start, end in spans:
            # A viewer needs the events of one lane to nest.
            assert not [each for each in spans if each[0] == lane and start < each[1] < end - 1 < each[2] - 2]

        text = archbuild("timings", cwd=tmp_path).stdout
        assert "Critical path" in text
        assert "3 compiles" in text

        next(tmp_path.rglob("b.cu.o")).unlink()
        project.build()
    compiles = [task for task in timings(cwd=tmp_path)["tasks"] if task["kind"] == "compile"]
    assert [(task["name"], task["note"]) for task in compiles] == [("b.cu", "cache hit")]


@pytest.mark.parametrize("generator", [pytest.param("Ninja", marks=pytest.mark.slow), "Unix Makefiles"])
def test_cmakes_builds_are_told_apart(tmp_path, generator):
    lists = "add_library(a SHARED a.cu)\nadd_library(b SHARED b.cu)\narchbuild_apply(a b)\n"
    project = CMakeProject(tmp_path / "p", lists, FILES, {"targets": "8.0;8.6;8.9"}, generator=generator)
    project.configure()
    project.build(install=False)
    report = timings(project.out, cwd=tmp_path)
    assert (named(report, "compile"), named(report, "link")) == (["a.cu", "b.cu"], ["liba.so", "libb.so"])
    assert report["next"]
    write(project.root, {"b.cu": kernel("other")})
    project.build(install=False)
    report = timings(project.out, cwd=tmp_path)
    assert (named(report, "compile"), named(report, "link")) == (["b.cu"], ["libb.so"])


def test_clangs_passes(tmp_path):
    extension = "ext_modules=[Extension('ext', ['k.hip'])]"
    files, environ = {"k.hip": HEADER + kernel("k")}, toolchains.new_clang_for_hip()
    SetuptoolsProject(tmp_path, extension, files, {"targets": "gfx90a;gfx1030"}, env=environ).build()
    assert set(timings(cwd=tmp_path)["images"]) == {"host", "gfx90a", "gfx1030"}


@pytest.mark.parametrize("redirection", ["", ">log 2>&1"])
def test_a_long_compile_shows_on_the_terminal_even_if_the_output_is_hidden(tmp_path, redirection):
    project = SetuptoolsProject(tmp_path, "ext_modules=[Extension('ext', ['a.cu'])]", FILES, {"targets": "8.0"})
    environ = project.env | {"ARCHBUILD_LAUNCHER": script(tmp_path / "slow", 'sleep 5; exec "$@"')}
    command = f'"$0" setup.py build_ext {redirection}'
    status, screen = run_on_terminal("sh", "-c", command, sys.executable, cwd=tmp_path, env=environ)
    assert status == 0
    assert "0 done, compiling a.cu (" in screen
