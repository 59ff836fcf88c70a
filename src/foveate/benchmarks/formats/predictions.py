"""Matches another tool's predictions to a benchmark's samples, and refuses answers to other questions."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from foveate.benchmarks.base import Benchmark, ImportedReply, Sample, refuse_repeats, some
from foveate.benchmarks.formats.known_formats import PLAIN, Fields, read_file
from foveate.benchmarks.scoring.replies import asking_line
from foveate.benchmarks.scoring.vqa import tidy
from foveate.errors import InputError
from foveate.thoughts import with_opening_tags

SAME_WORDS = {"imange": "image", "an": "a"}  # copies of POPE differ in these
STOP = "|"  # stands for any mark that ends a sentence
CONTENT_HASH = re.compile(r"[0-9a-f]{24}")  # the name of an image that foveate unpacked from the hub
DECIMAL_ID = re.compile(r"(\d+)[.,]0+")
LONGEST_IMAGE_NAME = 1000  # anything longer is the image itself

Pair = tuple[ImportedReply, Sample]


class Replies(NamedTuple):
    by_id: dict[str, str]  # a sample that the file lacks, or holds as null, is left for the caller to name
    notes: list[str]  # how the file was read


def read_predictions(
    path: Path, benchmark: Benchmark, samples: Sequence[Sample], chosen: Fields | None = None
) -> Replies:
    form, predictions = read_file(path, samples[0].task, chosen)
    pairs, left_out = Matcher(benchmark, samples, path).match(predictions)
    is_perfect = all(prediction.reply in sample.answers for prediction, sample in pairs)
    if is_perfect and (form.name, form.reply) == (PLAIN.name, "output") and not (chosen and chosen.reply):
        raise InputError(f"{path}: `output` only repeats the right answers; if it is the reply, set reply_field=output")
    matched_by = f"`{form.ids[0]}`" if form.ids else "their questions or images"
    notes = [f"read as {form.name}: replies from `{form.reply}`, matched by {matched_by}"]
    if left_out:
        names = some(left_out)
        notes.append(f"{len(left_out):,} answers are to questions that the dataset lacks, and are left out: {names}")
    if any("reference ocr token" in prediction.question.lower() for prediction, _ in pairs):
        notes.append("the prompts held OCR tokens, so the scores do not compare with those of prompts without them")
    replies = {sample.id: prediction.reply for prediction, sample in pairs if prediction.reply is not None}
    return Replies(with_opening_tags(replies, path), notes)


class Matcher:
    """Finds a prediction's sample by its id; without one, by its image and question; without an image, by order."""

    def __init__(self, benchmark: Benchmark, samples: Sequence[Sample], path: Path) -> None:
        self.path = path
        self._benchmark, self._samples = benchmark, samples
        self._by_id = _grouped(samples, lambda sample: plain_id(sample.id).lower())
        self._by_split = _grouped(samples, lambda sample: sample.split.lower())

    def match(self, predictions: list[ImportedReply]) -> tuple[list[Pair], list[str]]:
        """Each prediction with its sample, and the ids of those whose question the dataset does not have."""
        predictions = self._benchmark.align(predictions)
        # A file's ids are either the samples' or, if none is, the names of images or the numbers of lines.
        by_id = any(self._with_id(prediction.id) for prediction in predictions)
        if all(sample.task == "caption" for sample in self._samples) and all(each.image for each in predictions):
            by_id = by_id and len(self._by_image) < len(self._samples)
        pairs, unknown = [], []
        taken: set[str] = set()
        positions: dict[str, Iterator[int]] = defaultdict(count)
        for prediction in predictions:
            if prediction.id and by_id:
                sample = self._with_id(prediction.id)
            elif prediction.id or prediction.image:
                sample = self._on_image(prediction, taken)
            else:
                sample = self._at(next(positions[prediction.split]), prediction)
            if sample is None:
                unknown.append(prediction)
                continue
            self._check(prediction, sample)
            pairs.append((prediction, sample))
            taken.add(sample.id)
        refuse_repeats((sample.id for _, sample in pairs), self.path)
        return pairs, self._left_out(unknown, pairs)

    def _left_out(self, unknown: list[ImportedReply], pairs: list[Pair]) -> list[str]:
        """Unknown ids are an error, unless the file's other questions prove that it is about this dataset."""
        names = [prediction.id or prediction.image or prediction.question for prediction in unknown]
        if not unknown and not pairs:
            raise self._error(f"{self.path} only answers parts of the benchmark that were not asked for")
        proven = all(prediction.question and sample.task != "caption" for prediction, sample in pairs)
        expected = all(prediction.maybe_dropped for prediction in unknown)
        if pairs and (proven or expected):
            return names
        example = self._samples[0].id
        raise self._error(f"{self.path} has ids that the dataset lacks (its ids look like {example}): {some(names)}")

    def _with_id(self, key: str) -> Sample | None:
        similar = self._by_id.get(plain_id(key).lower(), [])
        return next((sample for sample in similar if sample.id == key or len(similar) == 1), None)

    def _on_image(self, prediction: ImportedReply, taken: set[str]) -> Sample | None:
        """The question tells an image's samples apart. Any prompt may ask for a caption."""
        candidates = self._by_image.get(image_key(prediction.image or prediction.id), [])
        if prediction.split in self._by_split:
            candidates = [sample for sample in candidates if sample.split.lower() == prediction.split]
        asked = [sample for sample in candidates if sample.question and asks(prediction.question, sample.question)]
        fitting = asked or [sample for sample in candidates if sample.task == "caption"]
        if fitting:
            unanswered = [sample for sample in fitting if sample.id not in taken]
            return (unanswered or fitting)[0]  # a second answer is then refused as a duplicate
        if len(candidates) > 1 and not prediction.question:
            raise InputError(f"{prediction.where}: its image has several questions, so it needs an id or the question")
        return candidates[0] if candidates and not prediction.maybe_dropped else None

    def _at(self, position: int, prediction: ImportedReply) -> Sample | None:
        if not prediction.question:
            raise InputError(f"{prediction.where}: no id, question or image tells what it answers; set id_field=")
        samples = self._by_split.get(prediction.split) or self._samples
        position = position if prediction.row is None else prediction.row
        return samples[position] if position < len(samples) else None

    def _check(self, prediction: ImportedReply, sample: Sample) -> None:
        # Any prompt may ask for a caption.
        if prediction.question and sample.task != "caption" and not asks(prediction.question, sample.question):
            raise self._error(
                f"{prediction.where} answers {prediction.question[:200]!r}, "
                f"but the dataset's question {sample.id} is {sample.question[:200]!r}"
            )
        if is_reordered(prediction.options, sample.options):
            raise self._error(
                f"{prediction.where} lists the options in another order than the dataset's question {sample.id} "
                f"({some(sample.options)}), so its letters mean other things"
            )
        if prediction.image and not same_image(prediction.image, self._benchmark.image_name(sample)):
            raise self._error(
                f"{prediction.where} is about the image {prediction.image[-200:]}, "
                f"but the dataset's sample {sample.id} is about {Path(self._benchmark.image_name(sample)).name}"
            )

    def _error(self, problem: str) -> InputError:
        advice = self._benchmark.advice(self.path)
        return InputError(f"{problem}; {advice}" if advice else problem)

    @cached_property
    def _by_image(self) -> dict[str, list[Sample]]:
        return _grouped(self._samples, lambda sample: image_key(self._benchmark.image_name(sample)))


