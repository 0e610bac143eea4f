"""Modular's real compiler. Each compile takes some ten seconds."""

import json
import re
import shlex

import pytest
from support import toolchains
from support.plans import pyproject
from support.projects import REPOSITORY, archbuild, kernel, run, write

pytestmark = pytest.mark.mojo
PROGRAM = """
from max.gpu.host import DeviceContext
from std.sys import inlined_assembly

def convert(out_bits: Pointer[UInt16, MutAnyOrigin], value: Float32):
    out_bits[] = RESULT

def main() raises:
    var device = DeviceContext()
    var result = device.enqueue_create_buffer[DType.uint16](1)
    device.enqueue_function[convert](result, Float32(2), grid_dim=1, block_dim=1)
    device.synchronize()
"""
INSTRUCTION = '"cvt.rn.satfinite.e4m3x2.f32 $0, $1, $1;"'
FP8 = PROGRAM.replace("RESULT", f'inlined_assembly[{INSTRUCTION}, UInt16, constraints="=h,f"](value)')
PLAIN = PROGRAM.replace("RESULT", "value.cast[DType.uint16]()")


def with_mojo(command, *arguments, **options):
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    return archbuild(command, "--toolkit", toolchains.mojo(), *arguments, env=environ, **options)


@pytest.mark.parametrize(
    ("targets", "plain", "fp8"),
    [
        ("8.0;8.6;9.0", "sm_80 sm_86 sm_90a", "sm_89 sm_90a"),
        ("10.0", "sm_100a sm_103a", "sm_100a sm_103a"),
        ("gfx90a;MI300X", "gfx90a gfx942", "gfx942"),
    ],
)
def test_plan(tmp_path, targets, plain, fp8):
    files = {"plain.mojo": PLAIN, "fp8.mojo": f"# needs: fp8_convert{FP8}", "other.cu": kernel("other")}
    write(tmp_path, {"pyproject.toml": pyproject({"targets": targets, "strict": True}), **files})
    sources = json.loads(with_mojo("plan", "--json", cwd=tmp_path).stdout)["sources"]
    assert {name: " ".join(each["images"]) for name, each in sources.items()} == {"plain.mojo": plain, "fp8.mojo": fp8}


def test_what_is_refused(tmp_path):
    write(tmp_path, {"k.mojo": PLAIN, "k.cu": ""})
    assert "Metal" in with_mojo("plan", "--targets", "apple-m4", cwd=tmp_path, ok=False).stderr
    assert "written in C++" in with_mojo("plan", "k.cu", "--targets", "A100", cwd=tmp_path, ok=False).stderr
    assert "written in Mojo" in archbuild("plan", "k.mojo", "--toolkit", "cuda-13.0", cwd=tmp_path, ok=False).stderr
    said = with_mojo("plan", "--targets", "10.7", cwd=tmp_path).stderr
    assert ("warning[jit-fallback]" in said, "CUDA" in said) == (True, False)


def test_check_finds_what_the_compiler_lets_pass(tmp_path):
    write(tmp_path, {"pyproject.toml": pyproject({"targets": "A100;L4"}), "fp8.mojo": FP8})
    said = with_mojo("check", cwd=tmp_path, ok=False).stdout
    assert "does not compile for sm_80" in said
    assert "`# needs: fp8_convert`" in said
    write(tmp_path, {"fp8.mojo": f"# needs: fp8_convert{FP8}"})
    assert "no faults" in with_mojo("check", cwd=tmp_path).stdout


def test_each_line_of_flags_builds_what_inspect_then_finds(tmp_path):
    page = (REPOSITORY / "docs/mojo.md").read_text()
    write(tmp_path, {"fp8.mojo": f"# needs: fp8_convert{FP8}", "plain.mojo": PLAIN})
    lines = with_mojo("flags", "fp8.mojo", "--targets", "A100;L4;H100", cwd=tmp_path).stdout
    assert f"\n{lines}```" in page
    for_amd = with_mojo("flags", "plain.mojo", "--targets", "gfx942", cwd=tmp_path).stdout

    for source, line, image, gpu, says in [
        ("fp8.mojo", lines.splitlines()[1], "compute_90a", "H100", "JIT"),
        ("plain.mojo", for_amd, "gfx942", "MI300X", "code of its own"),
    ]:
        run(toolchains.mojo(), "build", *shlex.split(line), source, "-o", "program", cwd=tmp_path)
        (file,) = json.loads(archbuild("inspect", "--json", "--kernels", "program", cwd=tmp_path).stdout)["files"]
        assert [each["image"] for fatbin in file["units"] for each in fatbin["images"]] == [image]
        assert re.search(image.replace("compute", r"\.target sm"), run("strings", "program", cwd=tmp_path).stdout)
        assert says in archbuild("inspect", "program", "--gpu", gpu, cwd=tmp_path).stdout
