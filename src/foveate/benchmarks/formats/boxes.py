"""Boxes as files give them: four numbers, or a list of such boxes."""

import math
import re

from foveate.benchmarks.formats.entries import Entry
from foveate.records import Box

SEPARATORS = re.compile(r"[\s,;|()\[\]']+")


def read_boxes(entry: Entry, key: str, *, sized: bool = False) -> tuple[Box, ...]:
    """The boxes in a field that may be absent or empty. A `sized` box ends in its width and height."""
    words = [word for word in SEPARATORS.split(str(entry.get(key) or "")) if word]
    layout = "left, top, width, height" if sized else "left, top, right, bottom"
    unclear = entry.error(f"`{key}` must be a box in pixels, [{layout}], not [{', '.join(words)[:60]}]")
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        raise unclear from None
    if len(numbers) % 4 or not all(map(math.isfinite, numbers)):
        raise unclear

    boxes = []
    for start in range(0, len(numbers), 4):
        left, top, right, bottom = numbers[start : start + 4]
        if sized:
            right, bottom = left + right, top + bottom
        if right - left <= 1 or bottom - top <= 1:  # also catches shares of the image, from 0 to 1
            raise unclear
        boxes.append((round(left), round(top), round(right), round(bottom)))
    return tuple(boxes)
