"""The plain code that foveate is tested and timed against, in two styles. It shares no code with foveate.

released   how the authors' code runs: eager attention with `output_attentions` everywhere, and CARVE's first two
           passes without a KV cache, so that the image is encoded again at every step
plain      what a competent user writes: `generate` with its cache, and eager attention only where it is needed

Both take one sample at a time, and run each pass and each variant on its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import repeat_kv

# (scores of one row [heads, keys], layer, image positions, generated positions) -> weights
Rule = Callable[[Tensor, int, Tensor, slice], Tensor]


@dataclass
class Steered:
    rule: Rule
    layers: tuple[int, int]
    image: Tensor
    prompt_length: int


def _eager(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float, **_: Any) -> tuple:
    key, value = (repeat_kv(states, module.num_key_value_groups) for states in (key, value))
    scores = query @ key.mT * scaling
    scores = scores if mask is None else scores + mask
    weights = scores.softmax(-1, dtype=torch.float32)
    steered = getattr(module.config, "steered", None)
    if steered and steered.layers[0] <= module.layer_idx <= steered.layers[1]:
        rows, keys = scores.shape[-2:]
        for seen in range(max(steered.prompt_length, keys - rows + 1), keys + 1):  # each row that was once the last
            row, generated = seen - 1 - keys, slice(steered.prompt_length, seen)
            last = scores[0, :, row, :seen].float().clone()
            weights[0, :, row, :seen] = steered.rule(last, module.layer_idx, steered.image, generated)
    weights = weights.to(query.dtype)
    return (weights @ value).transpose(1, 2).contiguous(), weights


AttentionInterface.register("eager_steered", _eager)
AttentionMaskInterface.register("eager_steered", eager_mask)


def pai(alpha: float, in_prefill: bool = True) -> Rule:
    def rule(z: Tensor, layer: int, image: Tensor, generated: slice) -> Tensor:
        if in_prefill or generated.stop > generated.start:
            z[:, image] += alpha * z[:, image].abs()
        return z.softmax(-1)

    return rule


def hgai(alpha: float) -> Rule:
    def rule(z: Tensor, layer: int, image: Tensor, generated: slice) -> Tensor:
        z[:, image] += alpha * z[:, image].abs().mean(0)
        return z.softmax(-1)

    return rule


def iat(alpha: float) -> Rule:
    def rule(z: Tensor, layer: int, image: Tensor, generated: slice) -> Tensor:
        z[:, generated] += alpha * z[:, generated].abs()
        return z.softmax(-1)

    return rule


def adaiat(gains: np.ndarray, thresholds: Sequence[float]) -> Rule:
    def rule(z: Tensor, layer: int, image: Tensor, generated: slice) -> Tensor:
        weights = z.softmax(-1)
        if generated.stop > generated.start and weights[:, generated].mean(-1).sum() < thresholds[layer]:
            weights[:, generated] *= z.new_tensor(gains[layer])[:, None]
            weights /= weights.sum(-1, keepdim=True)
        return weights

    return rule


@dataclass
class Baseline:
    network: Any
    processor: Any
    released: bool = False
    image_options: dict[str, Any] = field(default_factory=dict)

    def inputs(self, images: Sequence[Image.Image], text: str) -> Any:
        return self.padded_inputs([images], [text])

    def padded_inputs(self, images: Sequence[Sequence[Image.Image]], texts: Sequence[str]) -> Any:
        prompts = []
        thinking = {"enable_thinking": False} if self.network.config.model_type == "qwen3_5" else {}
        for own_images, text in zip(images, texts, strict=True):
            content = [*[{"type": "image"}] * len(own_images), {"type": "text", "text": text}]
            turns = [{"role": "user", "content": content}]
            prompts.append(self.processor.apply_chat_template(turns, add_generation_prompt=True, **thinking))
        options = {"do_image_splitting": False} if self.network.config.model_type == "idefics3" else {}
        options |= {"padding": True, "padding_side": "left", **self.image_options}
        inputs = self.processor(text=prompts, images=[list(own) for own in images], return_tensors="pt", **options)
        return inputs.to(self.network.device, self.network.dtype)

    def image_positions(self, inputs: Any) -> Tensor:
        return (inputs["input_ids"][0] == self.network.config.image_token_id).nonzero()[:, 0]

    def use(self, eager: bool, steered: Steered | None = None) -> None:
        text = "eager" if eager or self.released else "sdpa"
        if steered:
            text = "eager_steered"
        vision = "eager" if self.released else "sdpa"
        self.network.set_attn_implementation({"text_config": text, "vision_config": vision})
        self.network.get_decoder().config.__dict__["steered"] = steered

    @torch.inference_mode()
    def answer(
        self,
        images: Sequence[Image.Image],
        text: str,
        tokens: int,
        rule: Rule | None = None,
        layers: tuple[int, int] = (0, 0),
        **options: Any,
    ) -> list[int]:
        inputs = self.inputs(images, text)
        length = inputs["input_ids"].shape[1]
        self.use(eager=False, steered=rule and Steered(rule, layers, self.image_positions(inputs), length))
        output = self.generate(inputs, tokens, output_attentions=self.released, **options)
        self.use(eager=False)
        return output.sequences[0, length:].tolist()

    def generate(self, inputs: Any, tokens: int, **options: Any) -> Any:
        settings = {"do_sample": False, "repetition_penalty": 1.0, "return_dict_in_generate": True}
        return self.network.generate(**inputs, max_new_tokens=tokens, **settings | options)

    @torch.inference_mode()
    def watch(self, image: Image.Image, text: str, tokens: int, layers: Sequence[int]) -> np.ndarray:
        """[step, layer, row, column]"""
        inputs = self.inputs([image], text)
        where = self.image_positions(inputs)
        self.use(eager=True)
        if self.released:
            steps = self._without_cache(inputs, tokens)
        else:
            steps = self.generate(inputs, tokens, output_attentions=True).attentions
        maps = [torch.stack([step[layer][0, :, -1, where].float().mean(0) for layer in layers]) for step in steps]
        rows = int(inputs["image_grid_thw"][0, 1]) // 2 if "image_grid_thw" in inputs else int(len(where) ** 0.5)
        return torch.stack(maps).unflatten(-1, (rows, -1)).cpu().numpy()

    def _without_cache(self, inputs: Any, tokens: int) -> Any:
        for _ in range(tokens):
            output = self.network(**inputs, output_attentions=True, use_cache=False)
            yield output.attentions
            token = output.logits[0, -1].argmax()
            if token.item() in np.atleast_1d(self.network.generation_config.eos_token_id):
                return
            extend(inputs, token)

    def carve(
        self, image: Image.Image, text: str, general: str, tokens: int, layers: tuple[int, int], steps: str
    ) -> list[int]:
        """The released recipe: λ 1e-8, p 0.2, at least 3 regions."""
        watched, length = range(layers[0], layers[1] + 1), 1 if steps == "start" else tokens
        asked, overall = (self.watch(image, words, length, watched) for words in (text, general))
        refined = refine(image, asked, overall, steps, enlarge_each_map=self.released)
        return self.answer([image, refined], text, tokens)


def refine(
    image: Image.Image, asked: np.ndarray, overall: np.ndarray, steps: str, enlarge_each_map: bool = False
) -> Image.Image:
    """CARVE's masked and magnified image, from two maps [step, layer, row, column]."""
    shared = min(len(asked), len(overall))
    contrast = (asked[:shared] / (overall[:shared] + 1e-8))[shared - 1 if steps == "end" else 0 :]
    weighted = [(t + 1, grid) for t, step in enumerate(contrast) for grid in step]
    if not enlarge_each_map:  # enlarging is linear, so once is enough
        weighted = [(1, sum(weight * grid.astype(np.float64) for weight, grid in weighted).astype(np.float32))]
    score = np.zeros(image.size[::-1])
    for weight, grid in weighted:
        score += weight * np.asarray(Image.fromarray(grid).resize(image.size, Image.Resampling.BILINEAR), float)

    labels, count = ndimage.label(score >= np.percentile(score, 80))
    sums = ndimage.sum_labels(score, labels, range(1, count + 1))
    mask = np.isin(labels, 1 + np.argsort(-sums, kind="stable")[: max(3, int(0.2 * count))])
    crop = Image.fromarray((np.asarray(image) * mask[..., None])[ndimage.find_objects(mask.astype(int))[0]])
    scale = max(image.width / crop.width, image.height / crop.height)
    return crop.resize((int(crop.width * scale), int(crop.height * scale)), Image.Resampling.LANCZOS)


