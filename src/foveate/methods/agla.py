"""AGLA: add the logits for a copy of the image that shows only what the question is about."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveate import Call, Companion, Pass, Plan, Prediction, Steering, check_flags, check_number
from foveate.images import ImageFile, load_image
from foveate.methods.agla_mask import Blip

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor


@dataclass(frozen=True)
class Agla(Steering):
    alpha: float = 2.0
    beta: float = 0.5  # tokens less likely than this share of the likeliest are ruled out
    first_step_only: bool = False  # a defect of the released code: later steps do not see the masked image
    blip: str = "Salesforce/blip-itm-large-coco"
    second_image: str | None = None  # a file that stands in for every masked image, as a control
    masked: tuple[Image, ...] = field(default=(), compare=False, repr=False)  # one request's; its rows batch with all

    def prepared_for(self, request: Pass) -> Plan[Agla]:
        if self.second_image:
            masked = [load_image(ImageFile(Path(self.second_image).expanduser()))] * len(request.images)
        else:
            masked = yield [Call(Blip(self.blip).masking(image, request.wording)) for image in request.images]
        return replace(self, masked=tuple(masked))

    def companions(self, request: Pass) -> list[Companion]:
        return [Companion(images=self.masked)]

    def rescore_from(self, prediction: Prediction) -> Tensor:
        (local,) = prediction.companions
        if self.first_step_only:
            local = local.where(prediction.generated == 0, prediction.logits)
        return prediction.cut_off(prediction.logits + self.alpha * local, self.beta)

    def missing(self) -> list[str]:
        return [] if self.second_image or Blip(self.blip).is_downloaded() else [self.blip]

    def prepare(self) -> None:
        self.identity({})

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        if self.second_image:
            content = ImageFile(Path(self.second_image).expanduser()).read()
            return settings | {"second_image": hashlib.sha256(content).hexdigest()}
        return settings | {"blip": Blip(self.blip).checkpoint().revision}

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)
        check_number("beta", self.beta, 0, 1)
        check_flags(self, "first_step_only")
