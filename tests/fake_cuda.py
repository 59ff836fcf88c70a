"""CUDA devices on a machine that has none. Tensors hold real numbers on the CPU, but report and obey their device."""

import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
INDEXING = (Tensor.__getitem__, Tensor.__setitem__)  # these take indices from the host
MAY_MIX = (Tensor.copy_, Tensor.view_as, Tensor.expand_as, Tensor.data.__set__, torch._has_compatible_shallow_copy_type)


def device_of(tensor):
    return getattr(tensor.untyped_storage(), "fake_device", tensor.device)


def placed(result, device):
    """The mark is on the storage, which views and parameters share."""
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor) and not tensor.is_meta and device.type == "cuda":
            tensor.untyped_storage().fake_device = device
    return result


class FakeCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function == Tensor.device.__get__:
            return device_of(args[0])
        if function is Tensor.pin_memory:
            return args[0]
        if function is Tensor.cpu:
            return self._to(args[0], CPU)
        if function is Tensor.to:
            return self._to(*args, **kwargs)
        if function is torch.autograd.grad:  # a gradient lies where its input does
            gradients = function(*args, **kwargs)
            return [placed(gradient, device_of(leaf)) for gradient, leaf in zip(gradients, args[1], strict=True)]
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            return placed(function(*args, **kwargs | {"device": CPU}).clone(), torch.device(kwargs["device"]))
        if function in MAY_MIX or kwargs.get("device") is not None:
            return function(*args, **kwargs)

        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        devices = {device_of(tensor) for tensor in tensors if tensor.ndim or device_of(tensor) != CPU}
        if function in INDEXING and device_of(args[0]) != CPU:
            devices.discard(CPU)
        if function is Tensor.numpy:
            devices.add(CPU)
        if len(devices) > 1:
            raise RuntimeError(f"{function.__name__} got tensors on {sorted(map(str, devices))}")
        return placed(function(*args, **kwargs), devices.pop() if devices else CPU)

    def _to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (device_of(args[0]), args[0].dtype)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        device = device or device_of(tensor)
        real = CPU if device.type == "cuda" else device
        return placed(tensor.to(real, dtype, copy=copy or device != device_of(tensor)), device)


class Event:
    def __init__(self, **options):
        self.time = None

    def record(self, stream):
        self.time = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return 1000 * (end.time - self.time)


@contextmanager
def fake_gpus(free_bytes):
    """As many GPUs as `free_bytes` has numbers, for this thread."""
    functions = {
        "is_available": lambda: True,
        "set_device": lambda device: None,
        "empty_cache": lambda: None,
        "Event": Event,
        "current_stream": lambda device=None: None,
        "mem_get_info": lambda device: (free_bytes[torch.device(device).index],) * 2,
        "memory_reserved": lambda device: 0,
        "memory_allocated": lambda device: 0,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **functions))
        stack.enter_context(patch.dict("os.environ", HF_DEACTIVATE_ASYNC_LOAD="1"))
        stack.enter_context(patch("transformers.modeling_utils.caching_allocator_warmup"))
        stack.enter_context(FakeCuda())
        yield
