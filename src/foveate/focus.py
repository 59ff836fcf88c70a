"""From a map over image tokens to pixels, regions and the magnified image. Needs no model, so reports can redraw."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from foveate.records import Box, Window, pack, unpack

Size = tuple[int, int]  # width, height
MAX_ENLARGED_PIXELS = 50_000_000  # covering a 5759x1440 image with a thin strip would otherwise take gigabytes
HUGE_PIXELS = 13_000_000  # more than any model is shown; a mask or crop of such an image needs no more than this
MAX_CROP_PIXELS = 1024**2  # `enlarged_crop` enlarges no further: beyond it, a crop only costs more tokens
COARSE_CELLS = 8  # along each side of a coarse map
PEAK_BLUR = 0.15  # of a map's side: the standard deviation of the blur that `square_at_peak` applies
PEAK_PLACES = 64  # along each side of a map, where its peak may lie


def seen_box(window: Window, size: Size) -> Box:
    """The whole pixels of the image that lie under the token grid."""
    left, top, right, bottom = window
    x, y = max(0, math.floor(left + 0.5)), max(0, math.floor(top + 0.5))
    return x, y, min(size[0], max(x + 1, math.floor(right + 0.5))), min(size[1], max(y + 1, math.floor(bottom + 0.5)))


def enlarge_map(grid: NDArray, window: Window, size: Size, smooth: bool = True) -> NDArray[np.float32]:
    """The map's value at each pixel of `seen_box`. The part of the grid that lies on padding is dropped."""
    left, top, right, bottom = seen_box(window, size)
    rows, columns = grid.shape
    xs = np.interp([left, right], window[0::2], [0, columns])
    ys = np.interp([top, bottom], window[1::2], [0, rows])
    resample = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    cells = Image.fromarray(grid.astype(np.float32))
    return np.asarray(cells.resize((right - left, bottom - top), resample, box=(xs[0], ys[0], xs[1], ys[1])))


def select_regions(score: NDArray, p: float, k: int, k_is: Literal["maximum", "minimum"]) -> NDArray[np.bool_]:
    """Algorithm 1, lines 5 and 6: of the connected regions in the top `p` of pixels, those with the largest sums."""
    # The pixels at or above the interpolated percentile are those at or above the next value up.
    rank = math.ceil((score.size - 1) * (1 - p) - 1e-6)
    above = score >= np.partition(score, rank, axis=None)[rank]
    # SAUF numbers the regions in raster order, which settles ties.
    count, labels = cv2.connectedComponentsWithAlgorithm(above.view(np.uint8), 4, cv2.CV_32S, cv2.CCL_SAUF)
    regions = labels[above] - 1
    sums = np.bincount(regions, weights=score[above], minlength=count - 1)
    wanted = k if k_is == "maximum" else max(k, int(p * len(sums)))
    kept = np.zeros(len(sums), dtype=bool)
    kept[np.argsort(-sums, kind="stable")[:wanted]] = True
    mask = np.zeros_like(above)
    mask[above] = kept[regions]
    return mask


def bounding_box(mask: NDArray[np.bool_]) -> Box:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return x, y, x + width, y + height


def magnify(image: Image.Image, mask: NDArray[np.bool_], keep_aspect: bool = True) -> Image.Image:
    """Algorithm 1, line 7: black out the rest, crop, and enlarge until the crop covers the original."""
    left, top, right, bottom = box = bounding_box(mask)
    crop = Image.new("RGB", (right - left, bottom - top))
    crop.paste(image.crop(box), mask=Image.fromarray(mask[top:bottom, left:right]))
    most_pixels = HUGE_PIXELS if image.width * image.height > HUGE_PIXELS else MAX_ENLARGED_PIXELS
    width, height = crop.size if keep_aspect else image.size
    scale = max(image.width / width, image.height / height)
    scale = min(scale, math.sqrt(most_pixels / (width * height)))
    return crop.resize((int(width * scale), int(height * scale)), Image.Resampling.LANCZOS)


