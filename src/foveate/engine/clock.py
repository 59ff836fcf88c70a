"""Times work on the device without waiting for it. A GPU notes the moments itself, and is asked for them later."""

import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch


class Span:
    """A stretch of device time, and the sizes of the pieces of work that were done together in it."""

    def __init__(self, device: torch.device, sizes: Mapping[Hashable, float]) -> None:
        self.device = device
        self.sizes = sizes
        self.parts: list[Span] = []  # the stretches within it that only some of the work needed
        self._start = self._now()

    def stop(self) -> None:
        self._end = self._now()

    def seconds(self) -> float:
        """This waits until the device has reached the span's end."""
        if self.device.type != "cuda":
            return self._end - self._start
        self._end.synchronize()
        return self._start.elapsed_time(self._end) / 1000

    def _now(self) -> Any:
        if self.device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event


_divided: ContextVar[Span | None] = ContextVar("divided", default=None)


@contextmanager
def dividing(span: Span | None) -> Iterator[None]:
    """Within the block, `own_work` adds parts to this span."""
    token = _divided.set(span)
    try:
        yield
    finally:
        _divided.reset(token)


@contextmanager
def own_work(sizes: Mapping[Any, float]) -> Iterator[None]:
    """Mark a block that only some of a batch needs, such as a hook. It is billed to them, by their sizes."""
    whole = _divided.get()
    if whole is None or not sizes:
        yield
        return
    part = Span(whole.device, sizes)
    with dividing(None):
        yield
    part.stop()
    whole.parts.append(part)
