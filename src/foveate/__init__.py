"""An exact, fast harness for training-free vision-language methods. docs/python.md describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveate.api.reply import Reply
    from foveate.api.vlm import Vlm, load, wrap
    from foveate.engine.edits import ActsFrom, Companion, Edit, Keys, Prediction
    from foveate.engine.memos import Memo
    from foveate.engine.passes import Call, Decoding, Pass, Plan, Result
    from foveate.engine.tokens import Tokens
    from foveate.errors import InputError, check, check_flags
    from foveate.methods.base import (
        Answer,
        AttentionSteering,
        ContrastiveSteering,
        EarlyExitSteering,
        Layers,
        LayerSteering,
        Method,
        Question,
        Steering,
        WindowSteering,
        as_window,
        check_depth,
        check_number,
    )
    from foveate.models.checkpoint.description import Shape
    from foveate.models.input_format import InputFormat
    from foveate.models.towers import Tower

__all__ = [
    "ActsFrom",
    "Answer",
    "AttentionSteering",
    "Call",
    "Companion",
    "ContrastiveSteering",
    "Decoding",
    "EarlyExitSteering",
    "Edit",
    "InputError",
    "InputFormat",
    "Keys",
    "LayerSteering",
    "Layers",
    "Memo",
    "Method",
    "Pass",
    "Plan",
    "Prediction",
    "Question",
    "Reply",
    "Result",
    "Shape",
    "Steering",
    "Tokens",
    "Tower",
    "Vlm",
    "WindowSteering",
    "as_window",
    "check",
    "check_depth",
    "check_flags",
    "check_number",
    "load",
    "wrap",
]
# The lightest come first.
_HOMES = (
    "errors",
    "engine.passes",
    "engine.edits",
    "methods.base",
    "api.reply",
    "api.vlm",
    "engine.tokens",
    "models.towers",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f"foveate.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'foveate' has no attribute {name!r}")