def enlarged_crop(image: Image.Image, box: Box) -> Image.Image:
    """The box, enlarged towards the image's area, so that a model with dynamic resolution also sees it magnified."""
    if box == (0, 0, *image.size):
        return image
    crop = image.crop(box)
    scale = math.sqrt(min(image.width * image.height, MAX_CROP_PIXELS) / (crop.width * crop.height))
    return ImageOps.scale(crop, max(scale, 1), Image.Resampling.LANCZOS)


def coarse_maps(attention: NDArray) -> NDArray[np.float32]:
    """[step, 8, 8] from [step, layer, row, column]: the mean over layers, on a grid that is the same for any model."""
    maps = [Image.fromarray(grid) for grid in attention.mean(axis=1, dtype=np.float32)]
    reduced = [grid.resize((COARSE_CELLS, COARSE_CELLS), Image.Resampling.BOX) for grid in maps]
    return np.stack([np.asarray(grid) for grid in reduced])


def square_at_peak(focus: "Focus", side: float, size: Size) -> Box:
    """A square with `side` squared of the image's area, about the blurred map's peak, and moved into the image."""
    places = (np.arange(PEAK_PLACES) + 0.5) / PEAK_PLACES

    def blur(cells: int) -> NDArray:
        centres = (np.arange(cells) + 0.5) / cells
        return np.exp(-0.5 * ((places[:, None] - centres) / PEAK_BLUR) ** 2)

    rows, columns = focus.grid.shape
    blurred = blur(rows) @ focus.grid @ blur(columns).T
    row, column = np.unravel_index(blurred.argmax(), blurred.shape)
    start, end = np.array(focus.window[:2]), np.array(focus.window[2:])
    peak = start + (end - start) * (places[column], places[row])

    extent = np.clip(int(side * math.sqrt(size[0] * size[1])), 1, size)
    corner = np.clip(peak - extent / 2, 0, size - extent).astype(int)
    left, top = corner.tolist()
    right, bottom = (corner + extent).tolist()
    return left, top, right, bottom


@dataclass(frozen=True)
class Focus:
    """Where a method looked: a map over the token grid and, if it masks, the rule that turns the map into a mask."""

    grid: NDArray  # [rows, columns]
    window: Window
    p: float | None = None  # None: the method crops to its box without masking
    k: int = 1
    k_is: Literal["maximum", "minimum"] = "maximum"
    smooth: bool = True
    keep_aspect: bool = True

    def heat(self, size: Size) -> NDArray[np.float32]:
        """[height, width]: the map on the image, NaN where the model saw nothing."""
        return self._on_image(enlarge_map(self.grid, self.window, size, self.smooth), size, np.nan)

    def mask(self, size: Size) -> NDArray[np.bool_]:
        """[height, width]: the pixels that are kept."""
        if self.p is None:
            raise ValueError("this method crops without a mask")
        step = math.ceil(math.sqrt(size[0] * size[1] / HUGE_PIXELS))
        if step > 1:  # work on every `step`-th pixel
            coarse_size = math.ceil(size[0] / step), math.ceil(size[1] / step)
            left, top, right, bottom = (edge / step for edge in self.window)
            coarse = replace(self, window=(left, top, right, bottom)).mask(coarse_size)
            return np.ascontiguousarray(coarse.repeat(step, axis=0).repeat(step, axis=1)[: size[1], : size[0]])
        score = enlarge_map(self.grid, self.window, size, self.smooth)
        return self._on_image(select_regions(score, self.p, self.k, self.k_is), size, False)

    def within(self, box: Box, size: Size) -> "Focus":
        """This map of a crop, placed on the whole image. The crop showed `box`, at `size` pixels."""
        left, top, right, bottom = self.window
        x, y = (box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1]
        return replace(self, window=(box[0] + left * x, box[1] + top * y, box[0] + right * x, box[1] + bottom * y))

    def _on_image(self, seen: NDArray, size: Size, fill: float) -> NDArray:
        left, top, right, bottom = seen_box(self.window, size)
        whole = np.full(size[::-1], fill, dtype=seen.dtype)
        whole[top:bottom, left:right] = seen
        return whole

    def to_json(self) -> dict:
        return vars(self) | {"grid": pack(self.grid)}

    @classmethod
    def from_json(cls, data: dict) -> "Focus":
        return replace(cls(**data), grid=unpack(data["grid"]), window=tuple(data["window"]))
