"""Each family's config, processor and chat template, for random_models.py."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import transformers as hf

SMALL = ("toy", "thin")


@dataclass(frozen=True)
class Chat:
    """A chat template in parts, and its special tokens."""

    before: str  # a Jinja text that opens the turn `m`
    image: str
    after: str
    reply: str  # a Jinja text that opens the answer
    special: dict[str, str]
    adds_bos: bool = False

    @property
    def template(self) -> str:
        part = f"{{{{ {self.image!r} if c['type'] == 'image' else c['text'] }}}}"
        turn = f"{self.before}{{% for c in m['content'] %}}{part}{{% endfor %}}{{{{ {self.after!r} }}}}"
        return f"{{% for m in messages %}}{turn}{{% endfor %}}{self.reply}"


@dataclass(frozen=True)
class Family:
    make: Callable[[dict, Any, str], tuple[Any, Any]]  # (text config, tokenizer, size) -> (config, processor)
    chat: Chat


LLAVA = Chat(
    "{{ '' if m['role'] == 'system' else 'USER: ' }}", "<image>\n", " ", "ASSISTANT:", {"image_token": "<image>"}, True
)
SMOLVLM = Chat(
    "{{ m['role'] | capitalize }}:",
    "<image>",
    "<end_of_utterance>\n",
    "Assistant:",
    {"image_token": "<image>", "global_token": "<global-img>"},
)
JANUS = Chat(
    "<|{{ m['role'] | capitalize }}|>: ",
    "<image_placeholder>\n",
    "\n\n",
    "<|Assistant|>:",
    {"image_token": "<image_placeholder>", "boi_token": "<begin_of_image>", "eoi_token": "<end_of_image>"},
    True,
)
QWEN = Chat(
    "<|im_start|>{{ m['role'] + '\\n' }}",
    "<|vision_start|><|image_pad|><|vision_end|>",
    "<|im_end|>\n",
    "<|im_start|>assistant{{ '\\n' }}",
    {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        **{f"{name}_token": f"<|{name}|>" for name in ("vision_start", "vision_end", "im_start", "im_end")},
    },
)
THINKING = replace(QWEN, reply=QWEN.reply + "<think>{{ '</think>' if enable_thinking is false else '' }}")
INTERNVL = replace(
    QWEN,
    image="<IMG_CONTEXT>\n",
    special={
        "context_image_token": "<IMG_CONTEXT>",
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "video_token": "<video>",
    },
)


def _vision(size: str, side: int, patch: int) -> dict[str, int]:
    layers, heads, hidden = (2, 2, 16) if size in SMALL else (24, 16, 1024)
    shape = {"num_hidden_layers": layers, "num_attention_heads": heads, "hidden_size": hidden}
    return shape | {"image_size": side, "patch_size": side // 8 if size == "toy" else patch}


def _clip_processor(kind: Any, image_kind: Any, tokenizer: Any, vision: Any) -> Any:
    images = image_kind(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336})
    tokens = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    return kind(images, tokenizer, patch_size=vision.patch_size, **tokens)


def _llava(text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    vision = hf.CLIPVisionConfig(**_vision(size, 336, 14), intermediate_size=32 if size in SMALL else 4096)
    language = hf.LlamaConfig(**text)
    config = hf.LlavaConfig(vision_config=vision, text_config=language, image_token_index=tokenizer.image_token_id)
    return config, _clip_processor(hf.LlavaProcessor, hf.CLIPImageProcessor, tokenizer, vision)


def _llava_next(text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    vision = hf.CLIPVisionConfig(**_vision(size, 336, 14), intermediate_size=32)
    language = hf.MistralConfig(**text, sliding_window=None)
    config = hf.LlavaNextConfig(vision_config=vision, text_config=language, image_token_index=tokenizer.image_token_id)
    return config, _clip_processor(hf.LlavaNextProcessor, hf.LlavaNextImageProcessor, tokenizer, vision)


def _qwen_ids(tokenizer: Any) -> dict[str, int]:
    names = [f"{kind}_token_id" for kind in ("image", "video", "vision_start", "vision_end")]
    return {name: getattr(tokenizer, name) for name in names}


def _qwen_rope(size: str, section: list[int]) -> dict[str, Any]:
    """`section` is the full-size model's."""
    if size in SMALL:
        return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e3, "mrope_section": [2, 3, 3]}}
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": section}}


def _qwen(text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "fullatt_block_indexes": [1]}
    if size not in SMALL:
        vision = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
    config = hf.Qwen2_5_VLConfig(
        text_config=text | _qwen_rope(size, [16, 24, 24]),
        vision_config=vision | {"out_hidden_size": text["hidden_size"]},
        **_qwen_ids(tokenizer),
    )
    images = hf.Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 12845056})
    return config, hf.Qwen2_5_VLProcessor(images, tokenizer, hf.Qwen2VLVideoProcessor())


