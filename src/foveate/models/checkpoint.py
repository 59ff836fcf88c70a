"""What can be known of a checkpoint without loading it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from foveate.errors import InputError, describe
from foveate.files import cache_dir, replacing

SMALL_FILES = ("*.json", "*.txt", "*.jinja", "*.model")
WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in order of preference


@dataclass(frozen=True)
class Shape:
    """What a method checks its settings against."""

    model_type: str
    layers: int
    heads: int
    weights: str | None = None  # tells checkpoints of one shape apart, wherever their files lie


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    revision: str  # the hub's commit, or a digest of the folder's files
    shape: Shape


def locate(path: str, download: bool) -> Checkpoint | None:
    """Find a folder or a hub id. A cached copy is used without asking the hub. None if it has to be downloaded."""
    local = Path(path).expanduser()
    folder = local.resolve() if local.is_dir() else _snapshot(path, download)
    if folder is None:
        return None
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"the checkpoint {path} has no readable config.json") from error
    if not (weights := _weights(folder)):
        raise InputError(f"the checkpoint {path} lacks some or all of its weight files")
    text = config.get("text_config") or config
    # LLaVA-1.5-7B's file leaves out whatever equals Llama's defaults.
    layers, heads = text.get("num_hidden_layers", 32), text.get("num_attention_heads", 32)
    shape = Shape(config.get("model_type", ""), layers, heads, _taste(weights))
    return Checkpoint(folder, _digest(folder) if local.is_dir() else folder.name, shape)


def _snapshot(hub_id: str, download: bool) -> Path | None:
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = try_to_load_from_cache(hub_id, "config.json")
    except HFValidationError as error:
        raise InputError(f"the checkpoint {hub_id} is neither a folder nor a hub id") from error
    if isinstance(cached, str) and _weights(folder := Path(cached).parent) and any(folder.glob("*processor*.json")):
        return folder
    if not download:
        return None
    try:
        # The weights come last, so that having them means having everything.
        for patterns in (SMALL_FILES, *([name.replace(".", "*.")] for name in WEIGHTS)):
            folder = Path(snapshot_download(hub_id, allow_patterns=list(patterns), ignore_patterns=["*/*"]))
            if patterns is not SMALL_FILES and _weights(folder):
                break
    except Exception as error:  # the hub's client raises many kinds, and all mean the same here
        reason = describe(error).partition(". ")[0]
        raise InputError(f"the checkpoint {hub_id} is no folder, and the hub did not serve it ({reason})") from error
    return folder


def _weights(folder: Path) -> list[Path]:
    """The files that transformers would load, if they are all there."""
    for name in WEIGHTS:
        index = folder / f"{name}.index.json"
        names = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else set()
        for files in ([folder / name], [folder / shard for shard in sorted(names)]):
            if files and all(file.exists() for file in files):
                return files
    return []


def _taste(weights: list[Path]) -> str:
    """A hash of evenly spaced pieces of the weights."""
    digest = hashlib.sha256()
    for file in weights:
        with file.open("rb") as stream:
            for piece in range(64):
                stream.seek(file.stat().st_size * piece // 64)
                digest.update(stream.read(1024))
    return digest.hexdigest()[:16]


def _digest(folder: Path) -> str:
    """Hash the content, and remember it for as long as no file is touched: weights take seconds to read."""
    files = sorted(file for pattern in SMALL_FILES for file in folder.glob(pattern)) + _weights(folder)
    stamps = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
    memo = cache_dir() / "digests" / hashlib.sha256(repr(stamps).encode()).hexdigest()
    if not memo.exists():
        digest = hashlib.sha256()
        for file in files:
            with file.open("rb") as stream:
                digest.update(file.name.encode() + hashlib.file_digest(stream, "sha256").digest())
        with replacing(memo) as scratch:
            scratch.write_text(digest.hexdigest())
    return memo.read_text()
