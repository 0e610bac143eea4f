#include <Python.h>

#include "archbuild_kernels.h"
#include "kernels.h"
#include "runtime.h"

namespace {

template <class Launch>
PyObject* on_gpu(float value, Launch launch) {
  void* device = nullptr;
  GPU(Error_t) status = GPU(Malloc)(&device, sizeof value);
  if (!status) status = GPU(Memcpy)(device, &value, sizeof value, GPU(MemcpyHostToDevice));
  if (!status) status = (launch(static_cast<float*>(device)), GPU(GetLastError)());
  if (!status) status = GPU(Memcpy)(&value, device, sizeof value, GPU(MemcpyDeviceToHost));
  (void)GPU(Free)(device);
  return status ? PyErr_Format(PyExc_RuntimeError, "%s", GPU(GetErrorString)(status)) : PyFloat_FromDouble(value);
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
  Properties gpu;
  if (get_first_gpu(&gpu) && ask(archbuild_csrc_to_fp8_runs_on, gpu)) {
    return on_gpu(value, launch_round_to_fp8);
  }
#endif
  return PyErr_Format(PyExc_RuntimeError, "round_to_fp8 serves no GPU of this machine");
}

PyMethodDef methods[] = {{"scale", scale, METH_VARARGS, nullptr}, {"round_to_fp8", round_to_fp8, METH_VARARGS, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
