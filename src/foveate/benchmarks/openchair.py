"""OpenCHAIR (Ben-Kish et al. 2024): a judge says of each object in a caption whether the image's true text has it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from numpy.typing import NDArray

from foveate.benchmarks.base import ImportedReply, Judgement, Mention, Sample, Scorer, ratio
from foveate.benchmarks.formats.entries import Entry, as_path, read_entries
from foveate.benchmarks.judging.interface import JudgedBenchmark, Slots
from foveate.benchmarks.judging.prompts import PinnedPrompt
from foveate.benchmarks.scoring.captions import Named, caption_metrics, word_counts
from foveate.benchmarks.scoring.concrete_nouns import ConcreteNouns
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.benchmarks.sources.hub import HubSplit, LocalTable
from foveate.benchmarks.sources.question_set import GITHUB, Download, Layout, QuestionSet
from foveate.errors import InputError, check, is_whole
from foveate.images import ImageFile

TABLE_NAME = "Concreteness_ratings_Brysbaert_et_al_BRM.txt"
CONCRETENESS = Download(
    f"{GITHUB}/ArtsEngine/concreteness/0e52728a0c419c7755924b6c8b9d467b3c01720b/{TABLE_NAME}",
    TABLE_NAME,
    "0b4082dbd38585b0ee1fd258145b7a50592f8d0d98e5fc6b6844ceef3cd8ecc8",
)
REVISIONS = {4863: None, 2000: "91cbfe8635868a1b3a5e6e8bee6972c610707224"}  # on the hub, by their number of rows
IGNORED = {"painting", "drawing", "photo", "picture", "portrait", "photograph"}
# A verdict opens a line or follows "answer", and is a clause of its own: "No cat is named" gives none.
STATED_VERDICT = re.compile(
    r"""(?:^|\banswer(?: is)?)[ \t*_"'`:-]*(?:i am |i'm )?(yes|no|unsure|not sure)"""
    r"""(?=[*_"'`]* *(?:[.,;:!(–—]|- |\r?$)| (?:it|there|the)\b)""",
    re.MULTILINE,
)


