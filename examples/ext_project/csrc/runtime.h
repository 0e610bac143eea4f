// The few differences between the two vendors' runtimes. GPU(Free) is cudaFree or hipFree.
#pragma once

#include <string>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#define GPU(name) hip##name
using Properties = hipDeviceProp_t;

inline hipError_t get_properties(Properties* gpu, int index) { return hipGetDeviceProperties(gpu, index); }
inline std::string architecture_of(const Properties& gpu) { return gpu.gcnArchName; }

#else
#include <cuda_runtime_api.h>

#define GPU(name) cuda##name
using Properties = cudaDeviceProp;

inline cudaError_t get_properties(Properties* gpu, int index) { return cudaGetDeviceProperties(gpu, index); }
inline std::string architecture_of(const Properties& gpu) {
  return std::to_string(gpu.major) + "." + std::to_string(gpu.minor);
}

#endif
