"""AGLA: add the logits for a copy of the image that shows only what the question is about."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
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
            masked = yield [Call(self._matcher.masking(image, request.wording)) for image in request.images]
        return replace(self, masked=tuple(masked))

    def companions(self, request: Pass) -> list[Companion]:
        return [Companion(images=self.masked)]

    def rescore_from(self, prediction: Prediction) -> Tensor:
        (local,) = prediction.companions
        if self.first_step_only:
            local = local.where(prediction.generated == 0, prediction.logits)
        return prediction.cut_off(prediction.logits + self.alpha * local, self.beta)

    @cached_property
    def _matcher(self) -> Blip:
        return Blip(self.blip)

    def missing(self) -> list[str]:
        return [] if self.second_image or self._matcher.is_downloaded() else [self.blip]

    def prepare(self) -> None:
        if self.second_image:
            ImageFile(Path(self.second_image).expanduser()).read()
        self.identity({})

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"blip": None if self.second_image else self._matcher.checkpoint.revision}

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)
        check_number("beta", self.beta, 0, 1)
        check_flags(self, "first_step_only")
