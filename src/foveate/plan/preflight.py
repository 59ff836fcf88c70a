"""What is checked and said before anything is downloaded or loaded: the device, its memory, and the downloads."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from foveate import hardware
from foveate.config.settings import RunSettings
from foveate.errors import InputError
from foveate.host import usable_cores
from foveate.plan import gpus
from foveate.plan.cell import Cell

STORED_BYTES_PER_WEIGHT = 2  # of the presets' checkpoints on the hub
OLDEST_DRIVER = {12: 525, 13: 580}  # by major version of CUDA
OLDEST_CAPABILITY_OF_CUDA_13 = (7, 5)


class Preflight(NamedTuple):
    lines: list[str]  # for the user
    too_large: dict[Cell, str]  # the cells whose model does not fit, and why


def check_device(device: str) -> None:
    """Raise InputError, naming the fix, if torch could not use the device."""
    if device == "cpu":
        return
    driver, built_for = hardware.driver(), hardware.torch_cuda()
    if driver.fault:
        raise InputError(f"the NVIDIA driver is broken ({driver.fault}): check `nvidia-smi`, or set device=cpu")
    if not driver.gpus:
        raise InputError("device=cuda, but the NVIDIA driver shows no GPU: check `nvidia-smi`, or set device=cpu")
    if driver.cuda[0] < min(OLDEST_DRIVER):
        raise InputError(f"the NVIDIA driver is too old for torch: install driver {OLDEST_DRIVER[12]} or newer")
    oldest = min(driver.gpus, key=lambda gpu: gpu.capability)
    needs_cuda_12 = driver.cuda[0] == 12 or oldest.capability < OLDEST_CAPABILITY_OF_CUDA_13
    if built_for is None:
        problem = "the installed torch has no CUDA"
    elif built_for[0] > driver.cuda[0]:
        needed = OLDEST_DRIVER.get(built_for[0], "a later version")
        problem = f"torch is built for CUDA {built_for[0]}, which needs NVIDIA driver {needed} or newer"
        problem += f", but this driver stops at CUDA {driver.cuda[0]}.{driver.cuda[1]}"
    elif built_for[0] >= 13 and needs_cuda_12:
        problem = f"torch is built for CUDA {built_for[0]}, which no longer supports the {oldest.name}"
    else:
        return
    build = "cu126" if needs_cuda_12 else "cu130"
    raise InputError(
        f"{problem}: add TORCH={build} to your `make` command, or run `pip install --force-reinstall torch "
        f"torchvision --index-url https://download.pytorch.org/whl/{build}`, or set device=cpu"
    )


def preflight(settings: RunSettings, cells: Sequence[Cell]) -> Preflight:
    """Describe the device, and the fit of the model of each of the cells that have work to do."""
    lines = [f"device: {_describe_device(settings)}"]
    old_gpu = hardware.gpu_without_bfloat16() if settings.device == "cuda" and not settings.launcher else None
    if old_gpu:
        lines.append(f"the {old_gpu.name} has no bfloat16, so dtype=auto stands for float16 here")
    too_large = {}
    for cell in cells:
        if old_gpu:
            check_dtype(cell)
        try:
            lines.append(_describe_fit(cell, settings))
        except InputError as error:
            too_large[cell] = str(error)
    return Preflight(list(dict.fromkeys(lines)), too_large)


def check_dtype(cell: Cell) -> None:
    """Raise InputError if this machine's GPUs cannot compute in the cell's dtype."""
    old_gpu = hardware.gpu_without_bfloat16()
    if old_gpu and cell.spec.dtype == "bfloat16":
        raise InputError(f"the {old_gpu.name} has no bfloat16: set dtype=float16, or dtype=float32 if the model fits")


def _describe_device(settings: RunSettings) -> str:
    if settings.launcher:
        return f"{settings.device}, in the jobs of {settings.launcher.name}"
    if settings.device == "cpu":
        return f"cpu ({hardware.device_name('cpu')}, {usable_cores()} cores)"
    counts = Counter(gpu.name for gpu in hardware.driver().gpus)
    names = ", ".join(f"{count} x {name}" for name, count in counts.items())
    return f"cuda ({names or 'none found'})"


def _describe_fit(cell: Cell, settings: RunSettings) -> str:
    model = f"{cell.label.model} in {cell.spec.dtype}"
    if cell.weight_bytes is None:
        return f"{model}: its size is not known before the download"
    line = f"{model}: {_gb(cell.weight_bytes)} of weights"
    if settings.launcher or (settings.device == "cuda" and not gpus.gpu_bytes()):
        return line  # the work runs on hardware that cannot be seen from here
    return f"{line}, fits in {check_fit(cell, settings, gpus.LocalRank(0, settings.workers or 1))}"


def check_fit(cell: Cell, settings: RunSettings, rank: gpus.LocalRank) -> str:
    """The memory that one worker's model may fill, in words. Raises InputError if the weights do not fit in it."""
    size = cell.weight_bytes or 0
    count = len(gpus.devices_for(settings, size, rank))
    each = gpus.gpu_bytes() if settings.device == "cuda" else hardware.host_memory_bytes() // rank.of
    room = _gb(each) if count == 1 else f"{count} GPUs of {_gb(each)}"
    model = f"{cell.label.model} in {cell.spec.dtype}"
    if size >= count * each:
        advice = _advice(cell, settings, rank)
        raise InputError(f"{model} has {_gb(size)} of weights, which does not fit in {room}; try {advice}")
    if count > 1 and settings.compile:
        raise InputError(f"compile=true needs the whole model on one GPU, but {model} takes {room}")
    return room


def _advice(cell: Cell, settings: RunSettings, rank: gpus.LocalRank) -> str:
    if cell.spec.dtype == "float32":
        return "dtype=auto" if settings.device == "cuda" else "dtype=bfloat16"
    if settings.gpus_per_worker:
        return "a larger gpus_per_worker"
    if rank.of > 1:
        return "fewer workers on each machine"
    return "a device with more memory"


def describe_downloads(cells: Sequence[Cell]) -> list[str]:
    sizes: dict[str, int] = {}
    for cell in cells:
        if cell.error:
            continue
        sizes |= {name: 0 for name in cell.downloads if name not in sizes}
        weights = cell.spec.model.parameters
        if cell.checkpoint is None and weights:
            sizes[cell.spec.model.path] = weights * STORED_BYTES_PER_WEIGHT
    lines = [f"to download: {name} ({_gb(size)})" if size else f"to download: {name}" for name, size in sizes.items()]
    total = sum(sizes.values())
    if total:
        lines.append(f"the checkpoints to download come to {_gb(total)}; their disk has {_gb(_free_disk())} free")
    return lines


def _free_disk() -> int:
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE).absolute()
    return shutil.disk_usage(next(path for path in (cache, *cache.parents) if path.exists())).free


def _gb(size: int) -> str:
    return f"{size / 10**9:.1f} GB" if size >= 10**9 else f"{size / 10**6:.0f} MB"
