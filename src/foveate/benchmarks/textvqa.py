"""TextVQA's validation set (Singh et al. 2019), with no OCR tokens."""

from collections.abc import Iterator

from foveate.benchmarks.base import Sample
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.sources.question_set import Layout, QuestionSet
from foveate.images import ImageFile


class Textvqa(QuestionSet):
    name = "textvqa"
    layout = Layout("textvqa", 5000, "TextVQA_0.5.1_val.json", "data/validation-*", image_folder="train_images")

    def from_hub(self, entries: list[Entry]) -> Iterator[Entry]:
        for entry in entries:
            entry["image_name"] = self.image_path(entry)
            yield entry

    def image_path(self, entry: Entry) -> str:
        return f"{entry.text('image_id')}.jpg"

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        return Sample(entry.text("question_id"), image, entry.text("question"), "open", entry.texts("answers"))
