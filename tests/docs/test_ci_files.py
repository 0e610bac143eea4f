"""The schema, and the example's files for CI, against the tools that read them."""

import runpy
import shlex
import shutil
import sys

import pytest
from support import toolchains
from support.foreign import pack
from support.projects import REPOSITORY, archbuild, run, write

EXAMPLE = REPOSITORY / "examples/ext_project"


def test_validate_pyproject_finds_the_schema(tmp_path):
    validate = (sys.executable, "-m", "validate_pyproject")
    shown = (REPOSITORY / "docs/configuration.md").read_text("utf-8").split("```")[1].removeprefix("toml")
    write(tmp_path, {"good.toml": shown, "bad.toml": shown.replace("needs =", "need =")})
    run(*validate, tmp_path / "good.toml", *REPOSITORY.glob("examples/*/pyproject.toml"))
    assert "need" in run(*validate, tmp_path / "bad.toml", ok=False).output


def test_the_workflows(tmp_path):
    # actionlint checks a step against the action's inputs if it finds the action within a repository.
    write(tmp_path, {".git/HEAD": "", "third_party/archbuild/action.yml": (REPOSITORY / "action.yml").read_text()})
    shutil.copytree(EXAMPLE / ".github", tmp_path / ".github")
    run(
        toolchains.actionlint(),
        ".github/workflows/wheels.yml",
        REPOSITORY / ".github/workflows/release.yml",
        cwd=tmp_path,
    )


@pytest.mark.skipif(sys.version_info < (3, 11), reason="cibuildwheel needs Python 3.11")
def test_the_manuals_gate_for_cibuildwheel(tmp_path):
    from cibuildwheel.options import CommandLineArguments, Options

    recipe = (REPOSITORY / "docs/wheels.md").read_text("utf-8").partition("```toml")[2].partition("```")[0]
    write(tmp_path, {"pyproject.toml": recipe})
    arguments = CommandLineArguments.defaults()
    arguments.package_dir = tmp_path
    (command,) = Options("linux", arguments, {}).build_options("cp312-manylinux_x86_64").audit_command
    result = archbuild(*shlex.split(command.format(wheel=pack(tmp_path).as_posix()))[1:], ok=False)
    assert "Nothing in it runs on A100 (8.0), RTX 4090 (8.9) and H100 (9.0)" in result.stdout


@pytest.mark.skipif(sys.version_info < (3, 11), reason="cibuildwheel needs Python 3.11")
def test_cibuildwheels_options():
    from cibuildwheel.options import CommandLineArguments, Options

    arguments = CommandLineArguments.defaults()
    arguments.package_dir = EXAMPLE
    options = Options("linux", arguments, {"ARCHBUILD_PLATFORM": "hip"}).build_options("cp312-manylinux_x86_64")
    environment = options.environment.as_dictionary({})
    assert (environment["ARCHBUILD_STRICT"], environment["ARCHBUILD_PLATFORM"]) == ("1", "hip")
    assert options.build_selector("cp312-manylinux_x86_64")
    assert not options.build_selector("cp312-musllinux_x86_64")


@pytest.mark.skipif(sys.platform == "win32", reason="import-linter has parts in Rust, which wine 8 cannot load")
def test_the_lint_for_option_spelling_can_fail():
    spellings_in = runpy.run_path(str(REPOSITORY / "lint/option_spelling.py"))["spellings_in"]
    source = 'words = ["-ccbin", f"--offload-arch={name}", "-fPIC", "--json", "Pass -ccbin to it."]'
    assert {found.option for found in spellings_in("module", source)} == {"-ccbin", "--offload-arch", "-fPIC"}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="cibuildwheel needs Python 3.11")
def test_the_manuals_cache_for_cibuildwheel(tmp_path):
    from cibuildwheel.options import CommandLineArguments, Options

    page = (REPOSITORY / "docs/building.md").read_text("utf-8").partition("### One compile for all Pythons")[2]
    write(tmp_path, {"pyproject.toml": page.partition("```toml")[2].partition("```")[0]})
    arguments = CommandLineArguments.defaults()
    arguments.package_dir = tmp_path
    options = Options("linux", arguments, {}).build_options("cp312-manylinux_x86_64")
    assert options.environment.as_dictionary({})["ARCHBUILD_LAUNCHER"] in options.before_all