def _qwen2(text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    config = hf.Qwen2VLConfig(
        text_config=text | _qwen_rope(size, [16, 24, 24]),
        vision_config={"depth": 2, "embed_dim": 32, "num_heads": 2, "hidden_size": text["hidden_size"]},
        **_qwen_ids(tokenizer),
    )
    images = hf.Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 12845056})
    return config, hf.Qwen2VLProcessor(images, tokenizer, hf.Qwen2VLVideoProcessor())


def _qwen3_vision(text: dict, size: str) -> dict[str, Any]:
    small = {"depth": 3, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
    return (small if size in SMALL else {}) | {"out_hidden_size": text["hidden_size"]}  # the defaults are the 8B's


def _qwen3_processor(tokenizer: Any, size: str) -> Any:
    limits = {"shortest_edge": 4096 if size in SMALL else 65536, "longest_edge": 16777216}
    images = hf.Qwen2VLImageProcessor(size=limits, patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    return hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor())


def _qwen3(text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    head = {"head_dim": text["hidden_size"] // text["num_attention_heads"]}
    deepstack = {"deepstack_visual_indexes": [0, 1, 2] if size in SMALL else [8, 16, 24]}
    config = hf.Qwen3VLConfig(
        text_config=text | head | _qwen_rope(size, [24, 20, 20]),
        vision_config=_qwen3_vision(text, size) | deepstack,
        **_qwen_ids(tokenizer),
    )
    return config, _qwen3_processor(tokenizer, size)


def _qwen35(text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    recurrent = {
        "full_attention_interval": 2 if text["num_hidden_layers"] <= 4 else 4,  # at least two attention layers
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 12,
    }
    config = hf.Qwen3_5Config(
        text_config=text | recurrent | {"head_dim": 64} | _qwen_rope(size, [11, 11, 10]),
        vision_config=_qwen3_vision(text, size),
        **_qwen_ids(tokenizer),
    )
    return config, _qwen3_processor(tokenizer, size)


def _internvl(decoder: str, text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    side = 4 if size == "toy" else 16  # of a tile, in tokens of 28 pixels
    vision = _vision("thin", 28 * side, 14) | {"intermediate_size": 32, "layer_scale_init_value": 1.0}
    config = hf.InternVLConfig(
        text_config=text | {"model_type": decoder, "head_dim": 16},
        vision_config=vision,
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=side**2,
        tie_word_embeddings=False,
    )
    images = hf.GotOcr2ImageProcessor(size={"height": 28 * side, "width": 28 * side})
    return config, hf.InternVLProcessor(images, tokenizer, hf.InternVLVideoProcessor(), image_seq_length=side**2)


def _janus(text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    width = text["hidden_size"]
    painter = {"num_embeddings": 8, "base_channels": 32, "latent_channels": 32, "channel_multiplier": [1]}
    config = hf.JanusConfig(
        text_config=text | {"model_type": "llama"},
        vision_config=_vision(size, 384, 16) | {"projection_dim": width},
        vq_config=painter | {"num_res_blocks": 1, "projection_dim": width, "image_token_embed_dim": width},
        image_token_id=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    images = hf.JanusImageProcessor(image_mean=[0.5] * 3, image_std=[0.5] * 3)
    return config, hf.JanusProcessor(
        images, tokenizer, use_default_system_prompt=True, num_image_tokens=64 if size == "toy" else 576
    )


def _smolvlm(tiles: bool, text: dict, tokenizer: Any, size: str) -> tuple[Any, Any]:
    tile = 64 if tiles else 128
    images = hf.Idefics3ImageProcessor(
        size={"longest_edge": 256}, max_image_size={"longest_edge": tile}, do_image_splitting=tiles
    )
    processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=(tile // 16) ** 2)
    config = hf.Idefics3Config(
        text_config=text | {"model_type": "llama"},
        vision_config=_vision("thin", tile, 8) | {"intermediate_size": 32},
        image_token_id=tokenizer.image_token_id,
        scale_factor=2,
        pad_token_id=None,
    )
    return config, processor


FAMILIES = {
    "llava": Family(_llava, LLAVA),
    "llava-next": Family(_llava_next, LLAVA),
    "qwen": Family(_qwen, QWEN),  # Qwen2.5-VL
    "qwen2": Family(_qwen2, QWEN),
    "qwen3": Family(_qwen3, QWEN),
    "qwen3.5": Family(_qwen35, THINKING),
    "internvl3": Family(partial(_internvl, "qwen2"), INTERNVL),
    "internvl3.5": Family(partial(_internvl, "qwen3"), INTERNVL),
    "janus": Family(_janus, JANUS),
    "smolvlm": Family(partial(_smolvlm, False), SMOLVLM),
    "smolvlm-tiled": Family(partial(_smolvlm, True), SMOLVLM),
}
