"""`if-empty = "drop-extension"`, a group's `allow` in a build, and where setuptools puts the `python-module`."""

import json
import sys
import tarfile
import zipfile

import pytest
from support.extensions import SetuptoolsProject, compiled
from support.projects import archbuild, guarded_kernel, kernel, run, write

EXTENSIONS = """packages=['pkg'], package_dir={'': 'src'}, ext_modules=[
    Extension('pkg.hopper', ['hopper.cu', 'helper.cu', 'module.cpp']), Extension('pkg.plain', ['plain.cu'])]"""
FILES = {"src/pkg/__init__.py": "", **{f"{name}.cu": kernel(name) for name in ("hopper", "helper", "plain")}}
SETTINGS = {
    "targets": "A100",
    "strict": True,
    "python-module": "pkg._kernels",
    "kernels": {
        "hopper": {"sources": "hopper.cu", "needs": "wgmma", "if-empty": "drop-extension"},
        "helper": {"sources": "helper.cu"},
    },
}
WITH_HOPPER = {"ARCHBUILD_TARGETS": "A100;H100"}
ASK = "import pkg._kernels as k; print(k.runs_on('hopper', '9.0'), k.runs_on('helper', '8.0'))"


@pytest.fixture
def project(tmp_path):
    return SetuptoolsProject(tmp_path / "p", EXTENSIONS, FILES, SETTINGS)


def ask(directory):
    return run(sys.executable, "-S", "-B", "-c", ASK, cwd=directory).stdout.split()


def test_in_place_an_extension_comes_and_goes_with_the_list(project):
    output = project.build(env=WITH_HOPPER)
    assert "[4/4]" in output, "all files are compiled in one pool"
    assert ask(project.root / "src") == ["True", "True"]

    output = project.build()
    assert "leaving out the extension pkg.hopper, since the group 'hopper' is not built" in output
    assert compiled(output) == ["plain.cu"]
    assert [path.name.split(".")[0] for path in project.root.glob("src/pkg/*.so")] == ["plain"]
    # Its other file is not built either, and nothing may say that it is.
    assert ask(project.root / "src") == ["False", "False"]

    write(project.root, {"hopper.cu": "syntax error"})
    assert "hopper.cu" in project.build(env=WITH_HOPPER, ok=False)


def test_a_wheel_without_it_is_sound_and_does_not_pass_for_that_gpu(project, tmp_path):
    project.build(env=WITH_HOPPER)
    wheel = project.wheel()
    archbuild("verify", wheel, "--require", "A100")
    archbuild("verify", wheel, "--require", "H100", ok=False)
    with zipfile.ZipFile(wheel) as archive:
        assert sum(name.endswith(".so") for name in archive.namelist()) == 1
        archive.extractall(tmp_path / "unpacked")
    assert ask(tmp_path / "unpacked") == ["False", "False"], "the module of the build in place has been shipped"


def test_a_strict_editable_install_has_the_module(project):
    code = "from setuptools import build_meta; build_meta.build_editable('dist', {'editable_mode': 'strict'})"
    run(sys.executable, "-c", code, cwd=project.root, env=project.env)
    assert ask(next(project.root.glob("build/__editable__*"))) == ["False", "False"]


def test_a_module_of_that_name_stops_the_build_before_it_compiles(project):
    write(project.root, {"src/pkg/_kernels.py": "mine = 1\n"})
    output = project.build(ok=False)
    assert ("would replace src/pkg/_kernels.py" in output, compiled(output)) == (True, [])


def test_the_sdist_has_the_files_of_every_override_and_needs_no_compiler(tmp_path):
    settings = {"overrides": [{"if": {"toolkit": "hip"}, "kernels": {"amd": {"sources": "amd/*.hip"}}}]}
    files = {"k.cu": "", "amd/gemm.hip": ""}
    project = SetuptoolsProject(tmp_path, "ext_modules=[Extension('ext', ['k.cu'])]", files, settings, env={})
    run(sys.executable, "setup.py", "sdist", cwd=project.root, env={"CUDACXX": "/nowhere", "HIPCXX": "/nowhere"})
    with tarfile.open(next(tmp_path.glob("dist/*.tar.gz"))) as sdist:
        assert any(name.endswith("amd/gemm.hip") for name in sdist.getnames())


def test_a_group_allows_a_finding_for_its_own_files_in_the_build_and_in_verify(tmp_path):
    files = {f"{name}.cu": guarded_kernel(name, "__CUDA_ARCH__ >= 900") for name in ("known", "other")}
    settings = {"targets": "8.0;9.0", "kernels": {"known": {"sources": "known.cu", "allow": "hollow-kernel"}}}
    project = SetuptoolsProject(tmp_path, f"ext_modules=[Extension('ext', {list(files)})]", files, settings)
    wheel = project.wheel()
    (result,) = json.loads(archbuild("verify", wheel, "--require", "A100", "--json", ok=False).stdout)["wheels"]
    assert [failure.split()[0] for failure in result["failures"]] == ["other.cu"]
    output = project.build()
    assert "note[hollow-kernel]: known.cu" in output
    assert "warning[hollow-kernel]: other.cu" in output
