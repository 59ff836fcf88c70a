"""The one error that users are meant to read."""

import importlib
import math
from types import ModuleType


class InputError(ValueError):
    """Something the user can fix. The message is one line that names the cause."""


def check(sound: bool, key: str, value: object, expected: str) -> None:
    if not sound:
        raise InputError(f"{key}={value!r}: expected {expected}")


def check_flags(settings: object, *names: str) -> None:
    """A text such as "no" would count as true."""
    for name in names:
        check(isinstance(value := getattr(settings, name), bool), name, value, "true or false")


def is_number(value: object, low: float = -math.inf, high: float = math.inf) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return math.isfinite(value) and low <= value <= high


def is_whole(value: object, low: float = 0) -> bool:
    return isinstance(value, int) and is_number(value, low)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{module} is not installed: run `pip install '.[{extra}]'` in foveate's checkout") from error


def as_failure(error: BaseException) -> Exception:
    """A method that calls `sys.exit` has failed. It must not end the run, least of all as a success."""
    if isinstance(error, Exception):
        return error
    return InputError(f"the method called sys.exit({error})").with_traceback(error.__traceback__)


def describe(error: BaseException) -> str:
    """One line for a table or a terminal."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
