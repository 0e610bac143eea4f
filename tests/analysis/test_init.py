import json

import pytest
from support import toolchains
from support.projects import archbuild, copy_example, guarded_kernel, kernel, write

from archbuild.analysis.proposal import Proposal, add_table
from archbuild.config.settings import read_settings
from archbuild.errors import ArchbuildError

BUILD_TOML = """
[general]
name = "demo"

[kernel.plain]
backend = "cuda"
depends = ["torch"]
src = ["plain.cu", "plain.h"]

[kernel.hopper]
backend = "cuda"
cuda-capabilities = ["8.9", "9.0a"]
cuda-flags = ["-O3"]
cuda-minver = "12.4"
src = ["hopper.cu"]

[kernel.amd]
backend = "rocm"
rocm-archs = ["gfx940", "gfx942"]
src = ["amd[1].cu"]

[kernel.apple]
backend = "metal"
src = ["k.metal"]
"""


def images(root, *options, **environ):
    plan = json.loads(archbuild("plan", "--json", *options, cwd=root, env=environ).stdout)
    return {name: source["images"] for name, source in plan["sources"].items()}


def test_the_example_with_its_declarations_stripped(tmp_path):
    example = copy_example("ext_project", tmp_path / "example")
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    declared = images(example, **environ)
    before = (example / "pyproject.toml").read_text().partition("[tool.archbuild]")[0]
    source = (example / "csrc/rowwise.cu").read_text().replace("// needs: fp8_rowwise", "")
    write(example, {"pyproject.toml": before, "csrc/rowwise.cu": source})

    printed = archbuild("init", "--write", "--targets", "8.0;8.6;9.0", cwd=example, env=environ).stdout
    assert 'sources = ["csrc/rowwise.cu"]\nneeds = ["fp8_rowwise"]' in printed
    assert 'sources = ["csrc/hopper.cu"]\nneeds = ["wgmma"]' in printed
    assert "archbuild_apply(" in printed
    assert images(example, **environ) == declared
    archbuild("check", cwd=example, env=environ)

    written = (example / "pyproject.toml").read_text()
    assert written.startswith(before)
    assert "table already" in archbuild("init", "--write", cwd=example, env=environ, ok=False).stderr
    assert (example / "pyproject.toml").read_text() == written


REDUCE = "__global__ void sum(unsigned *x) { *x = __reduce_add_sync(~0u, x[threadIdx.x]); }\n"


def init(root, targets, files):
    write(root, {"pyproject.toml": "[project]\n", **files})
    return archbuild("init", "--write", "--targets", targets, cwd=root, env={"CUDA_HOME": toolchains.cuda_home("13.0")})


def test_an_architecture_keeps_the_list_open_and_names_stay_as_written(tmp_path):
    result = init(tmp_path, "T4;A100;9.0+PTX", {"a.cu": REDUCE + kernel("plain")})
    assert 'targets = ["T4", "A100", "9.0+PTX"]' in result.stdout
    assert 'needs = ["sm_80"]' in result.stdout
    assert "does not compile for 7.5, so all of its kernels are left out there: plain and sum" in result.stderr
    assert images(tmp_path, "--toolkit", "cuda-13.0")["a.cu"] == ["sm_80", "sm_90", "compute_90"]
    assert images(tmp_path, "--toolkit", "cuda-13.0", "--targets", "8.7")["a.cu"] == ["sm_87"]


def test_one_special_kernel_takes_no_gpu_from_the_others(tmp_path):
    result = init(tmp_path, "8.0", {"a.cu": kernel("plain") + guarded_kernel("special", "__CUDA_ARCH__ >= 890")})
    assert images(tmp_path, "--toolkit", "cuda-13.0")["a.cu"] == ["sm_80", "sm_89"]
    assert "special is hollow there" in result.stderr


def test_the_other_vendors_gpus_keep_every_file(tmp_path):
    result = init(tmp_path, "7.5;8.0;gfx94X-dcgpu", {"a.cu": REDUCE})
    assert "gfx94X-dcgpu" in result.stdout
    assert images(tmp_path, "--toolkit", "cuda-13.0")["a.cu"] == ["sm_80"]
    assert images(tmp_path, "--toolkit", toolchains.program("clang++-22"), "--platform", "hip")["a.cu"] == ["gfx942"]


def test_a_need_that_this_toolkit_does_not_show_is_not_advised_away(tmp_path):
    assert "declare nothing" not in init(tmp_path, "9.0", {"a.cu": kernel("a", "needs: wgmma")}).output


@pytest.mark.parametrize(
    "content",
    [b"", b"a = 1", b"\xef\xbb\xbfa = 1\r\n", b"# caf\xe9\n", "a = 1\r\n".encode("utf-16")],
)
def test_writing_keeps_every_byte(tmp_path, content):
    write(tmp_path, {"pyproject.toml": content})
    add_table(tmp_path, Proposal(["8.0"], {"k.é": {"sources": ['ü "x".cu']}}, []))
    after = (tmp_path / "pyproject.toml").read_bytes()
    assert after.startswith(content)
    assert (b"\r" in after[len(content) :]) == (b"\r" in content)
    assert [(group.name, group.patterns) for group in read_settings(tmp_path).groups] == [("k.é", ('ü "x".cu',))]


def test_a_file_that_cannot_take_the_table_is_left_alone(tmp_path):
    write(tmp_path, {"pyproject.toml": "tool = {}\n"})
    with pytest.raises(ArchbuildError, match="Add it by hand"):
        add_table(tmp_path, Proposal(["8.0"], {}, []))
    assert (tmp_path / "pyproject.toml").read_text() == "tool = {}\n"


def test_kernel_builders_file(tmp_path):
    write(tmp_path, {"build.toml": BUILD_TOML, "plain.cu": "", "hopper.cu": "", "amd[1].cu": ""})
    notes = archbuild("init", "--write", cwd=tmp_path).stderr
    assert all(word in notes for word in ("kernel.apple is left out", "gfx940", "depends"))
    cuda = images(tmp_path, "--toolkit", "cuda-12.8")
    assert (cuda["hopper.cu"], cuda["amd[1].cu"]) == (["sm_89", "sm_90a"], [])
    assert "sm_80" in cuda["plain.cu"]
    assert images(tmp_path, "--toolkit", "cuda-12.1")["hopper.cu"] == []
    hip = images(tmp_path, "--toolkit", toolchains.program("clang++-22"), "--platform", "hip")
    assert hip == {"amd[1].cu": ["gfx942"], "hopper.cu": [], "plain.cu": []}
