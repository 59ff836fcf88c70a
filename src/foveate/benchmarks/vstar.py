"""V* (Wu and Xie 2023): multiple choice about small details of large images."""

import re
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.base import Judgement, Sample, Scorer
from foveate.benchmarks.published import Published
from foveate.benchmarks.questions import judge_reading
from foveate.benchmarks.readers import lmms_eval_choice
from foveate.benchmarks.tables import Row
from foveate.images import ImageFile

OPTION = re.compile(r"^\(([A-Z])\) (.*)", re.MULTILINE)


class Vstar(Published):
    name = "vstar"
    count = 191
    hub_files = "data/test-*"
    folder = "vstar_bench"
    file = "test_questions.jsonl"

    def image_name(self, row: Row) -> str:
        return row.text("image")

    def sample(self, row: Row, image: ImageFile) -> Sample:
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
