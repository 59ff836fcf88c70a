"""Counting GPUs without importing torch, which takes seconds."""

import ctypes
import functools
import os


@functools.cache
def gpu_count() -> int:
    """What the driver shows this process, so CUDA_VISIBLE_DEVICES and MIG are honoured."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value