@dataclass(kw_only=True)
class OpenChair(JudgedBenchmark, QuestionSet):
    name = "openchair"
    prompt = PinnedPrompt(
        f"{GITHUB}/assafbk/mocha_code/a8198b5a3422d42a6dea86dbda886a1ca73871f9/OpenCHAIR/utils.py",
        "86b9a4a769b67e6f68b8ba0e2f98fbf8c4b34c3e61a4a4ae5dee529b9f7964a0",
        variable="_prompt",
        slots=2,
    )
    requests_per_reply = 5.6  # distinct objects in each of 400 captions by LLaVA-1.5-7B

    rows: int = 4863
    concreteness: str | Path | None = None

    def __post_init__(self) -> None:
        check(is_whole(self.rows) and self.rows in REVISIONS, "dataset.rows", self.rows, "4863 or 2000")

    @property
    def layout(self) -> Layout:
        return Layout("openchair", self.rows, "test.jsonl", "data/test-*")

    @property
    def hub_split(self) -> HubSplit:
        return replace(super().hub_split, revision=REVISIONS[self.rows])

    @cached_property
    def image_folder(self) -> ImageFolder:
        return ImageFolder(self._parquet.unpacked.folder) if self._parquet else super().image_folder

    def read(self, path: Path) -> Iterable[Entry]:
        if self._parquet:
            return _numbered(list(self._parquet.entries()))
        return _numbered(read_entries(path / self.layout.file if path.is_dir() else path, ("text",)))

    def from_hub(self, entries: list[Entry]) -> Iterable[Entry]:
        return _numbered(entries)

    def image_path(self, entry: Entry) -> str:
        return entry.optional("image") or f"{entry.text('id')}.png"

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        return Sample(entry.text("id"), image, "", "caption", (entry.text("text"),))

    def align(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        """The authors' files have no ids: their captions stand in the order of the rows."""
        if any(prediction.id or prediction.image for prediction in predictions):
            return predictions
        if len(predictions) != len(self.entries):
            counts = f"{len(predictions):,} captions for {len(self.entries):,} rows"
            raise InputError(f"{predictions[0].where}: without ids, each row needs a caption, but there are {counts}")
        return [replace(each, id=entry.text("id")) for each, entry in zip(predictions, self.entries, strict=True)]

    def missing_for_judging(self) -> list[str]:
        return [] if self._ratings_file else [CONCRETENESS.url]

    def prepare_judging(self) -> None:
        self._nouns.find("")

    def read_ahead(self, replies: Sequence[str]) -> None:
        self._nouns.find_all(replies)

    def requests(self, sample: Sample, reply: str) -> list[Slots]:
        return [(sample.answers[0], name) for name in _names(self._objects(reply))]

    def read_verdicts(self, sample: Sample, reply: str, verdicts: Sequence[str], scorer: Scorer) -> Judgement:
        objects = self._objects(reply)
        said = dict(zip(_names(objects), verdicts, strict=True))
        meant = {name: standard_verdict(text) for name, text in said.items()}
        read = meant if scorer == "standard" else {name: official_verdict(text) for name, text in said.items()}
        times = Counter(read[each.category] for each in objects)
        decided = times["yes"] + times["no"]
        counts = {
            "objects": len(objects),
            "present_objects": times["yes"],
            "absent_objects": times["no"],
            "unsure_objects": times["unsure"],
            "unreadable_objects": times[None],
        }
        return Judgement(
            word_counts(reply) | counts,
            score=float(not times["no"]) if decided or not objects else None,
            reading=f"{times['no']} of {decided} objects absent" if any(read.values()) else None,
            unparsed=times[None] > 0,
            mentions=tuple(
                Mention(*each, hallucinated=read[each.category] == "no")
                for each in objects
                if read[each.category] in ("yes", "no")
            ),
            misread=any(meant[name] not in (None, read[name]) for name in said),
            reason="\n".join(f"{name}: {text.strip()}" for name, text in said.items()),
        )

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        absent, objects = totals["absent_objects"], totals["objects"]
        return {
            "openchair": 100 * ratio(absent, absent + totals["present_objects"]),
            "unsure": 100 * ratio(totals["unsure_objects"], objects),
            "unreadable": 100 * ratio(totals["unreadable_objects"], objects),
            **caption_metrics(totals),
            "objects": ratio(objects, totals["captions"]),
        }

    @property
    def _parquet(self) -> LocalTable | None:
        """A local copy that has its images in it."""
        if self.local and (self.local.suffix.lower() == ".parquet" or any(self.local.glob("data/*.parquet"))):
            return LocalTable(self.local, split="test")
        return None

    def _objects(self, reply: str) -> list[Named]:
        return [each for each in self._nouns.find(reply) if each.category not in IGNORED]

    @cached_property
    def _nouns(self) -> ConcreteNouns:
        return ConcreteNouns(self._ratings_file or self.download([CONCRETENESS]) / TABLE_NAME)

    @property
    def _ratings_file(self) -> Path | None:
        if self.concreteness is not None:
            return as_path(self.concreteness)
        folders = [self.local, self.local.parent, self._cache] if self.local else [self._cache]
        return next((folder / TABLE_NAME for folder in folders if (folder / TABLE_NAME).is_file()), None)


def official_verdict(text: str) -> str | None:
    words = re.split("[ \n]", re.sub("[,.;]", "", text.lower()))
    if "yes" in words:
        return "yes"
    if "no" in words or "not" in words:
        return "no"
    return "unsure" if "unsure" in words else None


def standard_verdict(text: str) -> str | None:
    """None unless all the verdicts that the judge states agree."""
    stated = {word.replace("not sure", "unsure") for word in STATED_VERDICT.findall(text.lower())}
    return stated.pop() if len(stated) == 1 else None


def _names(objects: Sequence[Named]) -> list[str]:
    return list(dict.fromkeys(each.category for each in objects))


def _numbered(entries: list[Entry]) -> list[Entry]:
    """A row that has no id is known by its number, from 0."""
    for number, entry in enumerate(entries):
        entry["id"] = entry.optional("id") or entry.optional("image_id") or str(number)
    return entries
