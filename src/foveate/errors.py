"""The one error that users are meant to read."""

import importlib
import math
import re
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType

LONE_SURROGATE = re.compile("[\ud800-\udfff]")
NOT_TEXT = "holds half of a character (a lone surrogate), as text does that was cut short or is not UTF-8"


class InputError(ValueError):
    """Something the user can fix. The message is one line that names the cause."""


def check(sound: bool, key: str, value: object, expected: str) -> None:
    if not sound:
        raise InputError(f"{key}={value!r}: expected {expected}")


def check_flags(settings: object, *names: str) -> None:
    """A text such as "no" would count as true."""
    for name in names:
        value = getattr(settings, name)
        check(isinstance(value, bool), name, value, "true or false")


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
    return InputError(f"the method called sys.exit({error}){_location(error)}").with_traceback(error.__traceback__)


def describe(error: BaseException) -> str:
    """One line for a table or a terminal. An error that passed through the user's code says where."""
    text = " ".join(str(error).split())
    if isinstance(error, InputError):
        return text
    if isinstance(error, SystemExit):
        return f"sys.exit({text}) was called{_location(error)}"
    return f"{type(error).__name__}: {text}{_location(error)}"


def is_installed(path: Path) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    in_package = "site-packages" in path.parts or "dist-packages" in path.parts
    return in_package or path.is_relative_to(sysconfig.get_path("stdlib"))


def _location(error: BaseException) -> str:
    """The last line of the user's code that an error passed through, if any."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = Path(frame.f_code.co_filename)
        if _is_users(file):
            shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
            return f" (at {shown}:{line})"
    return ""


def _is_users(file: Path) -> bool:
    is_generated = file.name.startswith("<") or not file.is_absolute()  # as in a dataclass, or a compiled extension
    return not (is_generated or is_installed(file) or file.is_relative_to(Path(__file__).parent))
