"""Image files to upright 8-bit RGB. Models, crops and pictures all get their pixels here."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import ExifTags, Image, ImageOps

from foveate.errors import InputError

MAX_PIXELS = 64_000_000
MAX_BYTES = 256_000_000
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

# Our limit is lower and has its own message. Set once, since `catch_warnings` is not safe in threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageSource(Protocol):
    """An encoded image that is read only when needed. Samples on the same image hold equal, hashable sources."""

    @property
    def name(self) -> str: ...

    def read(self) -> bytes:
        """The file's bytes. Raises InputError if they cannot be had."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def read(self) -> bytes:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise InputError(f"image {self.path} is larger than the limit of {MAX_BYTES // 10**6} MB")
            return self.path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read image {self.path}: {error.strerror}") from error


def load_image(source: ImageSource) -> Image.Image:
    return decode_image(source.read(), source.name)


def image_size(source: ImageSource) -> tuple[int, int]:
    """The width and height that `load_image` gives, without decoding the pixels."""
    try:
        image = Image.open(io.BytesIO(source.read()))
    except OSError as error:
        raise InputError(f"cannot decode image {source.name}: {error}") from error
    if image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
        return image.height, image.width
    return image.size


def decode_image(data: bytes, name: str) -> Image.Image:
    too_large = InputError(f"image {name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        image = Image.open(io.BytesIO(data))
        if image.width * image.height <= MAX_PIXELS:
            return to_rgb(image)
    except Image.DecompressionBombError:
        pass
    except Image.UnidentifiedImageError as error:
        raise InputError(f"cannot decode image {name}: not an image file") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot decode image {name}: {error}") from error
    raise too_large


def to_rgb(image: Image.Image) -> Image.Image:
    """What a viewer would show: EXIF rotation applied, 16 bits scaled rather than clipped, transparency on white."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
