"""Nine methods as a competent user ports them: hooks on transformers' `generate`, one sample at a time.

It shares no code with foveate. Each function takes a `Hooked` and the method's settings, and installs its hooks.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from baselines import Baseline
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize
from transformers import AttentionInterface, AttentionMaskInterface, GenerationMixin
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import repeat_kv

# (layer, masked scores [batch, heads, queries, keys], values [batch, heads, keys, dim]) -> weights
Rule = Callable[[int, Tensor, Tensor], Tensor]


def _eager(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float, **_: Any) -> tuple:
    key, value = (repeat_kv(states, module.num_key_value_groups) for states in (key, value))
    scores = query @ key.mT * scaling
    if mask is not None:
        scores = scores.masked_fill(mask < 0, -math.inf)
    weights = module.config.rule(module.layer_idx, scores, value)
    return (weights @ value).transpose(1, 2).contiguous(), weights


AttentionInterface.register("eager_hooked", _eager)
AttentionMaskInterface.register("eager_hooked", eager_mask)


@dataclass
class Hooked:
    plain: Baseline
    images: Sequence[Image.Image]
    text: str
    newest_only: bool = False  # a wrong port, which leaves the prompt's other tokens alone

    def __post_init__(self) -> None:
        self.network = self.plain.network
        self.decoder = self.network.get_decoder()
        self.inputs = self.plain.inputs(self.images, self.text)
        self.image = self.plain.image_positions(self.inputs)
        self.length = self.inputs["input_ids"].shape[1]
        self.rule: Rule | None = None
        self.rescore: Callable[[Tensor], Tensor] = lambda logits: logits
        self.hooks = ExitStack()

    @torch.inference_mode()
    def answer(self, method: Callable[..., None], settings: dict[str, Any], tokens: int) -> tuple[list[int], Tensor]:
        """The tokens, and the scores that each was chosen from."""
        self.plain.use(eager=False)
        with self.hooks:
            method(self, **settings)
            if self.rule:
                self.network.set_attn_implementation({"text_config": "eager_hooked"})
                self.decoder.config.__dict__["rule"] = self.rule
                self.hooks.callback(self.plain.use, eager=False)
                self.hooks.callback(self.decoder.config.__dict__.pop, "rule")
            options = {"do_sample": False, "repetition_penalty": 1.0, "return_dict_in_generate": True}
            options |= {"logits_processor": [lambda _, logits: self.rescore(logits)], "output_scores": True}
            # Not the network's own `generate`: Janus's drops the logits processors.
            output = GenerationMixin.generate(self.network, **self.inputs, max_new_tokens=tokens, **options)
        return output.sequences[0, self.length :].tolist(), torch.stack(output.scores)[:, 0]

    def after(self, module: nn.Module, hook: Callable[[Tensor, Tensor], Tensor | None]) -> None:
        """`hook` gets the module's input and output."""
        self.hooks.enter_context(module.register_forward_hook(lambda _, inputs, output: hook(inputs[0], output)))

    def before(self, layer: int, hook: Callable[[Tensor], None]) -> None:
        """`hook` gets the state that enters a layer, or the final norm."""
        layers = self.decoder.layers
        module = layers[layer].input_layernorm if layer < len(layers) else self.decoder.norm
        self.after(module, lambda state, _: hook(state))

    def at_all_positions(self, edited: Tensor, plain: Tensor) -> Tensor:
        return torch.cat([plain[:, :-1], edited[:, -1:]], dim=1) if self.newest_only else edited

    def text_rows(self, scores: Tensor) -> slice:
        is_prefill = scores.shape[2] > 1
        return slice(int(self.image[-1]) + 1 if is_prefill and not self.newest_only else -1, None)


def _within(layer: int, layers: Sequence[int]) -> bool:
    return layers[0] <= layer <= layers[1]


def _cut_off(scores: Tensor, logits: Tensor, beta: float) -> Tensor:
    return scores.masked_fill(logits.softmax(-1) < beta * logits.softmax(-1).max(), -math.inf)


def _turn(vectors: Tensor, direction: Tensor, strength: Tensor | float) -> Tensor:
    moved = normalize(vectors, dim=-1) + strength * normalize(direction, dim=-1)
    return vectors.norm(dim=-1, keepdim=True) * normalize(moved, dim=-1)


def vaf(run: Hooked, layers: Sequence[int], enhance: float, suppress: float) -> None:
    def rule(layer: int, scores: Tensor, _: Tensor) -> Tensor:
        if _within(layer, layers):
            rows = run.text_rows(scores)
            scores[:, :, rows, run.image] *= enhance
            scores[:, :, rows, : run.image[0]] *= suppress
        return scores.softmax(-1)

    run.rule = rule


