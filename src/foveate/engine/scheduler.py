"""Which generations run. Each step is either one prefill of newly admitted ones, or one decode step of all."""

import logging
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import torch

from foveate.engine import decode
from foveate.engine.costs import Capacity, Ledger
from foveate.engine.generations import Generation
from foveate.engine.kv import PAGE_TOKENS, KvPool, page_bytes, pages_for
from foveate.engine.memory import MAX_PREFILL_TOKENS, POOL_TOKENS_PER_PREFILL_TOKEN, Budget, is_out_of_memory
from foveate.engine.prefill import Prefill
from foveate.errors import InputError
from foveate.models.base import Model


class Limits(NamedTuple):
    rows: int  # in a decode step; beyond these, a step's time grows in proportion
    prefill_tokens: int  # in one prefill
    prefill_interval: int  # decode steps between prefills, so that each has enough tokens to keep the device busy


CPU_LIMITS = Limits(rows=128, prefill_tokens=1024, prefill_interval=1)
GPU_LIMITS = Limits(rows=512, prefill_tokens=MAX_PREFILL_TOKENS, prefill_interval=8)
FIRST_GUESS_TOKENS = 128  # of an answer's length, until one with the same token limit has ended
LIMIT_PER_FIRST_GUESS = 8  # a limit of thousands is set for a thought, which is far longer than that
STEPS_TO_RECOVER = 1000  # without running out of memory, after which halved limits are doubled again

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, model: Model, batch_size: int | None, memory: Budget, ledger: Ledger) -> None:
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []  # oldest first
        self._model = model
        self._memory = memory
        self._ledger = ledger
        self._limits = CPU_LIMITS if model.device.type == "cpu" else GPU_LIMITS
        self._batch_size = batch_size or self._limits.rows
        self._typical_lengths: dict[int, float] = {}  # of answers, by their token limit
        self.reset()

    def reset(self, halvings: int = 0) -> None:
        """Free all device memory, and put the running generations back into the queue."""
        while self.running:
            self._preempt()
        language = self._model.language
        pages = self._memory.kv_bytes // (page_bytes(language) * len(language.attention_layers))
        self.pool = KvPool(self._model.language, pages >> halvings)
        self.prefill = Prefill(self._model, self.pool, self._ledger, self._memory.cache_bytes >> halvings)
        self._halvings = halvings
        beside_pool = pages * PAGE_TOKENS // POOL_TOKENS_PER_PREFILL_TOKEN
        self._prefill_tokens = min(self._limits.prefill_tokens, beside_pool) >> halvings
        self._steps_without_failure = 0
        self._steps_until_prefill = 0
        self._pages_since_decode = 0

    @property
    def max_rows(self) -> int:
        """The most rows that run together."""
        return max(1, self._batch_size >> self._halvings)

    @torch.inference_mode()
    def step(self) -> list[Generation]:
        """Returns the generations that ended."""
        try:
            if not self._prefill_if_due():
                self._decode()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        else:
            self._steps_without_failure += 1
            return self._retire()
        if self.shrink():  # outside the handler, whose traceback holds the failed step's tensors
            return []
        generation = self.waiting.popleft()
        generation.fail(InputError(f"out of memory on a single prompt of {generation.contexts[0].length} tokens"))
        return [generation]

    def shrink(self) -> bool:
        """After running out of memory, start again with half the limits. False if a single row was too much."""
        if self.max_rows == 1:
            self.reset()  # one oversized sample says nothing about the others
            return False
        self.reset(self._halvings + 1)
        log.warning("out of memory: trying again with a batch of %d", self.max_rows)
        return True

    def _prefill_if_due(self) -> bool:
        if self._halvings and self._steps_without_failure >= STEPS_TO_RECOVER:
            if self.running:
                return False  # let them end, since a reset would start them again
            self.reset(self._halvings - 1)
        if not self.waiting or (self.running and self._steps_until_prefill > 0):
            return False
        used_before = self.pool.used
        admitted, is_full = self.admit()
        if not admitted:
            self._steps_until_prefill = self._limits.prefill_interval
            return False
        self.prefill.start(admitted)
        self._take_first_steps(admitted)
        # Go on reading prompts, but leave room: short passes may be followed by longer ones on the same prefixes.
        self._pages_since_decode += self.pool.used - used_before
        goes_on = is_full and self._pages_since_decode <= self.pool.limit // 3
        self._steps_until_prefill = 0 if goes_on else self._limits.prefill_interval
        return True

    def _take_first_steps(self, admitted: list[Generation]) -> None:
        """Read what prefill has left to the edits that act before a prompt's last token."""
        for batch in decode.first_steps(admitted, self._model.language.heads):
            sizes: dict[Hashable, float] = {each: _tokens_in_first_step(each) for each in batch}
            with self._ledger.timing(sizes, prefills=1):
                decode.advance(self._model, self.pool, [generation.branches[0] for generation in batch])
            sizes |= {each: _tokens_in_first_step(each) for each in batch}  # now that some may have been deleted
            self._ledger.book()

    def admit(self) -> tuple[list[Generation], bool]:
        """Move waiting generations to the running ones. Also says whether they fill a whole prefill."""
        admitted: list[Generation] = []
        planned: set[Hashable] = set()  # the prefixes and prompts that the admitted ones will read
        rows = sum(generation.rows for generation in self.running)
        reserved = sum(self._pages_to_finish(generation) for generation in self.running)
        tokens = 0
        while self.waiting:
            generation = self.waiting[0]
            more_tokens, more_pages = self._needs(generation, planned)
            if admitted and tokens + more_tokens > self._prefill_tokens:
                return admitted, True
            if self.running and rows + generation.rows > self.max_rows:
                break
            # A generation that is alone always runs: if the device cannot hold it, it fails with a clear error.
            fits = self._make_room(reserved + more_pages, spared=planned)
            if self.running and not fits:
                break
            self.running.append(self.waiting.popleft())
            admitted.append(generation)
            rows += generation.rows
            reserved += more_pages
            tokens += more_tokens
        return admitted, False

    def _needs(self, generation: Generation, planned: set[Hashable]) -> tuple[int, int]:
        """The tokens to read and the pages to hold for a waiting generation, beyond what is cached or planned."""
        tokens = pages = 0
        branches = generation.width
        for context in generation.contexts:
            prefix = context.shared_prefix
            prompt = context.length - 1  # a decode step reads the last token
            if context.prefix_key not in planned and context.prefix_key not in self.prefill.prefixes:
                tokens += prefix
                pages += pages_for(prefix) + self.pool.state_pages
            start = context.start if context.key in planned else prefix
            tokens += prompt - start
            pages += prompt // PAGE_TOKENS - start // PAGE_TOKENS
            pages += branches * pages_for(prompt % PAGE_TOKENS + self._expected_length(generation))
            pages += branches * self.pool.state_pages
            planned.update([context.prefix_key, context.key])
        return tokens, pages

    def _pages_to_finish(self, generation: Generation) -> int:
        pages = 0
        for branch in generation.branches:
            tokens = max(1, self._expected_length(generation) - len(branch.steps))
            pages += sum(self.pool.pages_to_extend(sequence, tokens) for sequence in branch.sequences)
        return pages * generation.width // len(generation.branches)  # a search begins with one branch

    def _expected_length(self, generation: Generation) -> int:
        first_guess = max(FIRST_GUESS_TOKENS, generation.max_new_tokens // LIMIT_PER_FIRST_GUESS)
        typical = self._typical_lengths.get(generation.max_new_tokens, first_guess)
        return min(generation.max_new_tokens, round(typical))

    def _make_room(self, pages: int, spared: set[Hashable]) -> bool:
        """Idle prefixes will probably be needed again, so they give way only if they crowd out the running rows."""
        prefixes = self.prefill.prefixes
        while self.pool.used + pages > self.pool.limit:
            if self.running and prefixes.idle_pages() <= self.pool.limit // 2:
                return False
            if not prefixes.evict(spared):
                return False
        return True

    def _decode(self) -> None:
        while not self._has_room_for_a_step():
            if self.prefill.prefixes.evict():
                continue
            if len(self.running) == 1:
                break
            self._expect_longer(self.running[-1])
            self._preempt()
        stepped = self._ledger.next_to_step(self.running)
        with self._ledger.stepping(stepped, Capacity(self.max_rows, self.pool.limit * PAGE_TOKENS)):
            decode.advance(self._model, self.pool, [branch for generation in stepped for branch in generation.branches])
        self._steps_until_prefill -= 1
        self._pages_since_decode = 0

    def _has_room_for_a_step(self) -> bool:
        branches = [branch for generation in self.running for branch in generation.branches]
        sequences = [sequence for branch in branches for sequence in branch.sequences]
        free = self.pool.limit - self.pool.used
        if free >= len(sequences) * (1 + self.pool.state_pages):  # the most that they can need
            return True
        return free >= sum(self.pool.pages_to_extend(sequence, 1) for sequence in sequences)

    def _expect_longer(self, crowded_out: Generation) -> None:
        """Answers have outgrown their room. Unless fewer are admitted from now on, many are begun again and again."""
        limit = crowded_out.max_new_tokens
        longest = max(len(each.branches[0].steps) for each in self.running if each.max_new_tokens == limit)
        self._typical_lengths[limit] = max(self._expected_length(crowded_out), 2 * longest)

    def _preempt(self) -> None:
        """The youngest generation gives up its pages. It will start again, and choose the same tokens."""
        generation = self.running.pop()
        generation.release(self.pool)
        generation.finished = False
        generation.error = None
        self.waiting.appendleft(generation)

    def _retire(self) -> list[Generation]:
        ended = [generation for generation in self.running if generation.finished]
        self.running = [generation for generation in self.running if not generation.finished]
        for generation in ended:
            generation.release(self.pool)
            if not generation.error:
                length = len(generation.steps)
                # The first answers to end are the shortest, so the estimate moves slowly.
                typical = self._typical_lengths.get(generation.max_new_tokens, self._expected_length(generation))
                self._typical_lengths[generation.max_new_tokens] = typical + (length - typical) / 32
        return ended


def _tokens_in_first_step(generation: Generation) -> float:
    """In one layer, on average."""
    return sum(context.length - context.start - sum(context.deleted.values()) for context in generation.contexts)
