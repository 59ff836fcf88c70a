"""POPE (Li et al. 2023): is this object in the image? Also with RePOPE's labels (Neuhaus and Hein 2025)."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from foveate.benchmarks.base import ImportedReply, Judgement, Sample, Scorer, one_of, some
from foveate.benchmarks.formats.entries import JSON_SUFFIXES, Entry, read_entries
from foveate.benchmarks.formats.predictions import plain_id
from foveate.benchmarks.scoring.published_rules import repope_yes_no
from foveate.benchmarks.sources import question_set
from foveate.benchmarks.sources.question_set import Download, Layout, QuestionSet
from foveate.errors import InputError
from foveate.images import ImageFile

SPLITS = ("random", "popular", "adversarial")
FILE_NAMES = {
    "coco": "coco_pope_{}.json",
    "aokvqa": "aokvqa_pope_seem_{}.json",
    "gqa": "gqa_pope_seem_{}.json",
    "repope": "coco_repope_{}.json",
}
POPE_FILES = "RUCAIBox/POPE/08d957b917e5a378a2f99d35b6293c536a66298b/output/seem"
ON_GITHUB = {
    "aokvqa": f"{POPE_FILES}/aokvqa",
    "gqa": f"{POPE_FILES}/gqa",
    "repope": "YanNeu/RePOPE/bcf22e5690d587cce34e1728af3efdcfaf747d29/annotations",
}
SHA256 = {
    "aokvqa_pope_seem_random.json": "f06eecde6d6ef4a00b95a7bbb510490708a09a6a67d952b59b8bdd33ac2c7200",
    "aokvqa_pope_seem_popular.json": "2ae5bedee3450cda52f9b033942c7b04a3917a86a110e859a66c1e41934c6ffd",
    "aokvqa_pope_seem_adversarial.json": "2ddd3bdfa0df7a77a2cb1765ed06ac5ed190b5a093aa405b96986e862e8cdac1",
    "gqa_pope_seem_random.json": "6ce488eade3770185034939fabfe742fa32ed369011c8d9c3ac77bc0c85abd94",
    "gqa_pope_seem_popular.json": "dd03f06a458dd216e83233160fbf6628af9c63c84b11e99599f4fc0304b3361d",
    "gqa_pope_seem_adversarial.json": "74e01b41d8308e2392e3b8d961167496ff3901c01100265d931a7a392f138a7a",
    "coco_repope_random.json": "f464fcaf60b24ce2f280cf33f122e000dbdd35c8e88f77c4141c9c2cba864611",
    "coco_repope_popular.json": "57832b055bae5fd6176278a4f104c98ddd84811f7d26dfcb93d481f6c9da09a5",
    "coco_repope_adversarial.json": "8c346dbb060bf422ff92e769fa68e5ab3e8a777cb28a26e973387441e05c9ccf",
}
REPOPE_COUNTS = {"random": 2774, "popular": 2727, "adversarial": 2684}
GQA_IMAGES = "unpack https://downloads.cs.stanford.edu/nlp/data/gqa/images.zip, and set dataset.images= to its folder"
# LLaVA joins the splits in one file, and adds a multiple of this step to the ids of each.
LLAVA_STEP = 10_000_000
LLAVA_SPLITS = {0: "adversarial", 1: "random", 2: "popular"}
# The hub's table holds the splits one after another.
SPLIT_SIZE = 3000
HUB_SPLITS = {0: "adversarial", 1: "popular", 2: "random"}


@dataclass(kw_only=True)
class Pope(QuestionSet):
    name = "pope"

    source: str = "coco"
    splits: Sequence[str] | str = SPLITS

    def __post_init__(self) -> None:
        one_of("source", self.source, tuple(FILE_NAMES))
        asked = self.splits if isinstance(self.splits, list | tuple) and self.splits else [self.splits]
        for split in asked:
            one_of("splits", split, SPLITS)
        self.splits = [split for split in SPLITS if split in asked]

    @cached_property
    def layout(self) -> Layout:
        if self.source == "coco":
            return Layout("pope", 9000, hub_files="data/test-*", coco_split="val2014")
        names = [FILE_NAMES[self.source].format(split) for split in self.splits]
        site = f"{question_set.GITHUB}/{ON_GITHUB[self.source]}"
        files = tuple(Download(f"{site}/{name}", name, SHA256[name]) for name in names)
        count = SPLIT_SIZE * len(self.splits)
        if self.source == "aokvqa":
            return Layout("pope_aokvqa", count, downloads=files, coco_split="val2014")
        if self.source == "gqa":
            return Layout("pope_gqa", count, downloads=files, image_folder="images", image_advice=GQA_IMAGES)
        if self.hub and (self.path, self.root, self.images) == (None, None, None):
            # The hub's POPE supplies the images, so that the answers stored for POPE are found again.
            return Layout("repope", 9000, hub_files="data/test-*", downloads=files)
        count = sum(REPOPE_COUNTS[split] for split in self.splits)
        return Layout("repope", count, downloads=files, coco_split="val2014")

    def read(self, path: Path) -> Iterator[Entry]:
        files = [self._file_of(split, path) for split in self.splits] if path.is_dir() else [path]
        for file in files:
            self._check_source(file)
            split = _split_in(file.name, file)
            if split not in self.splits:
                raise InputError(f"{file} is the {split} split, which is not in dataset.splits={self.splits}")
            for entry in read_entries(file):
                entry.update(split=split, relabelled="repope" in file.name.lower())
                yield entry

    def from_hub(self, entries: list[Entry]) -> Iterator[Entry]:
        for entry in entries:
            text = entry.text("question").replace("imange", "image")  # a slip that the official files have mended
            split = _split_in(entry.text("category"), entry.where)
            entry.update(text=text, label=entry["answer"], split=split, image_name=entry.optional("image_source"))
        if self.source == "coco":
            yield from (entry for entry in entries if entry["split"] in self.splits)
            return
        by_name = {entry["image_name"]: entry["image"] for entry in entries}
        for entry in self.read(self.download(self.layout.downloads)):
            name = Path(entry.text("image")).stem
            if name not in by_name:
                raise entry.error(f"the hub's POPE lacks the image {name}; set dataset.hub=null to use COCO's")
            entry.update(image=by_name[name], image_name=name)
            yield entry

    def image_path(self, entry: Entry) -> str:
        return entry.text("image")

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        label, split = entry.text("label").strip().lower(), entry["split"]
        if label not in ("yes", "no"):
            raise entry.error(f"the label {label!r} is neither yes nor no")
        key = f"{split}/{entry.text('question_id')}"
        return Sample(key, image, entry.text("text"), "yes_no", (label,), split=split)

    def official_reading(self, sample: Sample, prediction: str) -> str | None:
        return repope_yes_no(prediction) if self.source == "repope" else super().official_reading(sample, prediction)

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        judgement = super().judge_one(sample, prediction, scorer)
        if self.source == "repope" and scorer == "official" and judgement.unparsed:
            return replace(judgement, counts={}, score=None)  # RePOPE's script drops such a reply from every count
        return judgement

    def without_images(self) -> "Pope":
        return replace(self, hub=None) if self.source == "repope" else self

    def align(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        """POPE numbers each split's questions from 1, so an id needs its split."""
        numbers = {int(key) for each in predictions if (key := plain_id(each.id)).isdecimal()}
        if any(number == 0 or SPLIT_SIZE < number < len(SPLITS) * SPLIT_SIZE for number in numbers):
            predictions = [_numbered_by_row(prediction) for prediction in predictions]
        joined_by_llava = max(numbers, default=0) >= LLAVA_STEP
        joined_by_rows = any((prediction.row or 0) >= SPLIT_SIZE for prediction in predictions)
        relabelled = self.source == "repope" or bool(self.entries[0].get("relabelled"))
        aligned = []
        for prediction in predictions:
            split, _, number = plain_id(prediction.id).lower().rpartition("/")
            if joined_by_llava and number.isdecimal():
                split, number = LLAVA_SPLITS.get(int(number) // LLAVA_STEP, number), str(int(number) % LLAVA_STEP)
            if prediction.split and prediction.image and prediction.question:  # surer than any tool's numbering
                number = ""
            for each in [split] if split else self._splits_of(prediction, joined_by_rows):
                if each in self._held_splits or each not in SPLITS:
                    key = f"{each}/{number}" if number else ""
                    aligned.append(replace(prediction, id=key, split=each, maybe_dropped=relabelled))
        return aligned

    def advice(self, predictions: Path) -> str:
        return "choose the questions that were answered with dataset.source=, dataset.splits= or dataset.path="

    @cached_property
    def _held_splits(self) -> set[str]:
        return {entry["split"] for entry in self.entries}

    def _splits_of(self, prediction: ImportedReply, joined_by_rows: bool) -> list[str]:
        """VLMEvalKit has one row for a question that several splits share."""
        named = [split for split in SPLITS if split in prediction.split]
        if len(named) > 1 and not prediction.image:
            raise InputError(
                f"{prediction.where} answers several of POPE's splits, so it needs the column `image_path`"
            )
        if named:
            return named
        if joined_by_rows and prediction.row is not None:
            return [HUB_SPLITS.get(prediction.row // SPLIT_SIZE, str(prediction.row))]
        if len(self._held_splits) > 1:
            raise InputError(f"{prediction.where} does not say which of POPE's splits it answers: set dataset.splits=")
        return list(self._held_splits)

    def _file_of(self, split: str, folder: Path) -> Path:
        """The file with the official name, or else the only one that is named after the split."""
        official = folder / FILE_NAMES[self.source].format(split)
        if official.is_file():
            return official
        files = [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in JSON_SUFFIXES]
        named = [path for path in files if split in path.name.lower()]
        if len(named) > 1:
            raise InputError(f"{folder} has several files of the {split} split: {some(path.name for path in named)}")
        if not named:
            raise InputError(f"{folder} has no {official.name}: add it, or leave {split} out of dataset.splits")
        return named[0]

    def _check_source(self, file: Path) -> None:
        """The sources share their ids, so one's questions must not be reported under another's name."""
        words = re.split(r"[^a-z]+", file.name.lower())
        named = next((source for source in ("aokvqa", "gqa", "repope", "coco") if source in words), self.source)
        if named != self.source and (named, self.source) != ("repope", "coco"):
            raise InputError(f"{file} does not belong to dataset.source={self.source}: set dataset.source={named}")


def _numbered_by_row(prediction: ImportedReply) -> ImportedReply:
    """The hub's `id` counts rows from 0, through all the splits."""
    if not plain_id(prediction.id).isdecimal():
        return prediction
    row = int(plain_id(prediction.id))
    return replace(prediction, id=str(row % SPLIT_SIZE + 1), row=row)


def _split_in(name: str, where: object) -> str:
    for split in SPLITS:
        if split in name.lower():
            return split
    raise InputError(f"{where}: {name!r} names none of POPE's splits ({', '.join(SPLITS)})")
