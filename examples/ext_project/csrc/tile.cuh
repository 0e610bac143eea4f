// The loop that both GEMMs share, written to be read rather than to be fast.
//
// A block of four warps computes 64 x 8 results, and steps along the rows 32 bytes at a time. Counted in bytes,
// the FP8 and FP16 instructions of mma and wgmma all spread their operands over a warp's lanes in the same way.
#pragma once

#include "kernels.h"

constexpr int kTileRows = 64, kTileColumns = 8, kStepBytes = 32, kThreads = 128;

// Four bytes of a row, with zeros beyond the matrix.
__device__ inline std::uint32_t load_word(const std::uint8_t* matrix, int rows, int row_bytes, int row, int byte) {
  std::uint32_t word = 0;
  for (int i = 0; i < 4; ++i) {
    if (row < rows && byte + i < row_bytes) {
      word |= std::uint32_t{matrix[std::int64_t{row} * row_bytes + byte + i]} << (8 * i);
    }
  }
  return word;
}

inline unsigned tile_count(const Gemm& gemm) {
  return ((gemm.m + kTileRows - 1) / kTileRows) * ((gemm.n + kTileColumns - 1) / kTileColumns);
}

// `multiply(d, a, b)` sets d to one step's product. Tensor cores add FP8 products with few bits, so steps are
// summed here, in full precision.
template <class Multiply>
__device__ void gemm_tile(const Gemm& gemm, Multiply multiply) {
  const int tiles_across = (gemm.n + kTileColumns - 1) / kTileColumns;
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const int row = blockIdx.x / tiles_across * kTileRows + warp * 16 + group;
  const int first_column = blockIdx.x % tiles_across * kTileColumns;

  float sums[4] = {};
  for (int step = 0; step < gemm.row_bytes; step += kStepBytes) {
    const int byte = step + member * 4;
    std::uint32_t a[4], b[2];
    for (int i = 0; i < 4; ++i) a[i] = load_word(gemm.a, gemm.m, gemm.row_bytes, row + i % 2 * 8, byte + i / 2 * 16);
    for (int i = 0; i < 2; ++i) b[i] = load_word(gemm.b, gemm.n, gemm.row_bytes, first_column + group, byte + i * 16);
    float products[4];
    multiply(products, a, b);
    for (int i = 0; i < 4; ++i) sums[i] += products[i];
  }

  for (int i = 0; i < 4; ++i) {
    const int out_row = row + i / 2 * 8, out_column = first_column + member * 2 + i % 2;
    if (out_row < gemm.m && out_column < gemm.n) {
      const float scale = (gemm.a_scale ? gemm.a_scale[out_row] : 1) * (gemm.b_scale ? gemm.b_scale[out_column] : 1);
      gemm.out[std::int64_t{out_row} * gemm.n + out_column] = sums[i] * scale;
    }
  }
}
