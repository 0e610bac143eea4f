"""Follows docs/first-project.md to the letter, on a machine that has no CUDA."""

import os
import re
import shlex

from support import binaries, toolchains
from support.extensions import library_in
from support.installs import without_system_toolkit
from support.projects import REPOSITORY, UTF8_OUTPUT, archbuild, run, write

from archbuild import __version__

PAGE = (REPOSITORY / "docs/first-project.md").read_text("utf-8").replace("/path/to/archbuild", REPOSITORY.as_posix())
FILES = dict(re.findall(r"(?s)as `([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE))


def test_from_an_empty_directory_to_a_verified_wheel(tmp_path, environment):
    project = write(tmp_path / "first", FILES)
    venv = environment("pip").directory
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE))
    environ = {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    run(*without_system_toolkit(), "sh", "-ec", commands, cwd=project, env=environ)

    (wheel,) = project.glob("dist/*.whl")
    found = binaries.images_by_kernel(library_in(wheel, tmp_path / "unpacked"), "scale", "to_fp8")
    assert found == {"scale": {"sm_80", "sm_86", "sm_90"}, "to_fp8": {"sm_89", "sm_90"}}
    archbuild("verify", wheel, "--require", "T4", ok=False)


def test_the_plan_is_as_shown(tmp_path):
    command, shown = re.search(r"(?s)```console\n\$ archbuild (.*?)\n(.*?)```", PAGE).groups()
    assert archbuild(*shlex.split(command), cwd=write(tmp_path, FILES), env=UTF8_OUTPUT).stdout.startswith(shown)


def test_the_form_that_binds_uv_run(tmp_path):
    (form,) = re.findall(
        r"(?s)```toml\n(\[tool.uv.sources\].*?)```", (REPOSITORY / "docs/building.md").read_text("utf-8")
    )
    (tmp_path / "archbuild").symlink_to(REPOSITORY)
    pinned = re.sub(r'"archbuild @ .*?"', f'"archbuild=={__version__}"', FILES["pyproject.toml"])
    project = write(tmp_path / "first", FILES | {"pyproject.toml": pinned + form})
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0"), "ARCHBUILD_TARGETS": "H100"}
    run(toolchains.program("uv"), "run", "python", "-c", "import first", cwd=project, env=environ)
