"""AdaIAT's statistics: mean attention to a generated token while a real or a hallucinated object is named."""

import codecs
import hashlib
import io
import json
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foveate.errors import InputError, describe
from foveate.files import cache_dir, replacing
from foveate.models.checkpoint.description import Shape

FORMAT = 1
MAX_BYTES = 16_000_000
SOURCE = "https://raw.githubusercontent.com/XianguiKang/AdaIAT/a0bf78e8c8c98bcc740bdb00a9d43ba05de64798"


class AuthorsFile(NamedTuple):
    url: str
    sha256: str
    model_type: str


PUBLISHED = {
    "authors-llava-1.5-7b": AuthorsFile(
        f"{SOURCE}/LLaVA/llava_direction_1w.pt",
        "416d9c24245fdbbb7244464cf067e232afcff4304d8ac2a177516b5b41ea1b5c",
        "llava",
    ),
    "authors-qwen2.5-vl-7b": AuthorsFile(
        f"{SOURCE}/transformers/qwen2.5/qwen_direction_1w.pt",
        "f866207d2a34cc9547c03ec6c7c6f896dcb9f57cd4454ed292f7de0ac8b709bc",
        "qwen2_5_vl",
    ),
}
AUTHORS_KEYS = ("AT_real", "AT_hul", "AT_mul", "AT_layers_real", "AT_layers_hul")
ARRAYS = ("real", "hallucinated", "ratio", "layer_real", "layer_hallucinated")


@dataclass(frozen=True)
class Statistics:
    real: NDArray  # [layer, head]
    hallucinated: NDArray
    ratio: NDArray  # M, real / hallucinated
    layer_real: NDArray  # [layer]: sums over heads
    layer_hallucinated: NDArray
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(getattr(self, name).tobytes() for name in ARRAYS)).hexdigest()

    def check(self, shape: Shape, name: str) -> None:
        if self.ratio.shape != (shape.layers, shape.heads):
            layers, heads = self.ratio.shape
            raise InputError(
                f"the statistics in {name} are for {layers} layers of {heads} heads, "
                f"but this model has {shape.layers} of {shape.heads}"
            )
        for key, of_model in (("model_type", shape.model_type), ("weights", shape.weights)):
            measured_on = self.provenance.get(key)
            if measured_on is not None and of_model is not None and measured_on != of_model:
                source = self.provenance.get("model", self.provenance["model_type"])
                raise InputError(f"the statistics in {name} were measured on another model ({source})")

    def write(self, path: Path) -> None:
        arrays = {name: getattr(self, name).tolist() for name in ARRAYS}
        fields = {"format": FORMAT, "provenance": self.provenance} | arrays
        with replacing(path) as scratch:
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
            scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def missing_statistics(name: str) -> list[str]:
    if name in PUBLISHED and not _path(name).exists():
        return [f"AdaIAT's statistics {name}"]
    return []


def fetch_statistics(name: str) -> None:
    if missing_statistics(name):
        from foveate.download import fetch  # a GPU host need not have its libraries

        fetch(PUBLISHED[name].url, _path(name), PUBLISHED[name].sha256)


def read_statistics(name: str) -> Statistics:
    """Read ours (JSON) or the authors' (.pt)."""
    path = _path(name)
    if not path.is_file():
        raise InputError(f"no AdaIAT statistics at {path}: run `foveate calibrate` for this model, or set method.stats")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for statistics")
    parse = _parse_authors if path.suffix == ".pt" else _parse_ours
    try:
        values, provenance = parse(path.read_bytes())
        arrays = [np.asarray(value, dtype=np.float64) for value in values]
        layers, heads = arrays[0].shape
        if [array.shape for array in arrays] != [(layers, heads)] * 3 + [(layers,)] * 2:
            raise ValueError("its arrays differ in shape")
    except (ValueError, LookupError, TypeError, EOFError, pickle.UnpicklingError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} holds no AdaIAT statistics ({describe(error)})") from error
    return Statistics(**dict(zip(ARRAYS, arrays, strict=True)), provenance=provenance)


def _path(name: str) -> Path:
    if name == "demo":  # SmolVLM-256M's, from far too few mentions for anything else
        return Path(__file__).parents[1] / "demo_data/smolvlm-256m.json"
    if name in PUBLISHED:
        return cache_dir() / "adaiat" / f"{name}.pt"
    return Path(name).expanduser()


def _parse_ours(data: bytes) -> tuple[list[Any], dict[str, Any]]:
    fields = json.loads(data)
    if fields["format"] != FORMAT:
        raise InputError(f"format {fields['format']} needs a newer foveate")
    return [fields[name] for name in ARRAYS], fields["provenance"]


def _parse_authors(data: bytes) -> tuple[list[Any], dict[str, Any]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        (member,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        fields = _ArraysOnly(io.BytesIO(archive.open(member).read(MAX_BYTES))).load()
    sha256 = hashlib.sha256(data).hexdigest()
    provenance = {}
    for published in PUBLISHED.values():
        if published.sha256 == sha256:
            provenance["model_type"] = published.model_type
    return [fields[key] for key in AUTHORS_KEYS], provenance


class _ArraysOnly(pickle.Unpickler):
    """The authors' files are pickles of NumPy arrays. Any other name in one is refused, so none of its code runs."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "_codecs.encode": codecs.encode,
        }
        qualified = f"{module.replace('._core', '.core')}.{name}"  # NumPy 2 renamed the module
        if qualified not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays are read")
        return allowed[qualified]
