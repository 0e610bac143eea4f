"""Every hook gives `tune` its real options, and then shares runs of cicc for as long as the record holds."""

import json
import sys

import pytest
from support import binaries, toolchains
from support.caches import started_cache
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject, library_in
from support.projects import archbuild, guarded_kernel, kernel, run, write
from support.tuning import compiles_in, front_ends
from support.wrapper import front_ends_used

SETTINGS = {"targets": "8.0;8.6;8.9"}
# Without the build's macro, all three images would have the same code.
SOURCE = '#include "config.h"\n' + guarded_kernel("k", "!ADA_PATH || __CUDA_ARCH__ < LIMIT") + kernel("always")
DEBUG = {"ARCHBUILD_LOG": "debug"}
TUNED = {"sm_80": 80, "sm_86": 80, "sm_89": 89}
ORDINARY = {"sm_80": 80, "sm_86": 86, "sm_89": 89}


def commands(directory):
    entries = json.loads((directory / "compile_commands.json").read_text())
    return front_ends(json.dumps([entry for entry in entries if entry["file"].endswith("k.cu")]))


def test_setuptools(tmp_path):
    extension = "Extension('ext', ['module.cpp', 'k.cu'], include_dirs=['inc'], define_macros=[('ADA_PATH', ADA)])"
    files = {"k.cu": SOURCE, "inc/config.h": "#define LIMIT 890\n"}
    preamble = "import os; ADA = os.environ.get('ADA', '1')"
    project = SetuptoolsProject(tmp_path / "p", f"ext_modules=[{extension}]", files, SETTINGS, preamble=preamble)
    archbuild("tune", "--write", cwd=project.root, env=project.env)
    assert not list(project.root.rglob("*.o"))
    # `check` takes the options that `tune` has asked for, and the PTX that it has made.
    log = archbuild("check", "-v", cwd=project.root, env=project.env).stderr
    assert [command for command in compiles_in(log) if " -cubin " in command]
    assert not [command for command in compiles_in(log) if " -ptx " in command]

    run(sys.executable, "setup.py", "sdist", cwd=project.root, env=project.env)
    run("tar", "-xf", next(project.root.glob("dist/*.tar.gz")), "--one-top-level=unpacked", cwd=tmp_path)
    (project.root,) = (tmp_path / "unpacked").iterdir()
    output = project.build(env={"ARCHBUILD_STRICT": 1, **DEBUG})
    assert ("shared: sm_86 from compute_80" in output, front_ends_used(output)) == (True, TUNED)
    assert commands(project.root / "build") == ORDINARY
    assert binaries.images(project.library()) == set(TUNED)

    output = project.build(env={"ADA": 0, "ARCHBUILD_STRICT": 1, **DEBUG})
    assert ("-DADA_PATH=0 is new" in output, front_ends_used(output)) == (True, ORDINARY)


def test_options_that_a_project_adds_late_count_too(tmp_path):
    preamble = """
import os
from setuptools.command.build_ext import build_ext
class Late(build_ext):
    def build_extension(self, ext):
        ext.define_macros.append(("ADA_PATH", os.environ.get("ADA", "1")))
        super().build_extension(ext)
"""
    arguments = "ext_modules=[Extension('a', ['a.cu']), Extension('b', ['k.cu'])], cmdclass={'build_ext': Late}"
    files = {"a.cu": kernel("a"), "k.cu": SOURCE, "config.h": "#define LIMIT 860\n"}
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "8.0;8.6"}, preamble=preamble)
    archbuild("tune", "k.cu", "--write", cwd=tmp_path, env=project.env | {"ADA": 0})
    for value, front_end in ((0, 80), (1, 86)):
        assert front_ends_used(project.build(env={"ADA": value, **DEBUG}))["sm_86"] == front_end


def test_torch_with_its_own_options(tmp_path):
    source = "#ifndef __CUDA_NO_HALF_OPERATORS__\n#error not torch's options\n#endif\n#include <c10/macros/Export.h>\n"
    preamble = "from torch.utils.cpp_extension import CUDAExtension\nfrom archbuild.hooks.torch import BuildExtension"
    arguments = "ext_modules=[CUDAExtension('ext', ['k.cu'])], cmdclass={'build_ext': BuildExtension}"
    environ = {"PYTHONPATH": toolchains.torch(), "CUDA_HOME": toolchains.cuda_home("13.0")}
    files = {"k.cu": source + kernel("k")}
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "8.0;8.6"}, preamble=preamble, env=environ)
    archbuild("tune", "--write", cwd=tmp_path, env=environ)
    (record,) = json.loads((tmp_path / "archbuild-tuning.json").read_text())["sources"]["k.cu"]
    assert list(record["basis"]["project-files"]) == ["k.cu"]
    assert front_ends_used(project.build(env=DEBUG)) == {"sm_80": 80, "sm_86": 80}
    assert binaries.images(project.library()) == {"sm_80", "sm_86"}


