// The FP8 GEMM on AMD's matrix instructions: one wavefront computes 16 x 16 results.
//
// In each of them, lane l holds a run of bytes from row l % 16 of both matrices, and gets a run of results from
// column l % 16. Which runs depends on l / 16.
#pragma once

#include "kernels.h"

template <class T, int size>
using Vector = T __attribute__((ext_vector_type(size)));

#if defined(__gfx1250__) || defined(__gfx1251__)
constexpr int kLanes = 32;
using Bytes = Vector<int, 8>;
#define MULTIPLY(a, b) __builtin_amdgcn_wmma_f32_16x16x64_fp8_fp8(a, b, 0, Results{}, false, false)
#elif defined(__GFX12__)
constexpr int kLanes = 32;
using Bytes = Vector<int, 2>;
#define MULTIPLY(a, b) __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(a, b, Results{})
#else
constexpr int kLanes = 64;
using Bytes = long;
#define MULTIPLY(a, b) __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(a, b, Results{}, 0, 0, 0)
#endif

constexpr int kResults = 16 * 16 / kLanes;
using Results = Vector<float, kResults>;

// gfx942 reads bytes as FNUZ, in which each has half its E4M3FN value, and negative zero is NaN.
#ifdef __gfx942__
constexpr bool kFnuz = true;
#else
constexpr bool kFnuz = false;
#endif

__device__ inline Bytes load_bytes(const std::uint8_t* matrix, int rows, int row_bytes, int row, int first) {
  std::uint8_t bytes[sizeof(Bytes)];
  for (int i = 0; i < int{sizeof(Bytes)}; ++i) {
    const std::uint8_t byte = row < rows && first + i < row_bytes ? matrix[std::int64_t{row} * row_bytes + first + i] : 0;
    bytes[i] = kFnuz && byte == 0x80 ? 0 : byte;
  }
  return __builtin_bit_cast(Bytes, bytes);
}

inline unsigned amd_tile_count(const Gemm& gemm) { return ((gemm.m + 15) / 16) * ((gemm.n + 15) / 16); }

inline unsigned wavefront_size() {
  int device = 0, size = 0;  // On an error the launch fails, with no threads.
  if (hipGetDevice(&device) == hipSuccess) (void)hipDeviceGetAttribute(&size, hipDeviceAttributeWarpSize, device);
  return size;
}

__device__ inline void amd_gemm_tile(const Gemm& gemm) {
  const int tiles_across = (gemm.n + 15) / 16, member = threadIdx.x % 16, run = threadIdx.x / 16;
  const int first_row = blockIdx.x / tiles_across * 16, column = blockIdx.x % tiles_across * 16 + member;

  Results sums = {};
  for (int step = 0; step < gemm.row_bytes; step += kLanes / 16 * sizeof(Bytes)) {
    const int byte = step + run * sizeof(Bytes);
    sums += MULTIPLY(load_bytes(gemm.a, gemm.m, gemm.row_bytes, first_row + member, byte),
                     load_bytes(gemm.b, gemm.n, gemm.row_bytes, column, byte));
  }

  for (int i = 0; i < kResults; ++i) {
    const int row = first_row + run * kResults + i;
    if (row < gemm.m && column < gemm.n) {
      gemm.out[std::int64_t{row} * gemm.n + column] = sums[i] * (kFnuz ? 4 : 1) * gemm.a_scale[row] * gemm.b_scale[column];
    }
  }
}
