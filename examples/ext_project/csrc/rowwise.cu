// A GEMM of FP8 (E4M3) matrices with a scale for each row.
// needs: fp8_rowwise
#ifdef __HIP__
#include "amd_fp8.cuh"

namespace {

__global__ void __launch_bounds__(64) fp8_rowwise_gemm(Gemm gemm) { amd_gemm_tile(gemm); }

}  // namespace

void launch_fp8_rowwise_gemm(const Gemm& gemm) { fp8_rowwise_gemm<<<amd_tile_count(gemm), wavefront_size()>>>(gemm); }

#else
#include "tile.cuh"
#include "wgmma.cuh"

namespace {

struct MultiplyFp8 {
  __device__ void operator()(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) const {
#if __CUDA_ARCH__ == 900
    WGMMA("m64n8k32.f32.e4m3.e4m3", "1, 1", d, a, b);
#else
    // Native on 8.9 and 12.x. On 10.x and 11.0 ptxas emulates it, where a production kernel would use tcgen05.
    asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%10,%10,%10};"
        : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "f"(0.0f));
#endif
  }
};

__global__ void __launch_bounds__(kThreads) fp8_rowwise_gemm(Gemm gemm) { gemm_tile(gemm, MultiplyFp8{}); }

}  // namespace

void launch_fp8_rowwise_gemm(const Gemm& gemm) { fp8_rowwise_gemm<<<tile_count(gemm), kThreads>>>(gemm); }

#endif
