"""From a batch's logits to its next tokens."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import RepetitionPenaltyLogitsProcessor, TopPLogitsWarper

from foveate.engine.attention import Batch
from foveate.engine.passes import Decoding
from foveate.engine.rows import Generation


def rescore(batch: Batch, logits: Tensor) -> None:
    """Let each edit change its rows of `logits`, in place."""
    twin = {row.generation: slot for slot, row in enumerate(batch.rows) if row.blind}
    for group in batch.groups:
        if not group.edit.rescores:
            continue
        own = logits[group.slots]
        blind = logits[[twin[row.generation] for row in group.rows]] if group.edit.guided else None
        try:
            scores = group.edit.rescore(own.clone(), blind).view_as(own).to(own.dtype)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a faulty method must not take the other rows with it
            group.fail(error)
            continue
        batch.edited[group.slots] |= (scores != own).any(1)
        logits[group.slots] = scores


def choose(generations: Sequence[Generation], logits: Tensor) -> Tensor:
    """A token for each row of `logits`, which is left holding the scores after any repetition penalty."""
    by_decoding = defaultdict(list)
    for index, generation in enumerate(generations):
        by_decoding[generation.decoding].append(index)
    for decoding, rows in by_decoding.items():
        if decoding.repetition_penalty != 1:
            seen = _seen([generations[row] for row in rows]).to(logits.device)
            logits[rows] = RepetitionPenaltyLogitsProcessor(float(decoding.repetition_penalty))(seen, logits[rows])
    tokens = logits.max(-1).indices
    for decoding, rows in by_decoding.items():
        if decoding.temperature:
            tokens[rows] = _sample([generations[row] for row in rows], logits[rows], decoding)
    return tokens


def _seen(generations: Sequence[Generation]) -> Tensor:
    """[rows, tokens]: the ids in each prompt and answer, padded with repeats."""
    rows = [np.union1d(g.prompts[0].ids, np.array([step.token for step in g.steps], int)) for g in generations]
    width = max(map(len, rows))
    return torch.from_numpy(np.stack([np.resize(row, width) for row in rows]))


def _sample(generations: Sequence[Generation], logits: Tensor, decoding: Decoding) -> Tensor:
    """The Gumbel-max trick, with noise from each row's own seed, so that its batch makes no difference."""
    logits = logits / decoding.temperature
    if decoding.top_p < 1:
        logits = TopPLogitsWarper(decoding.top_p)(None, logits)
    noise = torch.empty_like(logits)
    for generation, row in zip(generations, noise, strict=True):
        if not generation.steps:
            generation.generator = torch.Generator(logits.device).manual_seed(generation.seed)
        row.uniform_(generator=generation.generator)
    return (logits - (-noise.log()).log()).max(-1).indices
