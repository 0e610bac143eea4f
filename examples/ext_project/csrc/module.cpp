// The Python module. It moves buffers to and from the GPU, and launches the kernels that were built.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdexcept>
#include <string>

#include "kernels.h"
#include "runtime.h"

namespace {

void check(GPU(Error_t) status) {
  if (status != GPU(Success)) throw std::runtime_error(GPU(GetErrorString)(status));
}

// A Python buffer and its copy on the GPU.
struct Buffer {
  Py_buffer host = {};
  void* device = nullptr;

  ~Buffer() {
    if (device) (void)GPU(Free)(device);
    if (host.obj) PyBuffer_Release(&host);
  }
  template <class T>
  T* upload() {
    if (host.len == 0) return nullptr;
    check(GPU(Malloc)(&device, host.len));
    check(GPU(Memcpy)(device, host.buf, host.len, GPU(MemcpyHostToDevice)));
    return static_cast<T*>(device);
  }
  void download() {
    check(GPU(GetLastError)());
    check(GPU(Memcpy)(host.buf, device, host.len, GPU(MemcpyDeviceToHost)));
  }
};

template <class Body>
PyObject* raising(Body body) {
  try {
    return body();
  } catch (const std::runtime_error& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

PyObject* current_gpu(PyObject*, PyObject*) {
  return raising([] {
    int index;
    Properties gpu;
    check(GPU(GetDevice)(&index));
    check(get_properties(&gpu, index));
    return Py_BuildValue("ss", gpu.name, architecture_of(gpu).c_str());
  });
}

#ifdef ARCHBUILD_HAVE_AXPY
PyObject* axpy(PyObject*, PyObject* args) {
  float alpha;
  Buffer x, y;
  if (!PyArg_ParseTuple(args, "fy*w*", &alpha, &x.host, &y.host)) return nullptr;
  return raising([&] {
    launch_axpy(alpha, x.upload<float>(), y.upload<float>(), y.host.len / sizeof(float));
    y.download();
    return Py_NewRef(Py_None);
  });
}
#endif

template <void (*launch)(const Gemm&)>
PyObject* gemm(PyObject*, PyObject* args) {
  Buffer a, b, a_scale, b_scale, out;
  int m, n, row_bytes;
  if (!PyArg_ParseTuple(args, "y*y*y*y*w*iii", &a.host, &b.host, &a_scale.host, &b_scale.host, &out.host, &m, &n,
                        &row_bytes)) {
    return nullptr;
  }
  return raising([&] {
    launch({a.upload<std::uint8_t>(), b.upload<std::uint8_t>(), a_scale.upload<float>(), b_scale.upload<float>(),
            out.upload<float>(), m, n, row_bytes});
    out.download();
    return Py_NewRef(Py_None);
  });
}

// A file that serves none of the targets is not compiled, and its macro stays undefined.
PyMethodDef methods[] = {
    {"current_gpu", current_gpu, METH_NOARGS, "The GPU's name and architecture."},
#ifdef ARCHBUILD_HAVE_AXPY
    {"axpy", axpy, METH_VARARGS, nullptr},
#endif
#ifdef ARCHBUILD_HAVE_CSRC_ROWWISE
    {"fp8_rowwise_gemm", gemm<launch_fp8_rowwise_gemm>, METH_VARARGS, nullptr},
#endif
#ifdef ARCHBUILD_HAVE_HOPPER
    {"hopper_fp16_gemm", gemm<launch_hopper_fp16_gemm>, METH_VARARGS, nullptr},
#endif
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
