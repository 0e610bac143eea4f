"""Each launch reaches a working kernel, or the build says why not. Each fix that it suggests is then applied."""

import json
import re
import shutil
import sys

import pytest
from support import binaries, toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.hip import HEADER
from support.launches import MOCK_RUNTIME, Launches
from support.plans import pyproject
from support.projects import archbuild, guarded_kernel, kernel, run, write
from support.wheels import STRICT

MARKER = 0x5A1234
FILL = f"template <class T> __global__ void fill(T *v) {{ *v = {MARKER}; }}\n"
LAUNCHER = "template <class T> __attribute__((noinline)) void launch(T *v) { fill<<<1, 1>>>(v); }\n"
WAIT = '#ifdef __CUDA_ARCH_FEAT_SM90_ALL\nasm volatile("griddepcontrol.wait;");\n#endif\n'


def project_of(root, files, targets="A100;H100", *, env=None, **settings):
    sources = [name for name in files if not name.endswith(".h")]
    arguments = f"ext_modules=[Extension('ext', {[*sources, 'mock.cpp']})]"
    env = (env or {"CUDA_HOME": toolchains.cuda_home("13.0")}) | STRICT
    return SetuptoolsProject(
        root, arguments, {**files, "mock.cpp": MOCK_RUNTIME}, {"targets": targets, **settings}, env=env
    )


def users(header, need="wgmma", suffix="cu"):
    """The narrower file comes first, so a linker would keep its copy."""
    call = '#include "shared.h"\nextern "C" void NAME(int *v) { launch(v); }\n'
    return {
        f"a.{suffix}": f"// needs: {need}\n{call.replace('NAME', 'narrow')}",
        f"b.{suffix}": call.replace("NAME", "wide"),
        "shared.h": header,
    }


def codes(output):
    return sorted(set(re.findall(r"(?:warning|error)\[([a-z-]+)\]", output)))


def extra_compiles(root):
    return sorted(path.name.partition("-")[2] for path in root.glob("build/**/recompiled/*") if path.suffix != ".json")


@pytest.mark.parametrize("toolkit", ["12.4", "hipcc"])
def test_each_file_launches_its_own_copy(tmp_path, toolkit):
    if toolkit == "hipcc":
        files, (old, new) = users(HEADER + FILL + LAUNCHER, "mfma", "hip"), ("gfx1030", "gfx90a")
        project = project_of(tmp_path, files, f"{old};{new}", env={"HIPCXX": toolchains.program("hipcc")})
    else:
        old, new = 80, 90
        project = project_of(tmp_path, users(FILL + LAUNCHER), env={"CUDA_HOME": toolchains.cuda_home(toolkit)})
    project.build()
    launches = Launches(project.library(), ["narrow", "wide"])
    works = [launches.stores(name, gpu, [MARKER]) for name in ("narrow", "wide") for gpu in (old, new)]
    assert works == [False, True, True, True]
    assert extra_compiles(tmp_path) == []


def test_a_launcher_with_a_static_variable(tmp_path):
    header = FILL + LAUNCHER.replace("{ fill<<<1, 1>>>(v); }", "{ static int calls; fill<<<1, 1>>>(v + calls++); }")
    project = project_of(tmp_path, users(header))
    output = project.build(env={"ARCHBUILD_STRICT": "0"}, ok=False)
    assert "error[shared-stub]: a.cu and b.cu have different images, and both define launch" in output
    assert ("no machine code for 8.0" in output, "declare it `static`" in output) == (True, True)
    write(tmp_path, {"shared.h": header.replace("__attribute__", "static __attribute__")})
    project.build()
    assert Launches(project.library(), ["wide"]).stores("wide", 80, [MARKER])


def test_one_flag_for_the_attributes_of_two_copies(tmp_path):
    header = (
        FILL
        + """template <class T> inline __attribute__((always_inline)) void launch(T *v) {
      static bool is_set;
      if (!is_set) is_set = !cudaFuncSetAttribute(fill<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 16);
      fill<<<1, 1>>>(v);
    }"""
    )
    project = project_of(tmp_path, users(header))
    assert "share a static variable beside a call of cudaFuncSetAttribute" in project.build(ok=False)
    write(tmp_path, {"shared.h": header.replace("inline __", "static inline __")})
    project.build()


@pytest.mark.slow
def test_the_kept_copy_must_have_the_same_code(tmp_path):
    header = FILL.replace("*v =", f"\n{WAIT}*v =") + LAUNCHER.replace("(v); }", "(v); static volatile int n; n = 1; }")
    files = users(header)
    files["a.cu"], files["b.cu"] = files["b.cu"], files["a.cu"]
    project = project_of(tmp_path, files, "H100", allow=["dark-code"])
    assert "On 9.0, b.cu would run other code than its own copy has" in project.build(ok=False)
    write(tmp_path, {"shared.h": header.replace(WAIT, "")})
    project.build()


