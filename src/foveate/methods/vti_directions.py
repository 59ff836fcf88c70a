"""VTI's file: `text` [layer, hidden] and `vision` [tower layer, patch, width], as safetensors."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from foveate.errors import InputError
from foveate.files import replacing
from foveate.methods.turning import unit
from foveate.models.checkpoint.description import Shape

if TYPE_CHECKING:
    from torch import Tensor

AXES = {"text": 2, "vision": 3}
REMEDY = "make them with `foveate calibrate method=vti`, and the same model="


@dataclass(frozen=True, eq=False)
class Directions:
    name: str  # of the file
    arrays: dict[str, NDArray]
    provenance: dict[str, str] = field(default_factory=dict)
    _on_devices: dict[Any, Tensor] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, name: str) -> Directions:
        path = Path(name).expanduser()
        if not path.is_file():
            raise InputError(f"VTI's directions {name} do not exist: {REMEDY}")
        try:
            with safe_open(path, framework="numpy") as file:
                arrays = {part: file.get_tensor(part) for part in AXES.keys() & file.keys()}
                provenance = file.metadata() or {}
        except (SafetensorError, TypeError) as error:
            raise InputError(f"{name} is not a safetensors file of 16-bit or 32-bit IEEE numbers ({error})") from error
        if "text" not in arrays or any(array.ndim != AXES[part] for part, array in arrays.items()):
            raise InputError(f"{name} must hold `text` [layer, hidden], and may hold `vision` [layer, patch, width]")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError(f"the directions in {name} are not finite")
        return cls(name, arrays, provenance)

    def write(self) -> None:
        arrays = {part: np.ascontiguousarray(array, dtype=np.float32) for part, array in self.arrays.items()}
        with replacing(Path(self.name).expanduser()) as scratch:
            scratch.write_bytes(save(arrays, self.provenance))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(save(self.arrays)).hexdigest()

    def check(self, shape: Shape) -> None:
        layers = len(self.arrays["text"])
        if layers != shape.layers:
            raise InputError(f"{self.name} has directions for {layers} layers, not {shape.layers}: {REMEDY}")
        if shape.weights and self.provenance.get("weights", shape.weights) != shape.weights:
            raise InputError(f"the directions in {self.name} were made for other weights: {REMEDY}")

    def toward(self, part: str, layer: int, output: Tensor) -> Tensor:
        """A layer's unit directions, on the device of the MLP's output that they are for."""
        import torch  # not needed to plan a run

        array = self.arrays[part]
        if layer >= len(array) or array.shape[1:] != output.shape[1:]:
            found = f"{part} directions of shape {list(array.shape)}"
            raise InputError(f"{self.name} has {found}, but layer {layer} needs {list(output.shape[1:])}: {REMEDY}")
        if (part, output.device) not in self._on_devices:
            self._on_devices[part, output.device] = torch.from_numpy(unit(array.astype(np.float32))).to(output.device)
        return self._on_devices[part, output.device][layer]


def check_fixed_patches(shape: Shape) -> None:
    if shape.model_type.startswith("qwen"):
        raise InputError(
            "VTI has a direction for each patch of the tower, but this model's patches follow the image's size: "
            "set method.vision_strength=0 for its text half alone"
        )
