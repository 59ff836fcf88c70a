"""From a batch's scores to its next tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from transformers import TopPLogitsWarper

from foveate.engine.clock import own_work
from foveate.engine.generations import Branch
from foveate.engine.passes import Decoding
from foveate.models.runtime.language import to_device


class Choices(NamedTuple):
    """Each field is by row."""

    tokens: list[int]
    log_probs: list[float]
    is_sound: NDArray[np.bool_]  # an edit may rule tokens out with -inf, but not all of them, and may not give NaN
    tracked: dict[int, NDArray]  # [2, token]: scores and log-probabilities


def penalise_repetition(branches: Sequence[Branch], scores: Tensor) -> None:
    """Lower, in place, the scores of the tokens in each branch's prompt and answer."""
    penalties = [branch.generation.decoding.repetition_penalty for branch in branches]
    seen = [b"" if penalty == 1 else branch.seen_ids() for branch, penalty in zip(branches, penalties, strict=True)]
    tokens = np.frombuffer(bytearray().join(seen), dtype=np.int64)
    if not len(tokens):
        return
    rows = np.repeat(np.arange(len(seen)), [len(ids) // tokens.itemsize for ids in seen])
    where = (to_device(rows, scores.device), to_device(tokens, scores.device))
    penalty = to_device(np.array(penalties, dtype=np.float32), scores.device)[where[0]]
    repeated = scores[where]
    scores[where] = torch.where(repeated < 0, repeated * penalty, repeated / penalty)


def choose(branches: Sequence[Branch], scores: Tensor) -> Choices:
    """A token for each row of `scores`: the given one, a sample, or the likeliest."""
    sampled = defaultdict(list)
    forced = []
    for row, branch in enumerate(branches):
        generation = branch.generation
        if (generation.forced or generation.begin) and (token := branch.given_token) is not None:
            forced.append((row, token))
        # A given beginning uses up its noise, so that an answer which begins as before also goes on as before.
        if generation.decoding.temperature and generation.forced is None:
            sampled[generation.decoding].append(row)

    tokens = scores.max(-1).indices
    for decoding, members in sampled.items():
        rows = to_device(np.array(members), scores.device)
        with own_work({branches[row].generation: 1 for row in members}):
            tokens[rows] = _sample([branches[row] for row in members], scores[rows], decoding)
    if forced:
        rows, forced_tokens = to_device(np.array(forced).T, scores.device)
        tokens[rows] = forced_tokens

    totals = scores.logsumexp(-1)
    chosen = scores.gather(1, tokens[:, None])[:, 0]
    chosen, totals = torch.stack([chosen, totals]).cpu()
    tracked = {
        row: np.stack([values, values - np.float32(totals[row].item())])
        for row, values in _tracked_scores(branches, scores).items()
    }
    return Choices(tokens.tolist(), (chosen.double() - totals).tolist(), totals.isfinite().numpy(), tracked)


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
    """The Gumbel-max trick, first among blocks of the vocabulary and then within the chosen block.

    That takes so little noise that the host can draw it, from each row's own seed, so its batch makes no difference.
    """
    scores = scores / decoding.temperature
    if decoding.top_p < 1:
        scores = TopPLogitsWarper(decoding.top_p)(None, scores)
    rows, vocabulary = scores.shape
    side = math.ceil(math.sqrt(vocabulary))
    blocks = pad(scores, (0, side * side - vocabulary), value=-math.inf).view(rows, side, side)
    block_noise, token_noise = _gumbel_noise(branches, side, scores.device).unbind(1)
    block = (blocks.logsumexp(-1) + block_noise).argmax(-1)
    in_block = blocks[torch.arange(rows, device=scores.device), block]
    return block * side + (in_block + token_noise).argmax(-1)


def _gumbel_noise(branches: Sequence[Branch], side: int, device: torch.device) -> Tensor:
    """[row, 2, side]. It is finite, so it neither brings back a token that is ruled out nor rules one out."""
    uniform = np.empty((len(branches), 2, side), dtype=np.float32)
    for branch, row in zip(branches, uniform, strict=True):
        generation = branch.generation
        if generation.random is None:
            generation.random = np.random.default_rng(generation.seed % 2**64)
        generation.random.random(dtype=np.float32, out=row)
    above_zero = to_device(uniform, device).clamp(min=torch.finfo(torch.float32).tiny)
    return -(-above_zero.log()).log()
