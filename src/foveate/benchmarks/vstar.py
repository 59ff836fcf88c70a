"""V* (Wu and Xie 2023): multiple choice about small details of large images."""

import re
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.base import Sample
from foveate.benchmarks.formats.boxes import read_boxes
from foveate.benchmarks.formats.entries import Entry, read_entries
from foveate.benchmarks.scoring.published_rules import vstar_choice
from foveate.benchmarks.sources.question_set import Layout, QuestionSet
from foveate.images import ImageFile
from foveate.records import Box

OPTION = re.compile(r"^\(([A-Z])\) (.*)", re.MULTILINE)


class Vstar(QuestionSet):
    name = "vstar"
    layout = Layout("vstar_bench", 191, "test_questions.jsonl", "data/test-*")

    def image_path(self, entry: Entry) -> str:
        return entry.text("image")

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        text, label = entry.text("text"), entry.text("label")
        options = {letter: option.strip() for letter, option in OPTION.findall(text)}
        if label not in options or not LETTERS.startswith("".join(options)):
            raise entry.error(f"`text` needs lines `(A) ...`, `(B) ...` in order, with one for the label {label!r}")
        question = OPTION.split(text)[0].strip()
        key, split = entry.text("question_id"), entry.text("category")
        return Sample(key, image, question, "choice", (label,), tuple(options.values()), split, _target(image))

    def official_reading(self, sample: Sample, prediction: str) -> str | None:
        return vstar_choice(prediction)


def _target(image: ImageFile) -> tuple[Box, ...]:
    """The official release has the boxes in a file beside each image. The hub's parquet copy has none."""
    path = image.path.with_suffix(".json")
    if not path.is_file():
        return ()
    return tuple(box for entry in read_entries(path) for box in read_boxes(entry, "bbox", sized=True))
