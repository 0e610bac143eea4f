"""Each finding fires on a real compiler, and is gone once its fix is applied."""

import json

import pytest
from support import toolchains
from support.extensions import SetuptoolsProject
from support.plans import pyproject
from support.projects import REPOSITORY, archbuild, guarded_kernel, kernel, script, write

WGMMA = 'asm volatile("wgmma.fence.sync.aligned;");'
TCGEN05 = 'asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");'
FP8 = 'short h; asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(h) : "f"(float(*out))); *out = h;'
MFMA = "using f4 = float __attribute__((ext_vector_type(4)));"
MFMA += "*out = __builtin_amdgcn_mfma_f32_16x16x4f32(*out, 1, f4{}, 0, 0, 0)[0];"


def guarded(condition, body, otherwise=""):
    return f"__global__ void k(int *out) {{\n#if {condition}\n{body} out[1] = 1;\n#else\n{otherwise}\n#endif\n}}\n"


class Project:
    def __init__(self, root, targets, files, env=None):
        self.root, self.targets = root, targets
        self.env = env or {"CUDA_HOME": toolchains.cuda_home("13.0")}
        self.change(files)

    def change(self, files, **settings):
        write(self.root, {"pyproject.toml": pyproject({"targets": self.targets, **settings}), **files})

    def check(self, *options, fails=None):
        result = archbuild("check", "--json", *options, cwd=self.root, env=self.env, ok=None)
        assert result.stdout, result.stderr
        findings = json.loads(result.stdout)["findings"]
        assert result.returncode == any(finding["level"] == "error" for finding in findings)
        assert fails in (None, result.returncode), findings
        return {finding["code"]: f"{finding['message']}\n{finding['cure']}" for finding in findings}


@pytest.mark.parametrize(
    ("code", "targets", "wrong", "source", "says", "right"),
    [
        ("missing-need", "8.0;9.0", "", guarded("1", WGMMA), "does not compile for sm_80 and sm_90", "needs: wgmma"),
        (
            "dark-code",
            "8.6",
            "",
            guarded("__CUDA_ARCH__ == 890", FP8, "*out = 2;"),
            "k.cu:4 is compiled for sm_89, but 8.9 runs sm_86",
            "wants: fp8_convert",
        ),
        (
            "hollow-kernel",
            "9.0",
            "needs: stmatrix",
            guarded(
                "__CUDA_ARCH_FEAT_SM90_ALL",
                WGMMA + 'asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%0};" :: "r"(*out));',
            ),
            "no such instruction in sm_90.",
            "needs: wgmma",
        ),
    ],
    ids=lambda value: value if "-" in value and len(value) < 14 else "",
)
def test_a_fault_and_the_comment_that_fixes_it(tmp_path, code, targets, wrong, source, says, right):
    project = Project(tmp_path, targets, {"k.cu": f"// {wrong}\n{source}"})
    findings = project.check()
    assert list(findings) == [code]
    assert says in findings[code]
    assert f"`// {right}`" in findings[code]
    project.change({"k.cu": f"// {right}\n{source}"})
    assert project.check() == {}


@pytest.mark.parametrize("otherwise", ["", "__trap();", "assert(0);"])
def test_a_hollow_file_that_declares_nothing(tmp_path, otherwise):
    source = "#include <cassert>\n" + guarded("__CUDA_ARCH__ >= 800", "", otherwise)
    project = Project(tmp_path, "T4;A100", {"k.cu": source})
    said = project.check(fails=True)["hollow-kernel"]
    assert "No kernel of k.cu works in sm_75" in said
    assert "`// needs: sm_80`" in said
    project.change({"k.cu": f"// needs: sm_80\n{source}"})
    assert project.check() == {}


def test_a_file_whose_only_kernel_is_missing_from_an_image(tmp_path):
    project = Project(tmp_path, "T4", {"k.cu": f"#if __CUDA_ARCH__ >= 800\n{guarded('1', '')}#endif"})
    assert "works in sm_75" in project.check(fails=True)["hollow-kernel"]


