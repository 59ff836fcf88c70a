"""Calling a method's hook, whose faults fail its own rows and no others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from foveate.engine.edits import overrides
from foveate.engine.memory import is_out_of_memory
from foveate.errors import InputError, as_failure

SHORT_FORMS = {"rescore_from": "rescore", "layer_output": "hidden"}  # the hooks that these call by default


@contextmanager
def failing(fail: Callable[[Exception], object]) -> Iterator[None]:
    """An error ends the block, and is handed to `fail`. Running out of memory is no fault of a method."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        fail(as_failure(error))


def call(edit: Any, hook: str, arguments: tuple, shape: Sequence[int]) -> Tensor:
    result = getattr(edit, hook)(*arguments)
    if not isinstance(result, Tensor) or result.shape != tuple(shape):
        got = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        name = hook if overrides(edit, hook) else SHORT_FORMS.get(hook, hook)
        raise InputError(
            f"{type(edit).__name__}.{name} must return a tensor of shape {list(shape)}, but returned {got}"
        )
    return result
