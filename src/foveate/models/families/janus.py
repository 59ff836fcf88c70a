"""Janus-Pro: the longer side is resized to 384 pixels and the rest is padded."""

from PIL import Image
from torch import Tensor
from transformers.models.janus.processing_janus import DEFAULT_SYSTEM_PROMPT

from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.records import Window


class Janus(Model):
    model_type = "janus"
    own_fit = "pad"

    def preprocess(self, image: Image.Image, style: InputFormat) -> tuple[Tensor, tuple[int, int], Window]:
        processor = self.processor.image_processor
        pixels = self.process(image).pixel_values
        side = pixels.shape[-1]

        def padded(length: int) -> tuple[float, float]:
            resized = max(round(length * (side / max(image.size))), processor.min_size)
            start = (side - resized) // 2
            return -start * length / resized, (side - start) * length / resized

        (left, right), (top, bottom) = padded(image.width), padded(image.height)
        cells = side // self.network.config.vision_config.patch_size
        return pixels, (cells, cells), (left, top, right, bottom)

    def frame(self, text: str) -> str:
        processor = self.processor
        image = processor.image_token
        system = DEFAULT_SYSTEM_PROMPT if processor.use_default_system_prompt else ""
        return system + text.replace(image, f"{processor.image_start_token}{image}{processor.image_end_token}")
