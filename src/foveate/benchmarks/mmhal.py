"""MMHal-Bench (Sun et al. 2023): a judge rates the answers to 96 questions that invite hallucination."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from numpy.typing import NDArray

from foveate.benchmarks.base import ImportedReply, Judgement, Sample, Scorer, ratio
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.formats.predictions import asks
from foveate.benchmarks.judging.interface import JudgedBenchmark, Slots
from foveate.benchmarks.judging.prompts import PinnedPrompt
from foveate.benchmarks.sources.fetched_images import SetWithFetchedImages, extract_images
from foveate.benchmarks.sources.question_set import GITHUB, Download, Layout
from foveate.errors import InputError
from foveate.images import ImageFile

QUESTIONS = Download(
    f"{GITHUB}/RLHF-V/RLAIF-V/83d917b2e8118ca8e7877a796d72af9bb3e6b356/eval/data/mmhal-bench_answer_template.json",
    "response_template.json",
    "28ed24e19ffef292597c35f1dad37760b2e0a088b3b40ca3b50f105fc1b951bb",
)
RATINGS = range(7)
LOWEST_WITHOUT_HALLUCINATION = 3
# The word, a colon or an equals sign, and a number, with any markup, quotes or space between them.
STATED_RATING = re.compile(r"""(?<![a-z])rating[\s*_"']*[:=][\s*_"'\[]*(-?\d+(?:[.–-]\d+)?)(?:\s*/\s*(\d+))?""")


class Mmhal(JudgedBenchmark, SetWithFetchedImages):
    name = "mmhal"
    layout = Layout("mmhal", 96, QUESTIONS.name, downloads=(QUESTIONS,), image_folder="images")
    image_source = "the hub (Shengcao1006/MMHal-Bench)"
    prompt = PinnedPrompt(
        f"{GITHUB}/llava-rlhf/LLaVA-RLHF/830a083fd83e607da3c35f2e6aef833523c1e722/Eval/eval_gpt_mmhal.py",
        "5ba718be65d03cb9e80321ad9eb08b37a0eb0040372e1fa20f78eaf525fe8f7c",
        variable="template",
        slots=4,
    )

    def image_path(self, entry: Entry) -> str:
        return entry.text("image_src").rpartition("/")[2]

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        """As for a caption, the question is asked bare and the answer may be long."""
        question, answer = entry.text("question"), entry.text("gt_answer")
        return Sample(entry.text("image_id"), image, question, "caption", (answer,), split=entry.text("question_type"))

    def download_images(self, samples: Sequence[Sample]) -> None:
        from huggingface_hub import constants

        url = f"{constants.ENDPOINT}/datasets/Shengcao1006/MMHal-Bench/resolve/main/test_data.zip"
        extract_images(url, self.image_folder.path, self.samples())

    def align(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        """Any prompt may ask for a caption, but here an answer to another question is refused."""
        if not any(prediction.reply for prediction in predictions):
            raise InputError(f"{predictions[0].where}: this and all other answers are empty; fill in `model_answer`")
        aligned = self._with_image_ids(predictions)
        questions = {entry.text("image_id"): entry.text("question") for entry in self.entries}
        for each in aligned:
            if each.question and each.id in questions and not asks(each.question, questions[each.id]):
                ours = f"the dataset's question {each.id} is {questions[each.id]!r}"
                raise InputError(f"{each.where} answers {each.question[:200]!r}, but {ours}")
        return aligned

    def _with_image_ids(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        """Other tools number the questions from 0, or give the `image_id` as the image's name."""
        ids = {str(number): entry.text("image_id") for number, entry in enumerate(self.entries)}
        if all(prediction.image in ids.values() for prediction in predictions):
            return [replace(prediction, id=prediction.image, image="") for prediction in predictions]
        if not all(prediction.id in ids for prediction in predictions):
            return predictions
        return [replace(prediction, id=ids[prediction.id]) for prediction in predictions]

    def requests(self, sample: Sample, reply: str) -> list[Slots]:
        return [(self._contents[sample.id], sample.question, sample.answers[0], reply)]

    def read_verdicts(self, sample: Sample, reply: str, verdicts: Sequence[str], scorer: Scorer) -> Judgement:
        stated = standard_rating(verdicts[0])
        if scorer == "standard":
            return Judgement({}, unparsed=True) if stated is None else _rated(stated)
        rating = official_rating(verdicts[0])
        judgement = replace(_rated(0), reading=None, unparsed=True) if rating is None else _rated(rating)
        return replace(judgement, misread=stated not in (None, rating or 0))

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        rated = totals["rated"]
        return {"rating": ratio(totals["rating"], rated), "hal": 100 * ratio(totals["hallucinated"], rated)}

    @cached_property
    def _contents(self) -> dict[str, str]:
        return {entry.text("image_id"): ", ".join(entry.texts("image_content")) for entry in self.entries}


def official_rating(verdict: str) -> int | None:
    found = [rating for rating in RATINGS if f"rating: {rating}" in verdict.lower()]
    return found[0] if len(found) == 1 else None


def standard_rating(verdict: str) -> int | None:
    """None unless every rating that the judge states is the same whole number on the benchmark's scale."""
    stated = {(number.removesuffix(".0"), scale or "6") for number, scale in STATED_RATING.findall(verdict.lower())}
    return next((rating for rating in RATINGS if stated == {(str(rating), "6")}), None)


def _rated(rating: int) -> Judgement:
    hallucinated = rating < LOWEST_WITHOUT_HALLUCINATION
    counts = {"rated": 1, "rating": rating, "hallucinated": int(hallucinated)}
    return Judgement(counts, float(not hallucinated), f"rating {rating}")
