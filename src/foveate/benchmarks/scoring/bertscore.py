"""BERTScore (Zhang et al. 2020), without IDF or rescaling. Only a pair that was never scored loads torch."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from foveate.benchmarks.scoring.kept import Kept, key_of
from foveate.errors import InputError, check, is_whole
from foveate.files import cache_dir

if TYPE_CHECKING:
    from foveate.models.text_encoder import TextEncoder

USUAL_LAYERS = {"deberta-xlarge-mnli": 40, "roberta-base": 10, "distilbert-base-uncased": 5}  # of `bert-score`
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
PAIRS_AT_A_TIME = 32
RULE_VERSION = 1  # raise it when a change alters the scores, which are kept on disk


class Match(NamedTuple):
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0


class BertScore:
    def __init__(self, model: str, layer: int | None) -> None:
        """`model` is a hub id or a folder."""
        layer = USUAL_LAYERS.get(Path(model).name) if layer is None else layer
        check(is_whole(layer, 1), "dataset.bert_layer", layer, f"the block of {model} to read, counted from 1")
        assert layer is not None
        self._model, self._layer = model, layer

    def missing(self) -> list[str]:
        return [] if self._on_disk() else [f"BERTScore's {self._model}"]

    def check(self) -> None:
        try:
            config = json.loads((self._folder / "config.json").read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"dataset.bert={self._model} has no readable config.json") from error
        depth = config.get("num_hidden_layers") or config.get("n_layers")
        if depth is None or config.get("is_encoder_decoder"):
            raise InputError(f"dataset.bert={self._model} is not an encoder such as BERT")
        check(self._layer <= depth, "dataset.bert_layer", self._layer, f"at most the {depth} blocks of {self._model}")

    def of(self, captions: Sequence[str], truths: Sequence[str]) -> list[Match]:
        pairs = [(caption.strip(), truth.strip()) for caption, truth in zip(captions, truths, strict=True)]
        kept = self._kept
        new = [pair for pair in dict.fromkeys(pairs) if key_of(*pair) not in kept.values]
        if new:
            from tqdm import tqdm

            with kept.adding() as keep:
                for start in tqdm(range(0, len(new), PAIRS_AT_A_TIME), desc="BERTScore", delay=2, leave=False):
                    batch = new[start : start + PAIRS_AT_A_TIME]
                    for pair, match in zip(batch, self._encoder.match(batch), strict=True):
                        keep(key_of(*pair), match)
        return [Match(*kept.values[key_of(*pair)]) for pair in pairs]

    @cached_property
    def _encoder(self) -> "TextEncoder":
        from foveate.models.text_encoder import TextEncoder

        return TextEncoder(self._folder, self._layer)

    @cached_property
    def _kept(self) -> Kept:
        files = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(self._folder.iterdir())]
        return Kept(cache_dir() / "bertscore" / f"{key_of(RULE_VERSION, files, self._layer)}.jsonl")

    @cached_property
    def _folder(self) -> Path:
        return self._on_disk() or self._download()

    def _on_disk(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        if Path(self._model).expanduser().is_dir():
            return Path(self._model).expanduser().absolute()
        try:
            config = try_to_load_from_cache(self._model, "config.json")
        except HFValidationError as error:
            raise InputError(f"dataset.bert={self._model} is neither a folder nor a hub id") from error
        return Path(config).parent if isinstance(config, str) and _has_weights(Path(config).parent) else None

    def _download(self) -> Path:
        """The weights come last, so a folder that has them has the tokenizer too."""
        from huggingface_hub import snapshot_download

        advice = "set dataset.bert= to a folder, or to null to do without BERTScore"
        try:
            folder = Path(snapshot_download(self._model, allow_patterns=["*.json", "*.txt", "*.model"]))
            for pattern in WEIGHTS:
                if not _has_weights(folder):
                    snapshot_download(self._model, allow_patterns=pattern)
        except Exception as error:  # the hub's errors and its HTTP client's share no base class
            raise InputError(f"cannot download {self._model} ({type(error).__name__}): {advice}") from error
        if not _has_weights(folder):
            raise InputError(f"{self._model} has no weights for PyTorch: {advice}")
        return folder


def _has_weights(folder: Path) -> bool:
    return any(file for pattern in WEIGHTS for file in folder.glob(pattern))