def test_kernels_for_different_gpus_get_a_note(tmp_path):
    source = guarded_kernel("older", "__CUDA_ARCH__ < 800") + guarded_kernel("newer", "__CUDA_ARCH__ >= 800")
    project = Project(tmp_path, "T4;A100", {"k.cu": source, "host.cu": "int one() { return 1; }"})
    assert "newer in sm_75 and older in sm_80" in project.check(fails=False)["hollow-kernel"]


@pytest.mark.parametrize(
    ("declaration", "otherwise"),
    [
        ("needs: fp8_convert", "__brkpt(); *out = 2;"),
        ("wants: fp8_convert", "__trap();"),
        ("needs: fp8_convert", ""),
        ("", "__trap();"),
        ("", ""),
    ],
)
def test_code_that_waits_for_a_newer_toolkit(tmp_path, declaration, otherwise):
    source = f"// {declaration}\n" + guarded("__CUDACC_VER_MAJOR__ >= 99", FP8, otherwise)
    findings = Project(tmp_path, "L4", {"k.cu": source}).check(fails=True)
    assert list(findings) == ["hollow-kernel"]
    assert "min-toolkit" in findings["hollow-kernel"]
    assert "declare nothing" not in findings["hollow-kernel"]


def test_host_code_that_reads_the_list(tmp_path):
    header = "inline int count() { const int all[] = {__CUDA_ARCH_LIST__}; return sizeof all; }\n"
    harmless = "// Not __CUDA_ARCH_LIST__\n#if !defined(__CUDA_ARCH_LIST__)\n#endif\n"
    files = {f"{name}.cu": f'#include "list.h"\nauto {name}_count = &count;\n{kernel(name)}' for name in "ab"}
    project = Project(tmp_path, "A100;H100", {**files, "list.h": header})
    assert project.check() == {}
    narrow = {"b": {"sources": "b.cu", "images": "9.0"}}
    project.change({}, kernels=narrow)
    assert "list.h reads __CUDA_ARCH_LIST__" in project.check(fails=True)["shared-arch-list"]
    project.change({"list.h": f"static {header}"}, kernels=narrow)
    assert "nothing of the kernels in another" in project.check(fails=False)["shared-arch-list"]
    project.change({"list.h": header, "b.cu": harmless + kernel("b")}, kernels=narrow)
    assert "nothing of the kernels in another" in project.check(fails=False)["shared-arch-list"]


def test_a_compiler_that_is_killed_is_no_reason_to_leave_a_gpu_out(tmp_path):
    """The script stands in for the kernel's out-of-memory killer."""
    killer = script(tmp_path / "g++", 'case "$*" in *__CUDA_ARCH__=750*k.cu*) kill -9 $$;; esac\nexec g++ "$@"')
    project = Project(tmp_path, "T4;A100", {"k.cu": kernel("k")})
    for command in ("check", "init"):
        result = archbuild(command, cwd=tmp_path, env=project.env | {"CUDAHOSTCXX": killer}, ok=False)
        assert (result.returncode, "MAX_JOBS" in result.stderr, "needs" in result.output) == (2, True, False)


def test_torchs_headers_and_options_are_found(tmp_path, with_torch):
    source = """#include <c10/macros/Macros.h>
        #if !defined(__CUDA_NO_HALF_OPERATORS__) || defined(__CUDA_NO_HALF_CONVERSIONS__) || __cplusplus < 202002
        #error These are not the options of the build.
        #endif
    """
    setup = "from torch.utils import cpp_extension\nflags = ['-U__CUDA_NO_HALF_CONVERSIONS__']"
    assert Project(tmp_path, "A100", {"k.cu": source + kernel("k"), "setup.py": setup}, with_torch).check() == {}


def test_code_that_a_family_image_hides(tmp_path):
    project = Project(
        tmp_path, "10.0", {"k.cu": "// needs: tcgen05\n" + guarded("__CUDA_ARCH_FEAT_SM100_ALL", TCGEN05)}
    )
    said = project.check()["hollow-kernel"]
    assert "no such instruction in sm_100f" in said
    assert 'images = ["10.0a"]' in said
    project.change({}, kernels={"k": {"sources": "k.cu", "images": "10.0a"}})
    assert project.check() == {}


