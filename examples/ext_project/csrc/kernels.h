// What the kernel files offer to the module. Every pointer is to device memory.
#pragma once

#include <cstdint>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

// out[i][j] = a_scale[i] * b_scale[j] * dot(a[i], b[j]). Rows are contiguous, and either scale may be null.
struct Gemm {
  const std::uint8_t* a;
  const std::uint8_t* b;
  const float* a_scale;
  const float* b_scale;
  float* out;
  int m, n, row_bytes;
};

void launch_axpy(float alpha, const float* x, float* y, std::int64_t count);
void launch_fp8_rowwise_gemm(const Gemm& gemm);
void launch_hopper_fp16_gemm(const Gemm& gemm);
