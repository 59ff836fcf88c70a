"""The user's own data: a table or JSON file of questions, or a folder of images."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement, Sample, Scorer, Task, arrange, one_of, some
from foveate.benchmarks.formats import question_files
from foveate.benchmarks.formats.boxes import read_boxes
from foveate.benchmarks.formats.entries import Entry, as_path, read_entries
from foveate.benchmarks.formats.question_files import (
    BINARY_LABELS,
    Parts,
    checked_answers,
    letter_of,
    question_parts,
    verbatim_parts,
)
from foveate.benchmarks.scoring import yes_no
from foveate.benchmarks.scoring.captions import Named, caption_metrics, judge_caption
from foveate.benchmarks.scoring.described import Described
from foveate.benchmarks.scoring.plain_words import PlainVocabulary
from foveate.benchmarks.scoring.questions import UNSCORED
from foveate.benchmarks.scoring.replies import ANSWER_YES_OR_NO
from foveate.benchmarks.scoring.vqa import tidy
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.benchmarks.sources.own_images import IMAGE_HEADERS, EmbeddedImage, images_of_rows, photos_in, with_images
from foveate.errors import InputError, check_flags

YES_OR_NO_INSTRUCTION = re.compile(rf"\s+(?:{ANSWER_YES_OR_NO})\Z", re.IGNORECASE)  # the protocol adds its own

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Custom(Described):
    path: str | Path | None = None
    images: str | Path | None = None
    root: str | Path | None = None  # holds the published benchmarks, so is of no use here
    task: Task | None = None
    question: str | None = None
    vocabulary: str | Path | None = None
    verbatim: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._without_objects: set[str] = set()  # ids whose list is there but empty, so that any object is wrong
        check_flags(self, "verbatim")
        if self.task is not None:
            one_of("task", self.task, get_args(Task))
        if self.vocabulary is not None and self.task not in (None, "caption"):
            raise InputError(f"dataset.vocabulary scores captions, not dataset.task={self.task}")
        if isinstance(self.question, list | dict):
            raise InputError("dataset.question was read as a list: put it in quotes")

    def samples(self) -> list[Sample]:
        if self.path is None:
            raise InputError("dataset=custom needs dataset.path=, a CSV or JSONL file or a folder of images")
        path = as_path(self.path)
        entries = self.entries(path)
        ids = _ids(entries, ("id",) if self.verbatim else question_files.IDS)
        images = images_of_rows(entries, ids, self._image_folder(path))
        if self._asks_for_captions(entries, path):
            samples = list(map(self._caption, entries, ids))
        else:
            samples = self._questions(entries, ids)
        samples = list(map(with_images, samples, images, entries))
        for key, entry in zip(ids, entries, strict=True):
            self.note_groups(key, entry)
        blind = [sample.id for sample in samples if sample.image is None]
        if blind:
            log.warning("%s: %d questions have no image, and are asked as text: %s", path, len(blind), some(blind, 3))
        labelled = self._without_objects or any(sample.answers for sample in samples)
        if samples and not labelled and (samples[0].task != "caption" or self._vocabulary):
            log.warning("%s has no `answer` values, so nothing will be scored", path)
        return self.bundled(arrange(samples, path))

    def entries(self, path: Path) -> list[Entry]:
        return _folder_entries(path) if path.is_dir() else read_entries(path, IMAGE_HEADERS)

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        if sample.task != "caption":
            return super().judge_one(sample, prediction, scorer)
        if self._vocabulary and not sample.answers and sample.id not in self._without_objects:
            return UNSCORED
        return judge_caption(sample, prediction, scorer, self._vocabulary)

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        return caption_metrics(totals) if "captions" in totals or self.vocabulary else super().metrics(totals)

    def image_name(self, sample: Sample) -> str:
        return "" if isinstance(sample.image, EmbeddedImage) else super().image_name(sample)

    def mentions(self, caption: str) -> list[Named]:
        return self._required_vocabulary().mentions(caption)

    @property
    def vocabulary_digest(self) -> str:
        return self._required_vocabulary().digest

    @cached_property
    def _vocabulary(self) -> PlainVocabulary | None:
        return None if self.vocabulary is None else PlainVocabulary(as_path(self.vocabulary))

    def _required_vocabulary(self) -> PlainVocabulary:
        if self._vocabulary is None:
            raise InputError("finding objects in captions needs dataset.vocabulary=")
        return self._vocabulary

    @property
    def _default_question(self) -> str:
        return "" if self.question is None else str(self.question)

    def _image_folder(self, path: Path) -> ImageFolder:
        if self.images is not None:
            return ImageFolder.given(self.images)
        return ImageFolder(path if path.is_dir() else path.parent)

    def _asks_for_captions(self, entries: list[Entry], path: Path) -> bool:
        if self.task is not None:
            return self.task == "caption"
        if self.vocabulary is None and any("objects" in entry and "question" not in entry for entry in entries):
            raise InputError(f"{path} lists `objects`: scoring them needs dataset.vocabulary=")
        return self.vocabulary is not None or (path.is_dir() and self.question is None)

    def _caption(self, entry: Entry, key: str) -> Sample:
        prompt = entry.optional("question") or self._default_question
        if not self.verbatim:
            prompt = question_files.without_image_mark(prompt)
        objects = question_files.truths(entry)
        if self._vocabulary:
            objects = self._vocabulary.truth(objects, entry.where)
        if entry.get("objects") in ([], "[]"):
            self._without_objects.add(key)
        split, target = entry.optional("split"), read_boxes(entry, "target")
        return Sample(key, None, prompt, "caption", objects, split=split, target=target)

    def _questions(self, entries: list[Entry], ids: list[str]) -> list[Sample]:
        parts = [self._parts(entry) for entry in entries]
        task = self.task or _usual_task(entries, parts)
        samples = []
        for entry, key, each in zip(entries, ids, parts, strict=True):
            its_task = "choice" if self.task is None and each.options else task
            question, options = each.question, each.options if its_task == "choice" else ()
            answers = checked_answers(each.answers, its_task, options, self.match, entry)
            if not self.verbatim:
                question = _as_asked(question, its_task, entry)
            split, target = entry.optional("split"), read_boxes(entry, "target")
            samples.append(Sample(key, None, question, its_task, answers, options, split, target))
        return samples

    def _parts(self, entry: Entry) -> Parts:
        question, answers, options = verbatim_parts(entry) if self.verbatim else question_parts(entry)
        question = question or self._default_question
        if not question:
            raise entry.error(
                f"no `question` text (fields: {some(entry)}); or set dataset.question= or dataset.task=caption"
            )
        if self.task in (None, "choice") and not self.verbatim:
            stem, listed = question_files.inline_options(question)
            if listed and options in ((), listed) and _are_choices(answers, listed, entry):
                return Parts(stem, answers, listed)
        return Parts(question, answers, options)


def _as_asked(question: str, task: Task, entry: Entry) -> str:
    if task == "yes_no":
        question = YES_OR_NO_INSTRUCTION.sub("", question)
    return f"{entry.optional('hint')}\n{question}".strip()


def _usual_task(entries: list[Entry], parts: list[Parts]) -> Task:
    """The task of the questions that have no options."""
    if any(each.options for each in parts):
        return "open"
    answers = {tidy(answer) for each in parts for answer in each.answers}
    only_labels = not any(map(question_files.truths, entries))  # as an `answer`, 0 or 1 may be a count
    binary = answers <= yes_no.WORDS.keys() or (only_labels and answers <= BINARY_LABELS.keys())
    return "yes_no" if answers and binary else "open"


def _are_choices(answers: tuple[str, ...], options: tuple[str, ...], entry: Entry) -> bool:
    """A question may letter its parts for other reasons, and then its answer is none of them."""
    try:
        for answer in answers:
            letter_of(answer, options, entry)
    except InputError:
        return False
    return True


def _folder_entries(folder: Path) -> list[Entry]:
    return [Entry({"id": name, "image": name}, str(folder / name)) for name in photos_in(folder)]


def _ids(entries: list[Entry], fields: tuple[str, ...]) -> list[str]:
    """From the first column of ids that holds any, or else the entries' numbers."""
    for field in fields:
        ids = [entry.optional(field) for entry in entries]
        if all(ids):
            return ids
        if any(ids):
            raise entries[ids.index("")].error(f"`{field}` is empty")
    return [str(number) for number in range(1, len(entries) + 1)]
