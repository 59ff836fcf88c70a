"""TextVQA's validation set (Singh et al. 2019), with no OCR tokens."""

from foveate.benchmarks.base import Sample
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.sources.question_set import QuestionSet
from foveate.images import ImageFile


class Textvqa(QuestionSet):
    name = folder = "textvqa"
    count = 5000
    hub_files = "data/validation-*"
    file = "TextVQA_0.5.1_val.json"
    image_folder = "train_images"

    def image_name(self, row: Entry) -> str:
        return f"{row.text('image_id')}.jpg"

    def sample(self, row: Entry, image: ImageFile) -> Sample:
        return Sample(row.text("question_id"), image, row.text("question"), "open", row.texts("answers"))
