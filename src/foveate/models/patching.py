"""Replacing modules' `forward` for the length of a block."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn


@contextmanager
def forward_replaced(modules: Iterable[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """`forward` gets the module first. A module that another library or an outer block has patched is left alone."""
    free = [module for module in modules if "forward" not in vars(module)]
    for module in free:
        vars(module)["forward"] = partial(forward, module)
    try:
        yield
    finally:
        for module in free:
            del vars(module)["forward"]
