"""An exact, fast harness for training-free vision-language methods. docs/python.md describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveate.api.reply import Reply
    from foveate.api.vlm import Vlm, load, wrap
    from foveate.engine.edits import Companion, Keys, Prediction
    from foveate.engine.passes import Call, Decoding, Pass, Plan, Result
    from foveate.errors import InputError, check_flags
    from foveate.methods.base import (
        Answer,
        AttentionSteering,
        ContrastiveSteering,
        EarlyExitSteering,
        LayerSteering,
        Method,
        Question,
        Steering,
        check_number,
    )
    from foveate.models.input_format import InputFormat

__all__ = [
    "Answer",
    "AttentionSteering",
    "Call",
    "Companion",
    "ContrastiveSteering",
    "Decoding",
    "EarlyExitSteering",
    "InputError",
    "InputFormat",
    "Keys",
    "LayerSteering",
    "Method",
    "Pass",
    "Plan",
    "Prediction",
    "Question",
    "Reply",
    "Result",
    "Steering",
    "Vlm",
    "check_flags",
    "check_number",
    "load",
    "wrap",
]
_HOMES = ("errors", "engine.passes", "engine.edits", "methods.base", "api.reply", "api.vlm")  # lightest first


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f"foveate.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'foveate' has no attribute {name!r}")
