"""Follows the loop of docs/daily.md: install, change one kernel, and install again."""

import os
import re
import shlex
import sys

import pytest
from support import binaries, toolchains
from support.extensions import SetuptoolsProject, compiled
from support.projects import REPOSITORY, copy_example, kernel, run, write

PAGE = (REPOSITORY / "docs/daily.md").read_text("utf-8")
COMMANDS = dict(re.findall(r"(?m)^\| (setuptools|scikit-build-core).*? \| `pip (.*?)` \| The same again", PAGE))


def dates_of_objects(project):
    return {path.name: path.stat().st_mtime_ns for path in project.glob("build/**/*.cu.o")}


@pytest.mark.parametrize(
    ("backend", "example", "edited"),
    [
        ("setuptools", "setuptools_project", "scale.cu"),
        pytest.param("scikit-build-core", "ext_project", "axpy.cu", marks=pytest.mark.slow),
    ],
)
def test_only_the_changed_file_is_compiled_again(tmp_path, environment, distributions, backend, example, edited):
    venv = environment("pip", "ninja", backend, f"archbuild @ {distributions['wheel']}")
    project = copy_example(example, tmp_path / "example")
    environ = venv.env | {"CUDA_HOME": toolchains.cuda_home("13.0"), "ARCHBUILD_TARGETS": "H100"}
    environ["PATH"] = f"{venv.directory / 'bin'}{os.pathsep}{os.environ['PATH']}"
    del environ[re.search(r"`unset (\w+)`", PAGE)[1]]
    command = (*venv.installer("pip"), *shlex.split(COMMANDS[backend]), "--no-deps")

    run(*command, cwd=project, env=environ)
    before = dates_of_objects(project)
    source = project / "csrc" / edited
    write(source.parent, {edited: source.read_bytes() + b"__global__ void added(int *out) { *out = 1; }\n"})
    run(*command, cwd=project, env=environ)

    after = dates_of_objects(project)
    assert len(after) > 1
    assert [name for name in after if after[name] != before[name]] == [f"{edited}.o"]
    (library,) = [*project.glob(f"**/{example}/_C*.so"), *venv.directory.glob(f"lib/*/site-packages/{example}/_C*.so")]
    assert binaries.images_by_kernel(library, "added") == {"added": {"sm_90"}}


def test_build_ext_reuses_an_editable_install_and_clang_tools_see_the_macros(tmp_path):
    seen = "#ifdef ARCHBUILD_HAVE_F\n#warning the macro is seen\n#endif\n"
    files = {"a.cu": seen + kernel("a"), "f.cu": kernel("f", "needs: cp_async")}
    project = SetuptoolsProject(tmp_path, "ext_modules=[Extension('ext', ['a.cu', 'f.cu'])]", files, {"targets": "8.6"})
    editable = "import setuptools.build_meta as backend; backend.build_editable('.')"
    assert compiled(run(sys.executable, "-c", editable, cwd=tmp_path, env=project.env).output)
    assert compiled(project.build()) == []
    without_toolkit = [f"--extra-arg={each}" for each in ("--cuda-host-only", "-nocudainc", "-nocudalib")]
    said = run(toolchains.program("clang-check-22"), "-p", "build", "a.cu", *without_toolkit, cwd=tmp_path, ok=None)
    assert "warning: the macro is seen" in said.output


def test_clangd_takes_a_torch_extension_with_the_settings_shown(tmp_path, with_torch):
    files = {".clangd": re.search(r"(?s)```yaml\n(.*?)```", PAGE)[1], "k.cu": f"consteval void f() {{}}\n{kernel('k')}"}
    preamble = "from torch.utils.cpp_extension import BuildExtension, CUDAExtension"
    arguments = "ext_modules=[CUDAExtension('ext', ['k.cu'])], cmdclass={'build_ext': BuildExtension}"
    SetuptoolsProject(tmp_path, arguments, files, {"targets": "8.0"}, preamble=preamble, env=with_torch).build()
    environ = {"PATH": f"{with_torch['CUDA_HOME'] / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    said = run(toolchains.program("clangd-22"), "--check=k.cu", cwd=tmp_path, env=environ).output
    assert "All checks completed, 0 errors" in said
