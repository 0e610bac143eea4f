// Rounds to the nearest 8-bit float with four exponent bits. gfx942 has its own such format, which ends at 240.
// needs: fp8_convert
#include "kernels.h"

#ifdef __HIP__
#include <hip/hip_runtime.h>

__device__ float through_fp8(float value) {
#ifdef __gfx942__
  constexpr float kLargest = 240;
#else
  constexpr float kLargest = 448;
#endif
  // NVIDIA's instruction keeps a value within the range by itself, and AMD's does not.
  const float clamped = value > kLargest ? kLargest : value < -kLargest ? -kLargest : value;
  return __builtin_amdgcn_cvt_f32_fp8(__builtin_amdgcn_cvt_pk_fp8_f32(clamped, clamped, 0, false), 0);
}

#else
#include <cuda_fp16.h>

__device__ float through_fp8(float value) {
  unsigned short bytes;
  unsigned halves;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bytes) : "f"(value));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bytes));
  return __half2float(__ushort_as_half(halves & 0xFFFF));
}

#endif

__global__ void round_to_fp8(float* value) { *value = through_fp8(*value); }

void launch_round_to_fp8(float* value) { round_to_fp8<<<1, 1>>>(value); }
