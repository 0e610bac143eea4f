"""Runs the examples of docs/migrating.md as they stand there."""

import json
import os
import re
import sys

import pytest
from support import binaries, toolchains
from support.cmake import CMakeProject
from support.projects import REPOSITORY, archbuild, kernel, run, write

PAGE = (REPOSITORY / "docs/migrating.md").read_text()
SECTIONS = dict(re.findall(r"(?ms)^#+ (.*?)\n(.*?)(?=^##|\Z)", PAGE))
FILES = {"csrc/plain.cu": kernel("plain"), "csrc/hopper.cu": kernel("hopper")}
EXPECTED = {"plain": {"sm_80", "sm_90"}, "hopper": {"sm_90a"}}
GROUPS = [
    pytest.param(text, toolkit, images, id=f"{title.partition(':')[0]}, {toolkit[:9]}")
    for title, text in SECTIONS.items()
    for toolkit, images in re.findall(r"(?m)^\| (.*) \| `(.*)` \|$", text)
]


def block(text, language):
    return re.search(rf"(?s)```{language}\n(.*?)```", text)[1]


TABLE = block(SECTIONS["From setup.py"], "toml")


@pytest.fixture
def on_path():
    nvcc = toolchains.linkable_nvcc("13.0")
    return {"CUDACXX": nvcc, "PATH": f"{nvcc.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def test_every_group_is_covered():
    assert len(GROUPS) == 9


@pytest.mark.parametrize(("text", "toolkit", "images"), GROUPS)
def test_a_real_projects_group(tmp_path, text, toolkit, images):
    table = block(text, "toml")
    name = re.search(r'sources = "(.*)"', table)[1]
    macro = re.search(r'define = "(.*)"', table)
    source = f"#if !{macro[1] if macro else 1}\n#error no macro\n#endif\n__attribute__((device)) int value = 1;"
    write(tmp_path, {"pyproject.toml": table, name: source})
    if toolkit.startswith("CUDA"):
        compiler, targets, options = toolchains.nvcc(toolkit[5:]), "7.5;8.0;8.6;9.0;10.0;12.0", []
    else:
        compiler, targets, options = (
            toolchains.program("clang++-22"),
            toolkit.split("`")[1],
            ["-xhip", "-nogpuinc", "-nogpulib"],
        )
    asked = ("--toolkit", compiler, "--targets", targets, "--strict")
    assert (
        json.loads(archbuild("plan", "--json", *asked, cwd=tmp_path).stdout)["sources"][name]["images"]
        == images.split()
    )
    run(
        compiler,
        *archbuild("flags", name, "--lines", *asked, cwd=tmp_path).stdout.splitlines(),
        *options,
        "-c",
        name,
        "-o",
        "k.o",
        cwd=tmp_path,
    )
    found = (
        {target for target, _ in binaries.amd_code(tmp_path / "k.o")} if options else binaries.images(tmp_path / "k.o")
    )
    assert found == set(images.split())


def test_from_setup_py(tmp_path):
    write(tmp_path, {**FILES, "pyproject.toml": TABLE, "setup.py": block(SECTIONS["From setup.py"], "python")})
    environ = {
        "PYTHONPATH": toolchains.torch(),
        "CUDA_HOME": toolchains.cuda_home("13.0"),
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tmp_path, env=environ)
    assert binaries.images_by_kernel(next(tmp_path.glob("*.so")), *EXPECTED) == EXPECTED


def test_from_cuda_architectures(tmp_path, on_path):
    lists = block(SECTIONS["From CUDA_ARCHITECTURES"], "cmake")
    project = CMakeProject(tmp_path / "p", lists, FILES | {"pyproject.toml": TABLE}, {}, start="", env=on_path)
    project.configure()
    project.build()
    assert binaries.images_by_kernel(project.library("ext"), *EXPECTED) == EXPECTED


@pytest.mark.parametrize(
    ("release", "targets", "built"),
    [("12.8", "8.0", ["plain"]), ("13.0", "8.0", ["plain"]), ("13.0", "9.0", ["hopper", "plain"])],
)
def test_an_optional_extension(tmp_path, release, targets, built):
    table = block(SECTIONS["torchao: an extension that may be left out"], "toml")
    write(tmp_path, {**FILES, "pyproject.toml": f'[project]\nname = "demo"\nversion = "1"\n{table}'})
    environ = {"CUDA_HOME": toolchains.cuda_home(release), "ARCHBUILD_TARGETS": targets}
    run(
        sys.executable,
        "-c",
        "from setuptools import build_meta; build_meta.build_wheel('dist')",
        cwd=tmp_path,
        env=environ,
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert (
        sorted(file["path"].split(".")[0] for file in json.loads(archbuild("inspect", "--json", wheel).stdout)["files"])
        == built
    )
    assert ("H100 (9.0)" in archbuild("verify", wheel, "--require", "H100", ok=None).output) == (targets == "8.0")


def test_make(tmp_path, on_path):
    write(tmp_path, {**FILES, "pyproject.toml": TABLE, "Makefile": block(SECTIONS["Make"], "make").encode()})
    run("make", "csrc/hopper.o", cwd=tmp_path, env=on_path | {"ARCHBUILD_TARGETS": "8.0"}, ok=False)
    run("make", "csrc/plain.o", "csrc/hopper.o", cwd=tmp_path, env=on_path)
    assert {name: binaries.images(tmp_path / f"csrc/{name}.o") for name in EXPECTED} == EXPECTED


def test_meson(tmp_path, on_path):
    write(tmp_path, {**FILES, "pyproject.toml": TABLE, "meson.build": block(SECTIONS["Meson"], "meson")})
    run(toolchains.program("meson"), "setup", "build", cwd=tmp_path, env=on_path | {"CXX": "c++", "NVCC": "nvcc"})
    run(toolchains.program("meson"), "compile", "-C", "build", cwd=tmp_path, env=on_path)
    assert binaries.images_by_kernel(tmp_path / "build/libext.so", *EXPECTED) == EXPECTED
