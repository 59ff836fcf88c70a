"""OpenCHAIR's objects: the nouns that spaCy finds, and that people rated as concrete (Brysbaert et al. 2014)."""

import csv
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from foveate.benchmarks.formats.entries import read_text
from foveate.benchmarks.scoring.captions import Named
from foveate.errors import InputError, require

SPACY_MODEL = "en_core_web_sm"
CONCRETE_ABOVE = 4.5


class ConcreteNouns:
    def __init__(self, table: Path) -> None:
        self._tagger = _load_tagger()
        self._concrete = _concrete_words(table)
        self._found: dict[str, list[Named]] = {}

    def find(self, caption: str) -> list[Named]:
        """Each mention, with its lemma as its category."""
        if caption not in self._found:
            self.find_all([caption])
        return self._found[caption]

    def find_all(self, captions: Sequence[str]) -> None:
        """Tag many captions in batches, which is several times faster, for `find` to return."""
        new = [caption for caption in dict.fromkeys(captions) if caption not in self._found]
        for caption, tagged in zip(new, self._tagger.pipe(map(str.lower, new), batch_size=64), strict=True):
            nouns = [token for token in tagged if token.pos_ == "NOUN" and token.lemma_ in self._concrete]
            self._found[caption] = [Named(noun.text, noun.lemma_, noun.idx, noun.idx + len(noun)) for noun in nouns]


@cache
def _load_tagger() -> Any:
    spacy = _import_spacy()
    try:
        return spacy.load(SPACY_MODEL, exclude=["ner", "senter"])
    except OSError as error:
        raise InputError(
            f"OpenCHAIR needs spaCy's English model: run `python -m spacy download {SPACY_MODEL}`"
        ) from error


def _import_spacy() -> Any:
    """spaCy imports torch wherever it is installed, though this model runs without. None makes that import fail."""
    if "torch" in sys.modules:
        return require("spacy", "openchair")
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return require("spacy", "openchair")
    finally:
        del sys.modules["torch"]


def _concrete_words(table: Path) -> set[str]:
    rows = csv.DictReader(read_text(table).splitlines(), delimiter="\t")
    try:
        return {row["Word"] for row in rows if float(row["Conc.M"]) > CONCRETE_ABOVE}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{table}, line {rows.line_num}: expected `Word` and a number `Conc.M`, between tabs"
        ) from error
