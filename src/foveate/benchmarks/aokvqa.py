"""A-OKVQA's validation set (Schwenk et al. 2022), as open questions or as multiple choice."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.base import Judgement, Sample, Scorer, one_of
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.scoring.published_rules import aokvqa_choice
from foveate.benchmarks.scoring.questions import UNSCORED, scored
from foveate.benchmarks.sources.folders import coco_id
from foveate.benchmarks.sources.question_set import Download, Layout, QuestionSet
from foveate.images import ImageFile

ARCHIVE = "aokvqa_v1p0.tar.gz"
SITE = "https://prior-datasets.s3.us-east-2.amazonaws.com/aokvqa"


@dataclass(kw_only=True)
class Aokvqa(QuestionSet):
    name = "aokvqa"

    mode: str = "direct"

    def __post_init__(self) -> None:
        one_of("mode", self.mode, ("direct", "choice"))

    @property
    def layout(self) -> Layout:
        downloads = () if self.hub else (Download(f"{SITE}/{ARCHIVE}", ARCHIVE),)
        return Layout("aokvqa", 1145, "aokvqa_v1p0_val.json", "data/validation-*", downloads, coco_split="val2017")

    def download(self, downloads: Iterable[Download]) -> Path:
        from foveate.download import untar

        folder = super().download(downloads)
        if not (folder / self.layout.file).is_file():
            untar(folder / ARCHIVE, self.layout.file)
        return folder

    def from_hub(self, entries: list[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if isinstance(entry["direct_answers"], str):
                entry["direct_answers"] = ast.literal_eval(entry["direct_answers"])
            yield entry

    def image_path(self, entry: Entry) -> str:
        return f"{coco_id(entry.text('image_id'), entry.where):012d}.jpg"

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        key, question = entry.text("question_id"), entry.text("question")
        if self.mode == "direct":
            return Sample(key, image, question, "open", entry.texts("direct_answers"))
        options, index = entry.texts("choices"), entry.text("correct_choice_idx")
        if index not in map(str, range(len(options))):
            raise entry.error(f"correct_choice_idx {index!r} is not the index of a choice")
        return Sample(key, image, question, "choice", (LETTERS[int(index)],), options)

    def official_reading(self, sample: Sample, prediction: str) -> str | None:
        # The official script takes an option's text, and leaves it to the caller to turn a reply into one.
        return aokvqa_choice(prediction, sample.options) or super().official_reading(sample, prediction)

    def judge_open(self, sample: Sample, answer: str, scorer: Scorer) -> Judgement:
        if scorer != "official":
            return super().judge_open(sample, answer, scorer)
        if sample.id in self._difficult:
            return UNSCORED
        return scored(min(sample.answers.count(answer) / 3, 1.0), answer)

    @cached_property
    def _difficult(self) -> set[str]:
        difficult = (entry for entry in self.entries if entry.text("difficult_direct_answer").lower() == "true")
        return {entry.text("question_id") for entry in difficult}
