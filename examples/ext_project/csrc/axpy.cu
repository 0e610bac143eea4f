// An ordinary kernel, built for every target.
#include "kernels.h"

namespace {

__global__ void axpy(float alpha, const float* x, float* y, std::int64_t count) {
  const std::int64_t i = blockIdx.x * std::int64_t{blockDim.x} + threadIdx.x;
  if (i < count) y[i] += alpha * x[i];
}

}  // namespace

void launch_axpy(float alpha, const float* x, float* y, std::int64_t count) {
  axpy<<<static_cast<unsigned>((count + 255) / 256), 256>>>(alpha, x, y, count);
}
