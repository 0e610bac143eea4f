// needs: fp8_convert
#include <cuda_fp8.h>

#include "kernels.h"

__global__ void round_to_fp8(float* values, std::int64_t count) {
  const std::int64_t i = blockIdx.x * std::int64_t{blockDim.x} + threadIdx.x;
  if (i < count) values[i] = static_cast<float>(__nv_fp8_e4m3(values[i]));
}

void launch_round_to_fp8(float* values, std::int64_t count, cudaStream_t stream) {
  round_to_fp8<<<(count + 255) / 256, 256, 0, stream>>>(values, count);
}
