"""Which GPUs a worker puts a model on, and how many workers a machine has room for."""

import math
from typing import NamedTuple

from foveate import hardware
from foveate.config.settings import RunSettings
from foveate.errors import InputError

WORKING_BYTES = 4 * 10**9  # on each GPU, beside the weights: for CUDA itself, activations, and keys and values


class LocalRank(NamedTuple):
    """A worker's place among those of its machine."""

    number: int = 0
    of: int = 1


def default_workers(settings: RunSettings, weight_bytes: int) -> int:
    """As many as this machine's GPUs can hold copies of the model."""
    if settings.device == "cpu":
        return 1
    return max(1, hardware.gpu_count() // _gpus_wanted(settings, weight_bytes))


def devices_for(settings: RunSettings, weight_bytes: int, rank: LocalRank) -> list[str]:
    """The GPUs are dealt out evenly, whatever the model, since workers do not change models at the same time."""
    if settings.device == "cpu":
        return ["cpu"]
    gpus = max(1, hardware.gpu_count())
    own = max(1, gpus // rank.of)
    if settings.gpus_per_worker and settings.gpus_per_worker > own:
        needed = settings.gpus_per_worker * rank.of
        raise InputError(f"gpus_per_worker={settings.gpus_per_worker} needs {needed} GPUs here, but there are {gpus}")
    count = min(own, _gpus_wanted(settings, weight_bytes))
    first = rank.number * own % gpus
    return [f"cuda:{index}" for index in range(first, first + count)]


def neighbours(settings: RunSettings, rank: LocalRank) -> int:
    """The workers that share a device, this one included."""
    if settings.device == "cpu":
        return rank.of
    return math.ceil(rank.of / max(1, hardware.gpu_count()))


def gpu_bytes() -> int:
    """The memory of the smallest GPU, or 0 if there is none."""
    return min((gpu.memory_bytes for gpu in hardware.driver().gpus), default=0)


def _gpus_wanted(settings: RunSettings, weight_bytes: int) -> int:
    if settings.gpus_per_worker:
        return settings.gpus_per_worker
    memory = gpu_bytes()
    if not memory:
        return 1
    for_weights = memory - min(WORKING_BYTES, memory // 2)
    return max(1, math.ceil(weight_bytes / for_weights))