def test_a_third_file_calls_what_two_instantiate(tmp_path):
    files = users(FILL + LAUNCHER)
    files["b.cu"] += "template void launch(int *);"
    files["c.cpp"] = 'template <class T> void launch(T *);\nextern "C" void third(int *v) { launch(v); }'
    project = project_of(tmp_path, files)
    assert "Instantiate it in b.cu alone, with `extern template`" in project.build(ok=False)
    write(tmp_path, {"shared.h": files["shared.h"] + "extern template void launch(int *);"})
    project.build()
    assert Launches(project.library(), ["third"]).stores("third", 80, [MARKER])


def test_host_code_that_cannot_be_read(tmp_path):
    project = project_of(
        tmp_path, users(FILL + LAUNCHER), kernels={"b": {"sources": "b.cu", "flags": "-Xcompiler=-flto"}}
    )
    output = project.build(ok=False)
    assert "warning[shared-stub]: a.cu and b.cu have different images, and both hold fill" in output
    write(tmp_path, {"shared.h": f"namespace {{\n{FILL}{LAUNCHER}}}"})
    project.build()
    assert Launches(project.library(), ["wide"]).stores("wide", 80, [MARKER])


@pytest.mark.slow
def test_a_thrust_type_between_files(tmp_path):
    header = "#include <thrust/iterator/iterator_categories.h>\nusing T = thrust::input_device_iterator_tag;\n"
    files = {
        "a.cu": header + "void take(T *);\nvoid give() { take(0); }",
        "b.cu": f"// needs: wgmma\n{header}void take(T *) {{}}",
    }
    project = project_of(tmp_path, files)
    assert "error[undefined-symbol]: a.cu calls take in b.cu, with a type of Thrust" in project.build(ok=False)
    assert codes(project.build(env={"ARCHBUILD_TARGETS": "A100"}, ok=False)) == ["dropped-but-called"]
    write(tmp_path, {name: text.replace("T *", "void *") for name, text in files.items()})
    project.build()
    assert not Launches(project.library(), []).load_error


def test_host_code_that_reads_the_list(tmp_path):
    header = "inline __attribute__((noinline)) void launch(int *v) { int all[] = {__CUDA_ARCH_LIST__}; *v = all[0]; }"
    project = project_of(tmp_path, users(header))
    assert "error[shared-arch-list]: The code of shared.h reads __CUDA_ARCH_LIST__" in project.build(ok=False)
    write(tmp_path, {"shared.h": f"static {header}"})
    assert "note[shared-arch-list]" in project.build()
    code = "from ctypes import *; import sys\nfor f in 'narrow', 'wide':\n"
    code += " v = c_int(); CDLL(sys.argv[1])[f](byref(v)); print(v.value)"
    assert run(sys.executable, "-c", code, project.library()).stdout.split() == ["900", "800"]


@pytest.mark.parametrize(
    ("targets", "says"),
    [
        ("T4;A100", "a.cu registers scale<Large>, which is missing from sm_75 (for 7.5)"),
        ("T4", "In a.cu, host and device code instantiate scale differently"),
        ("gfx1030", "a.hip registers scale<Large>, which is missing from gfx1030"),
    ],
)
def test_a_template_argument_that_depends_on_the_gpu(tmp_path, targets, says):
    source = """
        struct Small; struct Large;
        #if (defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800) || defined(__gfx1030__)
        using Tuned = Small;
        #else
        using Tuned = Large;
        #endif
        template <class T> __global__ void scale(int *v) { *v = 2; }
        void launch(int *v) { scale<Tuned><<<1, 32>>>(v); }
    """
    is_hip = "gfx" in targets
    files = {"a.hip": HEADER + source} if is_hip else {"a.cu": source}
    project = project_of(tmp_path, files, targets, env=toolchains.new_clang_for_hip() if is_hip else None)
    assert f"warning[missing-kernel]: {says}" in project.build(ok=False)
    write(tmp_path, {name: text + kernel("other") for name, text in files.items()})
    assert "note[missing-kernel]" in project.build()


@pytest.mark.parametrize(
    ("targets", "files", "says", "compiles"),
    [
        (
            "8.6;H100",
            {"k.cu": kernel("plain") + guarded_kernel("fp8", "__CUDA_ARCH__ >= 890")},
            "k.cu:7 is compiled for sm_89, but 8.9 runs sm_86",
            "sm_86.ii sm_86.s sm_88.ii sm_89.ii sm_89.s",
        ),
        (
            "H100",
            {
                "k.cu": '#include "wait.h"\n' + kernel("k").replace("*out =", "wait(); *out ="),
                "wait.h": f"__device__ inline void wait() {{\n{WAIT}}}",
            },
            "wait.h:3 is compiled for sm_90a, but 9.0 runs sm_90",
            "sm_90.ii sm_90.s sm_90a.ii sm_90a.s",
        ),
    ],
    ids=["hollow", "macro"],
)
def test_dark_code(tmp_path, targets, files, says, compiles):
    project = project_of(tmp_path, files, targets, allow=["dark-code"])
    project.build()
    assert extra_compiles(tmp_path) == []
    write(tmp_path, {"pyproject.toml": pyproject({"targets": targets})})
    output = project.build(ok=False)
    assert (f"warning[dark-code]: {says}" in output, extra_compiles(tmp_path)) == (True, compiles.split())
    again = project.build(env={"ARCHBUILD_LOG": "debug"}, ok=False)
    assert (says in again, "The audit compiles" in again) == (True, False)

    comment = re.search(r"add `(// wants: (\w+))`", output)
    write(tmp_path, {"k.cu": f"{comment[1]}\n{files['k.cu']}"})
    project.build()
    assert comment[2] in binaries.images(project.library())


