"""Registers, shared memory and the largest block, against cuobjdump and the toolkit's own headers."""

import json
import re

from support import binaries, toolchains
from support.extensions import SetuptoolsProject
from support.hip import HEADER
from support.projects import archbuild, run, write
from support.wheels import STRICT

from archbuild.hardware.gpus import gpu_named, known_gpus

SOURCE = """
template <int N, bool IS_INDEXED> __device__ void work(float *v, int n) {
  float keep[N];
#pragma unroll
  for (int i = 0; i < N; i++) keep[i] = v[i * n + threadIdx.x];
  for (int round = 0; round < n; round++) {
#pragma unroll
    for (int i = 0; i < N; i++) keep[i] = keep[i] * keep[IS_INDEXED ? (i + round) % N : (i + 1) % N] + 1;
  }
#pragma unroll
  for (int i = 0; i < N; i++) v[i * n + threadIdx.x] = keep[i];
}
#if __CUDA_ARCH__ == 900 || defined(__gfx942__)
#define THREADS 128
#else
#define THREADS 256
#endif
__global__ void descend(float *v, int n) { work<20, false>(v, n); }
__global__ void __launch_bounds__(THREADS) bounded(float *v, int n) { work<8, true>(v, n); }
__global__ void __launch_bounds__(512) alike(float *v, int n) {
  __shared__ float tile[300];
  tile[n] = *v;
  *v = tile[threadIdx.x];
}
"""
LIMITS = """
#include <cstdio>
#include <cuda/devices>
#include <cuda_occupancy.h>
template <cuda::arch_id ID> void show() {
  constexpr auto traits = cuda::arch_traits<ID>();
  cudaOccDeviceProp gpu;
  gpu.computeMajor = traits.compute_capability_major;
  gpu.computeMinor = traits.compute_capability_minor;
  gpu.regsPerBlock = traits.max_registers_per_block;
  gpu.regsPerMultiprocessor = traits.max_registers_per_multiprocessor;
  gpu.warpSize = traits.warp_size;
  std::printf("%d.%d %d", gpu.computeMajor, gpu.computeMinor, int(traits.max_shared_memory_per_block_optin / 1024));
  cudaOccFuncAttributes kernel;
  for (kernel.numRegs = 1; kernel.numRegs < 256; kernel.numRegs++) {
    int threads = traits.max_threads_per_block + 1, blocks = 0;
    cudaOccPartitionedGCConfig caching = PARTITIONED_GC_OFF;
    cudaOccResult result;
    while (!blocks) cudaOccMaxBlocksPerSMRegsLimit(&blocks, &caching, &result, &gpu, &kernel, --threads);
    std::printf(" %d", threads);
  }
  std::puts("");
}
"""


def test_the_limits_are_those_of_the_toolkits_headers(tmp_path):
    include = toolchains.cuda_home("newest") / "include"
    in_header = set(
        re.findall(r"arch_traits<arch_id::sm_(\d+)>", (include / "cccl/cuda/__device/arch_traits.h").read_text())
    )
    calls = "".join(f"show<cuda::arch_id::sm_{number}>();" for number in in_header)
    write(tmp_path, {"limits.cpp": f"{LIMITS}int main() {{ {calls} }}"})
    run("c++", "-std=c++17", f"-I{include}", f"-I{include}/cccl", "limits.cpp", "-o", "limits", cwd=tmp_path)
    rows = [line.split() for line in run(tmp_path / "limits").stdout.splitlines()]
    for name, shared_memory, *blocks in rows:
        gpu = gpu_named(name)
        assert gpu.shared_memory == int(shared_memory), name
        assert [gpu.largest_block(registers) for registers in range(1, 256)] == list(map(int, blocks)), name
    assert set(map(str, known_gpus("cuda"))) - {row[0] for row in rows} == {"3.0", "3.2", "3.5", "3.7", "7.2"}


def kernels_of(path):
    (file,) = json.loads(archbuild("inspect", "--kernels", "--json", path).stdout)["files"]
    return {kernel["name"]: kernel for unit in file["units"] for kernel in unit["kernels"]}


def note_in(output):
    (note,) = set(re.findall(r"(?s)note\[smaller-block\].*?largest block\.", output))
    return note


def test_the_build_check_and_inspect_on_nvidia(tmp_path, empty_cache):
    arguments = "ext_modules=[Extension('ext', ['a.cu'])]"
    project = SetuptoolsProject(tmp_path, arguments, {"a.cu": SOURCE}, {"targets": "8.9;9.0"})
    note = note_in(project.build(env=STRICT))
    assert "descend in a.cu: 896 threads on 9.0, for its 66 registers, and 1024 on 8.9" in note
    assert "bounded in a.cu: 128 threads on 9.0, for its __launch_bounds__, and 256 on 8.9" in note
    assert "alike" not in note
    assert note_in(archbuild("check", cwd=tmp_path, env=project.env).stdout) == note

    listing = binaries.cuobjdump(project.library(), "-res-usage")
    theirs = {
        (symbol, image): tuple(map(int, values))
        for image, body in re.findall(r"(?s)arch = (\w+)(.*?)(?=arch = |\Z)", listing)
        for symbol, *values in re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", body)
    }
    ours = {
        (kernel["symbol"], image): (each["registers"], each["stack"], each["shared"])
        for kernel in kernels_of(project.library()).values()
        for image, each in kernel["images"].items()
    }
    assert ours == theirs
    assert all(any(column) for column in zip(*ours.values(), strict=True))
    assert re.search(
        r"descend +sm_90 +1 +[\d,]+ +66 +0 +0 +896", archbuild("inspect", "--kernels", project.library()).stdout
    )


def test_the_build_check_and_inspect_on_amd(tmp_path, empty_cache):
    arguments, environ = "ext_modules=[Extension('ext', ['a.hip'])]", toolchains.new_clang_for_hip()
    project = SetuptoolsProject(
        tmp_path, arguments, {"a.hip": HEADER + SOURCE}, {"targets": "gfx90a;gfx942"}, env=environ
    )
    note = note_in(project.build(env=STRICT))
    assert "1 kernel differs" in note
    assert "128 threads on gfx942, for its __launch_bounds__, and 256 on gfx90a" in note
    assert note_in(archbuild("check", cwd=tmp_path, env=environ).stdout) == note
    alike = kernels_of(project.library())["alike"]["images"]["gfx942"]
    assert (alike["shared"], alike["largest-block"]) == (1200, 512)
