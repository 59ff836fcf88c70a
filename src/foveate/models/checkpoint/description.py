"""What can be known of a checkpoint without loading it."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import safe_open

from foveate.errors import InputError
from foveate.files import cache_dir, replacing
from foveate.models.checkpoint import folders
from foveate.models.checkpoint.quantization import check_quantization
from foveate.models.checkpoint.support import check_architecture, is_plain_lora, recurrent_layers, text_config

Patterns = tuple[str, ...]
BYTES_PER_NUMBER = {"float32": 4, "float16": 2, "bfloat16": 2}


@dataclass(frozen=True)
class Shape:
    """What a method checks its settings against."""

    model_type: str
    layers: int
    heads: int
    weights: str | None = None  # a fingerprint, which tells checkpoints of one shape apart wherever their files lie
    recurrent: tuple[int, ...] = ()  # the layers that have no attention row

    @property
    def attention_layers(self) -> list[int]:
        return [layer for layer in range(self.layers) if layer not in self.recurrent]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path  # holds config.json and the full weights
    revision: str  # the hub's commit or a digest of the loaded files; with a LoRA, a digest of both parts
    shape: Shape
    config: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    lora: Path | None = None  # the folder of a LoRA adapter, which may be `folder` itself

    @property
    def processor_folder(self) -> Path:
        if self.lora and not folders.missing_processor_files(self.lora):
            return self.lora
        return self.folder

    @property
    def quantization(self) -> dict[str, Any] | None:
        return self.config.get("quantization_config") or text_config(self.config).get("quantization_config")

    def weight_bytes(self, dtype: str) -> int:
        """The memory that the weights take once they are loaded."""
        files = folders.weight_files(self.folder)
        if self.quantization or files[0].suffix != ".safetensors":
            return sum(file.stat().st_size for file in files)
        return BYTES_PER_NUMBER[dtype] * sum(_count_numbers(file) for file in files)

    def check(self, needs_template: bool = True) -> None:
        """Refuse a model that could not be loaded, or that the engine would run wrongly."""
        check_architecture(self.config)
        if self.quantization:
            check_quantization(self.quantization, self.folder)
        missing = folders.missing_processor_files(self.processor_folder, needs_template)
        if missing:
            remedy = "copy the processor's and tokenizer's files from the model that it was trained from"
            raise InputError(f"the checkpoint {self.folder} lacks {', '.join(missing)}: {remedy}")


def locate(path: str, download: bool, small_files: Patterns = folders.LOADED_FILES) -> Checkpoint | None:
    """Find a folder or a hub id. A cached copy is used without asking the hub. None if it has to be downloaded."""
    folder = folders.find_folder(path, download)
    if folder is None:
        return None
    if not (folder / folders.LORA_CONFIG).exists():
        return _full_weights(folder, path, small_files)
    settings = folders.read_json(folder / folders.LORA_CONFIG)
    if not is_plain_lora(settings):
        raise InputError(f"{path} holds a PEFT adapter that is not a plain LoRA: merge it into its model first")
    if folders.weight_files(folder):
        return _with_lora(_full_weights(folder, path, small_files), folder, small_files)
    base = _base_of(path, settings, download, small_files)
    return _with_lora(base, folder, small_files) if base else None


def _full_weights(folder: Path, path: str, small_files: Patterns) -> Checkpoint:
    config = folders.read_json(folder / "config.json")
    weights = folders.weight_files(folder)
    if not weights:
        raise InputError(f"the checkpoint {path} lacks some or all of its weight files")
    text = text_config(config)
    # LLaVA-1.5-7B's file leaves out whatever equals Llama's defaults.
    layers, heads = text.get("num_hidden_layers", 32), text.get("num_attention_heads", 32)
    shape = Shape(config.get("model_type", ""), layers, heads, _fingerprint(weights), recurrent_layers(config))
    is_local = Path(path).expanduser().is_dir()
    revision = _digest(_matching(folder, small_files) + weights) if is_local else folder.name
    return Checkpoint(folder, revision, shape, config)


def _base_of(path: str, settings: dict[str, Any], download: bool, small_files: Patterns) -> Checkpoint | None:
    name = settings.get("base_model_name_or_path")
    remedy = f"correct base_model_name_or_path in its {folders.LORA_CONFIG}"
    if not name:
        raise InputError(f"{path} is a LoRA adapter that names no base model: {remedy}")
    try:
        folder = folders.find_folder(name, download)
        base = _full_weights(folder, name, small_files) if folder else None
    except InputError as error:
        raise InputError(f"{path} is a LoRA adapter whose base cannot be used ({error}): {remedy}") from error
    if base and (base.folder / folders.LORA_CONFIG).exists():
        raise InputError(f"{path} is a LoRA adapter on {name}, which has an adapter itself: merge that one first")
    return base


def _with_lora(base: Checkpoint, folder: Path, small_files: Patterns) -> Checkpoint:
    weights = folders.lora_weights(folder)
    if weights is None:
        raise InputError(f"the LoRA adapter {folder} lacks {folders.LORA_WEIGHTS[0]}")
    content = _digest([*_matching(folder, small_files), weights])
    revision = hashlib.sha256(f"{base.revision} {content}".encode()).hexdigest()
    shape = replace(base.shape, weights=_fingerprint([*folders.weight_files(base.folder), weights]))
    return replace(base, revision=revision, shape=shape, lora=folder)


def _count_numbers(file: Path) -> int:
    with safe_open(file, framework="numpy") as tensors:
        names = tensors.keys()
        return sum(math.prod(tensors.get_slice(name).get_shape()) for name in names)


def _matching(folder: Path, patterns: Patterns) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


def _fingerprint(weights: list[Path]) -> str:
    """A hash of evenly spaced pieces of the weights."""
    digest = hashlib.sha256()
    for file in weights:
        with file.open("rb") as stream:
            for piece in range(64):
                stream.seek(file.stat().st_size * piece // 64)
                digest.update(stream.read(1024))
    return digest.hexdigest()[:16]


def _digest(files: list[Path]) -> str:
    return hashlib.sha256(b"".join(file.name.encode() + _file_digest(file) for file in files)).hexdigest()


def _file_digest(file: Path) -> bytes:
    """Remembered for as long as the file is not touched, since weights take seconds to read."""
    stat = file.stat()
    stamp = (str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    memo = cache_dir() / "digests" / hashlib.sha256(repr(stamp).encode()).hexdigest()
    if not memo.exists():
        with file.open("rb") as stream, replacing(memo) as scratch:
            scratch.write_bytes(hashlib.file_digest(stream, "sha256").digest())
    return memo.read_bytes()
