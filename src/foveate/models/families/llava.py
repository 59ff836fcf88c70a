"""LLaVA-1.5: the shorter side is resized to 336 pixels and the centre square is kept."""

from PIL import Image
from torch import Tensor

from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.records import Window

MAX_ASPECT = 400  # the processor enlarges the whole strip before it crops, so a thinner one is trimmed first


class Llava(Model):
    model_type = "llava"
    own_fit = "crop"

    def preprocess(self, image: Image.Image, style: InputFormat) -> tuple[Tensor, tuple[int, int], Window]:
        short = min(image.size)
        x, y = (max(0, length - MAX_ASPECT * short) // 2 for length in image.size)
        if x or y:
            image = image.crop((x, y, image.width - x, image.height - y))
        processor = self.processor.image_processor
        pixels = self.process(image).pixel_values
        side = pixels.shape[-1]

        def kept(length: int, offset: int) -> tuple[float, float]:
            resized = int(processor.size["shortest_edge"] * length / short)
            start = (resized - side) // 2
            return offset + start * length / resized, offset + (start + side) * length / resized

        (left, right), (top, bottom) = kept(image.width, x), kept(image.height, y)
        cells = side // self.network.config.vision_config.patch_size
        return pixels, (cells, cells), (left, top, right, bottom)
