"""Table 3's external tools: each offers boxes, and CLIP picks the crop that best matches the question."""

import hashlib
import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import PIL.Image
from PIL.Image import Image

from foveate.download import fetch
from foveate.engine.passes import Call, Plan
from foveate.errors import InputError, check, is_whole, require
from foveate.files import cache_dir
from foveate.methods.base import Answer, Method, Question
from foveate.methods.cropping import answer_from_crop
from foveate.models.checkpoint.description import Checkpoint, Shape, locate
from foveate.records import Box

YOLO_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


@dataclass(frozen=True)
class ToolCrop(Method):
    clip: str

    def __call__(self, question: Question) -> Plan[Answer]:
        (box,) = yield [Call(lambda model: self.find(question.image, question.wording, str(model.device)))]
        return (yield from answer_from_crop(question, box))

    def find(self, image: Image, wording: str, device: str) -> Box:
        raise NotImplementedError

    def best_box(self, image: Image, boxes: Sequence[Box], wording: str, device: str) -> Box:
        """The box with the highest CLIP logit for the question, or the whole image if there is none."""
        boxes = [box for box in boxes if box[0] < box[2] and box[1] < box[3]]
        if not boxes:
            return (0, 0, *image.size)
        clip = _pipeline("zero-shot-image-classification", self._located["clip"], device)
        text = clip.tokenizer(wording, truncation=True, split_special_tokens=True, return_tensors="pt").to(device)
        logits: list[float] = []
        for start in range(0, len(boxes), 32):
            crops = clip.image_processor([image.crop(box) for box in boxes[start : start + 32]], return_tensors="pt")
            logits += clip.model(**text, **crops.to(device)).logits_per_text[0].tolist()
        return boxes[logits.index(max(logits))]

    @property
    def checkpoints(self) -> dict[str, str]:
        return {key: path for key, path in vars(self).items() if key in ("clip", "sam")}

    @cached_property
    def _located(self) -> dict[str, Checkpoint]:
        return {key: _downloaded(path) for key, path in self.checkpoints.items()}

    def missing(self) -> list[str]:
        return [path for path in self.checkpoints.values() if locate(path, download=False) is None]

    def prepare(self) -> None:
        for path in self.checkpoints.values():
            _downloaded(path)

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {key: checkpoint.revision for key, checkpoint in self._located.items()}


@dataclass(frozen=True)
class ClipCrop(ToolCrop):
    rounds: int = 20

    def find(self, image: Image, wording: str, device: str) -> Box:
        left, top = 0, 0
        right, bottom = image.size
        for _ in range(self.rounds):
            dx, dy = (right - left) // 10, (bottom - top) // 10
            trimmed = [
                (left, top, right, bottom - dy),
                (left, top + dy, right, bottom),
                (left + dx, top, right, bottom),
                (left, top, right - dx, bottom),
            ]
            left, top, right, bottom = self.best_box(image, trimmed, wording, device)
        return left, top, right, bottom

    def __post_init__(self) -> None:
        check(is_whole(self.rounds), "rounds", self.rounds, "a whole number")


@dataclass(frozen=True)
class SamCrop(ToolCrop):
    sam: str
    points_per_side: int = 32

    def find(self, image: Image, wording: str, device: str) -> Box:
        sam = _pipeline("mask-generation", self._located["sam"], device)
        found = sam(image, points_per_crop=self.points_per_side, output_bboxes_mask=True)["bounding_boxes"]
        boxes = [(left, top, right + 1, bottom + 1) for left, top, right, bottom in found.int().tolist()]
        return self.best_box(image, boxes, wording, device)

    def __post_init__(self) -> None:
        check(is_whole(self.points_per_side, 1), "points_per_side", self.points_per_side, "a whole number from 1 up")


@dataclass(frozen=True)
class YoloCrop(ToolCrop):
    yolo: str  # a file, or the name of one of Ultralytics' releases

    def find(self, image: Image, wording: str, device: str) -> Box:
        import torch

        detector = load_yolo(self._weights, self._digest)
        # Given a device's name instead, Ultralytics would change CUDA_VISIBLE_DEVICES and the number of threads.
        (found,) = detector.predict(image, device=torch.device(device), verbose=False)
        return self.best_box(image, [tuple(box) for box in found.boxes.xyxy.int().tolist()], wording, device)

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._weights.read_bytes()).hexdigest()

    @property
    def _weights(self) -> Path:
        path = Path(self.yolo).expanduser()
        is_release_name = path.name == self.yolo and not path.exists()
        return cache_dir() / "yolo" / self.yolo if is_release_name else path

    def check(self, shape: Shape) -> None:
        if importlib.util.find_spec("ultralytics") is None:  # importing it would import torch
            require("ultralytics", "yolo")

    def missing(self) -> list[str]:
        missing = super().missing()
        if not self._weights.exists():
            missing.append(self.yolo)
        return missing

    def prepare(self) -> None:
        super().prepare()
        if not self._weights.exists():
            if not self._weights.is_relative_to(cache_dir()):
                raise InputError(f"method.yolo={self.yolo}: no such file")
            fetch(f"{YOLO_RELEASE}/{self.yolo}", self._weights)

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return super().identity(settings) | {"yolo": self._digest}


def _downloaded(path: str) -> Checkpoint:
    checkpoint = locate(path, download=True)
    assert checkpoint is not None
    return checkpoint


@lru_cache(maxsize=2)
def _pipeline(task: str, checkpoint: Checkpoint, device: str) -> Any:
    from transformers import pipeline

    return pipeline(task, str(checkpoint.folder), device=device, dtype="float32")


@lru_cache(maxsize=1)
def load_yolo(weights: Path | str, digest: str = "") -> Any:
    """The digest tells a file from an earlier one of the same name."""
    # Left to itself, Ultralytics sends usage statistics, installs packages, and replaces Pillow's `open`.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    pillows_open = PIL.Image.open
    try:
        return require("ultralytics", "yolo").YOLO(weights)
    finally:
        PIL.Image.open = pillows_open
