"""Clang as the CUDA compiler."""

import shlex

from support import binaries, toolchains
from support.cmake import CMakeProject
from support.projects import archbuild, kernel, run

FILES = {"plain.cu": kernel("plain"), "fp8.cu": kernel("rowwise", "needs: fp8_rowwise")}


def test_cmake_and_flags(tmp_path):
    environ = toolchains.cuda_for_clang(tmp_path / "cuda")
    lists = "add_library(k SHARED plain.cu fp8.cu)\narchbuild_apply(k)"
    project = CMakeProject(tmp_path / "p", lists, FILES, {"targets": "8.6;9.0;compute_120"}, env=environ)
    assert "cannot emit PTX without its SASS, so it also builds sm_120" in project.configure()
    project.build()
    expected = {"plain": {"sm_86", "sm_90", "sm_120", "compute_120"}, "rowwise": {"sm_89", "sm_90a"}}
    assert binaries.images_by_kernel(project.library("k"), *expected) == expected

    clang = environ.pop("CUDACXX")
    flags = archbuild(
        "flags", "plain.cu", "--toolkit", clang, "--targets", "8.9+PTX;9.0", cwd=project.root, env=environ
    )
    run(
        clang,
        *shlex.split(flags.stdout),
        f"--cuda-path={environ['CUDA_HOME']}",
        "-c",
        "plain.cu",
        cwd=project.root,
        env=environ,
    )
    assert binaries.images(project.root / "plain.o") == {"sm_89", "compute_89", "sm_90"}
