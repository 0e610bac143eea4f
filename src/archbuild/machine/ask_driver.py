"""A script that prints the NVIDIA driver's CUDA version, then each GPU's compute capability.

It runs in a process of its own, where a driver that crashes or hangs cannot take the build with it.
"""

import ctypes
import sys

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def main() -> None:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        if getattr(driver, function)(ctypes.byref(value), *arguments):
            sys.exit(1)
        return value.value

    print(number("cuDriverGetVersion"), flush=True)
    if driver.cuInit(0):
        sys.exit(1)
    for index in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", index)
        major, minor = (number("cuDeviceGetAttribute", key, device) for key in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
        print(major * 10 + minor, flush=True)


if __name__ == "__main__":
    main()
