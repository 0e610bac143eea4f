"""Mocks for what cannot be had: a GPU driver, CUDA before 11.8, and in CI a current ROCm."""

from support import toolchains
from support.projects import run, script, write

_DRIVER = """
#include <stdlib.h>
#include <unistd.h>
static const int gpus[] = {GPUS 0};
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuInit(unsigned flags) { INIT; return 0; }
int cuDeviceGetCount(int *count) { *count = sizeof gpus / sizeof *gpus - 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetAttribute(int *value, int key, int device) {
  *value = key == 75 ? gpus[device] / 10 : key == 76 ? gpus[device] % 10 : -1;
  return 0;
}
"""


def driver(directory, gpus=(), version=13000, init=""):
    """Builds a mock libcuda.so.1, and gives the directory for LD_LIBRARY_PATH. `init` is C for cuInit to run."""
    write(directory, {"driver.c": _DRIVER})
    macros = (f"-DGPUS={''.join(f'{gpu},' for gpu in gpus)}", f"-DVERSION={version}", f"-DINIT={init}")
    run("cc", "-shared", "-fPIC", *macros, "driver.c", "-o", "libcuda.so.1", cwd=directory)
    return str(directory)


def nvcc(directory, release, architectures):
    """A mock that answers --version and --help in the form of old releases, and knows no other option."""
    allowed = ",".join(f"'{kind}_{name}'" for kind in ("compute", "sm") for name in architectures.split())
    return script(
        directory / "bin/nvcc",
        f"""case "$1" in
--version) echo 'nvcc: NVIDIA (R) Cuda compiler driver'
  echo 'Cuda compilation tools, release {release}, V{release}.148';;
--help) echo "--gpu-code <code>,...  (such as sm_99)"; echo "        Allowed values for this option:  {allowed}.";;
*) echo "nvcc fatal   : Unknown option '$1'" >&2; exit 1;;
esac""",
    )


def hipcc_7(directory):
    """The variables for a mock in front of a real clang 22. Like hipcc 7, it prepares to link unless given -c."""
    environ = toolchains.new_clang_for_hip()
    clang, libraries = environ.pop("HIPCXX"), environ.pop("HIP_DEVICE_LIB_PATH")
    script(
        directory / "bin/hipcc",
        f"""link=--hip-link
for word; do
  case "$word" in
    --version) echo 'HIP version: 7.2.0-0';;
    -c) link=;;
  esac
done
exec {clang} --driver-mode=g++ -O3 $link --rocm-path=/usr --rocm-device-lib-path={libraries} "$@"
""",
    )
    return environ | {"HIPCXX": directory / "bin/hipcc"}
