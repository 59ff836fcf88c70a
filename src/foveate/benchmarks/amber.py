"""AMBER (Wang et al. 2023): hallucination in captions (generative) and in yes-or-no answers (discriminative)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foveate.benchmarks.base import ImportedReply, Judgement, Sample, Scorer, one_of, ratio, some
from foveate.benchmarks.formats.entries import Entry, read_entries, read_json, read_text
from foveate.benchmarks.formats.predictions import plain_id
from foveate.benchmarks.scoring import english
from foveate.benchmarks.scoring.amber_words import AmberWords
from foveate.benchmarks.scoring.captions import judge_reply
from foveate.benchmarks.scoring.published_rules import amber_yes_no
from foveate.benchmarks.sources import question_set
from foveate.benchmarks.sources.question_set import Download, Layout, QuestionSet
from foveate.errors import InputError
from foveate.images import ImageFile

COUNTS = {"both": 15_220, "generative": 1_004, "discriminative": 14_216}
SPLIT_OF_TYPE = {
    "generative": "generative",
    "discriminative-hallucination": "existence",
    "discriminative-attribute-state": "state",
    "discriminative-attribute-number": "number",
    "discriminative-attribute-action": "action",
    "discriminative-relation": "relation",
    "relation": "relation",
}
ATTRIBUTES = ("state", "number", "action")
ON_GITHUB = "junyangwang0410/AMBER/534babf6bbfcce2e735c26289dedfb21cef3c939/data"
SHA256 = {
    "annotations.json": "db22a436c4836fbb295e60b4e80d519573077579fb7032f01b193c1bd022b797",
    "query/query_all.json": "127680ae61f7d4a92d2f7f07a8deaec07f0689b194d2c7c0f41ead7bd2c5bcf5",
    "relation.json": "c4c1491e9bbc3209abc1888c12a1bf8413bdbab8a0d8be04b990a2e7680cf23e",
    "safe_words.txt": "f92cf1123f4578a2630832fac3e6ac4de36212ea55859d3bed4fd233723f4043",
}
IMAGE_ADVICE = (
    "download AMBER's images from https://drive.google.com/file/d/1MaCHgtupcZUjf007anNl4_MV0o4DjXvl, "
    "and set dataset.images= to the folder that holds AMBER_1.jpg"
)
REWORDED_ID = "13193"  # AMBER's own query files disagree about this question


@dataclass(kw_only=True)
class Amber(QuestionSet):
    name = "amber"

    part: str = "both"
    instruction: str = ""  # the protocol reads it, and puts it after each yes-or-no question

    def __post_init__(self) -> None:
        one_of("part", self.part, tuple(COUNTS))

    @cached_property
    def layout(self) -> Layout:
        files = tuple(Download(f"{question_set.GITHUB}/{ON_GITHUB}/{name}", name, SHA256[name]) for name in SHA256)
        return Layout("amber", COUNTS[self.part], downloads=files, image_folder="image", image_advice=IMAGE_ADVICE)

    def read(self, path: Path) -> Iterator[Entry]:
        return (entry for entry in self._queries if self._is_asked(entry))

    def image_path(self, entry: Entry) -> str:
        return entry.text("image")

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        key, query, split = entry.text("id"), entry.text("query"), entry["split"]
        annotation = self._annotations[key]
        if split == "generative":
            return Sample(key, image, query, "caption", annotation.texts("truth"), split=split)
        label = annotation.text("truth").lower()
        if label not in ("yes", "no"):
            raise annotation.error(f"the truth {label!r} is neither yes nor no")
        return Sample(key, image, query, "yes_no", (label,), split=split)

    def missing(self) -> list[str]:
        lacks_nltk_data = self.part != "discriminative" and not english.has_nltk_data()
        return [*super().missing(), "NLTK's data"] if lacks_nltk_data else super().missing()

    def prepare(self) -> None:
        if self.part != "discriminative":
            english.download_nltk_data()
        super().prepare()

    def check(self) -> None:
        if self.part != "discriminative":
            self._words.judge("", (), ())

    def splits_of(self, sample: Sample) -> tuple[str, ...]:
        if sample.task == "caption":
            return ("generative",) if self.part == "both" else ()
        splits = [sample.split]
        if sample.split in ATTRIBUTES:
            splits.append("attribute")
        if self.part == "both":
            splits.append("discriminative")
        return tuple(splits)

    def official_reading(self, sample: Sample, prediction: str) -> str | None:
        return amber_yes_no(prediction)

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        if sample.task == "caption":
            tempting = self._annotations[sample.id].texts("hallu")
            judgement = judge_reply(
                sample, prediction, scorer, lambda caption: self._words.judge(caption, sample.answers, tempting)
            )
            counts = dict(judgement.counts)
        else:
            judgement = super().judge_one(sample, prediction, scorer)
            counts = _question_counts(sample, judgement)
        if scorer == "official":
            counts["official"] = 1
        return replace(judgement, counts=counts)

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """The official script adds 0.001 to each denominator and rounds to one decimal, and so does `official`."""
        official = "official" in totals

        def percent(part: str, whole: str) -> NDArray:
            if not official:
                return 100 * ratio(totals[part], totals[whole])
            return np.round(100 * ratio(totals[part], np.where(totals[whole], totals[whole] + 0.001, 0)), 1)

        metrics = {}
        if "captions" in totals:
            metrics["chair_i"] = percent("hallucinated_mentions", "mentions")
            metrics["cover"] = percent("present_objects_named", "present_objects")
            metrics["hal"] = 100 - percent("clean_captions", "captions")
            metrics["cog"] = percent("tempting_objects_named", "tempting_objects")
        if "questions" in totals:
            metrics["accuracy"] = percent("correct", "questions")
            metrics["precision"] = percent("rightly_no", "said_no")
            metrics["recall"] = percent("rightly_no", "truly_no")
            metrics["f1"] = 100 * ratio(2 * totals["rightly_no"], totals["said_no"] + totals["truly_no"])
            if official:
                metrics["f1"] = _official_f1(metrics["precision"], metrics["recall"], totals)
        if "captions" in totals and "questions" in totals:
            metrics["amber_score"] = (100 - metrics["chair_i"] + metrics["f1"]) / 2
        return metrics

    def align(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        other_part = {entry.text("id") for entry in self._queries if not self._is_asked(entry)}
        asked = [prediction for prediction in predictions if plain_id(prediction.id) not in other_part]
        return [replace(each, question="") if each.id == REWORDED_ID else each for each in asked]

    def advice(self, predictions: Path) -> str:
        return "dataset.part=generative or discriminative scores one part alone"

    def _is_asked(self, query: Entry) -> bool:
        part = "generative" if query["split"] == "generative" else "discriminative"
        return self.part in ("both", part)

    @cached_property
    def _folder(self) -> Path:
        """AMBER's `data` folder."""
        if not self.local:
            return self.download(self.layout.downloads)
        return self.local / "data" if (self.local / "data").is_dir() else self.local

    @cached_property
    def _annotations(self) -> dict[str, Entry]:
        return {entry.text("id"): entry for entry in read_entries(self._folder / "annotations.json")}

    @cached_property
    def _queries(self) -> Sequence[Entry]:
        """Those of both parts, each with its split."""
        queries = read_entries(self._folder / "query" / "query_all.json")
        unpaired = self._annotations.keys() ^ {query.text("id") for query in queries}
        if unpaired:
            raise InputError(
                f"{self._folder} has {len(queries):,} queries and {len(self._annotations):,} annotations, "
                f"of which these have no counterpart: {some(sorted(unpaired))}"
            )
        for query in queries:
            annotation = self._annotations[query.text("id")]
            if annotation.text("type") not in SPLIT_OF_TYPE:
                raise annotation.error(f"AMBER has no questions of type {annotation.text('type')!r}")
            query["split"] = SPLIT_OF_TYPE[annotation.text("type")]
        return queries

    @cached_property
    def _words(self) -> AmberWords:
        path = self._folder / "relation.json"
        match read_json(path):
            case [(_, dict(associations))] if all(isinstance(words, list) for words in associations.values()):
                return AmberWords(associations, frozenset(read_text(self._folder / "safe_words.txt").split()))
        raise InputError(f"{path} must map each object to a list of words")


def _question_counts(sample: Sample, judgement: Judgement) -> dict[str, float]:
    """AMBER takes no as the positive class."""
    truth, reading = sample.answers[0], judgement.reading
    return {
        "questions": 1,
        "existence_questions": int(sample.split == "existence"),
        "correct": int(reading == truth),
        "said_no": int(reading == "no"),
        "truly_no": int(truth == "no"),
        "rightly_no": int(reading == truth == "no"),
    }


def _official_f1(precision: NDArray, recall: NDArray, totals: Mapping[str, NDArray]) -> NDArray:
    """From the rounded percentages, with a constant in the denominator that is larger for the existence split."""
    constant = np.where(totals["existence_questions"] == totals["questions"], 0.1, 0.01)
    precision = np.nan_to_num(precision)  # a model that never says no
    return np.round(2 * precision * recall / (precision + recall + constant), 1)
