"""A-OKVQA's validation set (Schwenk et al. 2022), as open questions or as multiple choice."""

import ast
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.base import Judgement, Sample, Scorer, one_of
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.scoring.questions import UNSCORED, judge_reading, scored
from foveate.benchmarks.scoring.replies import exact_choice, plain_choice
from foveate.benchmarks.sources.folders import coco_id
from foveate.benchmarks.sources.question_set import QuestionSet
from foveate.images import ImageFile


@dataclass(kw_only=True)
class Aokvqa(QuestionSet):
    name = folder = "aokvqa"
    count = 1145
    hub_files = "data/validation-*"
    file = "aokvqa_v1p0_val.json"
    coco_split = "val2017"

    mode: str = "direct"

    def __post_init__(self) -> None:
        one_of("mode", self.mode, ("direct", "choice"))

    def from_hub(self, row: Entry) -> Entry:
        if isinstance(answers := row["direct_answers"], str):
            row["direct_answers"] = ast.literal_eval(answers)
        return row

    def image_name(self, row: Entry) -> str:
        return f"{coco_id(row.text('image_id'), row.where):012d}.jpg"

    def sample(self, row: Entry, image: ImageFile) -> Sample:
        key, question = row.text("question_id"), row.text("question")
        if self.mode == "direct":
            return Sample(key, image, question, "open", row.texts("direct_answers"))
        options, index = row.texts("choices"), row.text("correct_choice_idx")
        if index not in map(str, range(len(options))):
            raise row.error(f"correct_choice_idx {index!r} is not the index of a choice")
        return Sample(key, image, question, "choice", (LETTERS[int(index)],), options)

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        if scorer != "official":
            return super().judge_one(sample, prediction, scorer)
        if sample.task == "choice":
            # The official script takes an option's text, and leaves it to the caller to turn a reply into one.
            reading = exact_choice(prediction, sample.options) or plain_choice(prediction, sample.options)
            return judge_reading(sample, reading)
        if sample.id in self._difficult:
            return UNSCORED
        return scored(min(sample.answers.count(prediction) / 3, 1.0), prediction)

    @cached_property
    def _difficult(self) -> set[str]:
        return {row.text("question_id") for row in self.rows if row.text("difficult_direct_answer").lower() == "true"}
