// A mock of the CUDA and HIP runtimes, to link into a library. A launch prints the offset of each fatbin that has
// registered its stub, with the kernel's name.
#include <dlfcn.h>
#include <cstddef>
#include <cstdio>

struct Dim { unsigned x, y, z; };
static struct { const void *stub; const char *fatbin, *name; } known[512];
static int count;

static void remember(void **wrapper, const void *stub, const char *name) {
  known[count++] = {stub, static_cast<const char *>(wrapper[1]), name};
}

static int launch(const void *stub) {
  printf("launch");
  for (int i = 0; i < count; i++) {
    Dl_info where;
    if (known[i].stub == stub && dladdr(known[i].fatbin, &where))
      printf(" %td:%s", known[i].fatbin - static_cast<const char *>(where.dli_fbase), known[i].name);
  }
  puts("");
  return fflush(stdout);
}

extern "C" {
void **__cudaRegisterFatBinary(void *wrapper) { return static_cast<void **>(wrapper); }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void **) { return 1; }
void __cudaRegisterFunction(void **wrapper, const void *stub, char *, const char *name) { remember(wrapper, stub, name); }
unsigned __cudaPushCallConfiguration(Dim, Dim, size_t, void *) { return 0; }
int __cudaPopCallConfiguration() { return 0; }
int __cudaGetKernel(const void **kernel, const void *stub) { return *kernel = stub, 0; }
int cudaFuncSetAttribute() { return 0; }
int __cudaLaunchKernel(const void *stub) { return launch(stub); }
int cudaLaunchKernel(const void *stub) { return launch(stub); }

void **__hipRegisterFatBinary(void *wrapper) { return static_cast<void **>(wrapper); }
void __hipUnregisterFatBinary(void **) {}
void __hipRegisterFunction(void **wrapper, const void *handle, char *, const char *name) { remember(wrapper, handle, name); }
int __hipPushCallConfiguration() { return 0; }
int __hipPopCallConfiguration() { return 0; }
int hipLaunchKernel(const void *handle) { return launch(handle); }
}
