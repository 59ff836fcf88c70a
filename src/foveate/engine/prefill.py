"""Reads prompts into the KV pool, as far as no edit acts on them. The last token is always left to the first step.

Prefill is packed: prompts are concatenated without padding. New prefixes are read first, and then the rest of each
distinct prompt, which attends to its prefix and to itself.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foveate.engine import hook_calls
from foveate.engine.clock import own_work
from foveate.engine.contexts import Context
from foveate.engine.costs import Ledger
from foveate.engine.decode import DecodeBatch
from foveate.engine.edits import Edit, edit_key, together
from foveate.engine.encoding import encode
from foveate.engine.generations import Branch, Generation
from foveate.engine.kernels import OnDevices, Segments, join
from foveate.engine.kv import KvPool, KvSequence, read, write
from foveate.engine.marking import Marking, markers_of
from foveate.engine.memory import FeatureCache, PrefixCache
from foveate.engine.memos import ENGINE, Note, first_notes
from foveate.models.base import Model
from foveate.models.inputs import Features, Prompt, View
from foveate.models.runtime.language import PlacedFeatures, to_device

MAX_TOKENS_TO_ENCODE = 16384  # image tokens in one call of the vision tower on a GPU


class Piece(NamedTuple):
    """Tokens `start` to `stop` of a prompt, and the sequence that takes their KV."""

    work: Hashable  # its name in the ledger
    prompt: Prompt
    start: int
    stop: int
    sequence: KvSequence
    prefix: KvSequence | None = None  # the KV of the tokens before `start`


class Prefill:
    def __init__(self, model: Model, pool: KvPool, ledger: Ledger, cache_bytes: int) -> None:
        self._model = model
        self._pool = pool
        self._ledger = ledger
        self.features = FeatureCache(cache_bytes)
        self.prefixes = PrefixCache(pool)

    def start(self, generations: Sequence[Generation]) -> None:
        """Give each generation its first branch, or fail it if one of its hooks fails."""
        errors: dict[Hashable, Exception] = {}  # by the key of a view or a prefix
        features = self._features_of(_contexts(generations), errors)
        generations = _without_failed(generations, errors)
        for context in _contexts(generations):
            _hand_features(context, features)
        self._read_edited_prefixes(_contexts(generations), errors)
        generations = _without_failed(generations, errors)
        contexts = _contexts(generations)
        for context in contexts:
            self._credit_prefix_edits(context)

        marking = Marking(generations, len(self._model.language.layers))
        self._read(self._new_prefixes(contexts), features, marking)
        remainders = [self._remainder(context) for context in {context.key: context for context in contexts}.values()]
        unread = [piece for piece in remainders if piece.stop > piece.start]
        self._read([piece for piece in unread if piece.prefix is None], features, marking)
        self._read([piece for piece in unread if piece.prefix is not None], features, marking)

        sequences = {piece.work: piece.sequence for piece in remainders}
        for generation in generations:
            forks = [self._pool.fork(sequences[context.key]) for context in generation.contexts]
            for fork, context in zip(forks, generation.contexts, strict=True):
                fork.notes |= first_notes(context.memos)
            generation.branches = [Branch(generation, forks)]
            _fail_with_any(generation, marking.errors, markers_of(generation.contexts))
        for sequence in sequences.values():
            self._pool.release(sequence)
        if not self.features.budget_bytes:  # nothing is to be kept from one pass to the next
            self.prefixes.forget(features.keys())

    def forget(self, views: Collection[Hashable]) -> None:
        self.features.forget(views)
        self.prefixes.forget(views)

    def _has_prefix(self, context: Context) -> bool:
        """Whether it is cached, with all the marks that the context's edits need."""
        if context.prefix_key is None or context.prefix_key not in self.prefixes:
            return False
        return markers_of([context]).keys() <= self.prefixes.get(context.prefix_key).notes.keys()

    def _read_edited_prefixes(self, contexts: Sequence[Context], errors: dict[Hashable, Exception]) -> None:
        """Hooks run only in steps. So each such prefix is read as the first step of a prompt that ends with it."""
        lacking = {each.prefix_key: each for each in contexts if each.prefix_edits and not self._has_prefix(each)}
        readers = {key: _prefix_reader(context) for key, context in lacking.items() if key}
        if not readers:
            return
        sizes: dict[Hashable, float] = {key: reader.contexts[0].length for key, reader in readers.items()}
        with self._ledger.timing(sizes), own_work(sizes):
            batch = DecodeBatch(self._model, self._pool, [reader.branches[0] for reader in readers.values()])
            batch.predict()
        _note_acting_edits(batch)
        for key, reader in readers.items():
            if reader.error:
                errors[key] = reader.error
            else:
                self.prefixes.put(key, self._pool.fork(reader.branches[0].sequences[0]))
            reader.release(self._pool)

    def _credit_prefix_edits(self, context: Context) -> None:
        """An edit that has changed the image in a shared prefix has acted, like one that has in the tower."""
        if context.prefix_edits and context.prefix_key:
            notes = self.prefixes.get(context.prefix_key).notes
            acted = {key for key in map(edit_key, context.prefix_edits) if (ENGINE, ("acted", key)) in notes}
            context.features = [replace(each, changed_by=each.changed_by | acted) for each in context.features]

    def _new_prefixes(self, contexts: Sequence[Context]) -> list[Piece]:
        lacking = {context.prefix_key: context for context in contexts if not self._has_prefix(context)}
        pieces = []
        for key, context in lacking.items():
            if key is not None:
                pieces.append(Piece(key, context.prompt, 0, context.prompt.prefix_length, KvSequence()))
                self.prefixes.put(key, pieces[-1].sequence)
        return pieces

    def _remainder(self, context: Context) -> Piece:
        if context.prefix_key is None:
            return Piece(context.key, context.prompt, 0, context.start, KvSequence())
        prefix = self.prefixes.get(context.prefix_key)
        return Piece(context.key, context.prompt, prefix.length, context.start, self._pool.fork(prefix), prefix)

    def _features_of(self, contexts: Sequence[Context], errors: dict[Hashable, Exception]) -> dict[Hashable, Features]:
        """By view key, for the images that have tokens still to be read, and for all that an edit acts on."""
        features = {}
        lacking: dict[tuple, dict[Hashable, View]] = defaultdict(dict)  # by the edits of the tower
        edits = {}
        for context in contexts:
            prompt = context.prompt
            cached = prompt.prefix_length if self._has_prefix(context) and not context.needs_features else 0
            edited = tuple(map(edit_key, context.tower_edits))
            edits[edited] = context.tower_edits
            for view, places in zip(prompt.views, prompt.places, strict=True):
                found = self.features.get(view.key)
                if found:
                    features[view.key] = found
                elif places[-1] >= cached:
                    lacking[edited][view.key] = view
        for edited_by, views in lacking.items():
            for batch in self._in_batches(list(views.values())):
                features |= self._encode(batch, edits[edited_by], errors)
        return features

    def _encode(
        self, views: Sequence[View], edits: Sequence[Edit], errors: dict[Hashable, Exception]
    ) -> dict[Hashable, Features]:
        features: dict[Hashable, Features] = {}
        for batch in [[view] for view in views] if edits else [views]:  # a hook gets one image, and fails only that
            guard = hook_calls.failing(partial(errors.__setitem__, batch[0].key)) if edits else nullcontext()
            with guard, self._ledger.timing({view.key: view.tokens for view in batch}):
                on_device = [replace(view, pixels=to_device(view.pixels, self._model.device)) for view in batch]
                encoded = [encode(self._model, on_device[0], edits)] if edits else self._model.features(on_device)
                features |= {view.key: _detached(found) for view, found in zip(batch, encoded, strict=True)}
        for key, found in features.items():
            self.features.put(key, found)
        return features

    def _in_batches(self, views: Sequence[View]) -> list[list[View]]:
        # A CPU is quickest on one image at a time, whose activations stay in its cache.
        limit = 0 if self._model.device.type == "cpu" else MAX_TOKENS_TO_ENCODE
        batches: list[list[View]] = []
        for view in views:
            if not batches or sum(other.tokens for other in batches[-1]) + view.tokens > limit:
                batches.append([])
            batches[-1].append(view)
        return batches

    def _read(self, pieces: Sequence[Piece], features: dict[Hashable, Features], marking: Marking) -> None:
        """One forward pass over pieces that all have a prefix, or that all have none."""
        if not pieces:
            return
        by_prefix = defaultdict(list)
        for piece in pieces:
            by_prefix[piece.prefix].append(piece)
        pieces = [piece for neighbours in by_prefix.values() for piece in neighbours]

        with self._ledger.timing({piece.work: piece.stop - piece.start for piece in pieces}, prefills=1):
            images = []
            offset = 0
            for piece in pieces:
                self._pool.extend(piece.sequence, piece.stop - piece.start)
                images += _placed(piece.prompt, piece.start, piece.stop, features, offset)
                offset += piece.stop - piece.start
            self._pool.arrange()
            ids = np.concatenate([piece.prompt.ids[piece.start : piece.stop] for piece in pieces])
            positions = np.hstack([piece.prompt.positions[..., piece.start : piece.stop] for piece in pieces])
            states = [piece.sequence.state for piece in pieces]
            attention = PackedAttention(self._pool, pieces, last_layer=len(self._model.language.layers) - 1)
            lengths = [piece.stop - piece.start for piece in pieces]
            visits = marking.visits([piece.work for piece in pieces], lengths)
            with self._pool.states.reading(states, lengths), suppress(KvWritten):
                self._model.language.forward(ids, positions, images, attention, visits)
            marking.hand_over([piece.sequence for piece in pieces])


