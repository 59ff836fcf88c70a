"""IIW-400 (Garg et al. 2024): how much a long caption repeats itself, and how near it is to a person's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement, Sample, Scorer, ratio
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.scoring import english
from foveate.benchmarks.scoring.bertscore import BertScore
from foveate.benchmarks.scoring.captions import caption_metrics, word_counts
from foveate.benchmarks.scoring.replies import reply_alone
from foveate.benchmarks.scoring.self_bleu import self_bleu
from foveate.benchmarks.sources.fetched_images import SetWithFetchedImages, extract_images
from foveate.benchmarks.sources.question_set import GITHUB, Download, Layout
from foveate.errors import InputError
from foveate.images import ImageFile

DESCRIPTIONS = Download(
    f"{GITHUB}/google/imageinwords/96d393777e2528becd8a7afa1389eb4b65084793/datasets/IIW-400/data.jsonl",
    "data.jsonl",
    "88809dde73731208fa98f72430225a9122c8f7e3c4ebcde98e255d62c5f203f2",
)
IMAGES = "https://storage.googleapis.com/docci/data/docci_images_aar.tar.gz"


@dataclass(kw_only=True)
class Iiw400(SetWithFetchedImages):
    name = "iiw400"
    layout = Layout("iiw400", 400, DESCRIPTIONS.name, downloads=(DESCRIPTIONS,), image_folder="images")
    image_source = f"{IMAGES} (3.6 GB)"

    bert: str | None = None
    bert_layer: int | None = None

    def image_path(self, entry: Entry) -> str:
        return f"{entry.text('image/key')}.jpg"

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        return Sample(entry.text("image/key"), image, "", "caption", (entry.text("iiw"),))

    def download_images(self, samples: Sequence[Sample]) -> None:
        extract_images(IMAGES, self.image_folder.path, self.samples())

    def missing(self) -> list[str]:
        lacking = super().missing()
        if not english.has_nltk_data():
            lacking.append("NLTK's data")
        return lacking + (self._bertscore.missing() if self._bertscore else [])

    def prepare(self) -> None:
        self.check()
        super().prepare()

    def check(self) -> None:
        try:
            english.download_nltk_data()
        except InputError as error:
            fix = "run `foveate prepare dataset=iiw400` where there is a network, or set NLTK_DATA"
            raise InputError(f"{error}: {fix}") from error
        if self._bertscore:
            self._bertscore.check()

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        captions = [reply_alone(text) if scorer == "standard" else text for text in predictions]
        counts = [word_counts(caption) | _repetition(caption) for caption in captions]
        if self._bertscore:
            truths = [sample.answers[0] for sample in samples]
            for own, match in zip(counts, self._bertscore.of(captions, truths), strict=True):
                own |= {"bert_precision": match.precision, "bert_recall": match.recall, "bert_f1": match.f1}
        return [Judgement(own) for own in counts]

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        captions = totals["captions"]
        metrics = {"self_bleu": ratio(totals["self_bleu"], totals["several_sentences"])}
        if "bert_f1" in totals:
            metrics["bertscore"] = 100 * ratio(totals["bert_f1"], captions)
            metrics["bertscore_precision"] = 100 * ratio(totals["bert_precision"], captions)
            metrics["bertscore_recall"] = 100 * ratio(totals["bert_recall"], captions)
        metrics |= caption_metrics(totals)
        return metrics | {"under_two_sentences": 100 * ratio(captions - totals["several_sentences"], captions)}

    @cached_property
    def _bertscore(self) -> BertScore | None:
        return None if self.bert is None else BertScore(str(self.bert), self.bert_layer)


def _repetition(caption: str) -> dict[str, float]:
    """A caption of one sentence has no Self-BLEU. Counting it as 0 would reward a model that stops early."""
    score = self_bleu(caption)
    return {"self_bleu": score or 0.0, "several_sentences": int(score is not None)}
