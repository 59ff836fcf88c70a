import base64

import cv2
import numpy as np
import pytest
from benchmark_servers import encode
from PIL import Image

from foveate.errors import InputError
from foveate.images import MAX_BYTES, ImageFile, load_image


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "picture").write_bytes(data)
        return load_image(ImageFile(tmp_path / "picture"))

    return load


@pytest.mark.parametrize(
    ("image", "kind", "pixel"),
    [
        (Image.new("L", (2, 2), 90), "PNG", (90, 90, 90)),
        (Image.new("RGBA", (2, 2), (255, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "TIFF", (255, 0, 0)),
        (Image.new("RGB", (2, 2), "blue").quantize(), "GIF", (0, 0, 255)),
        (Image.fromarray(np.full((2, 2), 0x8000, np.uint16)), "PNG", (128, 128, 128)),
    ],
)
def test_every_mode_becomes_what_a_viewer_shows(load, image, kind, pixel):
    assert load(encode(image, kind)).getpixel((0, 0)) == pixel


@pytest.mark.parametrize(
    ("kind", "dtype", "white"),
    [
        (".tiff", np.float32, 1),
        (".tiff", np.float32, 255),
        (".tiff", np.int32, 255),
        (".tiff", np.int32, 2**31 - 1),
        (".png", np.uint16, 4095),
        (".png", np.uint16, 65535),
    ],
)
def test_deep_pixels_span_black_to_white(load, kind, dtype, white):
    grey = np.array([[0, 0.4 * white if white != 255 else 102, white]]).astype(dtype)
    files = [encode(Image.fromarray(grey), kind[1:])]
    if dtype == np.uint16:
        colour = np.dstack([grey] * 3)
        files += [cv2.imencode(suffix, colour)[1].tobytes() for suffix in (".png", ".tiff")]
    for data in files:
        assert np.asarray(load(data)).tolist() == [[[0] * 3, [102] * 3, [255] * 3]]


def test_twelve_bit_colour_keeps_its_channels(load):
    orange_as_bgra = np.full((2, 2, 4), (0, 2048, 4095, 65535), np.uint16)
    assert load(cv2.imencode(".png", orange_as_bgra)[1].tobytes()).getpixel((0, 0)) == (255, 128, 0)


@pytest.mark.parametrize("values", [[-1000, 3000], [0.5, 7.25], [0, np.nan]])
def test_pixels_without_a_scale_are_refused(load, values):
    with pytest.raises(InputError, match=r"picture: its pixels run from .* save it with 8 bits"):
        load(encode(Image.fromarray(np.array([values], np.float32)), "TIFF"))


def test_a_photo_is_turned_upright(load):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert load(encode(Image.new("RGB", (8, 4)), "JPEG", exif=exif)).size == (4, 8)


@pytest.mark.parametrize("data", [b"", b"<html>", encode(Image.effect_noise((64, 64), 50), "JPEG")[:900]], ids=len)
def test_a_broken_image_is_named(load, data):
    with pytest.raises(InputError, match=r"cannot decode image .*picture"):
        load(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [8001, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(load, side):
    with pytest.raises(InputError, match="limit of 64 megapixels"):
        load(f"P5 {side} {side} 255 ".encode())


def test_a_missing_or_oversized_file_is_named(tmp_path):
    source = ImageFile(tmp_path / "huge.jpg")
    with pytest.raises(InputError, match=r"huge\.jpg: No such file"):
        source.read()
    with source.path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MB"):
        source.read()


RED_HEIC = """
    AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAX1tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA
    AERAAAEAAQAAAAABoQABAAAAAAAAAB0AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA/WlwcnAAAADd
    aXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAA
    AwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xh
    cAAAAEAAAAABAAAAMAAAAAEAAAAAAAAAAv////AAAAACAAAAEHBpeGkAAAAAAwgICAAAABhpcG1hAAAAAAAAAAEAAQWBAgMFhAAAACVtZGF0AAAA
    GSgBrxOA9SeBP//gpUf/utZ4fg8Lfnny1PA=
"""


def test_a_phones_heic_photo_is_read(load):
    image = load(base64.b64decode(RED_HEIC))
    assert image.size == (64, 48)
    assert image.getpixel((9, 9)) == pytest.approx((200, 30, 30), abs=4)