class KvWritten(Exception):
    """Ends a forward pass once the last layer's keys and values are in the pool. Nothing reads that layer's output."""


class PackedAttention:
    """Causal attention within each piece, joined with attention to its prefix. Each prefix is read once."""

    def __init__(self, pool: KvPool, pieces: Sequence[Piece], last_layer: int) -> None:
        self._pool = pool
        self._last_layer = last_layer
        lengths = [piece.stop - piece.start for piece in pieces]
        self._own = Segments(lengths, lengths, causal=True)
        self._new_tokens = _joined([pool.locate(piece.sequence, piece.start) for piece in pieces])

        queries_on: dict[KvSequence, int] = defaultdict(int)
        for piece, length in zip(pieces, lengths, strict=True):
            if piece.prefix is not None:
                queries_on[piece.prefix] += length
        self._on_prefixes = None
        if queries_on:
            prefix_lengths = [prefix.length for prefix in queries_on]
            self._on_prefixes = Segments(list(queries_on.values()), prefix_lengths, causal=False)
            self._prefix_tokens = _joined([pool.locate(prefix, 0) for prefix in queries_on])

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        kv = self._pool.layers[layer]
        slots, offsets = self._new_tokens.on(kv.device)
        write(kv, slots, offsets, key, value)
        if layer == self._last_layer:
            raise KvWritten
        own = self._own.attend(query, key, value, scale)
        if self._on_prefixes is None:
            return own.output

        slots, offsets = self._prefix_tokens.on(kv.device)
        prefix_keys, prefix_values = read(kv, slots, offsets)
        on_prefix = self._on_prefixes.attend(query, prefix_keys, prefix_values, scale)
        return join(own, on_prefix)


