"""What can be known of a checkpoint without loading it."""

import json
from dataclasses import dataclass
from pathlib import Path

import xxhash

from foveate.errors import InputError, describe
from foveate.files import cache_dir, replacing

FILES = ("*.json", "*.safetensors", "*.txt", "*.jinja", "*.model")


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
        raise InputError(f"model.path={path} has no readable config.json") from error
    if not _has_weights(folder):
        raise InputError(f"model.path={path} lacks its .safetensors weights")
    text = config.get("text_config") or config
    # LLaVA-1.5-7B's file leaves out whatever equals Llama's defaults.
    layers, heads = text.get("num_hidden_layers", 32), text.get("num_attention_heads", 32)
    shape = Shape(config.get("model_type", ""), layers, heads, _taste(folder))
    return Checkpoint(folder, _digest(folder) if local.is_dir() else folder.name, shape)


def _snapshot(hub_id: str, download: bool) -> Path | None:
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = try_to_load_from_cache(hub_id, "config.json")
    except HFValidationError as error:
        raise InputError(f"model.path={hub_id} is neither a folder nor a hub id") from error
    if isinstance(cached, str) and _has_weights(folder := Path(cached).parent) and any(folder.glob("tokenizer*.json")):
        return folder
    if not download:
        return None
    try:
        return Path(snapshot_download(hub_id, allow_patterns=list(FILES), ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's client raises many kinds, and all mean the same here
        reason = describe(error).partition(". ")[0]
        raise InputError(f"model.path={hub_id} is no folder, and cannot be fetched from the hub ({reason})") from error


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    names = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return all((folder / name).exists() for name in names)


def _taste(folder: Path) -> str:
    """A hash of evenly spaced pieces of the weights."""
    digest = xxhash.xxh3_64()
    for file in sorted(folder.glob("*.safetensors")):
        with file.open("rb") as stream:
            for piece in range(64):
                stream.seek(file.stat().st_size * piece // 64)
                digest.update(stream.read(1024))
    return digest.hexdigest()


def _digest(folder: Path) -> str:
    """Hash the content, and remember it for as long as no file is touched: weights take seconds to read."""
    files = sorted(file for pattern in FILES for file in folder.glob(pattern))
    stamps = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
    memo = cache_dir() / "digests" / xxhash.xxh3_128_hexdigest(repr(stamps).encode())
    if not memo.exists():
        digest = xxhash.xxh3_128()
        for file in files:
            digest.update(file.name.encode())
            with file.open("rb") as stream:
                while block := stream.read(2**24):
                    digest.update(block)
        with replacing(memo) as scratch:
            scratch.write_text(digest.hexdigest())
    return memo.read_text()
