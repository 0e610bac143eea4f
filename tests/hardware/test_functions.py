"""The functions that old GPUs lack, against the front end of the oldest nvcc that can be had."""

import pytest
from support import toolchains
from support.projects import run, write

from archbuild.compilers.failures import explain_refused_functions
from archbuild.hardware.facts import NVIDIA

NUMBERS = [52, 53, 60, 61, 62, 70, 75, 80, 89, 90]
HEADERS = "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include <mma.h>\n"


@pytest.mark.parametrize("function", NVIDIA["functions"], ids=lambda function: function["name"])
def test_a_function_is_refused_before_its_gpu_and_not_from_it_on(tmp_path, function):
    write(tmp_path, {"k.cu": f"{HEADERS}__global__ void k(int *p) {{\n{function['example']}\n}}"})

    def compile_for(number, ok):
        command = [toolchains.nvcc("12.4"), f"-arch=compute_{number}", "-ptx", "k.cu"]
        return f"{command[1]}\n{run(*command, cwd=tmp_path, ok=ok).output}"

    compile_for(function["since"], ok=True)
    refusal = compile_for(NUMBERS[NUMBERS.index(function["since"]) - 1], ok=False)
    assert [function["name"] in line for line in explain_refused_functions(refusal, None)] == [True], refusal
