// Each function changes `count` values in device memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

void launch_scale(float* values, std::int64_t count, float factor, cudaStream_t stream);
void launch_round_to_fp8(float* values, std::int64_t count, cudaStream_t stream);