def var(
    run: Hooked, layers: Sequence[int], dims: Any, tau: float, min_mass: float, max_share: float, keep: float
) -> None:
    sinks: dict[int, Tensor] = {}

    def find(layer: int, state: Tensor) -> None:
        if layer not in sinks:
            normed = state[0] * (state[0].square().mean(-1, keepdim=True) + 1e-6).rsqrt()
            sinks[layer] = ((normed[:, list(dims)] if dims else normed).abs().amax(-1) > tau).nonzero()[:, 0]

    def rule(layer: int, scores: Tensor, _: Tensor) -> Tensor:
        weights = scores.softmax(-1)
        if not _within(layer, layers) or not (is_sink := torch.isin(run.image, sinks[layer])).any():
            return weights
        rows = weights[0, :, run.text_rows(scores)]
        mass = rows[..., run.image].sum(-1)
        share = rows[..., run.image[is_sink]].sum(-1) / (mass + 1e-6 * len(run.image))
        is_edited = (mass >= min_mass) & (share <= max_share)
        edited, others = rows[is_edited], run.image[~is_sink]
        removed = (1 - keep) * edited[:, sinks[layer]].sum(-1, keepdim=True)
        edited[:, sinks[layer]] *= keep
        edited[:, others] += removed * edited[:, others] / edited[:, others].sum(-1, keepdim=True)
        rows[is_edited] = edited
        return weights

    for layer in range(layers[0], layers[1] + 1):
        run.before(layer, lambda state, layer=layer: find(layer, state))
    run.rule = rule


def _hiding(run: Hooked, first_layer: int, choose: Callable[[Tensor], Tensor], each_step: bool) -> Rule:
    """In the batch's last row. `choose` picks the hidden tokens from all of the image's, the most attended first."""
    hidden = []

    def rule(layer: int, scores: Tensor, _: Tensor) -> Tensor:
        if layer >= first_layer:
            scores[-1, :, -1 if run.newest_only else 0 :, hidden[-1]] = -math.inf
        weights = scores.softmax(-1).nan_to_num()
        if layer == first_layer - 1 and (each_step or not hidden):
            hidden.append(choose(run.image[weights[-1, :, -1, run.image].mean(0).argsort(descending=True)]))
        return weights

    return rule


def fastv(run: Hooked, layer: int, ratio: float, select: str) -> None:
    kept = round(len(run.image) * (1 - ratio))
    run.rule = _hiding(run, layer, lambda ranked: ranked[kept:], select == "each_step")


def sid(run: Hooked, alpha: float, beta: float, layer: int, keep: float, greedy_cutoff: bool) -> None:
    kept = round(len(run.image) * keep) if keep < 1 else int(keep)
    run.inputs = run.plain.padded_inputs([run.images] * 2, [run.text] * 2)
    run.rule = _hiding(run, layer, lambda ranked: ranked[:-kept], each_step=True)
    cutoff = beta if greedy_cutoff else 0
    run.rescore = lambda both: _cut_off((1 + alpha) * both[0] - alpha * both[1], both[0], cutoff).repeat(2, 1)


def spin(run: Hooked, layers: Sequence[int], keep: float, scale: float, question_too: bool) -> None:
    def rule(layer: int, scores: Tensor, _: Tensor) -> Tensor:
        weights = scores.softmax(-1)
        if _within(layer, layers):
            rows = run.text_rows(scores) if question_too else slice(-1, None)
            ranks = scores[:, :, rows, run.image].sum(-1).argsort(1, descending=True).argsort(1)
            weights[:, :, rows][ranks >= int(keep * scores.shape[1])] *= scale
        return weights

    run.rule = rule


def vista(
    run: Hooked,
    layers: Sequence[int],
    mix_layers: Sequence[int],
    strength: float,
    mix: float,
    normed: bool,
    shifted: bool,
) -> None:
    depth = len(run.decoder.layers)
    states: dict[int, Tensor] = {}  # the newest token's, by the layer that it has left
    for layer in range(depth):
        run.before(layer + 1, lambda state, layer=layer: states.__setitem__(layer, state[0, -1].clone()))
    run.network.model(**run.inputs)
    seeing = dict(states)
    ids = run.inputs["input_ids"]
    run.decoder(input_ids=ids[ids != run.network.config.image_token_id][None])
    vectors = [seeing[layer] - states[layer] for layer in range(depth)]
    vectors[0][0] += shifted

    def steer(layer: int, output: Tensor) -> Tensor:
        opposed = (-cosine_similarity(output, vectors[layer], dim=-1)).clamp(min=0)[..., None]
        return run.at_all_positions(_turn(output, vectors[layer], strength * (1 + opposed)), output)

    def rescore(logits: Tensor) -> Tensor:
        window = range(mix_layers[0], mix_layers[1] + 1)
        norm = run.decoder.norm
        mixed = {layer: type(norm).forward(norm, states[layer]) if normed else states[layer] for layer in window}
        terms = [logits[0] if layer == depth - 1 else run.network.lm_head(mixed[layer]) for layer in window]
        return (1 - mix) * logits + mix * torch.stack(terms).mean(0)

    for layer in range(layers[0], layers[1] + 1):
        run.after(run.decoder.layers[layer].mlp, lambda _, output, layer=layer: steer(layer, output))
    run.rescore = rescore


