"""How far 16 bits move foveate's log-probabilities, beside how far they move transformers' own."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import baselines
import numpy as np
import torch
from PIL.Image import Image
from random_models import picture
from torch import Tensor, nn

from foveate.engine.driver import Engine, Scene
from foveate.engine.edits import Edit
from foveate.engine.passes import Plan
from foveate.methods.base import Question
from foveate.methods.iat import Iat
from foveate.models.base import Model
from foveate.models.checkpoint.loading import adapt

MAX_ERROR_RATIO = 1.2
SINK_SCORE = 11.0  # leaves the other keys of a toy well under a hundredth of the attention
VALUE_GAIN = 512.0  # by which their values make up for that


class Case(NamedTuple):
    image: Image
    text: str
    forced: Sequence[int]  # the answer's tokens
    edit: Edit | None = None
    rule: baselines.Rule | None = None  # the same edit in every layer, for transformers


def converted(model: Model, device: str, dtype: torch.dtype) -> Model:
    network = copy.deepcopy(model.network)
    for weight in network.parameters():  # as a checkpoint loads: RoPE's frequencies stay in float32
        weight.data = weight.data.to(dtype)
    return adapt(network.to(device), model.processor, tiles=model.tiles)


def add_sink(model: Model) -> None:
    """Make a toy attend as real models do: almost wholly to its first token, whose value is zero."""
    language = model.language
    for layer in language.attention_layers:
        attention = language.decoder.layers[layer].self_attn
        attention.register_forward_pre_hook(_note_first_token, with_kwargs=True)
        queries = getattr(attention, "q_norm", attention.q_proj)
        keys = getattr(attention, "k_norm", attention.k_proj)
        for module, change in ((queries, _seek_sink), (keys, _offer_sink), (attention.v_proj, _empty_sink)):
            module.register_forward_hook(partial(_change_heads, attention, change))


def _note_first_token(attention: Any, arguments: tuple, options: dict[str, Any]) -> None:
    _, sines = options["position_embeddings"]
    attention.is_first = (sines == 0).all(-1).view(-1, 1, 1)


def _change_heads(attention: Any, change: Any, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    heads = output.reshape(len(attention.is_first), -1, attention.head_dim).clone()
    return change(heads, attention).view(output.shape)


def _seek_sink(queries: Tensor, attention: Any) -> Tensor:
    queries /= 2
    queries[..., -1] = 1  # RoPE hardly turns the last dimension
    return queries


def _offer_sink(keys: Tensor, attention: Any) -> Tensor:
    keys = keys * ~attention.is_first
    keys[..., -1:] = attention.is_first * SINK_SCORE / attention.scaling
    return keys


def _empty_sink(values: Tensor, attention: Any) -> Tensor:
    return values * ~attention.is_first * VALUE_GAIN


def in_foveate(model: Model, cases: Sequence[Case]) -> np.ndarray:
    """The log-probabilities of the whole vocabulary, [step of all cases, token]."""

    def method(case: Case, image: Image) -> Plan:
        question = Question(image, case.text, case.text, len(case.forced))
        everything = tuple(range(model.language.vocabulary))
        (result,) = yield [question.ask(edit=case.edit, forced=case.forced, track=everything)]
        return result.logits

    scenes = [Scene(case.image.copy, [(number, partial(method, case))]) for number, case in enumerate(cases)]
    outcomes = sorted(outcome for batch in Engine(model).run(scenes) for outcome in batch)
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
    return torch.from_numpy(np.concatenate([outcome.value for outcome in outcomes])).log_softmax(-1).numpy()


@torch.inference_mode()
def in_transformers(model: Model, cases: Sequence[Case]) -> np.ndarray:
    """The same from one forward pass a case, with fused attention unless there is an edit."""
    peer = baselines.Baseline(model.network, model.processor, image_options=model.processor_options())
    logits = []
    for case in cases:
        inputs = peer.inputs([case.image], case.text)
        length = inputs["input_ids"].shape[1]
        steered = baselines.Steered(case.rule, (0, model.shape.layers), peer.image_positions(inputs), length)
        peer.use(eager=False, steered=steered if case.rule else None)
        read = inputs["input_ids"].new_tensor([case.forced[:-1]])
        for name, values in {"input_ids": read, "attention_mask": 1 + 0 * read, "mm_token_type_ids": 0 * read}.items():
            if name in inputs:
                inputs[name] = torch.cat([inputs[name], values], dim=1)
        logits.append(model.network(**inputs, use_cache=False).logits[0, length - 1 :])
    peer.use(eager=False)
    return torch.cat(logits).float().log_softmax(-1).cpu().numpy()


def toy_cases(steered: bool) -> list[Case]:
    """The questions are long, since it is their attention that is joined with the image's."""
    texts = ["Is there a dog?" * 4, "Why? " * 30, "What is written on the sign? " * 5]
    edit = (Iat((0, 3), 0.8), baselines.iat(0.8)) if steered else ()
    return [Case(picture(number), text, list(range(20, 44)), *edit) for number, text in enumerate(texts)]


def error_ratio(truth: np.ndarray, rounded: Model, cases: Sequence[Case]) -> float:
    """Our mean error on the rounded model over transformers' own. `truth` is from transformers in float32."""
    return error(in_foveate(rounded, cases), truth) / error(in_transformers(rounded, cases), truth)


def with_sink(toy: Model, device: str, dtype: torch.dtype) -> Model:
    model = converted(toy, device, dtype)
    add_sink(model)
    return model


def error(found: np.ndarray, exact: np.ndarray) -> float:
    return float(np.abs(found - exact).mean())
