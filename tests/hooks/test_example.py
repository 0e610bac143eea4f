"""The example, through real installers and toolkits, and then through cuobjdump."""

import shutil
import sys

import pytest
from support import binaries, toolchains
from support.installs import Environment, installed_manifest, without_system_toolkit
from support.projects import REPOSITORY, copy_example, on_posix_alone, run

KERNELS = ("axpy", "fp8_rowwise_gemm", "hopper_fp16_gemm")
RELEASE_LIST = "7.5;8.0;8.6;9.0;10.0;12.0"


@pytest.fixture
def example(tmp_path):
    return copy_example("ext_project", tmp_path / "example")


def test_pip_builds_it_with_a_fetched_toolkit_on_a_machine_that_has_none(example, environment):
    venv = environment("pip", "numpy", "pytest")
    result = venv.install("-v", ".", installer="pip", cwd=example, prefix=without_system_toolkit())
    assert "archbuild: CUDA 13.0" in result.output

    extension = venv.extension("ext_project")
    assert binaries.images_by_kernel(extension, *KERNELS) == {
        "axpy": {"sm_80", "sm_86", "sm_90"},
        "fp8_rowwise_gemm": {"sm_89", "sm_90a"},
        "hopper_fp16_gemm": {"sm_90a"},
    }
    assert "QMMA" in binaries.sass(extension, "sm_89")
    assert "QGMMA" in binaries.sass(extension, "sm_90a")
    assert "HGMMA" in binaries.sass(extension, "sm_90a")
    venv.evaluate("import archbuild", ok=False)
    manifest = installed_manifest(extension)
    assert manifest["targets"]["from"] == "pyproject.toml"
    assert [fatbin["kernels"] for fatbin in manifest["binaries"][f"ext_project/{extension.name}"]] == [
        ["axpy"],
        ["hopper_fp16_gemm"],
        ["fp8_rowwise_gemm"],
    ]
    run(venv.python, "-m", "pytest", "-q", "tests/test_dispatch.py", cwd=example)


@pytest.mark.parametrize(
    ("release", "origin", "blackwell"),
    [
        pytest.param("12.8", "wheel", {"sm_100a", "sm_120a"}, marks=pytest.mark.slow),
        pytest.param("12.9", "sdist", {"sm_100f", "sm_120f"}, marks=pytest.mark.slow),
        ("newest", "git", {"sm_100f", "sm_120f"}),
    ],
)
def test_each_toolkit_and_each_way_to_get_archbuild(example, tmp_path, distributions, release, origin, blackwell):
    url = distributions.get(origin) or git_url(tmp_path / "clone")
    venv = Environment(tmp_path / "venv", url, "numpy")
    settings = ("-C", f"archbuild.targets={RELEASE_LIST}", "-C", "archbuild.strict=1", "-C", "cmake.build-type=Release")
    venv.install(
        ".", *settings, cwd=example, env={"CUDA_HOME": toolchains.cuda_home(release)}, prefix=without_system_toolkit()
    )

    extension = venv.extension("ext_project")
    assert binaries.images_by_kernel(extension, *KERNELS) == {
        "axpy": {"sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"},
        "fp8_rowwise_gemm": {"sm_89", "sm_90a", *blackwell},
        "hopper_fp16_gemm": {"sm_90a"},
    }
    served = venv.evaluate("import ext_project; print(*ext_project.kernels_for('12.1'))").stdout.split()
    assert served == (["axpy"] if release == "12.8" else ["axpy", "fp8_rowwise_gemm"])


@pytest.mark.slow
@on_posix_alone
def test_the_demo_on_a_machine_without_cuda(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    shown = run(*without_system_toolkit(), tmp_path / "bin/python", REPOSITORY / "examples/demo.py").stdout
    assert "CUDA 13.0  from archbuild's data" in shown
    assert "csrc/rowwise.cu   sm_89 sm_90a" in shown


def git_url(directory):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    for name in ("src", "cmake"):
        shutil.copytree(REPOSITORY / name, directory / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, directory)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m."],
    ):
        run(toolchains.program("git"), *command, cwd=directory)
    return f"git+{directory.as_uri()}"


@pytest.mark.gpu
def test_kernels_against_numpy(example, environment, gpu_environment):
    venv = environment("numpy", "pytest")
    venv.install(".", cwd=example, env=gpu_environment | {"ARCHBUILD_TARGETS": "native"})
    assert (
        " passed"
        in run(venv.python, "-m", "pytest", "-q", "tests/test_kernels.py", cwd=example, env=gpu_environment).stdout
    )