def memvr(run: Hooked, layers: Sequence[int], ratio: float, threshold: float) -> None:
    found: dict[str, Any] = {}

    def begin(embeddings: Tensor) -> None:
        found["layer"] = None
        if "features" not in found:
            found["features"] = embeddings[0, run.image]

    def measure(layer: int, state: Tensor) -> None:
        if found["layer"] is None:
            norm = run.decoder.norm
            top = run.network.lm_head(type(norm).forward(norm, state[0, -1])).topk(10).values.softmax(-1)
            if torch.special.entr(top).sum() / math.log(10) > threshold:
                found["layer"] = layer + 1

    def inject(layer: int, inputs: Tensor, output: Tensor) -> Tensor:
        if found["layer"] != layer:
            return output
        recalled = inputs @ found["features"].T @ found["features"]
        edited = (1 - ratio) * output + ratio * recalled * output.abs().mean() / recalled.abs().mean()
        return run.at_all_positions(edited, output)

    run.before(0, begin)
    for layer in range(layers[0], layers[1] + 1):
        run.before(layer + 1, lambda state, layer=layer: measure(layer, state))
        run.after(run.decoder.layers[layer + 1].mlp, lambda *both, layer=layer: inject(layer + 1, *both))


def vti(run: Hooked, text: Tensor, vision: Tensor | None, vision_strength: float, text_strength: float) -> None:
    def steer(layer: int, output: Tensor) -> Tensor:
        return run.at_all_positions(_turn(output, text[layer], 0.1 * text_strength), output)

    for layer, block in enumerate(run.decoder.layers):
        run.after(block.mlp, lambda _, output, layer=layer: steer(layer, output))
    if vision is not None:
        mlps = [module for name, module in run.network.named_modules() if "vision" in name and name.endswith(".mlp")]
        for mlp, toward in zip(mlps, vision, strict=True):
            run.after(mlp, lambda _, output, toward=toward: _turn(output, toward, 0.1 * vision_strength))


def only(run: Hooked, layer: int, threshold: float, boost: float, alpha: float, beta: float) -> None:
    found: dict[str, Tensor] = {}
    last = run.decoder.layers[-1]

    def rule(current: int, scores: Tensor, value: Tensor) -> Tensor:
        weights = scores.softmax(-1)
        if current == layer:
            row = weights[0, :, -1].clone()
            others = torch.arange(1, row.shape[1])
            entropies = []
            for keys in (others[~torch.isin(others, run.image)], run.image):
                group = row[:, keys]
                group[group > group.mean(-1, keepdim=True) + group.std(-1, keepdim=True)] = 0
                row[:, keys] = group
                shares = group / group.sum(-1, keepdim=True)
                entropies.append(-(shares * (shares + 1e-6).log()).sum(-1))
            ratio = (entropies[0] / entropies[1]).nan_to_num(0)
            row[ratio < ratio.mean()] = 0
            found["side"] = run.decoder.layers[layer].self_attn.o_proj((row[:, None] @ value[0]).flatten())
        return weights

    def rescore(logits: Tensor) -> Tensor:
        state = found["state"]
        side = last.input_layernorm(found["side"][None, None])[0] + 0.2 * state
        side = side + last.mlp(last.post_attention_layernorm(side))
        other = run.network.lm_head(run.decoder.norm(side)) + 0.5 * logits
        agree = (logits.softmax(-1) - other.softmax(-1)).abs().sum() < threshold
        return _cut_off(logits + boost * other if agree else (1 + alpha) * logits - alpha * other, logits, beta)

    run.before(len(run.decoder.layers) - 1, lambda state: found.__setitem__("state", state[:, -1]))
    run.rule, run.rescore = rule, rescore


def port_of(method: Any) -> tuple[Callable[..., None], dict[str, Any]]:
    """The function and the settings for one of foveate's methods, of which only the name and the fields are read."""
    settings = {name: getattr(method, name) for name in method.__dataclass_fields__ if name in vars(method)}
    if "directions" in settings:
        from safetensors.torch import load_file

        arrays = load_file(settings.pop("directions"))
        settings |= {"text": arrays["text"], "vision": arrays["vision"] if method.vision_strength else None}
    return globals()[type(method).__name__.lower()], settings
