"""ZoomEye's geometry: the tree of an image's parts, and the picture that shows some of them to the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from PIL import Image

from foveate.records import Box

MAX_DEPTH = 5
GREY = (122, 116, 104)  # CLIP's mean colour, with which LLaVA pads
MERGE_GAP = 100  # regions fewer pixels apart than this are shown as one
MAX_JOINT_SIDE = 1000  # two regions that span more pixels than this are pasted side by side
MAX_PADDED_SIDE = 8192  # a longer image is reduced before it is padded, or its square would take gigabytes


@dataclass(frozen=True, eq=False)
class Node:
    box: Box
    depth: int
    children: tuple["Node", ...]

    @property
    def height(self) -> int:
        """How many levels lie below this node."""
        return max((child.height + 1 for child in self.children), default=0)

    def bottom_up(self, max_depth: int) -> list["Node"]:
        """This node and its descendants down to `max_depth`, each after its own children."""
        if self.depth >= max_depth:
            return [self]
        return [*(node for child in self.children for node in child.bottom_up(max_depth)), self]


def build_tree(box: Box, size: int, depth: int = 0) -> Node:
    """Split a box in four, again and again, while its longer side is at least `size`."""
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    if max(width, height) < size or depth == MAX_DEPTH:
        return Node(box, depth, ())
    if width >= 2 * height:
        rows, columns = 1, 4
    elif height >= 2 * width:
        rows, columns = 4, 1
    else:
        rows, columns = 2, 2
    children = []
    for y0, y1 in _spans(top, bottom, rows):
        for x0, x1 in _spans(left, right, columns):
            children.append(build_tree((x0, y0, x1, y1), size, depth + 1))
    return Node(box, depth, tuple(children))


def view_of(image: Image.Image, nodes: Sequence[Node], size: int) -> Image.Image:
    """The picture of some nodes. Without any but the root, it is the whole image."""
    if all(node.depth == 0 for node in nodes):
        return padded(image).resize((size, size), Image.Resampling.BICUBIC)
    regions = shown_regions(image, nodes, size)
    if len(regions) == 2:
        return _side_by_side(image, regions, size)
    return image.crop(regions[0])


def shown_regions(image: Image.Image, nodes: Sequence[Node], size: int) -> list[Box]:
    """What the picture of some nodes shows: one box around them all, or two that lie far apart."""
    if not nodes:
        return [(0, 0, *image.size)]
    regions = _regions_of(image, nodes, size)
    left, top, right, bottom = bounding_box(regions)
    if len(regions) == 2 and max(right - left, bottom - top) > MAX_JOINT_SIDE:
        return regions
    return [(left, top, right, bottom)]


def _regions_of(image: Image.Image, nodes: Sequence[Node], size: int) -> list[Box]:
    """The nodes' boxes, each grown to `size` about its centre, and merged where they come close."""
    regions = []
    for node in nodes:
        left, right = _grown(*node.box[0::2], size, image.width)
        top, bottom = _grown(*node.box[1::2], size, image.height)
        regions.append((left, top, right, bottom))
    while True:
        close = next((pair for pair in combinations(regions, 2) if _are_close(*pair)), None)
        if close is None:
            return regions
        regions = [region for region in regions if region not in close] + [bounding_box(close)]


def bounding_box(boxes: Sequence[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def padded(image: Image.Image) -> Image.Image:
    """The image in the middle of a square, so that no model crops or stretches it."""
    if image.width == image.height:
        return image
    if max(image.size) > MAX_PADDED_SIDE:
        image = image.reduce(math.ceil(max(image.size) / MAX_PADDED_SIDE))
    side = max(image.size)
    square = Image.new("RGB", (side, side), GREY)
    square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return square


def _spans(start: int, stop: int, count: int) -> list[tuple[int, int]]:
    """Equal parts, of which the last takes the remainder."""
    stride = (stop - start) // count
    return list(pairwise([*(start + part * stride for part in range(count)), stop]))


def _grown(start: int, stop: int, size: int, limit: int) -> tuple[int, int]:
    length = max(stop - start, size)
    start = max(0, (start + stop) // 2 - length // 2)
    return start, min(start + length, limit)


def _are_close(one: Box, other: Box) -> bool:
    across = max(one[0], other[0]) - min(one[2], other[2])
    down = max(one[1], other[1]) - min(one[3], other[3])
    return across < MERGE_GAP and down < MERGE_GAP


def _side_by_side(image: Image.Image, regions: Sequence[Box], size: int) -> Image.Image:
    """Two regions on one square, which keeps which is left and which is higher."""
    left, right = sorted(regions, key=lambda region: region[0])
    drop = (right[1] + right[3]) // 2 - (left[1] + left[3]) // 2
    drop = max(-size, min(drop, size))
    square = Image.new("RGB", (2 * size, 2 * size), GREY)
    for region, corner in ((left, (0, size // 2 - drop // 2)), (right, (size, size // 2 + drop // 2))):
        square.paste(image.crop(region).resize((size, size), Image.Resampling.BICUBIC), corner)
    return square
