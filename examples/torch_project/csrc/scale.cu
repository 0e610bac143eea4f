#include "kernels.h"

__global__ void scale(float* values, std::int64_t count, float factor) {
  const std::int64_t i = blockIdx.x * std::int64_t{blockDim.x} + threadIdx.x;
  if (i < count) values[i] *= factor;
}

void launch_scale(float* values, std::int64_t count, float factor, cudaStream_t stream) {
  scale<<<(count + 255) / 256, 256, 0, stream>>>(values, count, factor);
}
