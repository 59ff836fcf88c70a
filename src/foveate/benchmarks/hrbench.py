"""HR-Bench: details of 4K and 8K images. Each question is asked with its options in four orders."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from foveate.benchmarks.base import Sample, one_of
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.scoring.published_rules import hrbench_choice
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.benchmarks.sources.hub import HubSplit, LocalTable
from foveate.benchmarks.sources.question_set import Layout, QuestionSet
from foveate.errors import InputError
from foveate.images import ImageFile

SIZES = ("4k", "8k")
LETTERS = ("A", "B", "C", "D")
ORDERS = 4


@dataclass(kw_only=True)
class HrBench(QuestionSet):
    name = "hrbench"

    size: str = "4k"

    def __post_init__(self) -> None:
        self.size = str(self.size).lower()
        one_of("size", self.size, SIZES)

    @property
    def layout(self) -> Layout:
        file = f"hr_bench_{self.size}.parquet"
        return Layout("hrbench", 800, file, hub_files=file)

    @property
    def hub_split(self) -> HubSplit:
        return replace(super().hub_split, subfolder=self.size)

    @cached_property
    def image_folder(self) -> ImageFolder:
        if self.images is not None:
            raise InputError("dataset.images has no use here: HR-Bench's table holds its images")
        return ImageFolder((self._table(self.local) if self.local else self.hub_split).unpacked.folder)

    def read(self, path: Path) -> Iterable[Entry]:
        return _with_all_orders(list(self._table(path).entries()))

    def from_hub(self, entries: list[Entry]) -> Iterable[Entry]:
        return _with_all_orders(entries)

    def image_path(self, entry: Entry) -> str:
        return entry.text("image")

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        options = tuple(entry.text(letter.lower()) for letter in LETTERS)
        label = entry.text("answer").strip().upper()
        if label not in LETTERS:
            raise entry.error(f"the answer {label!r} is not one of the letters A to D")
        key, question, split = entry.text("index"), entry.text("question").strip(), entry.text("category")
        return Sample(key, image, question, "choice", (label,), options, split, bundle=_question_of(entry))

    def official_reading(self, sample: Sample, prediction: str) -> str | None:
        return hrbench_choice(prediction, sample.options)

    def _table(self, path: Path) -> LocalTable:
        file = path / self.layout.file if path.is_dir() else path
        for size in SIZES:
            if size != self.size and f"_{size}" in file.stem.lower():
                raise InputError(f"{file} does not belong to dataset.size={self.size}: set dataset.size={size}")
        return LocalTable(file)


def _question_of(entry: Entry) -> str:
    """The same for a question's four rows. Its text alone recurs with other images."""
    return f"{entry.text('image')} {entry.text('question').strip()}"


def _with_all_orders(entries: list[Entry]) -> list[Entry]:
    """The official score is the mean over the orders, which is plain accuracy only if none is missing."""
    rows_of_question = defaultdict(list)
    for entry in entries:
        rows_of_question[_question_of(entry)].append(entry)
    for rows in rows_of_question.values():
        orders = {row.text("cycle_category") for row in rows}
        if len(orders) != ORDERS or len(rows) % ORDERS:
            raise InputError(
                f"HR-Bench asks each question in {ORDERS} option orders, but the one with index "
                f"{rows[0].text('index')} has {len(rows)} rows in {len(orders)} orders"
            )
    return entries
