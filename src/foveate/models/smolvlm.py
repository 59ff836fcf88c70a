"""SmolVLM with image splitting off: the whole image is squashed onto one tile."""

import math

from PIL import Image
from torch import Tensor

from foveate.models.base import Model
from foveate.models.style import Style
from foveate.records import Window


class SmolVLM(Model):
    model_type = "idefics3"

    def preprocess(self, image: Image.Image, style: Style) -> tuple[Tensor, tuple[int, int], Window]:
        inputs = self.process(image, do_image_splitting=False, do_pad=False)
        cells = math.isqrt(self.processor.image_seq_len)
        return inputs.pixel_values, (cells, cells), (0, 0, *image.size)

    def frame(self, text: str) -> str:
        image, edge = self.processor.image_token, self.processor.fake_image_token
        return text.replace(image, f"{edge}{self.processor.global_image_tag}{image}{edge}")
