"""Which rows run: a finished row's slot goes to a waiting one at the very next step."""

from collections import deque

import torch

from foveate.engine.memory import Budget, is_out_of_memory
from foveate.engine.rows import Generation, Row, prefix_key, prefix_length
from foveate.engine.runner import Runner
from foveate.errors import InputError
from foveate.models.base import Model

MAX_ROWS = {"cpu": 64, "cuda": 128}  # beyond these, a step's time grows with its rows
PROMPT_TOKENS_PER_STEP = {"cpu": 1024, "cuda": 8192}


class Scheduler:
    def __init__(self, model: Model, batch_size: int | None, memory: Budget) -> None:
        self.runner = Runner(model, memory.cache_bytes)
        self.slot_bytes = memory.slot_bytes
        self.max_rows = batch_size or MAX_ROWS[model.device.type]
        self.prompt_tokens = PROMPT_TOKENS_PER_STEP[model.device.type]
        self.waiting: deque[Generation] = deque()
        self.running: list[Row] = []  # in the order of their slots

    @property
    def width(self) -> int:
        """How many rows run together."""
        return min(self.max_rows, self.runner.slots.rows or self.max_rows)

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
            return self._retire()
        if self.shrink():  # outside the handler, whose traceback holds the failed step's tensors
            return []
        generation = self.waiting.popleft()
        generation.error = InputError(f"out of memory on a single prompt of {len(generation.prompts[0].ids)} tokens")
        generation.finished = True
        return [generation]

    def _admit(self) -> None:
        slots, tokens, prefixes = self.runner.slots, 0, set()
        if not self.running:
            self._size_slots()
        while self.waiting and tokens < self.prompt_tokens:
            generation = self.waiting[0]
            if generation.capacity > slots.tokens:
                break  # the slots grow once they are empty
            if self.running and len(self.running) + len(generation.prompts) > self.width:
                break
            self.running += [Row(generation, prompt) for prompt in self.waiting.popleft().prompts]
            for prompt in generation.prompts:
                key = prefix_key(prompt) if prompt.views else ()
                tokens += len(prompt.ids) - (
                    prefix_length(prompt) if key in prefixes or key in self.runner.cache else 0
                )
                prefixes.add(key)

    def _size_slots(self) -> None:
        slots = self.runner.slots
        needed = max(generation.capacity for generation in self.waiting)
        if not needed <= slots.tokens <= 4 * needed:
            tokens = needed + needed // 8  # leaves room for slightly longer prompts
            rows = min(self.max_rows, self.slot_bytes // (tokens * slots.bytes_per_token))
            slots.allocate(max(2, rows), tokens)  # a guided pass takes two rows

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
        """Free all memory, and start the running rows again in half the batch. False if it was one row already."""
        interrupted = list(dict.fromkeys(row.generation for row in self.running))
        for generation in interrupted:
            generation.steps, generation.finished = [], False
        self.waiting.extendleft(reversed(interrupted))
        width, self.running = self.width, []
        self.max_rows, self.prompt_tokens = max(1, width // 2), max(1, self.prompt_tokens // 2)
        self.runner.slots.allocate(0, 0)
        self.runner.cache.shrink()
        return width > 1
