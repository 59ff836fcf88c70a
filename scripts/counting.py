"""Counts of what the engine would do on a GPU, made by running it on meta tensors. They are not timings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from foveate.engine.contexts import Context
from foveate.engine.costs import Ledger, Use
from foveate.engine.decode import DecodeBatch
from foveate.engine.edits import Edit
from foveate.engine.generations import Generation
from foveate.engine.memory import RESERVED_BYTES, Budget
from foveate.engine.scheduler import GPU_LIMITS, Scheduler
from foveate.engine.steps import Step
from foveate.models.base import Model
from foveate.models.inputs import Features, Prompt, View

IMAGE_TOKENS = 576
BEFORE_IMAGE = 35  # tokens of LLaVA's system prompt
CAPTION_PROMPT = 15  # tokens after the image
QUESTION_PROMPT = 30
CARD_BYTES = {80: 81_559 * 2**20, 24: 24_564 * 2**20}  # what an H100 and an RTX 4090 report
CUDA_CONTEXT_BYTES = 600 * 2**20

GATHERS = {"index_select", "index", "embedding"}  # read only what they return
SCATTERS = {"index_put_", "index_copy_", "index_add_"}  # write only what they are given
ALLOCATIONS = {"empty", "empty_like", "new_empty", "_unsafe_view"}


class Counter(TorchDispatchMode):
    """Adds up the operators that do any work, and the bytes that each reads and writes."""

    def __init__(self) -> None:
        super().__init__()
        self.operators = 0
        self.bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        if not operator.is_view and name not in ALLOCATIONS:
            self.operators += 1
            self.bytes += _traffic(name, args, result)
        return result


class FusedNorms(TorchFunctionMode):
    """A GPU has one kernel for `rms_norm`, which meta tensors would spell out. One product moves the same bytes."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function is torch.nn.functional.rms_norm:
            return args[0] * (kwargs or {})["weight"]
        return function(*args, **(kwargs or {}))


def _traffic(name: str, args: tuple, result: Any) -> int:
    if name in GATHERS:
        return _bytes(args[1:]) + min(_bytes(args[0]), _bytes(result)) + _bytes(result)
    if name in SCATTERS:
        reads_target = name == "index_add_"
        return _bytes(args[1:]) + _bytes(args[-1]) * (2 if reads_target else 1)
    if name == "index_fill_":
        return _bytes(args[0]) * len(args[2]) // args[0].shape[args[1]]
    if name.startswith("_embedding_bag"):
        return _bytes(args[1:]) + args[1].numel() * _bytes(args[0][0]) + _bytes(result)
    if name == "copy_":
        return _bytes(args[:2])
    return _bytes(args) + _bytes(result)


def _bytes(values: Any) -> int:
    """A broadcast axis is read once."""
    total = 0
    for tensor in tree_leaves(values):
        if isinstance(tensor, Tensor):
            sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
            total += math.prod(sizes) * tensor.element_size()
    return total


def generation(images: Sequence[str], question: int, length: int, limit: int, edit: Edit | None = None) -> Generation:
    """A pass of LLaVA's shape on the named images. `question` tells prompts apart, and `length` is their text's."""
    views = tuple(View(name, torch.empty(0), (24, 24), (0, 0, 1, 1), (1, 1)) for name in images)
    places = tuple(BEFORE_IMAGE + index * IMAGE_TOKENS + np.arange(IMAGE_TOKENS) for index in range(len(images)))
    ids = np.zeros(BEFORE_IMAGE + len(images) * IMAGE_TOKENS + length, dtype=np.int64)
    ids[-2] = question
    return Generation((Context(Prompt(ids, np.arange(len(ids)), views, places)),), limit, edit=edit)


def scheduler_for(model: Model, generations: Sequence[Generation], room: float = 1e12) -> Scheduler:
    ledger = Ledger(model.device)
    for generation in generations:
        ledger.note(None, Use(generation))
    scheduler = Scheduler(model, GPU_LIMITS.rows, Budget.within(model, {model.device: room}), ledger)
    scheduler.waiting.extend(generations)
    return scheduler


