"""The setuptools example, through real installers."""

import tarfile
from urllib.parse import unquote, urlparse

import pytest
from support import binaries, toolchains
from support.installs import OLD_PIP, installed_manifest, without_system_toolkit
from support.projects import copy_example, run
from support.terminal import run_on_terminal

KERNELS = {"scale": {"sm_80", "sm_86", "sm_90"}, "round_to_fp8": {"sm_89", "sm_90"}}
ASK_ABOUT_FP8 = "import setuptools_project as p; print(*map(p.can_round_to_fp8, ['8.6', '8.9', '9.0']))"


@pytest.fixture
def example(tmp_path):
    return copy_example("setuptools_project", tmp_path / "example")


def use_the_wrapper(example):
    text = (example / "pyproject.toml").read_text().replace("setuptools.build_meta", "archbuild.hooks.setuptools")
    (example / "pyproject.toml").write_text(text + 'fetch-toolkit = "13.0.*"\n')


def test_a_wheel_from_the_sdist(example, environment):
    venv, toolkit = environment(), {"CUDA_HOME": toolchains.cuda_home("13.0"), "ARCHBUILD_STRICT": "1"}
    run(venv.uv, "build", cwd=example, env=venv.env | toolkit)
    with tarfile.open(next(example.glob("dist/*.tar.gz"))) as sdist:
        assert any(name.endswith("csrc/kernels.h") for name in sdist.getnames())
    venv.install(next(example.glob("dist/*.whl")))
    assert binaries.images_by_kernel(venv.extension("setuptools_project"), *KERNELS) == KERNELS
    assert "serves no GPU" in venv.evaluate("import setuptools_project as p; p.round_to_fp8(1)", ok=False).stderr
    assert venv.evaluate(ASK_ABOUT_FP8).stdout == "False True True\n"


def test_an_editable_install_with_the_wrapper_and_a_fetched_toolkit(example, environment):
    use_the_wrapper(example)
    venv = environment()
    venv.install("-e", ".", "-C", "archbuild.targets=H100", cwd=example, prefix=without_system_toolkit())
    library = venv.evaluate("from setuptools_project import _C; print(_C.__file__)").stdout.strip()
    assert library.startswith(str(example))
    assert binaries.images(library) == {"sm_90"}
    assert venv.evaluate(ASK_ABOUT_FP8).stdout == "False False True\n"
    assert installed_manifest(None, next(venv.directory.glob("lib/*/site-packages")))["targets"]["list"] == ["9.0"]


def test_the_stock_backend_does_not_ignore_a_list_in_silence(example, environment):
    result = environment().install(".", "-C", "archbuild.targets=H100", cwd=example, ok=False)
    assert "-C archbuild.targets has no effect" in result.output


@pytest.mark.parametrize(
    "installer", [pytest.param(OLD_PIP, marks=pytest.mark.slow), "pip", pytest.param("uv", marks=pytest.mark.slow)]
)
def test_a_warning_reaches_the_terminal_once(example, environment, installer):
    venv = environment(*([] if installer == "uv" else [installer]))
    environ = {"CUDA_HOME": toolchains.cuda_home("12.4"), "ARCHBUILD_TARGETS": "12.0"}
    status, screen = venv.install_on_terminal(".", installer=installer, cwd=example, env=environ)
    assert (status, screen.count("warning[jit-fallback]")) == (0, 1), screen


@pytest.mark.gpu
def test_the_kernels(example, environment, gpu_environment):
    venv = environment()
    venv.install(".", cwd=example, env=gpu_environment | {"ARCHBUILD_TARGETS": "native"})
    assert venv.evaluate("import setuptools_project as p; print(p.scale(2, 3))", env=gpu_environment).stdout == "6.0\n"


def test_an_option_for_the_program_of_uv_run_does_not_hide_the_warning(example, environment, distributions):
    venv = environment()
    source = f'[tool.uv.sources]\narchbuild = {{ path = "{unquote(urlparse(distributions["wheel"]).path)}" }}\n'
    (example / "pyproject.toml").write_text((example / "pyproject.toml").read_text() + source)
    environ = venv.env | {"CUDA_HOME": toolchains.cuda_home("12.4"), "ARCHBUILD_TARGETS": "12.0"}
    status, screen = run_on_terminal(venv.uv, "run", "--active", "true", "-v", cwd=example, env=environ)
    assert (status, screen.count("warning[jit-fallback]")) == (0, 1), screen
