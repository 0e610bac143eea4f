#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "archbuild_kernels.h"
#include "kernels.h"

namespace {

// x * factor, rounded to the nearest value that FP8 (E4M3) holds.
at::Tensor scaled_fp8_round(const at::Tensor& x, double factor) {
  const c10::cuda::CUDAGuard guard(x.device());
  const at::Tensor out = x.clone(at::MemoryFormat::Contiguous);
  if (out.numel() == 0) return out;
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  launch_scale(out.data_ptr<float>(), out.numel(), factor, stream);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
#ifdef ARCHBUILD_HAVE_CSRC_TO_FP8
  int major, minor;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, x.get_device()));
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, x.get_device()));
  if (archbuild_csrc_to_fp8_runs_on(major, minor)) {
    launch_round_to_fp8(out.data_ptr<float>(), out.numel(), stream);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
  }
#endif
  return out.clamp(-448, 448).to(at::kFloat8_e4m3fn).to(at::kFloat);
}

}  // namespace

TORCH_LIBRARY(torch_project, m) { m.def("scaled_fp8_round(Tensor x, float factor) -> Tensor"); }
TORCH_LIBRARY_IMPL(torch_project, CUDA, m) { m.impl("scaled_fp8_round", scaled_fp8_round); }
