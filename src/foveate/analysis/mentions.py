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
    hallucinated: bool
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
                yield Measured(caption, step, labels[start], heads)


def head_means(cell: ScoredCell, target: Target) -> tuple[dict[str, int], NDArray]:
    """The number of mentions of each label, and their mean attention, [label, layer, head]."""
    assert cell.rows[0].record.extra is not None
    counts, sums = np.zeros(2, dtype=int), np.zeros((2, *cell.rows[0].record.extra[target]["shape"][1:]))
    for mention in measured(cell, target):
        counts[int(mention.hallucinated)] += 1
        sums[int(mention.hallucinated)] += mention.attention
    return dict(zip(LABELS, counts.tolist(), strict=True)), sums / counts.clip(min=1)[:, None, None]
