"""One step on the device: encode new images, read new prefixes, then advance every running row by a token."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from foveate.engine.attention import Batch, causal
from foveate.engine.decoding import choose, rescore
from foveate.engine.memory import Cache, Slots
from foveate.engine.rows import Generation, Row, Step, prefix_key, prefix_length
from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.inputs import Prompt, View


class Runner:
    def __init__(self, model: Model, cache_bytes: int) -> None:
        self.model = model
        self.slots = Slots(model)
        self.cache = Cache(cache_bytes)
        self._lap_start = 0.0

    def lap(self) -> float:
        """Seconds of device time since the last call."""
        if self.model.device.type == "cuda":
            torch.cuda.synchronize(self.model.device)
        start, self._lap_start = self._lap_start, time.perf_counter()
        return self._lap_start - start

    def step(self, rows: Sequence[Row], waiting: Iterable[Generation]) -> None:
        """Append a token to the generation of each row. The `waiting` ones help pay for what they will reuse."""
        self.lap()
        self.slots.touch(len(rows), max(row.length for row in rows))
        new = [(slot, row) for slot, row in enumerate(rows) if not row.generation.steps and row.prompt.views]
        features = self._start(new, [*(row.generation for _, row in new), *waiting]) if new else {}

        batch = Batch(rows, self.slots.kv)
        ids, positions = zip(*(row.unread() for row in rows), strict=True)
        images = []
        for slot, row in new:
            origin = batch.ends[slot] - row.length  # where the row's first token would lie
            for view, places in zip(row.prompt.views, row.prompt.places, strict=True):
                if places[-1] >= row.cached:
                    unread = places >= row.cached
                    images.append((origin + places[unread], features[view.key][unread]))
        hidden = self.model.language.decode(
            self.model.language.embed(np.concatenate(ids), images), np.hstack(positions), batch
        )
        self._emit(batch, self.model.language.logits(hidden[batch.last]))

        seconds_per_token = self.lap() / batch.ends[-1]
        for row, count in zip(rows, batch.counts, strict=True):
            row.cached += count
            row.generation.seconds += seconds_per_token * count

    def _start(self, new: Sequence[tuple[int, Row]], users: Sequence[Generation]) -> dict[str, Tensor]:
        """Put each new row's prefix into its slot. Returns the features of the images that are still to be read."""
        prompts = {prefix_key(row.prompt): row.prompt for _, row in new}
        prefixes = {key: kv for key in prompts if (kv := self.cache.get(key)) is not None}
        unread = {key: prompt for key, prompt in prompts.items() if key not in prefixes}
        views = {prompt.views[0].key: prompt.views[0] for prompt in unread.values()}
        for _, row in new:
            pairs = zip(row.prompt.views, row.prompt.places, strict=True)
            views |= {view.key: view for view, places in pairs if places[-1] >= prefix_length(row.prompt)}

        features = {key: found for key in views if (found := self.cache.get((key,))) is not None}
        if unseen := [view for key, view in views.items() if key not in features]:
            for view, encoded in zip(unseen, self._encode(unseen), strict=True):
                features[view.key] = encoded
                self.cache.put((view.key,), encoded)
            self._charge({view.key: view.tokens for view in unseen}, users, lambda p: [v.key for v in p.views])
        if unread:
            for key, kv in zip(unread, self._read_prefixes(list(unread.values()), features), strict=True):
                prefixes[key] = kv
                self.cache.put(key, kv)
            self._charge({key: prefixes[key].shape[-2] for key in unread}, users, lambda p: [prefix_key(p)])

        for slot, row in new:
            self.slots.fill(slot, prefixes[prefix_key(row.prompt)])
            row.cached = prefix_length(row.prompt)
        return features

    def _encode(self, views: Sequence[View]) -> list[Tensor]:
        # A CPU is quickest on one image at a time, whose activations stay in its cache.
        batches = [[view] for view in views] if self.model.device.type == "cpu" else [views]
        return [f.embeddings.clone() for batch in batches for f in self.model.features(batch)]

    def _read_prefixes(self, prompts: Sequence[Prompt], features: dict[str, Tensor]) -> list[Tensor]:
        """[layer, key or value, kv head, token, dim] for each prompt."""
        lengths = [prefix_length(prompt) for prompt in prompts]
        prefixes = [self.slots.empty(1, length)[:, :, 0] for length in lengths]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            outputs = []
            for kv, q, k, v in zip(prefixes, *(x.split(lengths) for x in (query, key, value)), strict=True):
                kv[layer, 0], kv[layer, 1] = k.transpose(0, 1), v.transpose(0, 1)
                outputs.append(causal(q, kv[layer, 0], kv[layer, 1], scale))
            return torch.cat(outputs)

        parts = list(zip(prompts, lengths, accumulate(lengths, initial=0), strict=False))
        images = [(at + p.places[0][p.places[0] < n], features[p.views[0].key][p.places[0] < n]) for p, n, at in parts]
        embeddings = self.model.language.embed(np.concatenate([prompt.ids[:n] for prompt, n, _ in parts]), images)
        self.model.language.decode(embeddings, np.hstack([prompt.positions[..., :n] for prompt, n, _ in parts]), attend)
        return prefixes

    def _charge(self, sizes: dict, users: Sequence[Generation], uses: Callable[[Prompt], list]) -> None:
        """Divide the last lap among the things made in it, by size, and each thing's part among its users."""
        seconds_per_token = self.lap() / sum(sizes.values())
        used = [(user, uses(user.prompts[0])) for user in users if user.prompts[0].views]
        for key, size in sizes.items():
            payers = [user for user, keys in used if key in keys]
            for payer in payers:
                payer.seconds += seconds_per_token * size / len(payers)

    def _emit(self, batch: Batch, logits: Tensor) -> None:
        """Choose the tokens and bring them to the host, with whatever was watched. Nothing before this waits."""
        finite = logits.amax(-1).isfinite() & logits.amin(-1).isfinite()
        rescore(batch, logits)
        if any(group.edit.rescores for group in batch.groups):
            finite &= logits.amax(-1).isfinite()  # an edit may rule tokens out with -inf, but not all of them
        leaders = [slot for slot, row in enumerate(batch.rows) if not row.blind]
        scores = logits if len(leaders) == len(logits) else logits[leaders]
        tokens = choose([batch.rows[slot].generation for slot in leaders], scores).tolist()
        sound, edited = torch.stack([finite, batch.edited]).tolist()
        attention, heads = (torch.stack(x, 1).cpu().numpy() if x else None for x in (batch.attention, batch.heads))

        for row, is_sound in zip(batch.rows, sound, strict=True):
            if not is_sound:
                dtype = str(self.model.dtype).removeprefix("torch.")
                row.generation.error = InputError(f"the logits are not finite in {dtype}: check dtype and the method")
        for index, (slot, token) in enumerate(zip(leaders, tokens, strict=True)):
            generation, prompt = batch.rows[slot].generation, batch.rows[slot].prompt
            ended = token in self.model.eos_ids
            # Steering only the EOS that follows an answer has not touched that answer.
            was_edited = (
                generation.steps[-1].edited or (edited[slot] and not ended) if generation.steps else edited[slot]
            )
            step = Step(token, was_edited)
            if attention is not None and generation.layers:
                layers = np.searchsorted(batch.layers, generation.layers)
                step.attention = attention[slot, layers][:, prompt.places[0]]
                step.heads = heads[slot, layers] if heads is not None and generation.per_head else None
            if generation.track:
                tracked = scores[index, list(generation.track)]
                step.tracked = torch.stack([tracked, tracked - scores[index].logsumexp(0)]).cpu().numpy()
            generation.steps.append(step)
            generation.finished = ended or len(generation.steps) == generation.max_new_tokens or bool(generation.error)
