"""Where crops land: whether they keep what a question is about, and how much they magnify it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement, Sample, ratio
from foveate.errors import InputError
from foveate.focus import Focus, Size
from foveate.images import image_size
from foveate.records import Box, Record

TARGET_METRICS = ("target_kept", "magnification")
KEPT_SHARE = 0.9  # a target is kept if this much of each of its boxes survives


def with_target_counts(judgement: Judgement, sample: Sample, record: Record) -> Judgement:
    """Add the counts behind `target_metrics`, if the sample has a target and the method made a crop."""
    if not sample.target or record.box is None or sample.image is None:
        return judgement
    width, height = image_size(sample.image)
    regions = (record.extra or {}).get("shown_regions") or [record.box]  # a method may show only parts of its box
    shown = _shown_pixels(record, regions, (width, height))
    kept = True
    for box in sample.target:
        pixels = shown[_slices(box)]
        if not pixels.size:
            raise InputError(f"sample {sample.id}: the target {list(box)} is outside its {width}x{height} image")
        if pixels.mean() < KEPT_SHARE:
            kept = False
    crop_area = max(1, sum((right - left) * (bottom - top) for left, top, right, bottom in regions))
    counts = {"targets": 1, "targets_kept": int(kept), "magnification": math.sqrt(width * height / crop_area)}
    return replace(judgement, counts={**judgement.counts, **counts})


def target_metrics(totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
    if "targets" not in totals:
        return {}
    return {
        "target_kept": 100 * ratio(totals["targets_kept"], totals["targets"]),
        "magnification": ratio(totals["magnification"], totals["targets"]),
    }


def _shown_pixels(record: Record, regions: list[Box], size: Size) -> NDArray[np.bool_]:
    """[height, width]: what the crop shows. A method that masks hides part of its box."""
    focus = Focus.from_json(record.focus) if record.focus else None
    if focus is not None and focus.p is not None:
        return focus.mask(size)
    shown = np.zeros(size[::-1], dtype=bool)
    for region in regions:
        shown[_slices(region)] = True
    return shown


def _slices(box: Box) -> tuple[slice, slice]:
    """The rows and columns of a box, which may reach past the image's edges."""
    left, top, right, bottom = (max(0, round(edge)) for edge in box)
    return slice(top, bottom), slice(left, right)
