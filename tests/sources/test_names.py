"""Names of files and groups that C cannot tell apart, and names that a terminal would obey."""

import re

import pytest
from support import toolchains
from support.extensions import SetuptoolsProject
from support.plans import codes, plan_files, pyproject
from support.projects import archbuild, kernel, on_posix_alone, run, write

from archbuild import ArchbuildError

HOSTILE = "a\x1b[2J\x07\x9b\u202e.cu"


@pytest.mark.parametrize("names", [("gemm/fp8.cu", "gemm_fp8.cu"), ("\u4e00.cu", "\u4e8c.cu"), ("a-b.cu", "a_b.cu")])
def test_files_whose_macros_would_collide(tmp_path, names):
    plan = plan_files(tmp_path, dict(zip(names, ["// needs: wgmma", "// needs: tcgen05"], strict=True)), targets="9.0")
    assert plan.ok
    assert "name-collision" in codes(plan, "note")
    archbuild("plan", "--toolkit", "cuda-13.0", "--header", "k.h", cwd=tmp_path)
    functions = re.findall(r"archbuild_\w+_runs_on(?=\(int)", (tmp_path / "k.h").read_text())
    calls = "".join(f'printf("%d", {name}(9, 0));' for name in functions)
    write(tmp_path, {"main.c": f'#include <stdio.h>\n#include "k.h"\nint main(void) {{ {calls} }}'})
    run("cc", "main.c", "-o", "main", cwd=tmp_path)
    assert (sorted(run(tmp_path / "main").stdout), len(plan.defines)) == (["0", "1"], 1)


def test_code_that_tests_the_shared_macro_is_refused(tmp_path):
    files = {"a/b.cu": "// needs: tma", "a_b.cu": "// needs: tma", "c.cu": "#if ARCHBUILD_HAVE_A_B\n#endif"}
    with pytest.raises(ArchbuildError, match=r"c\.cu tests ARCHBUILD_HAVE_A_B"):
        plan_files(tmp_path, files, targets="9.0")


def test_a_group_of_the_table_keeps_its_macro(tmp_path):
    files = {"k.cu": "// needs: tcgen05", "other.cu": ""}
    plan = plan_files(tmp_path, files, targets="9.0", kernels={"k": {"sources": "other.cu"}})
    assert plan.defines == ("ARCHBUILD_HAVE_K",)


def unprintable(text):
    return [char for char in text if not char.isprintable() and char != "\n"]


@on_posix_alone
@pytest.mark.parametrize("command", ["plan", "plan --format markdown", "plan -v", "doctor", "check", "init"])
def test_no_command_shows_a_control_character(tmp_path, command):
    files = {HOSTILE: "// needs wgmma\n__global__ void k(int *x) { *x = __reduce_add_sync(~0u, *x); }"}
    write(tmp_path, {"pyproject.toml": pyproject({"targets": "T4;A100"}), "b\n::error::x.cu": "// needs: tma", **files})
    files = [HOSTILE] if command in ("check", "init") else []
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    output = archbuild(*command.split(), *files, cwd=tmp_path, env=environ, ok=None).output
    assert "[2J" in output.replace("\\", "")
    assert (unprintable(output), "\n::error" in output) == ([], False)


@on_posix_alone
@pytest.mark.parametrize("source", [kernel("k", "needs wgmma"), "not C++"], ids=["built", "failed"])
def test_no_build_shows_a_control_character(tmp_path, source):
    arguments = f"ext_modules=[Extension('ext', [{HOSTILE!a}])]"
    output = SetuptoolsProject(tmp_path, arguments, {HOSTILE: source}, {"targets": "8.0"}).build(ok=None)
    assert "[2J" in output
    assert unprintable(output) == []
