"""What this machine has, found without importing torch, which takes seconds."""

import ctypes
import functools
import importlib.util
import os
import platform
import runpy
from pathlib import Path
from typing import NamedTuple

import psutil

NO_DEVICE = 100  # statuses of the CUDA driver
STUB_LIBRARY = 34
COMPUTE_CAPABILITY_MAJOR = 75  # attributes of a device
COMPUTE_CAPABILITY_MINOR = 76
BFLOAT16_CAPABILITY = (8, 0)
NVIDIA_VENDOR = "0x10de"


class Gpu(NamedTuple):
    name: str
    memory_bytes: int
    capability: tuple[int, int]


class Driver(NamedTuple):
    gpus: tuple[Gpu, ...] = ()  # those that this process may use, so CUDA_VISIBLE_DEVICES and MIG are honoured
    cuda: tuple[int, int] = (0, 0)  # the newest CUDA version that it can run
    fault: str | None = None  # why the machine's GPUs cannot be used


@functools.cache
def driver() -> Driver:
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Driver(fault="its library libcuda is missing" if Path("/dev/nvidia0").exists() else None)
    status = library.cuInit(0)
    if status == NO_DEVICE and _kernel_module_is_missing():
        return Driver(fault="its kernel module is not loaded")
    if status in (NO_DEVICE, STUB_LIBRARY):
        return Driver()
    if status:
        return Driver(fault=f"it fails to start, with CUDA error {status}")
    count, version = ctypes.c_int(), ctypes.c_int()
    library.cuDeviceGetCount(ctypes.byref(count))
    library.cuDriverGetVersion(ctypes.byref(version))
    gpus = tuple(_gpu(library, number) for number in range(count.value))
    return Driver(gpus, (version.value // 1000, version.value % 1000 // 10))


def gpu_count() -> int:
    return len(driver().gpus)


def gpu_without_bfloat16() -> Gpu | None:
    """One of this machine's GPUs that cannot compute in bfloat16, such as a T4 or a V100."""
    return next((gpu for gpu in driver().gpus if gpu.capability < BFLOAT16_CAPABILITY), None)


def default_device() -> str:
    """A broken driver counts as a GPU, so that the run stops with the cause instead of moving to the CPU."""
    return "cuda" if driver().gpus or driver().fault else "cpu"


def device_name(device: str) -> str:
    """The name of "cpu", "cuda" or "cuda:N"."""
    kind, _, number = device.partition(":")
    if kind == "cpu":
        return _processor_name()
    gpus = driver().gpus
    return gpus[int(number or 0)].name if gpus else "a GPU"


def torch_cuda() -> tuple[int, int] | None:
    """The CUDA version that the installed torch was built for. None for a CPU build."""
    spec = importlib.util.find_spec("torch")
    assert spec is not None and spec.origin is not None
    cuda = runpy.run_path(str(Path(spec.origin).with_name("version.py"))).get("cuda")
    if cuda is None:
        return None
    major, minor = cuda.split(".")[:2]
    return int(major), int(minor)


def host_memory_bytes() -> int:
    return psutil.virtual_memory().total + psutil.swap_memory().total


def _gpu(library: ctypes.CDLL, number: int) -> Gpu:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    library.cuDeviceGet(ctypes.byref(device), number)
    library.cuDeviceGetName(name, len(name), device)
    library.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    library.cuDeviceGetAttribute(ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, device)
    library.cuDeviceGetAttribute(ctypes.byref(minor), COMPUTE_CAPABILITY_MINOR, device)
    return Gpu(name.value.decode(), memory.value, (major.value, minor.value))


def _kernel_module_is_missing() -> bool:
    if "CUDA_VISIBLE_DEVICES" in os.environ or Path("/proc/driver/nvidia").exists():
        return False
    return any(path.read_text().strip() == NVIDIA_VENDOR for path in Path("/sys/bus/pci/devices").glob("*/vendor"))


@functools.cache
def _processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names and names[0] != "unknown" else f"{platform.machine()} CPU"
