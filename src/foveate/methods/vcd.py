"""VCD (Leng et al., 2024): contrast the logits with those for a noisy copy of the image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from foveate import Companion, ContrastiveSteering, Pass, Prediction, check_flags, check_number

if TYPE_CHECKING:
    from torch import Tensor

NOISE_SCHEDULE = [1e-5 + (0.005 - 1e-5) / (1 + math.exp(6 - 12 * step / 999)) for step in range(1000)]


@dataclass(frozen=True)
class Vcd(ContrastiveSteering):
    noise_step: int = 500
    noise_seed: int | None = None  # None draws each sample's noise from its own seed
    first_step_only: bool = False  # a defect of the code at publication: later steps are only cut off

    seeded = True

    def companions(self, request: Pass) -> list[Companion]:
        import torch  # not needed to plan a run

        signal = math.prod(1 - variance for variance in NOISE_SCHEDULE[: self.noise_step + 1])
        generator = torch.Generator().manual_seed(request.seed if self.noise_seed is None else self.noise_seed)

        def add_noise(pixels: Tensor) -> Tensor:
            noise = torch.randn(pixels.shape, dtype=torch.float32, generator=generator)
            return math.sqrt(signal) * pixels + math.sqrt(1 - signal) * noise

        return [Companion(pixels=add_noise)]

    def rescore_from(self, prediction: Prediction) -> Tensor:
        if self.first_step_only:
            noisy = prediction.companions[0].where(prediction.generated == 0, prediction.logits)
            prediction = replace(prediction, companions=(noisy,))
        return super().rescore_from(prediction)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flags(self, "first_step_only")
        check_number("noise_step", self.noise_step, 0, 999, whole=True)
        if self.noise_seed is not None:
            check_number("noise_seed", self.noise_seed, 0, 2**32 - 1, whole=True)
