"""Options, jobs, directories and the debug log, in real setuptools builds."""

import json
import zipfile

import pytest
from support import binaries
from support.extensions import SetuptoolsProject, compiled
from support.projects import kernel, script

CHECKS = r"""
#if !defined(__CUDA_ARCH__) && !defined(__OPTIMIZE__)
#error host code is not optimised
#endif
#if !A || !B
#error a macro of the string is lost
#endif
#include <system.h>
#include "spaced.h"
extern "C" { const char *texts[] = {FROM_FLAGS, FROM_CUDAFLAGS, FROM_APPENDED}; }
"""


def test_each_option_arrives_as_it_was_meant(tmp_path):
    flags = f'-DA=1 -DB=1 -isystem {tmp_path}/system -Xcompiler=-isystem{tmp_path}/system -DFROM_FLAGS="a -b"'
    settings = {"targets": "8.0", "kernels": {"k": {"sources": "k.cu", "flags": flags}}}
    files = {"k.cu": CHECKS + kernel("k"), "system/system.h": "", "my inc/spaced.h": ""}
    extension = "Extension('ext', ['module.cpp', 'k.cu'], extra_compile_args={'cxx': [], 'nvcc': ['-Xptxas', '-O3']})"
    project = SetuptoolsProject(tmp_path, f"ext_modules=[{extension}]", files, settings)
    project.env |= {"CUDAFLAGS": r'-I"my inc" -DFROM_CUDAFLAGS=\"c\"', "NVCC_APPEND_FLAGS": '-DFROM_APPENDED="d e"'}
    with zipfile.ZipFile(project.wheel()) as wheel:
        manifest = wheel.read("demo-0.0.0.dist-info/archbuild.json").decode()
    assert str(tmp_path) not in manifest
    assert "-Xcompiler=-isystem<path>" in json.loads(manifest)["sources"]["k.cu"]["flags"]

    assert compiled(project.build()) == []
    ask = "import ctypes, ext; print(*(ctypes.c_char_p * 3).in_dll(ctypes.CDLL(ext.__file__), 'texts'))"
    assert project.evaluate(ask) == "b'a -b' b'c' b'd e'"


def test_one_job_is_one_job_and_the_log_says_why(tmp_path):
    files = {"a.cu": kernel("a"), "b.cu": kernel("b")}
    project = SetuptoolsProject(tmp_path, "ext_modules=[Extension('ext', ['a.cu', 'b.cu'])]", files, {"targets": "8.0"})
    # It fails if another compile is running.
    alone = script(tmp_path / "alone", f'mkdir {tmp_path}/busy && "$@" && rmdir {tmp_path}/busy')
    output = project.build("-j1", env={"ARCHBUILD_LAUNCHER": alone, "MAX_JOBS": "4", "ARCHBUILD_LOG": "debug"})
    assert sorted(compiled(output)) == ["a.cu", "b.cu"]
    for line in ("CUDA_HOME is the first location", "--dryrun", "a.cu gets sm_80", "since a limit of 1 was asked for"):
        assert line in output


@pytest.mark.parametrize("variables", [{"XDG_CACHE_HOME": "{}/my cache"}, {"XDG_CACHE_HOME": "", "HOME": "/proc/none"}])
def test_an_unfit_cache_directory_leaves_nothing_behind(tmp_path, variables):
    (tmp_path / "temporary").mkdir()
    environ = {name: value.format(tmp_path) for name, value in variables.items()} | {"TMPDIR": tmp_path / "temporary"}
    arguments = "ext_modules=[Extension('ext', ['k.cu'])]"
    project = SetuptoolsProject(tmp_path / "p", arguments, {"k.cu": kernel("k")}, {"targets": "8.0"})
    assert compiled(project.build(env=environ)) == ["k.cu"]
    assert binaries.images(project.library()) == {"sm_80"}
    assert compiled(project.build(env=environ)) == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p", "temporary"]
    assert list((tmp_path / "temporary").iterdir()) == []