def test_a_macro_that_the_image_defines_costs_no_compile(tmp_path):
    source = "// needs: tcgen05\n" + guarded_kernel("k", "defined(__CUDA_ARCH_FAMILY_SPECIFIC__)")
    project_of(tmp_path, {"k.cu": source}, "10.0").build()
    assert extra_compiles(tmp_path) == []


def test_other_copies_of_the_toolkits_headers_cost_no_compile(tmp_path):
    """They test the macros of `a` images. One is in torch's wheels, and one is a project's own CCCL."""
    shutil.copytree(toolchains.cuda_home("13.0") / "include/cccl", tmp_path / "cccl")
    flags = [f"-I{tmp_path / 'cccl'}", f"-I{toolchains.torch() / 'nvidia/cu13/include'}"]
    source = "#include <cuda_fp8.h>\n#include <cuda/std/limits>\n" + kernel("k")
    project_of(tmp_path, {"k.cu": source}, "H100", flags=flags).build()
    assert extra_compiles(tmp_path) == []


def test_what_init_proposes_has_no_dark_code(tmp_path, empty_cache):
    project = project_of(tmp_path, {"k.cu": kernel("k").replace("*out =", f"\n{WAIT}*out =")})
    (tmp_path / "pyproject.toml").unlink()
    archbuild("init", "--targets", "A100;H100", "--write", cwd=tmp_path, env=project.env)
    archbuild("check", cwd=tmp_path, env=project.env)
    project.build()
    assert "ACQBULK" in binaries.sass(project.library(), "sm_90a")


def test_an_assertion_that_ndebug_removes(tmp_path):
    source = "#include <cassert>\n" + kernel("k").replace(
        "*out =", "\n#if __CUDA_ARCH__ < 800\nassert(false);\n#endif\n*out ="
    )
    project = project_of(tmp_path, {"k.cu": source}, "T4;A100")
    assert "warning[hollow-kernel]: k.cu is hollow in sm_75 (for 7.5)" in project.build(ok=False)
    assert "hollow-kernel" in archbuild("check", cwd=tmp_path, env=project.env, ok=False).stdout


def test_generated_guards_promise_no_hollow_file(tmp_path):
    files = {"a.cu": guarded_kernel("a", "__CUDA_ARCH__ >= 900"), "use.cpp": ""}
    project = project_of(tmp_path, files, **{"python-module": "guards", "kernels": {"a": {"sources": "a.cu"}}})
    lenient = {"ARCHBUILD_STRICT": "0"}
    project.build(env=lenient)
    said = project.evaluate("import guards; print(guards.runs_on('a', '9.0'), guards.why_not('a', '8.0'))")
    assert said == "True The a kernels do not run on 8.0: that GPU would run sm_80, in which no kernel of a.cu works."
    write(tmp_path, {"use.cpp": '#include "archbuild_kernels.h"'})
    output = project.build(env=lenient, ok=False)
    assert ("error[hollow-kernel]" in output, "use.cpp includes archbuild_kernels.h" in output) == (True, True)


def test_a_gated_file_in_a_device_link(tmp_path):
    files = {"a.cu": kernel("a"), "gemm.cu": guarded_kernel("gemm", "__CUDA_ARCH__ >= 800")}
    files["main.cpp"] = """
        #include <cstdio>
        #include "archbuild_kernels.h"
        int main() { printf("[%d, %d]", archbuild_gemm_runs_on(7, 5), archbuild_gemm_runs_on(8, 0)); }
    """
    lists = (
        "add_executable(k a.cu gemm.cu main.cpp)\nset_target_properties(k PROPERTIES CUDA_SEPARABLE_COMPILATION ON)\n"
    )
    settings = {
        "targets": "T4;A100",
        "strict": True,
        "kernels": {"gemm": {"sources": "gemm.cu", "only-if": "bf16_mma"}},
    }
    project = CMakeProject(tmp_path / "p", lists + "archbuild_apply(k)", files, settings)
    project.configure()
    project.build(install=False)
    assert json.loads(run(project.out / "k").stdout) == [0, 1]


def test_options_are_in_the_order_of_preference(tmp_path):
    write(tmp_path, {"k.cu": "", "pyproject.toml": pyproject({"targets": "8.0;9.0;9.0a;10.0f;10.0a"})})
    flags = archbuild("flags", "k.cu", "--toolkit", "cuda-13.0", cwd=tmp_path).stdout
    assert re.findall(r"code=sm_(\w+)", flags) == ["80", "90a", "90", "100a", "100f"]
