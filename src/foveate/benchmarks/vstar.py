"""V* (Wu and Xie 2023): multiple choice about small details of large images."""

import re
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.base import Judgement, Sample, Scorer
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.scoring.questions import judge_reading
from foveate.benchmarks.scoring.replies import lmms_eval_choice
from foveate.benchmarks.sources.question_set import QuestionSet
from foveate.images import ImageFile

OPTION = re.compile(r"^\(([A-Z])\) (.*)", re.MULTILINE)


class Vstar(QuestionSet):
    name = "vstar"
    count = 191
    hub_files = "data/test-*"
    folder = "vstar_bench"
    file = "test_questions.jsonl"

    def image_name(self, row: Entry) -> str:
        return row.text("image")

    def sample(self, row: Entry, image: ImageFile) -> Sample:
        text, label = row.text("text"), row.text("label")
        options = {letter: option.strip() for letter, option in OPTION.findall(text)}
        if label not in options or not LETTERS.startswith("".join(options)):
            raise row.error(f"`text` needs lines `(A) ...`, `(B) ...` in order, with one for the label {label!r}")
        question = OPTION.split(text)[0].strip()
        return Sample(
            row.text("question_id"), image, question, "choice", (label,), tuple(options.values()), row.text("category")
        )

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        # V*'s own code ranks options by likelihood and reads no text, so the usual harness stands in for it.
        if scorer == "official":
            return judge_reading(sample, lmms_eval_choice(prediction))
        return super().judge_one(sample, prediction, scorer)
