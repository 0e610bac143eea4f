#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#include "kernels.h"

__global__ void scale(float* value, float factor) { *value *= factor; }

void launch_scale(float* value, float factor) { scale<<<1, 1>>>(value, factor); }
