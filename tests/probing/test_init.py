import json

import pytest
from support import toolchains
from support.projects import archbuild, copy_example, write

from archbuild.config.settings import read_settings
from archbuild.errors import ArchbuildError
from archbuild.probing.proposal import Proposal, add_table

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
