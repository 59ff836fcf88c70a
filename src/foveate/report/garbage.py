"""Keeps Python's garbage collector from taking a third of a large report's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

NEW_OBJECTS = 1_000_000  # between two searches for reference cycles; Python's own threshold is a few hundred


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Samples and records form no cycles, so they are freed without the collector, which would only walk over them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(NEW_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