def _grouped(samples: Sequence[Sample], key: Callable[[Sample], str]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    groups.pop("", None)
    return groups


def plain_id(key: str) -> str:
    """pandas writes 13 as 13.0 once a column has held an empty cell."""
    return whole[1] if (whole := DECIMAL_ID.fullmatch(key)) else key


@lru_cache(1 << 14)
def image_key(name: str) -> str:
    """The same for the ways in which tools name one image, such as 42 and val2014/COCO_val2014_000000000042.jpg."""
    file = re.split(r"[/\\]", unicodedata.normalize("NFC", plain_id(name)).lower())[-1]
    stem = re.sub(r"^coco_[a-z]+\d{4}_|\.[a-z]{3,4}$", "", file)
    if len(name) > LONGEST_IMAGE_NAME or CONTENT_HASH.fullmatch(file):
        return ""
    return str(int(stem)) if stem.isdecimal() else stem


def same_image(theirs: str, ours: str) -> bool:
    """False only if the names show that the images differ. A bare number says nothing about `door.jpg`."""
    their_key, our_key = image_key(theirs), image_key(ours)
    if not their_key or not our_key or (plain_id(theirs).isdecimal() and not our_key.isdecimal()):
        return True
    return their_key == our_key


def is_reordered(theirs: Sequence[str], ours: Sequence[str]) -> bool:
    """Whether one of our options has another letter in their list. Other differences are a matter of spelling."""
    options = [tidy(option) for option in ours]
    pairs = zip(map(tidy, theirs), options, strict=False)
    return any(their_option != option and their_option in options for their_option, option in pairs)


def asks(prompt: str, question: str) -> bool:
    """Whether a prompt holds the question, in any case and with any instruction around it."""
    return prompt == question or _words(asking_line(question)) in _words(f"{prompt}\n")


def _words(text: str) -> str:
    """Padded with spaces, so that `in` matches whole words. "What time is it?" is not in "What time is it there?"."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = re.findall(rf"\w+|[{STOP}]", re.sub(r"\s*[?.!。\n][?.!。\s]*", STOP, folded))
    return " {} ".format(" ".join(SAME_WORDS.get(word, word) for word in words))
