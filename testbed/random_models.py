"""Random-weight models of the real classes, at toy or full size, and inputs for them. Nothing is downloaded."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image
from random_families import FAMILIES, SMALL
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from foveate.methods.adaiat_statistics import Statistics

# The tokenizer learns these words, so that prompts are about as long as with the real ones.
WORDS = """A chat between a curious user and an artificial intelligence assistant. The assistant gives helpful,
detailed, and polite answers to the user's questions. USER: ASSISTANT: User: Assistant: system You are a helpful
Please describe the picture in detail. Write a general description of the image. Answer the question using a single
word or phrase. What is written on the sign? Is there a dog cat car person chair table cup bottle bird boat yes no"""

# layers, heads, kv heads, hidden, intermediate, vocabulary
TEXT = {
    "toy": (4, 4, 2, 64, 96, None),  # with 8 x 8 image tokens
    "thin": (4, 4, 2, 64, 96, None),  # with the real token grid
    "llava-1.5-7b": (32, 32, 32, 4096, 11008, 32064),
    "llava-1.5-13b": (40, 40, 40, 5120, 13824, 32064),
    "qwen2.5-vl-3b": (36, 16, 2, 2048, 11008, 151936),
    "qwen2.5-vl-7b": (28, 28, 4, 3584, 18944, 152064),
    "qwen3-vl-8b": (36, 32, 8, 4096, 12288, 151936),
}


def build(
    family: str, size: str = "toy", device: str = "cpu", dtype: torch.dtype = torch.float32, layers: int | None = None
) -> tuple[Any, Any]:
    """A network and its processor, for a name in FAMILIES. Toys have sharp enough weights to disagree."""
    tokenizer = _tokenizer(family)
    depth, heads, kv_heads, hidden, intermediate, vocabulary = TEXT[size]
    text = {
        "num_hidden_layers": layers or depth,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "vocab_size": vocabulary or len(tokenizer) + 8,
        "max_position_embeddings": 4096 if family == "llava" else 16384,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    toy = size in SMALL
    config, processor = FAMILIES[family].make(text, tokenizer, size)
    processor.chat_template = FAMILIES[family].chat.template
    torch.manual_seed(0)
    with torch.device(device):
        network = hf.AutoModelForImageTextToText.from_config(config, dtype=dtype).eval()
    network.generation_config.eos_token_id = network.generation_config.pad_token_id = tokenizer.eos_token_id
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if toy and weight.ndim > 1:
                weight.normal_(std=1.0 if "embed_tokens" in name else 1.5 * weight[0].numel() ** -0.5)
            if toy and "A_log" in name:  # a recurrent layer must remember the image when it reaches the question
                weight.uniform_(-5, -2)
        # A toy's answers should end, each at its own length. At full size they run to their limit.
        network.lm_head.weight[tokenizer.eos_token_id] *= 1.2 if toy else 0.0
    return network, processor


def picture(seed: int, size: tuple[int, int] = (120, 90)) -> Image.Image:
    """Smooth random colours."""
    coarse = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def write_statistics(path: Path, layers: int = 4, heads: int = 4, level: float = 0.004, **provenance: Any) -> str:
    """Made-up statistics, with some ratios low enough to give negative gains."""
    rng = np.random.default_rng(0)
    hallucinated = rng.uniform(0.5, 1.5, (layers, heads)) * level
    real = hallucinated * rng.uniform(0.7, 3, (layers, heads))
    Statistics(real, hallucinated, real / hallucinated, real.sum(1), hallucinated.sum(1), provenance).write(path)
    return str(path)


def _tokenizer(family: str) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), special_tokens=["<s>", "</s>"], show_progress=False
    )
    tokenizer.train_from_iterator([WORDS], trainer)
    if FAMILIES[family].chat.adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        extra_special_tokens=FAMILIES[family].chat.special,
    )


def save_tools(folder: Path) -> dict[str, Path]:
    """Toy CLIP, SAM and YOLO checkpoints, by the name of the setting that takes each."""
    from foveate.methods.tool_crops import load_yolo  # a GPU host need not have its libraries

    torch.manual_seed(0)
    tokenizer = _tokenizer("llava")
    tokenizer.model_max_length = 77
    small = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = small | {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 2}
    clip = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=small))
    for part in (clip, tokenizer, hf.CLIPImageProcessor()):
        part.save_pretrained(folder / "clip")

    vision = small | {"output_channels": 32, "num_pos_feats": 16, "global_attn_indexes": []}
    decoder = {"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2}
    sam = hf.SamModel(
        hf.SamConfig(vision_config=vision, prompt_encoder_config={"hidden_size": 32}, mask_decoder_config=decoder)
    )
    yolo = load_yolo("yolov8n.yaml")
    with torch.no_grad():  # make both sure of themselves, or they would offer no box
        for name, weight in sam.named_parameters():
            weight.normal_(std=0.02 if "vision_encoder" in name and weight.ndim > 1 else 0.5)
        sam.mask_decoder.iou_prediction_head.proj_out.bias += 100
        yolo.model.model[-1].cv3[-1][-1].bias[0] = 0
    for part in (sam, hf.SamImageProcessor()):
        part.save_pretrained(folder / "sam")
    yolo.save(folder / "yolo.pt")
    return {"clip": folder / "clip", "sam": folder / "sam", "yolo": folder / "yolo.pt"}
