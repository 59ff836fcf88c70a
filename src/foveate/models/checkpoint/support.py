"""Which architectures the engine models, told from a checkpoint's config where possible.

The engine computes plain causal attention over each layer's own keys. It would answer wrongly, without any error,
for a model that does something else. A dry run reads config.json; the same check runs again on the loaded config,
which also has the defaults that the file leaves out.
"""

from typing import Any

from foveate.errors import InputError

TILING_TYPES = ("idefics3", "internvl", "llava_next")
TWO_WAY_TYPES = ("gemma3", "paligemma")  # their configs do not say so


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("text_config") or config


def recurrent_layers(config: dict[str, Any]) -> tuple[int, ...]:
    """Qwen3.5's gated DeltaNet layers."""
    if config.get("model_type") != "qwen3_5":
        return ()
    text = text_config(config)
    if text.get("layer_types"):
        return tuple(layer for layer, kind in enumerate(text["layer_types"]) if kind == "linear_attention")
    interval = text.get("full_attention_interval", 4)
    return tuple(layer for layer in range(text.get("num_hidden_layers", 32)) if (layer + 1) % interval)


def has_deepstack(config: dict[str, Any]) -> bool:
    settings = config | (config.get("vision_config") or {})
    return any(value for name, value in settings.items() if name.startswith("deepstack"))


def is_plain_lora(adapter_config: dict[str, Any]) -> bool:
    """Other kinds of PEFT adapter add tokens or switch on within a prompt, which only peft's own model class does."""
    return adapter_config.get("peft_type") == "LORA" and not adapter_config.get("alora_invocation_tokens")


def check_architecture(config: dict[str, Any]) -> None:
    text = text_config(config)
    model_type = config.get("model_type")
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    uses = {
        "sliding windows": _has_sliding_windows(text),
        "soft-capping": text.get("attn_logit_softcapping") or text.get("final_logit_softcapping"),
        "scaled logits": any(text.get(name) not in (None, 1) for name in ("logits_scaling", "logit_scale")),
        "attention both ways within an image": text.get("use_bidirectional_attention") or model_type in TWO_WAY_TYPES,
        "KV shared between layers": text.get("num_kv_shared_layers"),
        "extra per-layer inputs": text.get("hidden_size_per_layer_input"),
        "cross-attention": text.get("cross_attention_layers") or text.get("is_encoder_decoder"),
        "LongRoPE, which would depend on the rest of a batch": "longrope" in (rope.get("rope_type"), rope.get("type")),
    }
    unsupported = [name for name, used in uses.items() if used]
    known_kinds = {"full_attention", "sliding_attention"}
    if recurrent_layers(config):
        known_kinds.add("linear_attention")
    unsupported += [f"{kind} layers" for kind in sorted(set(text.get("layer_types") or ()) - known_kinds)]
    if unsupported:
        raise InputError(f"foveate does not model what this {model_type} model uses: {', '.join(unsupported)}")
    if any((part.get("quantization_config") or {}).get("load_in_8bit") for part in (config, text)):
        raise InputError(
            "bitsandbytes' 8-bit layers choose their outliers from a whole batch, so an answer would depend on what "
            "runs beside it: quantise to 4 bits (load_in_4bit=True), which is free of that"
        )


def check_layout(network: Any) -> None:
    """Refuse a loaded network that lacks a part that the engine reads, under the name that Llama gives it."""
    decoder = network.get_decoder()
    layers = getattr(decoder, "layers", ())
    attention = [layer.self_attn for layer in layers if hasattr(layer, "self_attn")]
    present = {
        "an `lm_head` beside the vision tower": hasattr(network, "lm_head"),
        "decoder `layers` with a `self_attn`": bool(attention),
        "one `head_dim` for keys and values": all(hasattr(module, "head_dim") for module in attention),
        "`num_key_value_heads`": hasattr(decoder.config, "num_key_value_heads"),
    }
    missing = [part for part, found in present.items() if not found]
    if missing:
        raise InputError(f"foveate cannot run this {network.config.model_type} model, which lacks {', '.join(missing)}")


def _has_sliding_windows(text: dict[str, Any]) -> bool:
    if text.get("layer_types"):
        return "sliding_attention" in text["layer_types"]
    if str(text.get("model_type")).startswith("qwen"):  # their files name a window even when it is off
        slides = text.get("max_window_layers", 0) < text.get("num_hidden_layers", 32)
        return bool(text.get("use_sliding_window")) and slides
    return bool(text.get("sliding_window"))
