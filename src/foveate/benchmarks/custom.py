"""The user's own data: a CSV, JSONL or JSON file of questions, or a folder of images."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import get_args

from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement, Sample, Scorer, Task, arrange, one_of, some
from foveate.benchmarks.formats.boxes import read_boxes
from foveate.benchmarks.formats.entries import JSON, Entry, as_path, read_entries
from foveate.benchmarks.scoring.captions import Named, caption_metrics, judge_caption
from foveate.benchmarks.scoring.plain_words import PlainVocabulary
from foveate.benchmarks.scoring.questions import UNSCORED, Questions, scored
from foveate.benchmarks.scoring.replies import plain_yes_no
from foveate.benchmarks.scoring.vqa import tidy
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")
ANSWERS = re.compile(r"answer(_?\d+)?|answers|objects")
OPTIONS = re.compile(r"(option|choice)_?([a-j]|\d+)|[a-j]|options|choices")
YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Custom(Questions):
    path: str | Path | None = None
    images: str | Path | None = None
    root: str | Path | None = None  # holds the published benchmarks, so is of no use here
    task: Task | None = None
    question: str | None = None
    match: str = "any"
    vocabulary: str | Path | None = None

    def __post_init__(self) -> None:
        self._without_objects: set[str] = set()  # ids whose list is there but empty, so that any object is wrong
        one_of("match", self.match, ("any", "vqa"))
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
        rows = _folder_rows(path) if path.is_dir() else read_entries(path, ["image"])
        folder = ImageFolder(path if path.is_dir() else path.parent)
        if self.images is not None:
            folder = ImageFolder.given(self.images)
        task = self.task or self._infer_task(rows, path)
        numbered = not any(_cell(row, "id") for row in rows)
        samples = [
            self._sample(row, str(number) if numbered else _filled(row, "id"), task, folder)
            for number, row in enumerate(rows, 1)
        ]
        listed = zip(samples, (row.get("objects") for row in rows), strict=True)
        self._without_objects = {sample.id for sample, objects in listed if objects in ([], "[]")}
        labelled = self._without_objects or any(sample.answers for sample in samples)
        if rows and not labelled and (task != "caption" or self._vocabulary):
            log.warning("%s has no `answer` values, so nothing will be scored", path)
        return arrange(samples, path)

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        if sample.task == "caption":
            unscored = self._vocabulary and not sample.answers and sample.id not in self._without_objects
            return UNSCORED if unscored else judge_caption(sample, prediction, self._vocabulary)
        if sample.task == "open" and sample.answers and self.match == "any":
            closed = set(map(tidy, sample.answers)) <= {"yes", "no"}  # in a file that also has other questions
            reading = (closed and plain_yes_no(prediction)) or tidy(prediction)
            return scored(float(reading in map(tidy, sample.answers)), reading or None)
        return super().judge_one(sample, prediction, scorer)

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        return caption_metrics(totals) if "captions" in totals or self.vocabulary else super().metrics(totals)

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

    def _infer_task(self, rows: list[Entry], path: Path) -> Task:
        if self.vocabulary is None and any("objects" in row and "question" not in row for row in rows):
            raise InputError(f"{path} lists `objects`: scoring them needs dataset.vocabulary=")
        if self.vocabulary is not None or (path.is_dir() and self.question is None):
            return "caption"
        answers = {tidy(answer) for row in rows for answer in _values(row, ANSWERS)}
        return "yes_no" if answers and answers <= YES_NO.keys() and not any(map(_options, rows)) else "open"

    def _sample(self, row: Entry, key: str, task: Task, folder: ImageFolder) -> Sample:
        question = _cell(row, "question") or ("" if self.question is None else str(self.question))
        answers = _values(row, ANSWERS)
        options: tuple[str, ...] = ()
        if task == "caption":
            answers = self._vocabulary.truth(answers, row.where) if self._vocabulary else answers
        elif not question:
            raise row.error(
                f"no `question` text (fields: {some(row)}); or set dataset.question= or dataset.task=caption"
            )
        elif task == "choice" or (self.task is None and _options(row)):
            task, options = "choice", _options(row)
            if not 2 <= len(options) <= len(LETTERS):
                raise row.error(f"a choice needs 2 to 26 options, not {len(options)}; in one cell, write `red|blue`")
            answers = tuple(_letter(answer, options, row) for answer in answers)
        elif task == "yes_no" and answers:
            labels = {YES_NO.get(tidy(answer), "") for answer in answers}
            if labels not in ({"yes"}, {"no"}):
                raise row.error(f"the answer must be either yes or no, not {some(answers)}")
            answers = tuple(labels)
        elif self.match == "vqa" and 0 < len(answers) < 4:
            raise row.error(f"dataset.match=vqa needs at least 4 answers a question, not {len(answers)}")
        name = _filled(row, "image")
        if "://" in name:
            raise row.error(f"`image` must be a file, not the URL {name[:80]}")
        image = folder.file(name.replace("\\", "/"))
        return Sample(key, image, question, task, answers, options, _cell(row, "split"), read_boxes(row, "target"))


def _folder_rows(folder: Path) -> list[Entry]:
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    names = sorted(file.as_posix() for file in files if not any(part.startswith(".") for part in file.parts))
    return [Entry({"id": name, "image": name}, str(folder / name)) for name in names]


def _cell(row: Entry, key: str) -> str:
    return row.text(key).strip() if key in row else ""


def _filled(row: Entry, key: str) -> str:
    if not (text := row.text(key).strip()):
        raise row.error(f"`{key}` is empty")
    return text


def _values(row: Entry, columns: re.Pattern[str]) -> tuple[str, ...]:
    return tuple(filter(None, _cells(row, columns)))


def _cells(row: Entry, columns: re.Pattern[str]) -> list[str]:
    """What the matching columns hold. Only a column with a plural name is split."""
    cells: list[str] = []
    # By length first, so that option_10 follows option_9.
    for key in sorted(filter(columns.fullmatch, row), key=lambda key: (len(key), key)):
        if key.endswith("s") and isinstance(text := row[key], str):
            cells += Entry({key: _split(text.strip(), row)}, row.where).texts(key)
        else:
            cells += row.texts(key)
    return [cell.strip() for cell in cells]


def _split(text: str, row: Entry) -> list[object]:
    if not (text.startswith("[") and text.endswith("]")):
        return list(text.split("|"))
    try:
        return JSON.decode(text)
    except ValueError as error:
        raise row.error(f'write the list {text[:60]} as red|blue, or as JSON: ["red", "blue"]') from error


def _options(row: Entry) -> tuple[str, ...]:
    cells = _cells(row, OPTIONS)
    options = tuple(filter(None, cells))
    if not all(cells[: len(options)]):
        raise row.error("an option before the last is empty, which would shift the letters")
    return options


def _letter(answer: str, options: tuple[str, ...], row: Entry) -> str:
    """An answer given as an option's letter or as its text."""
    letters = dict(zip(LETTERS, options, strict=False))
    meant = [letter for letter, option in letters.items() if option == answer] or [
        letter for letter, option in letters.items() if tidy(option) == tidy(answer)
    ]
    if (letter := answer.strip("().").upper()) in letters:
        if meant and letter not in meant:
            raise row.error(f"the answer {answer!r} is both a letter and option {meant[0]}'s text: write `({letter})`")
        return letter
    if not meant:
        raise row.error(f"the answer {answer!r} is neither the letter nor the text of an option ({some(options)})")
    return meant[0]
