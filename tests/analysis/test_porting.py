"""`plan --against` and `init --against`."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import binaries, toolchains
from support.plans import pyproject
from support.projects import archbuild, kernel, run, write

from archbuild.analysis.porting import changes_between, declaration_for
from archbuild.compilers.architectures import GpuEntry
from archbuild.compilers.database import Entry
from archbuild.config.targets import parse_targets
from archbuild.hardware.facts import Release
from archbuild.model.project import Recipe
from archbuild.model.toolkit import Toolkit
from archbuild.planning.base import resolve_base
from archbuild.planning.selection import select, without_conflicts

TOOLKIT = Toolkit.from_data(Release(13, 0))
ATTENTION = {
    "instances/fwd_sm90.cu": "sm_90a",
    "instances/bwd_sm90.cu": "sm_90a",
    "instances/fwd_sm80.cu": "sm_80",
    "instances/bwd_sm80.cu": "sm_80",
    "combine.cu": "sm_80 sm_90a",
}


def record(root, images_by_file, directory=None):
    entries = [{"directory": str(root), "file": "host.cpp", "command": "g++ -c host.cpp"}]
    for name, images in images_by_file.items():
        options = [f"-gencode arch=compute_{image.partition('_')[2]},code={image}" for image in images.split()]
        command = f"ccache /cuda/bin/nvcc {' '.join(options)} -c {shlex.quote(name)}"
        entries.append({"directory": str(directory or root), "file": name, "command": command})
    write(root, {"old.json": json.dumps(entries), "setup.py": "", **dict.fromkeys(images_by_file, "")})


def images_of(*command):
    return set(map(str, GpuEntry.of(Entry(command, Path(), "k.cu")).images(list)))


def against(root, table=None, toolkit="cuda-13.0"):
    if table:
        write(root, {"pyproject.toml": pyproject(table)})
    result = archbuild("plan", "--against", "old.json", "--json", "--toolkit", toolkit, cwd=root, ok=None)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)["against"]["differences"]


@pytest.mark.parametrize(
    "options",
    [
        "-arch=sm_90a",
        "-arch compute_80",
        "--gpu-architecture=compute_80 --gpu-code=sm_86,compute_80",
        '--generate-code=arch=compute_80,code=[compute_80,sm_80] -gencode arch=compute_86,code=\\"sm_86,sm_89\\"',
        "-gencode=arch=compute_100f,code=sm_100 -arch=sm_75",
    ],
)
def test_the_images_are_those_that_nvcc_emits(tmp_path, options):
    write(tmp_path, {"k.cu": kernel("k")})
    run(toolchains.nvcc("13.0"), *shlex.split(options), "-fatbin", "k.cu", cwd=tmp_path)
    assert images_of("nvcc", *shlex.split(options)) == binaries.images(tmp_path / "k.fatbin")


def test_the_images_are_those_that_clang_emits(tmp_path):
    options = ["--offload-arch=gfx90a:xnack+,gfx1030", "--offload-arch=gfx942", "--no-offload-arch=gfx1030"]
    write(tmp_path, {"k.hip": "__attribute__((device)) int value = 1;"})
    run(toolchains.program("clang++-22"), *options, "-nogpuinc", "-nogpulib", "-c", "k.hip", cwd=tmp_path)
    emitted = {name for name, _ in binaries.amd_code(tmp_path / "k.o", disassemble=False)}
    assert images_of("clang++", *options) == emitted


def test_init_starts_from_the_old_build_of_another_checkout(tmp_path):
    record(tmp_path, ATTENTION, directory="/elsewhere/old")
    archbuild("init", "--against", "old.json", "--toolkit", "cuda-13.0", "--write", cwd=tmp_path)
    table = (tmp_path / "pyproject.toml").read_text()
    for line in (
        'targets = ["8.0", "9.0"]',
        'sources = ["instances/*_sm90.cu"]\nneeds = ["sm_90a"]',
        'sources = ["instances/*_sm80.cu"]\nimages = ["8.0"]',
        'sources = ["combine.cu"]\nwants = ["sm_90a"]',
    ):
        assert line in table
    assert against(tmp_path) == (0, [])


@pytest.mark.parametrize(
    ("combine", "gpu", "effect", "fix"),
    [({}, "9.0", "loses-suffix", "`// wants: sm_90a`."), ({"needs": "sm_90a"}, "8.0", "loses-file", "in place of")],
)
def test_the_tables_that_are_silently_wrong(tmp_path, combine, gpu, effect, fix):
    record(tmp_path, ATTENTION)
    kernels = {
        "hopper": {"sources": "*/*_sm90.cu", "needs": "sm_90a"},
        "ampere": {"sources": "*/*_sm80.cu", "images": "8.0"},
        "rest": {"sources": "*.cu", **combine},
    }
    status, (difference,) = against(tmp_path, {"targets": "8.0;9.0", "kernels": kernels})
    assert (status, difference["sources"]) == (1, ["combine.cu"])
    assert (difference["gpus"][0]["gpu"], difference["gpus"][0]["effect"]) == (gpu, effect)
    assert fix in difference["fix"]
    text = archbuild("plan", "--against", "old.json", "--toolkit", "cuda-13.0", cwd=tmp_path, ok=False).stdout
    assert "Loss in combine.cu" in text


@pytest.mark.parametrize(
    ("old", "targets", "toolkit", "status", "fix"),
    [
        ("sm_80 sm_90 compute_90", "8.0;9.0", "13.0", 1, 'ptx = "newest"'),
        ("sm_90a compute_90a", "9.0a", "13.0", 1, "to 9.0a+PTX"),
        ("sm_75 sm_80", "8.0", "13.0", 1, "to 7.5;8.0"),
        ("sm_80 sm_90", "8.0+PTX", "13.0", 1, "to 8.0;9.0"),
        ("sm_100a", "10.0f", "13.0", 1, "to 10.0a"),
        ("sm_70 sm_80", "8.0", "13.0", 1, "CUDA 13.0 cannot emit sm_70"),
        ("sm_80 sm_86", "8.0", "13.0", 0, "to 8.0;8.6"),
        ("sm_80", "8.0;9.0", "13.0", 0, "to 8.0"),
    ],
)
def test_a_difference_of_the_list(tmp_path, old, targets, toolkit, status, fix):
    record(tmp_path, {"a.cu": old, "b.cu": old})
    found, (difference,) = against(tmp_path, {"targets": targets}, f"cuda-{toolkit}")
    assert (found, difference["loss"]) == (status, bool(status))
    assert fix in difference["fix"]


def test_a_file_that_two_targets_compile_and_one_that_is_generated(tmp_path):
    record(tmp_path, {"a.cu": "sm_80", "./a.cu": "sm_90", "build/made.cu": "sm_80"})
    (tmp_path / "build/made.cu").unlink()
    status, differences = against(tmp_path, {"targets": "8.0"})
    assert (status, [(each["sources"], each["old"]) for each in differences]) == (1, [(["a.cu"], ["sm_80", "sm_90"])])


def test_a_hipified_copy_stands_for_its_original(tmp_path):
    entry = {"directory": str(tmp_path), "file": "csrc/k_hip.hip", "command": "hipcc --offload-arch=gfx90a,gfx942 -c x"}
    write(tmp_path, {"old.json": json.dumps([entry]), "csrc/k_cuda.cu": "// needs: fp8_mma"})
    status, (difference,) = against(tmp_path, {"targets": "8.0;gfx90a;gfx942"}, toolchains.program("clang++-22"))
    assert (status, difference["sources"], difference["new"]) == (1, ["csrc/k_cuda.cu"], ["gfx942"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [("nvcc -c a.cu", "names no GPU"), ("nvcc -arch=native -c a.cu", "'native'"), ("gcc -x c++ a.cu", "no compile of")],
)
def test_an_old_build_whose_images_cannot_be_known(tmp_path, command, cause):
    write(tmp_path, {"old.json": json.dumps([{"directory": ".", "file": "a.cu", "command": command}]), "a.cu": ""})
    result = archbuild("plan", "--against", "old.json", "--toolkit", "cuda-13.0", cwd=tmp_path, ok=False)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


ENTRIES = st.lists(
    st.sampled_from(
        ["7.5", "8.0", "8.6+PTX", "8.9", "9.0", "9.0a", "10.0", "10.0f", "10.3a", "12.0a+PTX", "compute_120"]
    ),
    min_size=1,
    max_size=4,
)


@settings(max_examples=100)
@given(ENTRIES, ENTRIES)
def test_some_declaration_gives_any_old_images_under_any_list(old, targets):
    images = without_conflicts(image for each in parse_targets(";".join(old), "") for image in each.images)
    base = resolve_base(parse_targets(";".join(targets), ""), TOOLKIT)
    assert not changes_between(images, select(declaration_for(images, base, Recipe()).recipe, base), TOOLKIT)
