"""A cell of `MentionAttention` records, with each mention labelled real or hallucinated."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foveate.records import unpack
from foveate.report.inputs import ScoredCell

LABELS = ("real", "hallucinated")
Target = Literal["text", "image"]


class Measured(NamedTuple):
    caption: int
    step: int  # also the number of generated tokens before the mention
    label: str  # one of LABELS
    attention: NDArray  # [layer, head]: the mean weight on one token of the target


def measured(cell: ScoredCell, target: Target) -> Iterator[Measured]:
    for caption, row in enumerate(cell.rows):
        record, judgement = row.record, row.judgement
        assert record.extra is not None
        labels = {mention.start: mention.hallucinated for mention in judgement.mentions}  # none without ground truth
        for start, step, heads in zip(
            record.extra["starts"], record.extra["steps"], unpack(record.extra[target]), strict=True
        ):
            if start in labels:
                yield Measured(caption, step, "hallucinated" if labels[start] else "real", heads)


def head_means(cell: ScoredCell, target: Target) -> tuple[dict[str, int], NDArray]:
    """The number of mentions of each label, and their mean attention, [label, layer, head]."""
    assert cell.rows[0].record.extra is not None
    _, layers, heads = cell.rows[0].record.extra[target]["shape"]
    counts = dict.fromkeys(LABELS, 0)
    sums = {label: np.zeros((layers, heads)) for label in LABELS}
    for mention in measured(cell, target):
        counts[mention.label] += 1
        sums[mention.label] += mention.attention
    return counts, np.stack([sums[label] / max(1, counts[label]) for label in LABELS])
