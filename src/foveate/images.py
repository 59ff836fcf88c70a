"""Image files to upright 8-bit RGB. Models, crops and pictures all get their pixels here."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from PIL.ImageFile import ImageFile as OpenedImage

from foveate.errors import InputError

MAX_PIXELS = 64_000_000
MAX_BYTES = 256_000_000
BIT_DEPTHS = (8, 10, 12, 14, 16, 24, 31)
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

# Our limit is lower and has its own message. Set once, since `catch_warnings` is not safe in threads.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageSource(Protocol):
    """An encoded image that is read only when needed. Samples on the same image hold equal, hashable sources."""

    @property
    def name(self) -> str: ...

    def read(self) -> bytes:
        """The file's bytes. Raises InputError if they cannot be had."""

    def __hash__(self) -> int: ...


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
        image = _open(source.read())
    except OSError as error:
        raise InputError(f"cannot decode image {source.name}: {error}") from error
    if image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
        return image.height, image.width
    return image.size


def decode_image(data: bytes, name: str) -> Image.Image:
    too_large = InputError(f"image {name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        image = _open(data)
        if image.width * image.height <= MAX_PIXELS:
            return _deep_colour_to_rgb(image, data) if _has_deep_colour(image) else to_rgb(image)
    except Image.DecompressionBombError:
        pass
    except Image.UnidentifiedImageError as error:
        raise InputError(f"cannot decode image {name}: not an image file") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot decode image {name}: {error}") from error
    raise too_large


def _open(data: bytes) -> OpenedImage:
    if data[4:8] == b"ftyp":  # as HEIC photos begin, which Pillow reads only with a plugin
        import pi_heif

        pi_heif.register_heif_opener()
    return Image.open(io.BytesIO(data))


def to_rgb(image: Image.Image) -> Image.Image:
    """What a viewer would show: EXIF rotation applied, deeper pixels scaled to 8 bits, transparency on white."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(pixels: NDArray) -> NDArray[np.uint8]:
    """Files rarely say how many of their bits are used, so white is the top of the smallest depth that fits."""
    lowest, highest = pixels.min(), pixels.max()
    if pixels.dtype.kind == "f" and lowest >= 0 and highest <= 1:
        return (pixels * 255).round().astype(np.uint8)
    is_whole = pixels.dtype.kind != "f" or np.array_equal(pixels, pixels.round())
    if not (is_whole and lowest >= 0 and highest < 2 ** BIT_DEPTHS[-1]):
        raise InputError(
            f"its pixels run from {lowest:g} to {highest:g}, which does not tell black from white: "
            "save it with 8 bits, or with values from 0 to 1"
        )
    depth = next(bits for bits in BIT_DEPTHS if highest < 2**bits)
    return (pixels.astype(np.uint32) >> (depth - 8)).astype(np.uint8)


def _has_deep_colour(image: OpenedImage) -> bool:
    stored_as = str([tile.args for tile in image.tile])
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in stored_as


def _deep_colour_to_rgb(image: Image.Image, data: bytes) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit photo nearly black."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)  # upright, as BGR
    if pixels is None:
        raise InputError("its 16-bit pixels are damaged")
    colour = Image.fromarray(_to_8_bits(pixels[..., ::-1]))
    if image.mode == "RGBA":
        alpha = np.asarray(ImageOps.exif_transpose(image).getchannel("A"))
        is_opaque = alpha.min() == alpha.max() > 0  # at whatever depth
        colour.putalpha(255 if is_opaque else Image.fromarray(alpha))
    return to_rgb(colour)
