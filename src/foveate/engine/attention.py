"""Attention over rows laid end to end. Only a row's last token ever gets explicit weights; the rest is fused SDPA."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from foveate.engine.passes import Edit, Keys
from foveate.engine.rows import Row


def causal(query: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None = None) -> Tensor:
    """One row's queries [tokens, heads, dim] over [kv heads, keys, dim]. With more keys than queries, give a mask."""
    query = query.unflatten(1, (len(keys), -1)).permute(1, 2, 0, 3)
    keys, values = (states[:, None].expand(-1, query.shape[1], -1, -1) for states in (keys, values))  # no copy
    output = scaled_dot_product_attention(query, keys, values, mask, is_causal=mask is None, scale=scale)
    return output.permute(2, 0, 1, 3).flatten(1, 2)


@dataclass
class Group:
    """The rows of a batch that share an edit."""

    edit: Edit
    rows: list[Row]
    slots: Tensor | slice
    keys: Keys
    proven: bool  # every row has been changed by the edit before, so nothing needs comparing

    def fail(self, error: Exception) -> None:
        for row in self.rows:
            row.generation.error = error


class Batch:
    """One forward step: a token of each decoding row, and the unread prompt of each new one."""

    def __init__(self, rows: Sequence[Row], kv: Tensor) -> None:
        self.rows, self.device = rows, kv.device
        self.length = max(row.length for row in rows)
        self.kv = kv[:, :, : len(rows), :, : self.length]
        self.counts = [row.length - row.cached for row in rows]
        self.ends = np.cumsum(self.counts)
        self.last = self._tensor(self.ends - 1)
        self._slot_of_token = self._tensor(np.repeat(np.arange(len(rows)), self.counts))
        self._key_of_token = self._tensor(np.concatenate([np.arange(row.cached, row.length) for row in rows]))
        self._filled = self._within([0] * len(rows), [row.length for row in rows])
        self._bias = torch.where(self._filled, 0.0, -torch.inf)[:, None].to(kv.dtype)  # [rows, 1, 1, keys]
        self.groups = self._group_by_edit()
        self.layers = sorted({layer for row in rows for layer in row.generation.layers})
        self._per_head = any(row.generation.per_head for row in rows)

        self.attention: list[Tensor] = []  # for each watched layer, [rows, keys]
        self.heads: list[Tensor] = []  # for each watched layer, [rows, heads, 2]
        self.edited = torch.zeros(len(rows), dtype=torch.bool, device=self.device)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = self.kv[layer]  # [rows, kv heads, keys, dim]
        keys[self._slot_of_token, :, self._key_of_token] = key
        values[self._slot_of_token, :, self._key_of_token] = value
        if len(query) == len(self.rows):
            return self._last_rows(layer, query, keys, values, scale)
        output = torch.empty_like(query)
        for tokens, own, mask in self._prompts:
            output[tokens] = causal(query[tokens], keys[own], values[own], scale, mask)
        output[self.last] = self._last_rows(layer, query[self.last], keys, values, scale)
        return output

    def _last_rows(self, layer: int, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        query = query.unflatten(1, (keys.shape[1], -1))  # the heads that share keys stand in for a run of queries
        groups = [group for group in self.groups if group.edit.acts_on(layer)]
        if not groups and layer not in self.layers:
            return scaled_dot_product_attention(query, keys, values, self._bias, scale=scale).flatten(1, 2)

        # Float32, since Qwen's scores overflow float16.
        scores = torch.add(self._bias, query.float() @ keys.float().mT, alpha=scale).flatten(1, 2)
        if len(groups) == 1 and len(groups[0].rows) == len(self.rows):
            weights = self._edit(groups[0], scores, layer)
        else:
            weights = scores.softmax(-1)  # [rows, heads, keys]
            for group in groups:
                weights[group.slots] = self._edit(group, scores[group.slots], layer)
        if layer in self.layers:
            self.attention.append(weights.mean(1))
            if self._per_head:
                self.heads.append(weights @ self._averages)
        return (weights.to(values.dtype).unflatten(1, query.shape[1:3]) @ values).flatten(1, 2)

    def _edit(self, group: Group, scores: Tensor, layer: int) -> Tensor:
        plain = None if group.proven else scores.softmax(-1)
        try:
            weights = group.edit.attend(scores, group.keys, layer).view_as(scores).to(scores.dtype)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a faulty method must not take the other rows with it
            group.fail(error)
            return scores.softmax(-1)
        if plain is not None:
            self.edited[group.slots] |= (weights != plain).flatten(1).any(1)
        return weights

    def _group_by_edit(self) -> list[Group]:
        by_edit = defaultdict(list)
        for slot, row in enumerate(self.rows):
            if row.generation.edit is not None and not row.blind:
                by_edit[row.generation.edit].append(slot)
        groups = []
        for edit, members in by_edit.items():
            rows = [self.rows[slot] for slot in members]
            slots = slice(None) if len(rows) == len(self.rows) else self._tensor(members)
            proven = all(row.generation.steps and row.generation.steps[-1].edited for row in rows)
            groups.append(Group(edit, rows, slots, Keys(*(mask[slots] for mask in self._keys)), proven))
        return groups

    @cached_property
    def _prompts(self) -> list[tuple[slice, tuple, Tensor]]:
        """For each row that reads several tokens: where they lie, where its keys lie, and its causal mask."""
        return [
            (
                slice(end - count, end),
                (slot, slice(None), slice(row.length)),
                self.kv.new_full((count, row.length), -torch.inf).triu_(row.cached + 1),
            )
            for slot, (row, count, end) in enumerate(zip(self.rows, self.counts, self.ends, strict=True))
            if count > 1
        ]

    @cached_property
    def _keys(self) -> Keys:
        image = np.zeros((len(self.rows), 1, self.length), dtype=bool)
        for slot, row in enumerate(self.rows):
            image[slot, :, : len(row.prompt.ids)] = row.prompt.is_image
        generated = self._within([len(row.prompt.ids) for row in self.rows], [row.length for row in self.rows])
        return Keys(self._tensor(image), generated)

    @cached_property
    def _averages(self) -> Tensor:
        """[rows, keys, 2]: multiplying by it averages over the image tokens and over the generated ones."""
        masks = torch.cat(self._keys, dim=1).float()
        return (masks / masks.sum(-1, keepdim=True).clamp(min=1)).mT

    def _within(self, starts: list[int], stops: list[int]) -> Tensor:
        index = np.arange(self.length)
        return self._tensor((index >= np.array(starts)[:, None, None]) & (index < np.array(stops)[:, None, None]))

    def _tensor(self, values: np.ndarray | list[int]) -> Tensor:
        return torch.as_tensor(values, device=self.device)
