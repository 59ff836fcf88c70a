"""Which rows run: a finished row's slot goes to a waiting one at the very next step."""

import logging
from collections import deque

import torch

from foveate.engine.memory import Budget, Cache, is_out_of_memory
from foveate.engine.rows import Generation, Row, prefix_key, prefix_length
from foveate.engine.runner import Runner
from foveate.errors import InputError
from foveate.models.base import Model

MAX_ROWS = {"cpu": 64, "cuda": 128}  # beyond these, a step's time grows with its rows
PROMPT_TOKENS_PER_STEP = {"cpu": 1024, "cuda": 8192}
CALM_STEPS = 1000  # without running out of memory, after which a halved batch is doubled again

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, model: Model, batch_size: int | None, memory: Budget) -> None:
        self.runner = Runner(model, memory.cache_bytes)
        self.waiting: deque[Generation] = deque()
        self.running: list[Row] = []  # in the order of their slots
        self._memory = memory
        self._max_rows = self._fitting_rows = batch_size or MAX_ROWS[model.device.type]
        self._prompt_tokens = PROMPT_TOKENS_PER_STEP[model.device.type]
        self._halvings = self._calm_steps = 0

    @property
    def width(self) -> int:
        """How many rows run together."""
        return max(1, self._fitting_rows >> self._halvings)

    @torch.inference_mode()
    def step(self) -> list[Generation]:
        """Advance by one token. Returns the generations that ended."""
        try:
            self._admit()
            self.runner.step(self.running, self.waiting)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        else:
            self._calm_steps += 1
            return self._retire()
        if self.shrink():  # outside the handler, whose traceback holds the failed step's tensors
            return []
        generation = self.waiting.popleft()
        generation.error = InputError(f"out of memory on a single prompt of {len(generation.prompts[0].ids)} tokens")
        generation.finished = True
        return [generation]

    def _admit(self) -> None:
        slots, tokens, prefixes = self.runner.slots, 0, set()
        if self._halvings and self._calm_steps >= CALM_STEPS:
            if self.running:
                return  # the slots widen once they are empty
            self.release(self._halvings - 1)
        if not self.running:
            self._size_slots()
        while self.waiting and tokens <= self._prompt_tokens >> self._halvings:
            generation = self.waiting[0]
            if generation.capacity > slots.tokens:
                break  # the slots grow once they are empty
            if self.running and len(self.running) + len(generation.prompts) > self.width:
                break
            self.running += [Row(generation, prompt) for prompt in self.waiting.popleft().prompts]
            for prompt in generation.prompts:
                key = prefix_key(prompt) if prompt.views else ()
                shared = key in prefixes or key in self.runner.cache
                tokens += len(prompt.ids) - shared * prefix_length(prompt)
                prefixes.add(key)

    def _size_slots(self) -> None:
        slots = self.runner.slots
        needed = max(generation.capacity for generation in self.waiting)
        if not needed <= slots.tokens <= 4 * needed:
            tokens = needed + needed // 8  # leaves room for slightly longer prompts
            self._fitting_rows = min(self._max_rows, self._memory.slot_bytes // (tokens * slots.bytes_per_token))
            slots.allocate(max(2, self.width), tokens)  # a guided pass takes two rows

    def _retire(self) -> list[Generation]:
        ended = dict.fromkeys(row.generation for row in self.running if row.generation.finished)
        for slot in reversed(range(len(self.running))):
            generation = self.running[slot].generation
            if generation.error:
                self.runner.slots.wipe(slot)
            if generation.finished:
                last = self.running.pop()
                if slot < len(self.running):
                    self.runner.slots.move(len(self.running), slot, last.cached)
                    self.running[slot] = last
        return list(ended)

    def shrink(self) -> bool:
        """Out of memory: start the running rows again in half the batch. If it was one row, give up instead."""
        interrupted = list(dict.fromkeys(row.generation for row in self.running))
        for generation in interrupted:
            generation.steps, generation.finished = [], False
        self.waiting.extendleft(reversed(interrupted))
        hopeful = self.width > 1
        self.release(self._halvings + 1 if hopeful else 0)  # one hopeless sample says nothing about the others
        if hopeful:
            log.warning("out of memory: trying again with a batch of %d", self.width)
        return hopeful

    def release(self, halvings: int = 0) -> None:
        """Free the slots and the cache."""
        self.running, self._halvings, self._calm_steps = [], halvings, 0
        self.runner.slots.allocate(0, 0)
        self.runner.cache = Cache(self._memory.cache_bytes >> halvings)