def _contexts(generations: Sequence[Generation]) -> list[Context]:
    return [context for generation in generations for context in generation.contexts]


def _fail_with_any(generation: Generation, errors: dict[Hashable, Exception], names: Collection[Hashable]) -> None:
    for name in names:
        if name in errors:
            generation.fail(errors[name])


def _without_failed(generations: Sequence[Generation], errors: dict[Hashable, Exception]) -> list[Generation]:
    for generation in generations:
        for context in generation.contexts:
            _fail_with_any(generation, errors, [context.prefix_key, *(view.key for view in context.prompt.views)])
    return [generation for generation in generations if not generation.error]


def _prefix_reader(context: Context) -> Generation:
    prompt, stop = context.prompt, context.question_start
    prefix = replace(prompt, ids=prompt.ids[:stop], positions=prompt.positions[..., :stop])
    reader = Generation((Context(prefix),), 1, edit=together(*context.prefix_edits))
    (own,) = reader.contexts
    own.features = context.features
    own.unread_features = [PlacedFeatures(prompt.places[0], context.features[0])]
    reader.branches = [Branch(reader, [KvSequence()])]
    return reader


def _note_acting_edits(readers: DecodeBatch) -> None:
    """Leave on each prefix only the notes that say which edits have changed it."""
    for (group,) in readers.families:
        for branch in group.branches:
            branch.sequences[0].notes.clear()
        for editor in group.editors:
            for row in editor.changed_rows():
                group.branches[row].sequences[0].notes[ENGINE, ("acted", edit_key(editor.edit))] = Note(
                    torch.ones(1), 0
                )


def _hand_features(context: Context, features: dict[Hashable, Features]) -> None:
    """Give a context those that its first step and its edits need."""
    if context.needs_features:
        context.features = [features[view.key] for view in context.prompt.views]
    if context.tower_edits:
        context.drop_merged_tokens(context.features)
    context.unread_features = _placed(context.prompt, context.start, context.length, features)


def _placed(
    prompt: Prompt, start: int, stop: int, features: dict[Hashable, Features], offset: int = 0
) -> list[PlacedFeatures]:
    """The image features among a prompt's tokens `start` to `stop`, which are packed from `offset` on."""
    placed = []
    for view, places in zip(prompt.views, prompt.places, strict=True):
        inside = slice(*np.searchsorted(places, [start, stop]).tolist())
        if inside.stop > inside.start:
            whole = features[view.key]
            part = Features(whole.embeddings[inside], tuple(addition[inside] for addition in whole.additions))
            placed.append(PlacedFeatures(places[inside] - start + offset, part))
    return placed


def _detached(features: Features) -> Features:
    """A copy that does not keep the whole batch's tensor alive."""
    additions = tuple(addition.clone() for addition in features.additions)
    return replace(features, embeddings=features.embeddings.clone(), additions=additions)


def _joined(locations: Sequence[tuple[np.ndarray, np.ndarray]]) -> OnDevices:
    slots, offsets = zip(*locations, strict=True)
    return OnDevices(np.concatenate(slots), np.concatenate(offsets))