def test_dark_code_without_a_feature_and_a_header_path_that_nothing_calls(tmp_path):
    unused = "#if __CUDA_ARCH__ == 890\n__device__ inline int unused(int x) { return x + 1; }\n#endif\n"
    source = "#include <lib.h>\n" + guarded("__CUDA_ARCH__ == WHICH", "*out = 89;", "*out = __CUDA_ARCH__;")
    project = Project(tmp_path, "8.6", {"k.cu": source, "inc/lib.h": unused})
    assert 'images = ["sm_86", "sm_89"]' in project.check("-Iinc", "-DWHICH=890")["dark-code"]
    assert project.check("-Iinc", "-DWHICH=0") == {}
    assert "`// wants: sm_89`" in project.check("-Iinc", "-DWHICH=890")["dark-code"]
    project.change({"k.cu": f"// wants: sm_89\n{source}"})
    assert project.check("-Iinc", "-DWHICH=890") == {}
    result = archbuild("check", cwd=tmp_path, env=project.env, ok=False)
    assert (result.returncode, "lib.h: No such file" in result.stderr, "-I and -D" in result.stderr) == (2, True, True)


def test_allow_waives_a_finding(tmp_path):
    project = Project(tmp_path, "8.0", {})
    project.change({"k.cu": guarded("1", WGMMA)}, allow=["missing-need"])
    assert "missing-need" in project.check()


def test_the_two_notes(tmp_path):
    project = Project(tmp_path, "8.0;8.6;9.0", {"a.cu": kernel("a", "needs: tma"), "b.cu": kernel("b")})
    findings = project.check()
    assert "goes without 8.0, 8.6, 8.8 and 8.9" in findings["unused-need"]
    assert "b.cu has the same source for sm_86 as for sm_80" in findings["redundant-image"]
    project.change({"a.cu": kernel("a")}, cover="minimal")
    assert project.check() == {}
    project.change({"a.cu": guarded("__CUDA_ARCH__ == 860", "", "*out = 2;")})
    assert "redundant-image" not in project.check("a.cu")


def test_hip(tmp_path):
    """Without HIP's headers, which would only slow each compile."""
    options = {"hip": ["-nogpuinc", "-D__global__=__attribute__((global))"]}
    project = Project(tmp_path, "gfx90a;gfx942;gfx1100", {}, toolchains.new_clang_for_hip())
    for source, needs, code in [
        (guarded("1", MFMA), [], "missing-need"),
        (guarded("__gfx942__", MFMA), ["mfma"], "hollow-kernel"),
        (guarded("1", MFMA), ["mfma"], None),
    ]:
        project.change({"k.hip": source}, kernels={"k": {"sources": "k.hip", "needs": needs, "flags": options}})
        findings = project.check()
        assert list(findings) == ([code] if code else [])
        assert code != "missing-need" or "`// needs: mfma`" in findings[code]


def test_options_come_from_a_builds_database(tmp_path):
    extension = "ext_modules=[Extension('ext', ['k.cu'], include_dirs=['my inc'], define_macros=[('ONE', '1')])]"
    files = {"k.cu": "#include <one.h>\n" + kernel("k"), "my inc/one.h": "static_assert(ONE == 1);"}
    built = SetuptoolsProject(tmp_path, extension, files, {"targets": "A100"})
    built.build()
    assert Project(tmp_path, "A100", {}).check() == {}


@pytest.mark.parametrize(
    ("example", "platform"),
    [("ext_project", "cuda"), ("ext_project", "hip"), ("setuptools_project", "cuda"), ("torch_project", "cuda")],
)
def test_the_examples_are_clean(example, platform):
    environ = toolchains.new_clang_for_hip() if platform == "hip" else {"CUDA_HOME": toolchains.cuda_home("13.0")}
    result = archbuild("check", "--platform", platform, cwd=REPOSITORY / "examples" / example, env=environ)
    assert "no faults" in result.stdout
    assert "unused-need" not in result.stdout
