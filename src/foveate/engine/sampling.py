"""From a batch's scores to its next tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import TopPLogitsWarper

from foveate.engine.generations import Branch
from foveate.engine.passes import Decoding
from foveate.models.runtime.language import to_device


class Choice(NamedTuple):
    token: int
    log_prob: float
    is_sound: bool  # an edit may rule tokens out with -inf, but not all of them, and may not give NaN
    tracked: NDArray | None  # [2, token]: scores and log-probabilities


def penalise_repetition(branches: Sequence[Branch], scores: Tensor) -> None:
    """Lower, in place, the scores of the tokens in each branch's prompt and answer."""
    rows: list[int] = []
    tokens: list[int] = []
    for row, branch in enumerate(branches):
        if branch.generation.decoding.repetition_penalty != 1:
            seen = branch.generation.contexts[0].distinct_ids + [step.token for step in branch.steps]
            tokens += seen
            rows += [row] * len(seen)
    if not rows:
        return
    penalties = np.array([branch.generation.decoding.repetition_penalty for branch in branches], dtype=np.float32)
    penalty = to_device(penalties[rows], scores.device)
    where = tuple(to_device(np.array([rows, tokens]), scores.device))
    repeated = scores[where]
    scores[where] = torch.where(repeated < 0, repeated * penalty, repeated / penalty)


def choose(branches: Sequence[Branch], scores: Tensor) -> list[Choice]:
    """A token for each row of `scores`: the forced one, a sample, or the likeliest."""
    sampled = defaultdict(list)
    forced = []
    for row, branch in enumerate(branches):
        generation = branch.generation
        if generation.forced is not None:
            forced.append((row, generation.forced[len(branch.steps)]))
        elif generation.decoding.temperature:
            sampled[generation.decoding].append(row)

    tokens = scores.max(-1).indices
    for decoding, members in sampled.items():
        rows = to_device(np.array(members), scores.device)
        tokens[rows] = _sample([branches[row] for row in members], scores[rows], decoding)
    if forced:
        rows, forced_tokens = to_device(np.array(forced).T, scores.device)
        tokens[rows] = forced_tokens

    totals = scores.logsumexp(-1)
    chosen = scores.gather(1, tokens[:, None])[:, 0]
    tracked = _tracked_scores(branches, scores)
    choices = []
    for row, (token, score, total) in enumerate(zip(tokens.tolist(), chosen.tolist(), totals.tolist(), strict=True)):
        both = np.stack([tracked[row], tracked[row] - np.float32(total)]) if row in tracked else None
        choices.append(Choice(token, score - total, math.isfinite(total), both))
    return choices


def _tracked_scores(branches: Sequence[Branch], scores: Tensor) -> dict[int, NDArray]:
    """By row, for the rows that track tokens."""
    tracks = {row: branch.generation.track for row, branch in enumerate(branches) if branch.generation.track}
    if not tracks:
        return {}
    counts = [len(track) for track in tracks.values()]
    where = np.stack([np.repeat(list(tracks), counts), np.concatenate(list(tracks.values()))])
    values = scores[tuple(to_device(where, scores.device))].cpu().numpy()
    return dict(zip(tracks, np.split(values, np.cumsum(counts)[:-1]), strict=True))


def _sample(branches: Sequence[Branch], scores: Tensor, decoding: Decoding) -> Tensor:
    """The Gumbel-max trick, with noise from each row's own seed, so that its batch makes no difference."""
    scores = scores / decoding.temperature
    if decoding.top_p < 1:
        scores = TopPLogitsWarper(decoding.top_p)(None, scores)
    noise = torch.empty_like(scores)
    for branch, row in zip(branches, noise, strict=True):
        generation = branch.generation
        if generation.random is None:
            generation.random = torch.Generator(scores.device).manual_seed(generation.seed)
        row.uniform_(generator=generation.random)
    return (scores - (-noise.log()).log()).max(-1).indices