def test_cmake_with_a_generated_header_and_an_imported_targets_options(tmp_path):
    lists = """
        configure_file(config.h.in made/config.h)
        add_library(vendor INTERFACE IMPORTED)
        set(ADA 1 CACHE STRING "")
        set_property(TARGET vendor PROPERTY INTERFACE_COMPILE_DEFINITIONS ADA_PATH=${ADA})
        add_library(k SHARED k.cu)
        target_link_libraries(k PRIVATE vendor)
        target_include_directories(k PRIVATE inc "${CMAKE_BINARY_DIR}/made")
        archbuild_apply(k)
    """
    files = {"k.cu": SOURCE, "config.h.in": '#include "limit.h"\n', "inc/limit.h": "#define LIMIT 890\n"}
    project = CMakeProject(tmp_path / "p", lists, files, SETTINGS)
    project.configure()
    archbuild("tune", "--write", cwd=project.root, env=project.env)
    project.env |= DEBUG
    assert front_ends_used(project.build(install=False)) == TUNED
    assert commands(project.out) == ORDINARY
    assert binaries.images(project.library("k")) == set(TUNED)

    write(project.root, {"config.h.in": "#define LIMIT 860\n"})
    output = project.build(install=False)
    assert ("note[tuning-stale]" in output, front_ends_used(output)) == (True, ORDINARY)

    write(project.root, {"config.h.in": files["config.h.in"]})
    project.configure("-DADA=0")
    output = project.build(install=False)
    assert ("-DADA_PATH=0 is new" in output, front_ends_used(output)) == (True, ORDINARY)


@pytest.mark.parametrize(
    ("cache", "says"),
    [
        ("ccache", "shared: sm_86 from compute_80"),
        pytest.param("sccache", "since sccache cannot compile", marks=pytest.mark.slow),
    ],
)
def test_scikit_build_core_behind_a_compile_cache(tmp_path, cache, says):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(demo LANGUAGES CUDA)\nfind_package(archbuild REQUIRED)\n"
    lists += "add_library(k MODULE k.cu)\narchbuild_apply(k)\ninstall(TARGETS k DESTINATION .)\n"
    table = '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"\n'
    table += '[project]\nname = "demo"\nversion = "1"\n[tool.archbuild]\ntargets = "8.0;8.6"\n'
    write(tmp_path, {"CMakeLists.txt": lists, "pyproject.toml": table, "k.cu": kernel("k")})
    with started_cache(cache) as launcher:
        environ = launcher.env | {"CUDACXX": toolchains.linkable_nvcc("13.0"), "ARCHBUILD_LAUNCHER": launcher.program}
        archbuild("tune", "--write", cwd=tmp_path, env=environ)
        for threads in (2, 3):
            environ["NVCC_THREADS"] = threads
            build = (sys.executable, "-c", "import scikit_build_core.build as b; b.build_wheel('dist')")
            # After a hit, nothing says how the object was once made.
            assert says in run(*build, cwd=tmp_path, env=environ).output or (cache, threads) == ("ccache", 3)
            hits, misses = launcher.hits_and_misses()
    assert hits >= 1
    assert misses == 0
    assert binaries.images(library_in(next(tmp_path.glob("dist/*.whl")), tmp_path / "out")) == {"sm_80", "sm_86"}


def test_a_build_that_cannot_be_asked_is_an_error(tmp_path):
    project = SetuptoolsProject(
        tmp_path, "", {"k.cu": kernel("k")}, SETTINGS, preamble="raise SystemExit('no torch here')"
    )
    said = archbuild("tune", cwd=tmp_path, env=project.env, ok=False).stderr
    assert "no torch here" in said
    assert "--compile-commands" in said


def test_a_setup_script_that_compiles_nothing_leaves_the_options_to_the_user(tmp_path):
    project = SetuptoolsProject(tmp_path, "", {"k.cu": SOURCE, "config.h": ""}, {"targets": "8.0;8.6"})
    result = archbuild("tune", "-DADA_PATH=1", "-DLIMIT=860", cwd=tmp_path, env=project.env)
    assert "has no hook of archbuild's" in result.stderr
    assert "PTX differs for every architecture" in result.stdout


@pytest.mark.gpu
def test_a_tuned_kernel_runs(tmp_path, gpu_environment):
    main = "int main() { int *p; cudaMallocManaged(&p, 4); *p = 0; launch_k(p); cudaDeviceSynchronize(); return !*p; }"
    lists = "add_executable(main k.cu)\narchbuild_apply(main)\n"
    project = CMakeProject(
        tmp_path / "p", lists, {"k.cu": kernel("k") + main}, {"targets": "7.5;8.0;8.6;8.9;9.0;10.0;12.0"}
    )
    archbuild("tune", "--write", cwd=project.root, env=project.env)
    project.configure()
    assert "shared:" in project.build()
    run(project.out / "main", env=gpu_environment)
