// The few differences between the two vendors' runtimes. GPU(Free) is cudaFree or hipFree.
#pragma once

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#define GPU(name) hip##name
using Properties = hipDeviceProp_t;

inline bool get_first_gpu(Properties* gpu) { return hipGetDeviceProperties(gpu, 0) == hipSuccess; }
inline bool ask(int (*runs_on)(const char*), const Properties& gpu) { return runs_on(gpu.gcnArchName); }

#else
#include <cuda_runtime_api.h>

#define GPU(name) cuda##name
using Properties = cudaDeviceProp;

inline bool get_first_gpu(Properties* gpu) { return cudaGetDeviceProperties(gpu, 0) == cudaSuccess; }
inline bool ask(int (*runs_on)(int, int), const Properties& gpu) { return runs_on(gpu.major, gpu.minor); }

#endif
