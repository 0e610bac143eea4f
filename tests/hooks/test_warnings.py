"""What a person sees who types `pip install .` with a toolkit that is too old: the warning."""

import pytest
from support import binaries, toolchains
from support.installs import OLD_PIP, installed_manifest
from support.projects import copy_example, run

HEADLINE = "warning[jit-fallback]: CUDA 12.4 cannot emit SASS for 12.0"


@pytest.fixture
def old_toolkit():
    return {"CUDA_HOME": toolchains.cuda_home("12.4"), "ARCHBUILD_TARGETS": "8.0;12.0"}


def example(tmp_path, backend):
    directory = copy_example("ext_project", tmp_path / "example")
    if backend == "stock":
        text = (directory / "pyproject.toml").read_text()
        (directory / "pyproject.toml").write_text(
            text.replace("archbuild.hooks.scikit_build", "scikit_build_core.build")
        )
    return directory


@pytest.mark.parametrize(
    ("installer", "backend", "options"),
    [
        pytest.param(OLD_PIP, "wrapper", [], marks=pytest.mark.slow),
        pytest.param("pip", "wrapper", [], marks=pytest.mark.slow),
        ("pip", "stock", []),
        ("pip", "wrapper", ["-v"]),
        pytest.param("uv", "wrapper", [], marks=pytest.mark.slow),
        pytest.param("uv", "stock", [], marks=pytest.mark.slow),
    ],
)
def test_the_warning_reaches_the_terminal(tmp_path, environment, old_toolkit, installer, backend, options):
    venv = environment("numpy", *([] if installer == "uv" else [installer]))
    status, screen = venv.install_on_terminal(
        *options, ".", installer=installer, cwd=example(tmp_path, backend), env=old_toolkit
    )
    assert status == 0, screen
    # An installer that shows the build's output shows it a second time.
    assert screen.count(HEADLINE) == (2 if "-v" in options else 1), screen
    assert "SASS for 12.0 needs CUDA 12.8 or later" in screen
    assert binaries.images_by_kernel(venv.extension("ext_project"), "axpy") == {"axpy": {"sm_80", "compute_90"}}
    assert installed_manifest(venv.extension("ext_project"))["diagnostics"][0]["code"] == "jit-fallback"


@pytest.mark.slow
def test_the_newest_pip_shows_it_without_a_terminal_but_not_from_an_sdist(tmp_path, environment, old_toolkit):
    venv, directory = environment("numpy", "pip"), example(tmp_path, "wrapper")
    assert venv.install(".", installer="pip", cwd=directory, env=old_toolkit).output.count(HEADLINE) == 1

    run(venv.uv, "build", "--sdist", cwd=directory, env=venv.env)
    arguments = ("--force-reinstall", "--no-deps", "--no-cache-dir", next(directory.glob("dist/*.tar.gz")))
    status, screen = venv.install_on_terminal(*arguments, installer="pip", cwd=tmp_path, env=old_toolkit)
    assert (status, screen.count(HEADLINE)) == (0, 1), screen


@pytest.mark.slow
def test_the_terminal_can_be_left_alone(tmp_path, environment, old_toolkit):
    environ = old_toolkit | {"ARCHBUILD_TTY": "0"}
    status, screen = environment("numpy").install_on_terminal(
        ".", installer="uv", cwd=example(tmp_path, "stock"), env=environ
    )
    assert (status, screen.count(HEADLINE)) == (0, 0)


@pytest.mark.parametrize(
    ("installer", "backend"), [pytest.param(OLD_PIP, "stock", marks=pytest.mark.slow), ("uv", "wrapper")]
)
def test_strict_mode_stops_before_any_source_is_compiled(tmp_path, environment, old_toolkit, installer, backend):
    venv, directory = environment("numpy", *([] if installer == "uv" else [installer])), example(tmp_path, backend)
    environ = old_toolkit | {"ARCHBUILD_STRICT": "1", "SKBUILD_BUILD_DIR": tmp_path / "out"}
    status, screen = venv.install_on_terminal(".", installer=installer, cwd=directory, env=environ)
    assert status != 0
    assert screen.count(HEADLINE) == 1, screen
    assert "Strict mode makes warnings fatal" in screen
    assert (tmp_path / "out/CMakeCache.txt").exists()
    assert not list(tmp_path.glob("out/**/csrc/*.o"))
