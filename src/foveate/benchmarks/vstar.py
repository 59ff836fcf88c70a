"""V* (Wu and Xie 2023): multiple choice about small details of large images."""

import re
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.base import Judgement, Sample, Scorer
from foveate.benchmarks.formats.boxes import read_boxes
from foveate.benchmarks.formats.entries import Entry, read_entries
from foveate.benchmarks.scoring.questions import judge_reading
from foveate.benchmarks.scoring.replies import lmms_eval_choice
from foveate.benchmarks.sources.question_set import QuestionSet
from foveate.images import ImageFile
from foveate.records import Box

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
        key, split = row.text("question_id"), row.text("category")
        return Sample(key, image, question, "choice", (label,), tuple(options.values()), split, _target(image))

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        # V*'s own code ranks options by likelihood and reads no text, so the usual harness stands in for it.
        if scorer == "official":
            return judge_reading(sample, lmms_eval_choice(prediction))
        return super().judge_one(sample, prediction, scorer)


def _target(image: ImageFile) -> tuple[Box, ...]:
    """The official release has the boxes in a file beside each image. The hub's parquet copy has none."""
    path = image.path.with_suffix(".json")
    if not path.is_file():
        return ()
    return tuple(box for entry in read_entries(path) for box in read_boxes(entry, "bbox", sized=True))