def fill(scheduler: Scheduler) -> None:
    """Admit and prefill all that fits, as if nothing ever ended."""
    while admitted := scheduler.admit()[0]:
        scheduler.prefill.start(admitted)


def decode_bytes(model: Model, generations: Sequence[Generation], keys: int = 701) -> int:
    """Of the step in which each row reads its `keys`-th token, some way into a steered caption."""
    scheduler = scheduler_for(model, generations)
    fill(scheduler)
    branches = [generation.branches[0] for generation in generations]
    for branch in branches:
        generated = keys - branch.generation.contexts[0].length
        branch.steps = [Step(0, 0.0, edited=True)] * generated
        scheduler.pool.extend(branch.sequences[0], generated)
    DecodeBatch(model, scheduler.pool, branches)  # the step before, which has brought the pages into place
    for branch in branches:
        scheduler.pool.truncate(branch.sequences[0], keys - 1)
    with Counter() as counter:
        DecodeBatch(model, scheduler.pool, branches).predict()
    return counter.bytes


def short_prompt_operators(model: Model, prompts: int) -> int:
    """From short prompts on cached prefixes to their first tokens' scores."""
    images = [f"image {number % 4}" for number in range(prompts)]
    scheduler = scheduler_for(model, [generation([image], 0, QUESTION_PROMPT, 1) for image in images[:4]])
    fill(scheduler)
    generations = [generation([image], 1 + number, 20 + number % 9, 1) for number, image in enumerate(images)]
    with Counter() as counter:
        scheduler.prefill.start(generations)
        DecodeBatch(model, scheduler.pool, [generation.branches[0] for generation in generations]).predict()
    return counter.operators


def rows_that_fit(model: Model, generations: Sequence[Generation], gigabytes: int) -> int:
    weights = sum(weight.nbytes for weight in model.network.parameters())
    room = CARD_BYTES[gigabytes] - CUDA_CONTEXT_BYTES - weights - RESERVED_BYTES
    scheduler = scheduler_for(model, generations, room)
    model.language.forward = lambda *arguments: None  # only the pages matter here
    fill(scheduler)
    del model.language.forward
    return len(scheduler.running)


def captions(images: int, methods: Sequence[Any]) -> list[Generation]:
    edits = [method if isinstance(method, Edit) else None for method in methods]
    return [generation([f"image {number}"], 0, CAPTION_PROMPT, 512, edit) for number in range(images) for edit in edits]


def table1_answers(images: int) -> list[Generation]:
    """Table 1's largest passes: for each question, three that hold the image and a refined one."""
    pairs = [(f"image {number}", f"refined {number} {row}") for number in range(images) for row in range(3)]
    return [generation(pair, 0, QUESTION_PROMPT, 32) for pair in pairs]


@torch.no_grad()
def print_counts(model: Model, five_rows: Sequence[Any]) -> None:
    embeddings = torch.empty(IMAGE_TOKENS, model.network.lm_head.in_features, dtype=model.dtype, device="meta")
    model.features = lambda views: [Features(embeddings)] * len(views)
    adaiat = five_rows[-1:]
    print("Counts on meta tensors at LLaVA-1.5-7B's shapes in float16. They are not timings.\n")
    print("| Work | Count |\n|---|--:|")
    with model.running(), FusedNorms():
        alone = decode_bytes(model, captions(100, adaiat))
        print(f"| Decode step, 100 rows of 701 tokens, AdaIAT | {alone / 1e9:.1f} GB |")
        together = decode_bytes(model, captions(20, five_rows))
        print(f"| The same, five methods on 20 images | {together / 1e9:.1f} GB |")
        many, few = short_prompt_operators(model, 52), short_prompt_operators(model, 4)
        print(f"| Operators from 52 short prompts to their first tokens / from 4 | {many:,} / {few:,} |")
        one, five = rows_that_fit(model, captions(500, adaiat), 80), rows_that_fit(model, captions(500, five_rows), 80)
        print(f"| Caption rows on 80 GB, one method / five | {one} / {five} |")
        print(f"| Rows of Table 1 on 24 GB | {rows_that_fit(model, table1_answers(20), 24)} |")
