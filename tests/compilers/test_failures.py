"""A failed compile explains itself."""

import sys

import pytest
from support import hosts, toolchains
from support.extensions import SetuptoolsProject
from support.projects import copy_example, kernel, run, script, write
from support.terminal import run_on_terminal

from archbuild.compilers.failures import explain_refused_functions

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


def one_kernel(root, source=None, targets="8.0", **options):
    arguments = "ext_modules=[Extension('ext', ['k.cu'])]"
    return SetuptoolsProject(root, arguments, {"k.cu": source or kernel("k")}, {"targets": targets}, **options)


def killed_for_memory(directory):
    """A mock for the kernel's out-of-memory killer."""
    return script(directory / "g++", 'case "$*" in *k.cu*) kill -9 $$;; esac\nexec g++ "$@"')


@pytest.mark.parametrize(
    ("host", "says"),
    [
        (hosts.from_the_future, "set CUDAHOSTCXX="),
        (hosts.with_newer_glibc, "older glibc"),
        (killed_for_memory, "MAX_JOBS"),
    ],
)
def test_a_cause_in_the_machine(tmp_path, host, says):
    output = one_kernel(tmp_path).build(env={"CUDAHOSTCXX": host(tmp_path)}, ok=False)
    (explanation,) = [line for line in output.splitlines() if line.startswith("archbuild: ") and says in line]
    assert output.count("\narchbuild: ", output.index("FAILED")) == 1, explanation


def test_a_function_that_an_inherited_lists_oldest_gpu_lacks(tmp_path):
    source = "#include <cuda_fp16.h>\n__global__ void k(half *x) { atomicAdd(x, x[1]); }"
    environ = {"CUDA_HOME": toolchains.cuda_home("12.4"), "TORCH_CUDA_ARCH_LIST": "6.1;8.0"}
    project = one_kernel(tmp_path, source, env=environ)
    output = project.build(ok=False)
    assert "k.cu uses atomicAdd of halves, which GPUs before 7.0 lack, and TORCH_CUDA_ARCH_LIST has 6.1" in output
    # Under CMake there is only the build tool's output to go by.
    (without_plan,) = explain_refused_functions(output, None)
    assert "the target list has 6.1" in without_plan
    write(tmp_path, {"k.cu": f"// needs: sm_70\n{source}"})
    project.build()


def test_an_sccache_that_is_too_old_for_the_toolkit(tmp_path):
    sccache = toolchains.old_sccache()
    own_server = {"SCCACHE_DIR": tmp_path / "cache", "SCCACHE_SERVER_UDS": tmp_path / "socket"}
    environ = {"CUDA_HOME": toolchains.cuda_home("newest"), "ARCHBUILD_LAUNCHER": sccache, **own_server}
    run(sccache, "--start-server", env=own_server)
    try:
        assert "Upgrade sccache" in one_kernel(tmp_path, targets="8.0;9.0", env=environ).build(ok=False)
    finally:
        run(sccache, "--stop-server", env=own_server, ok=None)


def test_a_toolkit_that_torch_refuses(tmp_path, with_torch):
    example = copy_example("torch_project", tmp_path / "example")
    environ = with_torch | {"CUDA_HOME": toolchains.cuda_home("12.9")}
    output = run(sys.executable, "setup.py", "build_ext", cwd=example, env=environ, ok=False).output
    assert "Set CUDA_HOME to a CUDA 13 toolkit, or install a torch that is built for CUDA 12" in output


def test_a_library_over_2_gib(tmp_path):
    """A mock linker says what ld says of one."""
    said = "crtstuff.c:(.text+0xb): relocation truncated to fit: R_X86_64_PC32 against symbol __TMC_END__"
    linker = script(tmp_path / "g++", f'case " $* " in *" -shared "*) echo "{said}" >&2; exit 1;; esac\nexec g++ "$@"')
    output = one_kernel(tmp_path).build(env={"CXX": linker}, ok=False)
    assert all(words in output for words in (said, 'compress = "size"', 'cover = "minimal"'))


@pytest.mark.parametrize(
    ("statement", "targets", "says"),
    [
        ('asm volatile("griddepcontrol.wait;");', "8.0", "add `// needs: sm_90`"),
        (
            'asm volatile("cvt.rs.bf16x2.f32 %0, %1, %1, %0;" : "+r"(*out) : "f"(1.f));',
            "10.0f",
            "add `// needs: stochastic_rounding`",
        ),
        ('asm volatile("add.u8x4 %0, %0, %0;" : "+r"(*out));', "12.0a", "takes a later CUDA than 13.0"),
        ("\n#if __CUDA_ARCH__ == 800\n#error no\n#endif\n", "8.0", "`archbuild check k.cu`"),
    ],
)
def test_the_advice_names_the_real_cause(tmp_path, statement, targets, says):
    assert says in one_kernel(tmp_path, kernel("k").replace("*out = 1;", statement), targets).build(ok=False)
