"""One adapter for each model family, which overrides what that family does differently.

An adapter is imported only for a model of its family, since each leans on internals of transformers that may move.
"""

ADAPTERS = {  # by transformers' `model_type`
    "idefics3": "smolvlm.SmolVLM",
    "internvl": "internvl.InternVL",
    "janus": "janus.Janus",
    "llava": "llava.Llava",
    "llava_next": "llava_next.LlavaNext",
    "qwen2_5_vl": "qwen.Qwen",
    "qwen2_vl": "qwen.Qwen2",
    "qwen3_5": "qwen3.Qwen35",
    "qwen3_vl": "qwen3.Qwen3",
}


def adapter_path(model_type: str) -> str | None:
    """The dotted path of the built-in adapter class, if there is one. This imports nothing."""
    return f"{__name__}.{ADAPTERS[model_type]}" if model_type in ADAPTERS else None
