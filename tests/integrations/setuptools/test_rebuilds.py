"""A second build compiles what changed, no more and no less."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import binaries, toolchains
from support.extensions import SetuptoolsProject, compiled, library_in
from support.projects import kernel, script, write

FILES = {
    "plain.cu": '#include "plain.h"\n' + kernel("plain"),
    "plain.h": "",
    "hopper.cu": kernel("hopper", "needs: wgmma"),
}
EXTENSION = "ext_modules=[Extension('ext', ['module.cpp', 'plain.cu', 'hopper.cu'])]"


@pytest.fixture
def project(tmp_path):
    return SetuptoolsProject(tmp_path / "project", EXTENSION, FILES, {"targets": "8.0;9.0"})


def test_each_kind_of_change(project, tmp_path):
    assert sorted(compiled(project.build())) == ["hopper.cu", "module.cpp", "plain.cu"]
    assert project.evaluate("import ext; print(ext.__name__)") == "ext"
    database = json.loads((project.root / "build/compile_commands.json").read_text())
    assert [e["file"] for e in database if "-gencode=arch=compute_90a,code=sm_90a" in e["arguments"]] == ["hopper.cu"]
    assert compiled(project.build(env={"MAX_JOBS": "1"})) == []

    write(project.root, {"plain.h": "// edited"})
    assert compiled(project.build()) == ["plain.cu"]

    other_list = {"ARCHBUILD_TARGETS": "8.6;9.0"}
    assert compiled(project.build(env=other_list)) == ["plain.cu"]
    library = library_in(project.wheel(other_list), tmp_path)
    assert binaries.images_by_kernel(library, "plain", "hopper") == {"plain": {"sm_86", "sm_90"}, "hopper": {"sm_90a"}}

    flagged = other_list | {"NVCC_APPEND_FLAGS": "-lineinfo"}
    assert sorted(compiled(project.build(env=flagged))) == ["hopper.cu", "plain.cu"]


def test_a_compiler_replaced_behind_the_same_path(project, tmp_path):
    write(project.root, {"plain.h": "int minor = __CUDACC_VER_MINOR__;"})
    ask = "import ctypes, ext; print(ctypes.c_int.in_dll(ctypes.CDLL(ext.__file__), 'minor').value)"
    for release in ("12.8", "12.9"):
        nvcc = script(tmp_path / "nvcc", f'exec {toolchains.nvcc(release)} "$@"')
        os.utime(nvcc, (1e9, 1e9))
        assert {"hopper.cu", "plain.cu"} <= set(compiled(project.build(env={"CUDACXX": nvcc})))
        assert project.evaluate(ask) == release[-1]


def test_a_compile_error_and_then_its_fix(project):
    write(project.root, {"plain.h": "no_such_type x;"})
    assert 'identifier "no_such_type" is undefined' in project.build(ok=False)
    write(project.root, {"plain.h": ""})
    project.build()
    assert binaries.images(project.library()) == {"sm_80", "sm_90", "sm_90a"}


def test_a_build_that_is_killed_with_an_object_written(project, tmp_path):
    project.build()
    # The launcher holds on after the compiler has written the object, so that ninja has not yet recorded it.
    launcher = script(
        tmp_path / "hold", f'"$@" || exit\ncase "$*" in *sm_75*) echo $$ $PPID >{tmp_path}/held; exec sleep 60;; esac'
    )
    project.build(env={"ARCHBUILD_LAUNCHER": launcher})
    environ = {name: str(value) for name, value in (os.environ | project.env).items()}
    environ |= {"ARCHBUILD_LAUNCHER": str(launcher), "ARCHBUILD_TARGETS": "7.5;9.0"}
    build = subprocess.Popen(
        [sys.executable, "setup.py", "build_ext"], cwd=project.root, env=environ, start_new_session=True
    )
    while not ((tmp_path / "held").exists() and (tmp_path / "held").read_text()):
        assert build.poll() is None
        time.sleep(0.05)
    os.killpg(build.pid, signal.SIGKILL)
    os.kill(int((tmp_path / "held").read_text().split()[0]), signal.SIGKILL)
    build.wait()

    assert compiled(project.build(env={"ARCHBUILD_LAUNCHER": launcher})) == ["plain.cu"]
    assert binaries.images(project.library()) == {"sm_80", "sm_90", "sm_90a"}


def test_without_ninja(project):
    hide = "import archbuild.integrations.setuptools.ninja as n; n.find_ninja = lambda: None\n"
    write(project.root, {"setup.py": hide + (project.root / "setup.py").read_text()})
    output = project.build()
    assert "found no ninja" in output
    assert len(compiled(output)) == 3
    assert binaries.images(project.library()) == {"sm_80", "sm_90", "sm_90a"}


def test_a_new_declaration_compiles_only_the_files_that_can_see_it(tmp_path):
    asks = 'extern "C" int has_late() {\n#if ARCHBUILD_HAVE_LATE\nreturn 1;\n#endif\nreturn 0; }\n'
    files = {"late.cu": kernel("late"), "other.cu": kernel("other"), "asks.h": asks, "asks.cpp": '#include "asks.h"'}
    arguments = "ext_modules=[Extension('ext', ['module.cpp', 'asks.cpp', 'late.cu', 'other.cu'])]"
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "8.6"})
    project.build()
    for declaration, answer in (("needs: cp_async", "1"), ("", "0")):
        write(tmp_path, {"late.cu": kernel("late", declaration)})
        assert sorted(compiled(project.build())) == ["asks.cpp", "late.cu"]
        assert project.evaluate("import ctypes, ext; print(ctypes.CDLL(ext.__file__).has_late())") == answer
