"""`tune --fix` replaces an umbrella header only where real compiles show that nothing changes.

Most tests have a small mock of torch's headers, since each compile of the real ones takes half a minute.
"""

import json

import pytest
from support import toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.projects import archbuild, kernel, write
from support.tuning import TunedProject, compiles_in, instructions, proved

MOCK_TORCH = {
    "torch/extension.h": "#pragma once\n#include <torch/all.h>\n#include <torch/python.h>\n",
    "torch/all.h": "#pragma once\n#include <torch/types.h>\n#include <torch/version.h>\n#include <torch/nn.h>\n",
    "torch/python.h": "#pragma once\n#include <iostream>\n",
    "torch/version.h": "#define TORCH_VERSION_MAJOR 2\n",
    "torch/types.h": """
        #pragma once
        namespace torch {
        struct Tensor { int *data; };
        int size(double);
        void check(const char *, int);
        template <class T> struct width { static const int value = 1; };
        }
        #define TORCH_CHECK() torch::check(__FILE__, __LINE__)
    """,
    "torch/nn.h": """
        #pragma once
        namespace torch {
        struct Module {};
        int size(int);
        template <> struct width<float> { static const int value = 4; };
        }
        #define TORCH_CHECK_ALSO 1
    """,
}
UMBRELLA = "#include <torch/extension.h>\n"
PLAIN = kernel("k") + "void f(torch::Tensor t) { TORCH_CHECK(); launch_k(t.data); }\n"


@pytest.fixture
def torch_dir(tmp_path):
    return write(tmp_path / "site-packages/torch/include", MOCK_TORCH)


def contents(root):
    return {path.name: path.read_bytes() for path in root.rglob("*") if path.suffix in (".cu", ".h", ".cpp")}


def test_the_patch_is_shown_and_then_applied_as_the_file_was_saved(tmp_path, torch_dir):
    text = f"\ufeff  #  include <torch/extension.h> // caf\xe9\n#if TORCH_VERSION_MAJOR >= 3\n#endif\n{PLAIN}"
    saved = text.replace("\n", "\r\n").encode()
    project = TunedProject(tmp_path / "a project", "8.0", {"k.cu": saved})
    (project.root / "k.cu").chmod(0o750)
    shown = project.run("tune", "-I", torch_dir).stdout
    assert "+  #  include <torch/version.h> // caf\xe9" in shown
    assert "Lighter headers save" in shown
    assert contents(project.root) == {"k.cu": saved}

    assert compiles_in(project.run("tune", "--fix", "-v", "-I", torch_dir).stderr) == []
    lighter = saved.replace(b"<torch/extension.h>", b"<torch/types.h>\r\n  #  include <torch/version.h>")
    assert contents(project.root) == {"k.cu": lighter}
    assert (project.root / "k.cu").stat().st_mode & 0o777 == 0o750
    assert sorted(path.name for path in project.root.iterdir()) == ["k.cu", "pyproject.toml"]

    assert "nothing to fix" in project.run("tune", "--fix", "-I", torch_dir).stdout
    assert contents(project.root) == {"k.cu": lighter}


REFUSED = {
    "overload.cu": (kernel("k") + "int f() { return torch::size(1); }", "other host code, in f"),
    "initialiser.cu": (kernel("k") + "static int n = torch::size(1);", "other host code, in the initialisers"),
    "kernel.cu": (
        kernel("k").replace("= 1;", "= 1\n#if __CUDA_ARCH__ == 860\n* torch::width<float>::value\n#endif\n;"),
        "other GPU code, in sm_86",
    ),
    "macro.cu": ("#if LEVEL > 5\n#endif\n" + PLAIN, "LEVEL would have another value"),
}


def test_an_edit_that_changes_a_macro_an_overload_or_a_kernel_is_refused(tmp_path, torch_dir):
    # With no Python to drop, torch/all.h is no lighter. And only the umbrella itself defines LEVEL.
    write(torch_dir, {"torch/torch.h": "#include <torch/all.h>\n#undef LEVEL\n#define LEVEL 2\n"})
    files = {name: f"#include <torch/torch.h>\n{text}" for name, (text, _) in REFUSED.items()}
    project = TunedProject(tmp_path / "p", "8.0;8.6", files)
    before = contents(project.root)
    said = project.run("tune", "--fix", "-I", torch_dir, "-DLEVEL=1").stdout
    for name, (_, reason) in REFUSED.items():
        (line,) = (line for line in said.splitlines() if line.startswith(f"{name}:1: <torch/torch.h> stays"))
        assert reason in line
    assert contents(project.root) == before


