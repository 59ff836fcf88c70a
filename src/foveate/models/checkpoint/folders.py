"""A checkpoint's folder: finding or downloading it, and telling which files it holds."""

import json
from pathlib import Path
from typing import Any

from foveate.errors import InputError, describe

SMALL_FILES = ("*.json", "*.txt", "*.jinja", "*.model")  # that are downloaded
LOADED_FILES = (  # those of them that transformers and peft read
    *("config.json", "generation_config.json", "adapter_config.json", "quant*_config.json", "*.index.json"),
    *("*processor_config.json", "chat_template.json", "chat_template.jinja", "additional_chat_templates/*.jinja"),
    *("*tokenizer_config.json", "tokenizer.json", "tokenizer.*.json", "tekken.json", "*.model"),
    *("vocab.json", "vocab.txt", "merges.txt", "added_tokens.json", "special_tokens_map.json"),
)
WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in order of preference
LORA_CONFIG = "adapter_config.json"
LORA_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")

# Layouts that only their authors' code can load, and what to use instead.
USE_LLAVA_HF = "a copy such as llava-hf/llava-1.5-7b-hf, or convert it with convert_llava_weights_to_hf.py"
REMEDIES = {
    "internvl_chat": "the copy whose name ends in -hf, such as OpenGVLab/InternVL3-8B-hf",
    "multi_modality": "the deepseek-community copy, such as deepseek-community/Janus-Pro-7B",
}


def find_folder(path: str, download: bool) -> Path | None:
    """A local folder, or the cached copy of a hub id. None if it has to be downloaded."""
    local = Path(path).expanduser()
    if local.is_dir():
        _check_layout(local, path)
        return local.resolve()
    if path.startswith("liuhaotian/"):
        raise _original_layout(path, USE_LLAVA_HF)
    cached = _cached(path)
    if cached:
        _check_layout(cached, path)
    if cached and _is_complete(cached):
        return cached
    return _download(path) if download else None


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"the checkpoint {file.parent} has no readable {file.name}") from error


def weight_files(folder: Path) -> list[Path]:
    """The files that transformers would load, if they are all there."""
    for name in WEIGHTS:
        if (folder / name).exists():
            return [folder / name]
        index = folder / f"{name}.index.json"
        if index.exists():
            shards = [folder / shard for shard in sorted(set(read_json(index)["weight_map"].values()))]
            if all(shard.exists() for shard in shards):
                return shards
    return []


def lora_weights(folder: Path) -> Path | None:
    return next((folder / name for name in LORA_WEIGHTS if (folder / name).exists()), None)


def missing_processor_files(folder: Path, needs_template: bool = True) -> list[str]:
    """A trainer saves the weights, but often not these."""

    def has(*names: str) -> bool:
        return any((folder / name).exists() for name in names)

    processor = read_json(folder / "processor_config.json") if has("processor_config.json") else {}
    present = {
        "preprocessor_config.json": has("preprocessor_config.json") or "image_processor" in processor,
        "tokenizer.json": has("tokenizer.json", "tokenizer.model") or (has("vocab.json") and has("merges.txt")),
        "tokenizer_config.json": has("tokenizer_config.json"),
    }
    if needs_template:
        has_template = has("chat_template.json", "chat_template.jinja") or bool(processor.get("chat_template"))
        present["chat_template.json (or .jinja)"] = has_template
    return [name for name, found in present.items() if not found]


def _check_layout(folder: Path, path: str) -> None:
    if not (folder / "config.json").exists():
        return
    config = read_json(folder / "config.json")
    if "mm_vision_tower" in config and "vision_config" not in config:
        raise _original_layout(path, USE_LLAVA_HF)
    if config.get("model_type") in REMEDIES:
        raise _original_layout(path, REMEDIES[config["model_type"]])


def _original_layout(path: str, remedy: str) -> InputError:
    return InputError(f"{path} is in its authors' original layout, which transformers cannot load: use {remedy}")


def _cached(hub_id: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    for name in ("config.json", LORA_CONFIG):
        try:
            cached = try_to_load_from_cache(hub_id, name)
        except HFValidationError as error:
            raise InputError(f"the checkpoint {hub_id} is neither a folder nor a hub id") from error
        if isinstance(cached, str):
            return Path(cached).parent
    return None


def _is_complete(snapshot: Path) -> bool:
    if (snapshot / LORA_CONFIG).exists():
        return lora_weights(snapshot) is not None
    return bool(weight_files(snapshot)) and any(snapshot.glob("*processor*.json"))


def _download(hub_id: str) -> Path:
    """Small files, then weights, then a LoRA's weights, so that having the last means having everything."""
    folder = _fetch(hub_id, *SMALL_FILES)
    _check_layout(folder, hub_id)
    for name in WEIGHTS:
        if not weight_files(folder):
            folder = _fetch(hub_id, name.replace(".", "*."))
    if (folder / LORA_CONFIG).exists():
        folder = _fetch(hub_id, *LORA_WEIGHTS)
    return folder


def _fetch(hub_id: str, *patterns: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(hub_id, allow_patterns=list(patterns), ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's client raises many kinds, and all mean the same here
        reason = describe(error).partition(". ")[0]
        raise InputError(f"the checkpoint {hub_id} is no folder, and the hub did not serve it ({reason})") from error
