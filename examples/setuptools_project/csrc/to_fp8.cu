// needs: fp8_convert
#include <cuda_fp16.h>

#include "kernels.h"

__global__ void round_to_fp8(float* value) {
  unsigned short bytes;
  unsigned halves;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bytes) : "f"(*value));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bytes));
  *value = __half2float(__ushort_as_half(halves & 0xFFFF));
}

void launch_round_to_fp8(float* value) { round_to_fp8<<<1, 1>>>(value); }
