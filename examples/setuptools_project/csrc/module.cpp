#include <Python.h>
#include <cuda_runtime_api.h>

#include "archbuild_kernels.h"
#include "kernels.h"

namespace {

template <class Launch>
PyObject* on_gpu(float value, Launch launch) {
  void* device = nullptr;
  cudaError_t status = cudaMalloc(&device, sizeof value);
  if (!status) status = cudaMemcpy(device, &value, sizeof value, cudaMemcpyHostToDevice);
  if (!status) status = (launch(static_cast<float*>(device)), cudaGetLastError());
  if (!status) status = cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
  cudaFree(device);
  return status ? PyErr_Format(PyExc_RuntimeError, "%s", cudaGetErrorString(status)) : PyFloat_FromDouble(value);
}

PyObject* scale(PyObject*, PyObject* args) {
  float value, factor;
  if (!PyArg_ParseTuple(args, "ff", &value, &factor)) return nullptr;
  return on_gpu(value, [=](float* device) { launch_scale(device, factor); });
}

PyObject* round_to_fp8(PyObject*, PyObject* args) {
  float value;
  if (!PyArg_ParseTuple(args, "f", &value)) return nullptr;
#ifdef ARCHBUILD_HAVE_CSRC_TO_FP8
  cudaDeviceProp gpu;
  if (!cudaGetDeviceProperties(&gpu, 0) && archbuild_csrc_to_fp8_runs_on(gpu.major, gpu.minor)) {
    return on_gpu(value, launch_round_to_fp8);
  }
#endif
  return PyErr_Format(PyExc_RuntimeError, "round_to_fp8 serves no GPU of this machine");
}

PyMethodDef methods[] = {{"scale", scale, METH_VARARGS, nullptr}, {"round_to_fp8", round_to_fp8, METH_VARARGS, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
