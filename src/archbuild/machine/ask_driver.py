"""A script that prints the NVIDIA driver's CUDA version, then each GPU's compute capability.

It runs in a process of its own, where a driver that crashes or hangs cannot take the build with it.
"""

import ctypes
import sys

# The numbers by which the driver knows the two halves of a compute capability.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76


def main() -> None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        sys.exit(f"There is no NVIDIA driver: {error}")

    def number(function: str, *arguments: int) -> int:
        """Each of these functions writes its answer through its first argument, and returns 0 for success."""
        value = ctypes.c_int()
        if status := getattr(driver, function)(ctypes.byref(value), *arguments):
            sys.exit(f"{function} failed with status {status}")
        return value.value

    print(number("cuDriverGetVersion"), flush=True)
    if status := driver.cuInit(0):
        sys.exit(f"cuInit failed with status {status}")
    for index in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", index)
        major = number("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        minor = number("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        print(major * 10 + minor, flush=True)


if __name__ == "__main__":
    main()
