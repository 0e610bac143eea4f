// An FP16 GEMM on Hopper's warpgroup instruction. pyproject.toml declares what it needs.
#include "tile.cuh"
#include "wgmma.cuh"

namespace {

struct MultiplyFp16 {
  __device__ void operator()(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) const {
    WGMMA("m64n8k16.f32.f16.f16", "1, 1, 0", d, a, b);
  }
};

__global__ void __launch_bounds__(kThreads) hopper_fp16_gemm(Gemm gemm) { gemm_tile(gemm, MultiplyFp16{}); }

}  // namespace

void launch_hopper_fp16_gemm(const Gemm& gemm) { hopper_fp16_gemm<<<tile_count(gemm), kThreads>>>(gemm); }
