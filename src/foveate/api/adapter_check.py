"""Comparing an adapter, run by foveate's engine, with transformers' own processor and `generate`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from foveate.engine.driver import Engine
from foveate.engine.jobs import Scene
from foveate.engine.passes import Pass, Plan, Result
from foveate.models.base import Model
from foveate.models.input_format import InputFormat

NEW_TOKENS = 8
LIKELIEST = 5  # the log-probabilities of this many tokens are compared at each step
# How far rounding may move a log-probability. Within that, a near-tie may also give another token.
TOLERANCE = {torch.float32: 2e-3, torch.float16: 0.1, torch.bfloat16: 0.5}
# Quantised kernels round to 16 bits whatever the dtype. On SmolVLM-256M in 4 bits and float32, a sound adapter differs
# by up to 0.12, and one whose last positions are off by one by 0.7 or more.
QUANTISED_TOLERANCE = 0.25


class Trial(NamedTuple):
    name: str
    images: Sequence[Image.Image]
    text: str


class Expected(NamedTuple):
    """What `generate` answers."""

    token_ids: list[int]
    tracked: tuple[int, ...]
    log_probs: np.ndarray  # [step, tracked token]


def check_adapter(model: Model) -> list[str]:
    """Each way in which the adapter differs from transformers, in words. The list is empty if they agree."""
    wide, tall = _picture(0, (333, 200)), _picture(1, (150, 411))
    trials = [
        Trial("a wide image", [wide], "What is in the picture?"),
        Trial("a second question on it", [wide], "Is there a dog?"),
        Trial("two images", [tall, wide], "Please describe the picture in detail."),
    ]
    differences, expectations = [], []
    for trial in trials:
        inputs = _processor_inputs(model, trial)
        differences += [f"{trial.name}: {found}" for found in _compare_inputs(model, trial, inputs)]
        expectations.append(_generate(model, inputs))
    results = _run_together(model, trials, expectations)
    tolerance = TOLERANCE[model.dtype]
    if getattr(model.network, "is_quantized", False):
        tolerance = max(tolerance, QUANTISED_TOLERANCE)
    for trial, expected, result in zip(trials, expectations, results, strict=True):
        differences += [f"{trial.name}: {found}" for found in _compare_answers(result, expected, tolerance)]
    return differences


def _picture(seed: int, size: tuple[int, int]) -> Image.Image:
    colours = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def _processor_inputs(model: Model, trial: Trial) -> Any:
    content = [*({"type": "image", "image": image} for image in trial.images), {"type": "text", "text": trial.text}]
    return model.processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=model.processor_options(),
        **model.template_variables,
    )


def _compare_inputs(model: Model, trial: Trial, inputs: Any) -> list[str]:
    views = [model.view(image, InputFormat()) for image in trial.images]
    ours, theirs = model.prompt(views, trial.text, InputFormat()).ids.tolist(), inputs["input_ids"][0].tolist()
    differences = []
    if ours != theirs:
        lengths = f"{len(ours)} tokens against {len(theirs)}"
        differences.append(f"the prompt differs from the processor's at token {_shared(ours, theirs)} ({lengths})")
    # Only for one image, since processors pad several to one shape.
    if len(views) == 1 and not views[0].pixels.flatten().equal(inputs["pixel_values"].flatten()):
        differences.append("the pixels differ from the processor's")
    return differences


@torch.inference_mode()
def _generate(model: Model, inputs: Any) -> Expected:
    output = model.network.generate(
        **inputs.to(model.device, model.dtype),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=sorted(model.eos_ids),
        pad_token_id=min(model.eos_ids),
        output_logits=True,
        return_dict_in_generate=True,
    )
    log_probs = torch.cat(output.logits).float().log_softmax(-1).cpu()
    tracked = log_probs.topk(LIKELIEST).indices.unique()
    token_ids = output.sequences[0, -len(log_probs) :].tolist()
    return Expected(token_ids, tuple(tracked.tolist()), log_probs[:, tracked].numpy())


def _run_together(model: Model, trials: Sequence[Trial], expectations: Sequence[Expected]) -> list[Result]:
    """In one batch, where the first two trials share a prefix."""
    passes = []
    for trial, expected in zip(trials, expectations, strict=True):
        passes.append(Pass(trial.images, trial.text, NEW_TOKENS, track=expected.tracked))
    scene = Scene(lambda: trials[0].images[0], [(None, partial(_ask, passes))])
    (outcome,) = (outcome for batch in Engine(model).run([scene]) for outcome in batch)
    if outcome.error:
        raise outcome.error
    return outcome.value


def _ask(passes: Sequence[Pass], _: Image.Image) -> Plan[list[Result]]:
    return (yield passes)


def _compare_answers(result: Result, expected: Expected, tolerance: float) -> list[str]:
    ours, theirs = result.token_ids, expected.token_ids
    steps = min(_shared(ours, theirs) + 1, len(ours), len(theirs))  # those that follow the same tokens
    gap = np.abs(result.log_probs[:steps] - expected.log_probs[:steps]).max()
    if gap <= tolerance:
        return []
    return [f"log-probabilities differ from generate's by {gap:.3f}; the tokens are {ours} against {theirs}"]


def _shared(ours: Sequence[int], theirs: Sequence[int]) -> int:
    """The length of the common start."""
    length = min(len(ours), len(theirs))
    return next((index for index in range(length) if ours[index] != theirs[index]), length)
