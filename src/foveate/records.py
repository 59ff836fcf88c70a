"""What is kept of one method's work on one sample."""

import base64
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Box = tuple[int, int, int, int]  # left, top, right, bottom in pixels; right and bottom excluded
# The token grid's edges in pixels. They lie inside a cropped image, and around a padded one.
Window = tuple[float, float, float, float]


@dataclass(slots=True)
class Record:
    prediction: str
    token_ids: list[int] = field(default_factory=list)  # of the final answer, EOS included
    seconds: float | None = None  # this sample's share of device time; None for another tool's prediction
    box: Box | None = None
    focus: dict[str, Any] | None = None  # Focus.to_json()
    inactive: str | None = None  # why the method could not act on this sample
    extra: dict[str, Any] | None = None  # an analysis's own measurements
    solo_seconds: float | None = None  # its device time, had its cell run alone; None in v1 stores
    hardware: str | None = None  # the GPU or processor that made it; None in v1 stores
    image_tokens: float | None = None  # that the pass which answers shows to the language model; None in older records
    # Only in a cell's latency record, which is measured at batch size 1 with nothing cached. None in older records.
    first_token_seconds: float | None = None  # of device time, until the pass which answers has scored its first token
    token_seconds: float | None = None  # of device time, for each later token of that pass
    peak_bytes: int | None = None  # the most memory that tensors took at once, the weights included
    thought: str | None = None  # what the model thought before its answer; `token_ids` holds both


def pack(array: NDArray) -> dict[str, Any]:
    """An array as compact JSON: float16 relative to its largest magnitude, so about three digits."""
    scale = float(np.abs(array).max(initial=0)) or 1.0
    data = base64.b64encode((array / scale).astype("<f2").tobytes()).decode()
    return {"shape": list(array.shape), "scale": scale, "data": data}


def unpack(packed: dict[str, Any]) -> NDArray[np.float64]:
    values = np.frombuffer(base64.b64decode(packed["data"]), dtype="<f2")
    return values.astype(np.float64).reshape(packed["shape"]) * packed["scale"]
