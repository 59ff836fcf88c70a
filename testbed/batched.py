"""The strongest alternative: transformers' `generate` on left-padded batches, as lmms-eval would run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import baselines
import numpy as np
import torch
from PIL.Image import Image

BATCH_SIZE = 16


@dataclass
class Batched:
    plain: baselines.Baseline

    @torch.inference_mode()
    def answer(
        self, images: Sequence[Sequence[Image]], texts: Sequence[str], tokens: int, **options: Any
    ) -> list[list[int]]:
        inputs = self.plain.padded_inputs(images, texts)
        self.plain.use(eager=False)
        return self._answers(inputs, self.plain.generate(inputs, tokens, **options))

    @torch.inference_mode()
    def watch(self, images: Sequence[Image], texts: Sequence[str], tokens: int, layers: range) -> list[np.ndarray]:
        """For each sample, [step, layer, row, column]."""
        inputs = self.plain.padded_inputs([[image] for image in images], texts)
        self.plain.use(eager=True)
        output = self.plain.generate(inputs, tokens, output_attentions=True)
        length = inputs["input_ids"].shape[1]
        last_rows = [[step[layer][:, :, -1, :length].float().mean(1) for layer in layers] for step in output.attentions]
        weights = torch.stack([torch.stack(step) for step in last_rows]).cpu().numpy()  # [step, layer, sample, key]
        is_image = (inputs["input_ids"] == self.plain.network.config.image_token_id).cpu().numpy()
        maps = []
        for sample, answer in enumerate(self._answers(inputs, output)):
            on_image = weights[: len(answer), :, sample][..., is_image[sample]]
            rows = int(on_image.shape[-1] ** 0.5)
            if "image_grid_thw" in inputs:
                rows = int(inputs["image_grid_thw"][sample, 1]) // 2
            maps.append(on_image.reshape(len(answer), len(layers), rows, -1))
        return maps

    def carve(
        self, images: Sequence[Image], texts: Sequence[str], general: str, tokens: int, layers: range, steps: str
    ) -> list[list[int]]:
        length = 1 if steps == "start" else tokens
        asked = self.watch(images, texts, length, layers)
        overall = self.watch(images, [general] * len(images), length, layers)
        pairs = []
        for image, asked_map, overall_map in zip(images, asked, overall, strict=True):
            pairs.append([image, baselines.refine(image, asked_map, overall_map, steps)])
        return self.answer(pairs, texts, tokens)

    def _answers(self, inputs: Any, output: Any) -> list[list[int]]:
        """Each row's new tokens, up to its EOS."""
        eos = np.atleast_1d(self.plain.network.generation_config.eos_token_id).tolist()
        answers = []
        for row in output.sequences[:, inputs["input_ids"].shape[1] :].tolist():
            ends = [index + 1 for index, token in enumerate(row) if token in eos]
            answers.append(row[: min(ends, default=len(row))])
        return answers
