"""A failed compile explains itself."""

import sys

from support import toolchains
from support.extensions import SetuptoolsProject
from support.projects import copy_example, write
from support.terminal import run_on_terminal

SOURCE = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
LINE = "csrc/attention.cu uses wgmma, which sm_80 lacks: add `// needs: wgmma`"


def test_under_setuptools_on_a_terminal(tmp_path):
    arguments = "ext_modules=[Extension('ext', ['csrc/attention.cu'])]"
    project = SetuptoolsProject(tmp_path, arguments, {"csrc/attention.cu": SOURCE}, {"targets": "8.0"})
    status, screen = run_on_terminal(sys.executable, "setup.py", "build_ext", cwd=tmp_path, env=project.env)
    assert (status, "Instruction 'wgmma.fence' not supported" in screen, screen.count(LINE)) == (1, True, 1), screen
    # On a terminal alone, ninja draws the line before the step has ended.
    assert "[1/1] CUDA" in screen


def test_under_the_cmake_wrapper(tmp_path, environment):
    example = write(copy_example("ext_project", tmp_path / "example"), {"csrc/axpy.cu": SOURCE})
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0"), "ARCHBUILD_TARGETS": "8.0"}
    output = environment("numpy").install(".", cwd=example, env=environ, ok=False).output
    assert LINE.replace("attention", "axpy") in " ".join(output.split())


def test_under_clang_with_the_instruction_in_a_header(tmp_path):
    files = {
        "k.hip": '#include <hip/hip_runtime.h>\n#include "k.h"',
        "k.h": "__global__ void k(int *out) { *out = __builtin_amdgcn_cvt_pk_fp8_f32(1, *out, 0, false); }",
    }
    arguments = "ext_modules=[Extension('ext', ['k.hip'])]"
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "gfx90a"}, env=toolchains.new_clang_for_hip())
    assert "k.hip uses fp8_convert, which gfx90a lacks" in project.build(ok=False)
