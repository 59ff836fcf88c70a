"""The store's keys. They cover everything that can change an output, and nothing else."""

import ast
import dataclasses
import hashlib
import json
import sys
import uuid
from pathlib import Path
from typing import Any

import xxhash

from foveate.methods.base import Method
from foveate.methods.protocol import Protocol, Wording
from foveate.sweep.building import find_class, settings_of
from foveate.sweep.settings import Config

# Raise this with any change to the modules below, the engine or the images that can change an output.
NUMERICS = 1
VERSIONED = {
    *(f"foveate.models.{name}" for name in ["base", "janus", "llava", "qwen", "smolvlm"]),
    *(f"foveate.methods.{name}" for name in ["adaiat", "base", "baseline", "carve", "controls", "hgai", "iat", "pai"]),
    *("foveate.methods.tool_crops", "foveate.methods.vicrop", "foveate.analysis.probes", "foveate.engine.passes"),
}


def describe_cell(
    config: Config, revision: str, protocol: Protocol, method: Method, steer: Method | None, imported_at: float
) -> Config:
    """What all of a cell's outputs depend on. The dataset is not among it: a sample is known by its content."""
    decoding = protocol.decoding
    family = config["model"].get("family")
    return {
        "numerics": NUMERICS,
        "checkpoint": revision,
        "family": family and [family, source_digest(find_class(family), imported_at)],
        "dtype": config["dtype"],
        "style": dataclasses.asdict(protocol.style),
        "repetition_penalty": decoding.repetition_penalty,
        # CPUs and GPUs draw different random numbers from one seed.
        "sampling": [decoding.temperature, decoding.top_p, config["device"]] if decoding.temperature else None,
        "method": _describe_method(config["method"], method, imported_at),
        "steer": steer and _describe_method(config["steer"], steer, imported_at),
    }


def _describe_method(config: Config, method: Method, imported_at: float) -> Config:
    settings = {key: getattr(method, key, value) for key, value in settings_of(config).items()}  # as normalised
    return {
        "class": config["_target_"],
        "source": source_digest(type(method), imported_at),
        **method.identity(settings),
    }


def digest(value: Any) -> str:
    """Equal for equal JSON, where 6 equals 6.0."""
    plain = json.loads(json.dumps(value, default=repr), parse_float=lambda text: _number(float(text)))
    return xxhash.xxh3_128_hexdigest(json.dumps(plain, sort_keys=True).encode())


def _number(value: float) -> float:
    return int(value) if value.is_integer() else value


def sample_key(image_digest: str, wording: Wording, seed: int) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps([image_digest, *wording, seed]).encode())


def sample_seed(seed: int, sample_id: str) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed}/{sample_id}".encode()) >> 1


def source_digest(cls: type, imported_at: float) -> str | None:
    """A hash of the code behind a class that NUMERICS does not cover: its files, and the neighbours they import.

    Code that cannot be known, as in a notebook or a file edited after `imported_at`, never gets the same hash twice.
    """
    sources: dict[str, Path] = {}
    for base in cls.__mro__:
        if base.__module__ in VERSIONED or base.__module__.partition(".")[0] in sys.stdlib_module_names:
            continue
        if not (name := getattr(sys.modules[base.__module__], "__file__", None)):
            return uuid.uuid4().hex
        file = Path(name)
        if base.__module__ == "__main__":
            _gather(file.stem, file.parent, file.stem, sources)
            continue
        root = file.parents[base.__module__.count(".") + (file.name == "__init__.py")]
        _gather(base.__module__, root, base.__module__.partition(".")[0], sources)
    if any(file.stat().st_mtime > imported_at for file in sources.values()):
        return uuid.uuid4().hex
    texts = sorted((module, file.read_bytes()) for module, file in sources.items())
    return hashlib.sha256(repr(texts).encode()).hexdigest() if texts else None


def _gather(module: str, root: Path, project: str, sources: dict[str, Path]) -> None:
    top = module.partition(".")[0]
    library = top != project and (top == "foveate" or root.name in ("site-packages", "dist-packages"))
    ours = top == "foveate" and (module in VERSIONED or module.count(".") < 2 or module.startswith("foveate.engine."))
    stem = root.joinpath(*module.split("."))
    file = next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)
    if file is None or library or ours or module in sources:
        return
    sources[module] = file
    package = module.split(".")[: None if file.name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(file.read_bytes())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = [*(package[: len(package) + 1 - node.level] if node.level else []), *filter(None, [node.module])]
            names = [".".join(origin), *(".".join([*origin, alias.name]) for alias in node.names)]
        for name in filter(None, names):
            _gather(name, root, project, sources)
