"""`init` on CUTLASS's own examples, all of which compile happily for the wrong target."""

import json
import shutil

import pytest
from support import binaries, toolchains
from support.projects import archbuild, run

EXAMPLES = {
    "58_ada_fp8_gemm/ada_fp8_gemm.cu": ("sm_89", "QMMA"),
    "54_hopper_fp8_warp_specialized_gemm/54_hopper_fp8_warp_specialized_gemm.cu": ("sm_90a", "QGMMA"),
    "70_blackwell_gemm/70_blackwell_fp8_gemm.cu": ("sm_100f", "UTCQMMA"),
    "79_blackwell_geforce_gemm/79a_blackwell_geforce_nvfp4_bf16_gemm.cu": ("sm_120f", "OMMA"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES, ids=lambda name: name[:2])
def test_each_file_gets_its_tensor_core_instructions(tmp_path, name):
    source, includes = toolchains.cutlass()
    example = source / "examples" / name
    shutil.copy(example, tmp_path)
    includes.append(f"-I{example.parent}")
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    targets = ("--targets", "7.5;8.0;8.6;9.0;10.0;12.0")
    print(archbuild("init", "--write", *targets, *includes, cwd=tmp_path, env=environ).stdout)

    (planned,) = json.loads(archbuild("plan", "--json", cwd=tmp_path, env=environ).stdout)["sources"].values()
    options = (*planned["flags"], *includes, "--expt-relaxed-constexpr", "--threads=0", "-fatbin")
    run(toolchains.nvcc("13.0"), *options, example.name, "-o", "k.fatbin", cwd=tmp_path)
    image, instruction = EXAMPLES[name]
    assert instruction in binaries.sass(tmp_path / "k.fatbin", image)
    assert [each for each in planned["images"] if "MMA" not in binaries.sass(tmp_path / "k.fatbin", each)] == []
