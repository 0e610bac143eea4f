"""The wrapper backend's own work, and editable installs."""

import sys

import pytest
from support import binaries, toolchains
from support.installs import without_system_toolkit
from support.projects import copy_example, kernel, run, write

from archbuild.hooks import scikit_build


def test_an_editable_install_plans_again_on_import(tmp_path, environment, distributions):
    venv = environment("numpy", "scikit-build-core", f"archbuild @ {distributions['wheel']}")
    example = copy_example("ext_project", tmp_path / "example")
    settings = ("-C", "editable.rebuild=true", "-C", "build-dir=build", "-C", "archbuild.targets=8.6")
    venv.install(
        "--no-build-isolation", "-e", ".", *settings, cwd=example, env={"CUDA_HOME": toolchains.cuda_home("13.0")}
    )
    ask = "import ext_project; print('served:', *ext_project.kernels_for('8.6'), *ext_project.kernels_for('9.0'), '.')"
    assert "served: axpy ." in venv.evaluate(ask).stdout

    write(example, {"csrc/axpy.cu": "// needs: fp8_mma\n" + (example / "csrc/axpy.cu").read_text()})
    assert "served: ." in venv.evaluate(ask).stdout
    loaded = venv.evaluate("import ext_project; print(ext_project._C.__file__)").stdout.splitlines()[-1]
    assert binaries.images(loaded) == {"sm_89"}


def test_a_project_that_enables_cuda_itself_gets_the_fetched_toolkit_build_after_build(tmp_path, environment):
    files = {
        "pyproject.toml": """
            build-system.requires = ["archbuild", "scikit-build-core"]
            build-system.build-backend = "archbuild.hooks.scikit_build"
            project = { name = "k", version = "1" }
            tool.scikit-build = { build-dir = "build", cmake.source-dir = "native" }
            tool.archbuild = { targets = "9.0", fetch-toolkit = "13.0" }
        """,
        "native/CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.25)
            project(k LANGUAGES CXX CUDA)
            find_package(archbuild CONFIG REQUIRED)
            add_library(k MODULE k.cu)
            archbuild_apply(k)
            install(TARGETS k DESTINATION k)
        """,
        "native/k.cu": kernel("k"),
    }
    venv, project = environment(), write(tmp_path / "project", files)
    for arguments, images in ((["-C", "archbuild.targets=8.0", "."], {"sm_80"}), (["-e", "."], {"sm_90"})):
        venv.install(*arguments, cwd=project, prefix=without_system_toolkit())
        assert binaries.images(venv.extension("k")) == images


def test_no_toolkit_is_fetched_where_there_is_one_or_for_amd(tmp_path, monkeypatch):
    toolkit = toolchains.cuda_home("12.4")
    monkeypatch.chdir(copy_example("ext_project", tmp_path / "example"))
    code = "from archbuild.hooks.scikit_build import *; print(get_requires_for_build_wheel({0}))"

    def fetches(settings=None, **environ):
        command = (*without_system_toolkit(), sys.executable, "-c", code.format(settings))
        return "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*" in run(*command, env=environ).stdout

    assert fetches()
    assert not fetches(CUDA_HOME=toolkit)
    assert not fetches({"archbuild.platform": "hip"})


def test_a_misspelt_setting_ends_the_backend_without_a_traceback(capsys):
    with pytest.raises(SystemExit, match="2"):
        scikit_build.get_requires_for_build_wheel({"archbuild.target": "9.0"})
    assert "Did you mean 'archbuild.targets'?" in capsys.readouterr().err