def guided_pai(plain: Baseline, asked: Any, method: Any) -> list[int]:
    """The answer to a `Question` under a `GuidedPai`'s settings, without any cache."""
    seeing = plain.inputs([asked.image], asked.text)
    ids = seeing["input_ids"]
    blind = {"input_ids": ids[:, ids[0] != plain.network.config.image_token_id]}
    rule = pai(method.alpha, in_prefill=False)
    steered = Steered(rule, method.layers, plain.image_positions(seeing), ids.shape[1])
    chosen = []
    while len(chosen) < asked.max_new_tokens and plain.network.generation_config.eos_token_id not in chosen:
        with torch.inference_mode():
            plain.use(eager=True, steered=steered)
            c = plain.network(**seeing, use_cache=False).logits[0, -1].log_softmax(-1)
            plain.use(eager=False)
            u = plain.network.lm_head(plain.network.get_decoder()(**blind).last_hidden_state)[0, -1].log_softmax(-1)
        score = u + method.gamma * (c - u)
        score[c < c.max() + np.log(method.cutoff)] = -np.inf
        chosen.append(int(score.argmax()))
        for inputs in (seeing, blind):
            extend(inputs, chosen[-1])
    return chosen


def extend(inputs: Any, token: Tensor) -> None:
    """Append a generated token to a model's inputs."""
    for name, value in (("input_ids", token), ("attention_mask", 1), ("mm_token_type_ids", 0)):
        if name in inputs:
            inputs[name] = torch.nn.functional.pad(inputs[name], (0, 1), value=int(value))
