"""Work and memory grow no faster than the input. These count, and do not time."""

import os
import tracemalloc

import pytest
from support.plans import pyproject
from support.projects import archbuild as command
from support.projects import kernel, run, write

import archbuild


def test_the_tree_is_walked_once_for_all_patterns(tmp_path, monkeypatch):
    groups = {f"g{n}": {"sources": f"**/k{n}.cu"} for n in range(20)}
    files = {f"d{n}/k{n}.cu": "" for n in range(20)}
    write(tmp_path, {"pyproject.toml": pyproject({"targets": "8.0", "kernels": groups}), **files})
    listed = []
    real = os.scandir
    monkeypatch.setattr(os, "scandir", lambda directory: listed.append(directory) or real(directory))
    assert len(archbuild.plan(tmp_path, toolkit="cuda-13.0").defines) == 20
    assert len(listed) == len(set(listed)) == 21


@pytest.mark.parametrize(
    ("start", "piece", "end"),
    [("// ", "text ", ""), ('"', "\\x00", '"'), ("#define TABLE ", "0x1f,", ""), ("int a[] = {", "12,", "};")],
)
def test_one_huge_line_takes_a_few_times_its_size(tmp_path, start, piece, end):
    line = start + piece * 200_000 + end
    source = f'{line}\n// needs: fp8_mma\n#include "a.h"\n// __CUDA_ARCH_FEAT_SM100_ALL\n'
    write(tmp_path, {"k.cu": source.encode(), "a.h": "// needs: cp_async"})
    archbuild.plan(tmp_path, targets="8.0;8.9", toolkit="cuda-13.0")  # What is imported does not count.
    tracemalloc.start()
    plan = archbuild.plan(tmp_path, targets="8.0;8.9", toolkit="cuda-13.0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.sources["k.cu"].images == ("sm_89",)
    assert peak < 16 * len(line)


def test_flags_gives_a_header_for_more_macros_than_a_command_can_hold(tmp_path, empty_cache):
    files = {f"a_long_name_for_a_subdir/kernel_{n}.cu": kernel("k", "needs: cp_async") for n in range(2000)}
    write(tmp_path, {"pyproject.toml": pyproject({"targets": "8.0"}), **files})
    flags = command("flags", next(iter(files)), "--toolkit", "cuda-13.0", "--lines", cwd=tmp_path).stdout.splitlines()
    assert len(flags) == 2
    defined = run("cpp", "-dM", flags[1].removeprefix("--pre-include=")).stdout
    assert defined.count("#define ARCHBUILD_HAVE_") == 2000
