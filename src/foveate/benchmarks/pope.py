"""POPE (Li et al. 2023): is this object in the image?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from foveate.benchmarks.base import Sample, one_of
from foveate.benchmarks.formats.entries import Entry, read_entries
from foveate.benchmarks.sources.question_set import QuestionSet
from foveate.errors import InputError
from foveate.images import ImageFile

SPLITS = ("random", "popular", "adversarial")


@dataclass(kw_only=True)
class Pope(QuestionSet):
    name = folder = "pope"
    count = 9000
    hub_files = "data/test-*"
    coco_split = "val2014"

    splits: Sequence[str] | str = SPLITS

    def __post_init__(self) -> None:
        asked = self.splits if isinstance(self.splits, list | tuple) and self.splits else [self.splits]
        for split in asked:
            one_of("splits", split, SPLITS)
        self.splits = [split for split in SPLITS if split in asked]

    def samples(self) -> list[Sample]:
        samples = [sample for sample in super().samples() if sample.split in self.splits]
        if not samples:
            raise InputError(f"POPE's questions here include none of dataset.splits={self.splits}")
        return samples

    def read(self, path: Path) -> Iterator[Entry]:
        for file in [path / f"coco_pope_{split}.json" for split in self.splits] if path.is_dir() else [path]:
            for row in read_entries(file):
                row["split"] = _split(file.name, row)
                yield row

    def from_hub(self, row: Entry) -> Entry:
        text = row.text("question").replace("imange", "image")  # a slip that the official files have since mended
        row.update(text=text, label=row["answer"], split=_split(row.text("category"), row))
        return row

    def image_name(self, row: Entry) -> str:
        return row.text("image")

    def sample(self, row: Entry, image: ImageFile) -> Sample:
        label, split = row.text("label").strip().lower(), row["split"]
        if label not in ("yes", "no"):
            raise row.error(f"the label {label!r} is neither yes nor no")
        return Sample(f"{split}/{row.text('question_id')}", image, row.text("text"), "yes_no", (label,), split=split)


def _split(name: str, row: Entry) -> str:
    for split in SPLITS:
        if split in name.lower():
            return split
    raise row.error(f"{name!r} names none of POPE's splits ({', '.join(SPLITS)})")
