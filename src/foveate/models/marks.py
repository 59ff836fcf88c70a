"""Where images stand in a text: image N takes the place of the first `<image N>`, or else comes before the text."""

import re
from collections.abc import Sequence

MARK = re.compile(r"<image\s([1-9][0-9]?)>")

Part = int | str  # an image by its index, or a run of text


def numbers_named(text: str) -> set[int]:
    return set(map(int, MARK.findall(text)))


def lay_out(text: str, numbers: Sequence[int]) -> list[Part]:
    """A message's parts in order, given each image's number. Images of one number stand side by side.

    The space around a placed image is dropped. A mark that repeats, or that names no image, stays text.
    """
    unplaced = set(numbers)
    parts: list[Part] = []
    start = 0
    for mark in MARK.finditer(text):
        named = int(mark[1])
        if named in unplaced:
            unplaced.remove(named)
            parts.append(text[start : mark.start()].strip())
            parts += [index for index, number in enumerate(numbers) if number == named]
            start = mark.end()
    leading: list[Part] = [index for index, number in enumerate(numbers) if number in unplaced]
    if not parts:
        return [*leading, text]
    parts.append(text[start:].strip())
    return leading + [part for part in parts if part != ""]
