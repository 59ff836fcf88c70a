"""Where a method looked, drawn from its record without a model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foveate.focus import Focus, Size, bounding_box
from foveate.records import Box

MASK_SIDE = 640  # a mask is redrawn at no more than this, since the map behind it is far coarser
PANEL = 440, 330
GAP = 14
LINE_HEIGHT = 26
INK, MUTED, ACCENT = "#1c2330", "#5b6575", "#00e0a4"
TARGET = "#ff4fd8"
DASH = 6


def _fitted(size: Size, room: Size) -> Size:
    scale = min(room[0] / size[0], room[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _resized(image: Image.Image, size: Size) -> Image.Image:
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def _rescaled(focus: Focus, old: Size, new: Size) -> Focus:
    x, y = new[0] / old[0], new[1] / old[1]
    left, top, right, bottom = focus.window
    return replace(focus, window=(left * x, top * y, right * x, bottom * y))


def _scaled(box: Box, old: Size, new: Size) -> Box:
    x, y = new[0] / old[0], new[1] / old[1]
    left, top, right, bottom = box
    return round(left * x), round(top * y), round(right * x), round(bottom * y)


def _outlined(small: Image.Image, size: Size, box: Box | None, target: Sequence[Box]) -> Image.Image:
    """The method's box as a solid line. A target is dashed, and drawn from outside, since it may be tiny."""
    outlined = small.copy()
    pen = ImageDraw.Draw(outlined)
    if box:
        left, top, right, bottom = _scaled(box, size, small.size)
        corners = left, top, max(left, right - 1), max(top, bottom - 1)
        pen.rectangle(corners, outline="black", width=4)
        pen.rectangle(corners, outline=ACCENT, width=3)
    for target_box in target:
        left, top, right, bottom = np.add(_scaled(target_box, size, small.size), (-4, -4, 3, 3)).tolist()
        dashes = [(x, y, min(x + DASH, right), y) for x in range(left, right, 2 * DASH) for y in (top, bottom)]
        dashes += [(x, y, x, min(y + DASH, bottom)) for y in range(top, bottom, 2 * DASH) for x in (left, right)]
        for dash in dashes:
            pen.line(dash, TARGET, width=3)
    return outlined


def _attention(small: Image.Image, focus: Focus) -> Image.Image:
    """Coloured by rank and value together: a few tokens can hold nearly all the attention, and would hide the rest."""
    values, ranks = np.unique(np.nan_to_num(focus.grid), return_inverse=True)
    linear = (values[ranks] - values[0]) / (np.ptp(values) or 1)
    levels = (np.sqrt(linear) + (ranks / max(len(values) - 1, 1)) ** 3) / 2
    heat = replace(focus, grid=levels.reshape(focus.grid.shape)).heat(small.size)
    colours = cv2.applyColorMap((255 * np.nan_to_num(heat).clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    grey = small.convert("L").convert("RGB")
    blended = Image.blend(grey, Image.fromarray(colours[..., ::-1]), 0.68)
    return Image.composite(grey.point(lambda level: 160 + level // 3), blended, Image.fromarray(np.isnan(heat)))


def panels(
    image: Image.Image, focus: Focus | None, box: Box | None, room: Size = PANEL, target: Sequence[Box] = ()
) -> dict[str, Image.Image]:
    """The steps that this method took, by title, each fitted into `room`."""
    small = _resized(image, _fitted(image.size, room))
    mask = None
    if focus and focus.p is not None:
        size = image.size if max(image.size) <= MASK_SIDE else _fitted(image.size, (MASK_SIDE, MASK_SIDE))
        kept = _rescaled(focus, image.size, size).mask(size)
        mask = Image.fromarray(kept).convert("L")
        box = box or _scaled(bounding_box(kept), size, image.size)

    drawn = {"Image": _outlined(small, image.size, box, target)}
    if focus:
        drawn["Attention"] = _attention(small, _rescaled(focus, image.size, small.size))
    if mask:
        drawn["Mask"] = Image.composite(small, small.point(lambda level: level // 5), mask.resize(small.size))
    if box and box[0] < box[2] and box[1] < box[3]:
        crop = image.crop(box)
        stretched = focus and not focus.keep_aspect
        crop = _resized(crop, small.size if stretched else _fitted(crop.size, (room[0], small.height)))
        if mask:
            edges = np.multiply(box, np.tile(np.divide(mask.size, image.size), 2)).clip(0, mask.size * 2)
            crop = Image.composite(crop, Image.new("RGB", crop.size), mask.resize(crop.size, box=tuple(edges)))
        drawn["Refined" if mask else "Crop"] = crop
    return drawn


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu, found without importing it: Pillow's own font lacks accents and Greek."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _wrapped(text: str, font: ImageFont.FreeTypeFont, width: int, most: int = 8) -> list[str]:
    lines = [""]
    for word in text.split():
        if lines[-1] and font.getlength(f"{lines[-1]} {word}") > width:
            if len(lines) == most:
                return [*lines[:-1], lines[-1].rpartition(" ")[0] + " …"]
            lines.append(word)
        else:
            lines[-1] = f"{lines[-1]} {word}".lstrip()
    return lines


def draw_focus(
    image: Image.Image, focus: Focus | None, box: Box | None, caption: str = "", target: Sequence[Box] = ()
) -> Image.Image:
    """One labelled strip: the image with its box, then the attention, mask and refined image where there are any."""
    steps = panels(image.convert("RGB"), focus, box, target=target)
    titles = {"Image": "Image (dashed: the target)"} if target else {}
    drawn = {titles.get(title, title): panel for title, panel in steps.items()}
    label, body = _font(16), _font(18)
    widths = [max(panel.width, round(label.getlength(title))) for title, panel in drawn.items()]
    width = max(sum(widths) + GAP * (len(drawn) + 1), 640 if caption else 0)
    lines = [line for paragraph in caption.splitlines() for line in _wrapped(paragraph, body, width - 2 * GAP)]
    top = GAP + 24
    bottom = top + max(panel.height for panel in drawn.values()) + GAP
    caption_height = LINE_HEIGHT * len(lines) + GAP // 2 if lines else 0
    strip = Image.new("RGB", (width, bottom + caption_height), "white")
    pen, left = ImageDraw.Draw(strip), GAP
    for (title, panel), taken in zip(drawn.items(), widths, strict=True):
        pen.text((left, GAP), title, MUTED, label)
        strip.paste(panel, (left, top))
        left += taken + GAP
    for number, line in enumerate(lines):
        pen.text((GAP, bottom + LINE_HEIGHT * number), line, INK, body)
    return strip