def test_a_shared_header_is_edited_only_if_every_includer_passes(tmp_path, torch_dir):
    files = {
        "cuda/k.cu": '#include "../common.h"\n#include "../third_party/lib.h"\n' + PLAIN,
        "common.h": "#pragma once\n#include <torch/all.h>\n",
        "third_party/lib.h": "#include <torch/types.h>\n",
        "host.cpp": '#include "common.h"\nint g() { TORCH_CHECK(); return torch::size(1); }\n',
        "unbuilt.cpp": '#include "common.h"\n',
    }
    lists = "add_library(k SHARED cuda/k.cu host.cpp)\narchbuild_apply(k)\n"
    lists += f"target_include_directories(k PRIVATE {torch_dir})\n"
    project = CMakeProject(tmp_path / "p", lists, files, {"targets": "8.0"})

    def fix():
        return archbuild("tune", "--fix", cwd=project.root, env=project.env).stdout

    said = fix()
    assert "common.h:2: <torch/all.h> stays, since the file is also included by unbuilt.cpp" in said
    assert "lib.h:1: <torch/types.h> stays, since the file is vendored" in said
    (project.root / "unbuilt.cpp").unlink()
    assert "host.cpp would have other host code, in g" in fix()
    write(project.root, {"host.cpp": files["host.cpp"].replace("(1)", "(1.0)")})
    before = contents(project.root)
    assert "Edited common.h" in fix()
    assert contents(project.root) == before | {"common.h": b"#pragma once\n#include <torch/types.h>\n"}


def test_sharing_is_recorded_for_the_edited_file(tmp_path, torch_dir):
    extension = f"ext_modules=[Extension('ext', ['k.cu'], include_dirs=['{torch_dir}'])]"
    source = f"#if 0\n#include <torch/all.h>\n#endif\n{UMBRELLA}#include <torch/all.h>\n{PLAIN}"
    project = SetuptoolsProject(tmp_path / "p", extension, {"k.cu": source}, {"targets": "8.0;8.6"})
    project.build()
    code = instructions(project.library())
    archbuild("tune", "--fix", "--write", cwd=project.root, env=project.env)
    lighter = f"#if 0\n#include <torch/all.h>\n#endif\n#include <torch/types.h>\n{PLAIN}"
    assert (project.root / "k.cu").read_text() == lighter
    assert "shared: sm_86 from compute_80" in project.build()
    assert instructions(project.library()) == code


def test_a_compile_that_serves_both_proofs_still_shows_which_macros_are_unread(tmp_path, torch_dir):
    pasting = "#define CAT(a, b) a##b\n#if CAT(MY_, MODE)\n#endif\n"
    files = {"k.cu": UMBRELLA + PLAIN, "pasting.cu": UMBRELLA + pasting + PLAIN}
    project = TunedProject(tmp_path / "p", "8.0;8.6", files, flags=[f"-I{torch_dir}", "-DMY_MODE=1"])
    assert not any("poison.h" in command for command in compiles_in(project.run("tune", "-v").stderr))
    assert compiles_in(project.run("tune", "--write", "-v").stderr) == []
    assert proved(project.root) == {"k.cu": (["sm_80 sm_86"], ["MY_MODE"]), "pasting.cu": (["sm_80 sm_86"], [])}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("namespace", "expected"),
    [
        ("at", ["ATen/core/Tensor.h", "ATen/ops/empty_like.h", "ATen/Dispatch.h", "torch/version.h"]),
        ("torch", ["torch/types.h", "torch/version.h"]),
    ],
)
def test_torchs_own_headers(tmp_path, namespace, expected):
    source = f"""{UMBRELLA}
        template <class T> __global__ void twice(T *x) {{ x[threadIdx.x] *= 2; }}
        {namespace}::Tensor run({namespace}::Tensor x) {{
        #if TORCH_VERSION_MAJOR >= 2
          TORCH_CHECK(x.is_cuda(), "x is on the CPU");
        #endif
          auto y = {namespace}::empty_like(x);
          AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "run", [&] {{ twice<<<1, 1>>>(y.data_ptr<scalar_t>()); }});
          return y;
        }}
    """
    preamble = "from torch.utils.cpp_extension import CUDAExtension\nfrom archbuild.hooks.torch import BuildExtension"
    arguments = "ext_modules=[CUDAExtension('ext', ['k.cu'])], cmdclass={'build_ext': BuildExtension}"
    environ = {"PYTHONPATH": toolchains.torch(), "CUDA_HOME": toolchains.cuda_home("13.0")}
    project = SetuptoolsProject(
        tmp_path, arguments, {"k.cu": source}, {"targets": "8.0"}, preamble=preamble, env=environ
    )
    said = archbuild("tune", "--fix", cwd=tmp_path, env=environ).stdout
    lines = (tmp_path / "k.cu").read_text().splitlines()
    assert [line[10:-1] for line in lines if line.startswith("#include")] == expected, said
    project.build()
    assert json.loads(archbuild("timings", "--json", cwd=tmp_path).stdout)["steps"]["cicc"]
