"""What every benchmark provides."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foveate.errors import LONE_SURROGATE, NOT_TEXT, InputError
from foveate.images import ImageSource
from foveate.records import Box

Task = Literal["open", "yes_no", "choice", "caption"]
Scorer = Literal["standard", "official", "vicrop"]


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    image: ImageSource | None  # the first, if there are several
    question: str  # without options or answer instruction; empty for a caption that takes the protocol's prompt
    task: Task = "open"
    answers: tuple[str, ...] = ()  # right answers; the letter for a choice; the true objects for a caption
    options: tuple[str, ...] = ()  # of a choice, in the order A, B, ...
    split: str = ""  # a part that is also reported on its own
    target: tuple[Box, ...] = ()  # where the things that the question is about lie in the image
    bundle: str = ""  # shared by samples that are scored together, and so are drawn together
    more_images: tuple[ImageSource, ...] = ()  # `<image N>` in the text says where the Nth image stands
    prompt: str = ""  # the whole text that the model gets, if the benchmark and not the protocol words it

    @property
    def images(self) -> tuple[ImageSource, ...]:
        return () if self.image is None else (self.image, *self.more_images)

    @property
    def scene(self) -> tuple[ImageSource, ...] | str:
        """Equal for samples on the same images. A sample without any stands alone."""
        return self.images or self.id


@dataclass(frozen=True, slots=True)
class Mention:
    word: str
    category: str
    start: int  # characters of the caption as generated
    end: int
    hallucinated: bool


class Verdict(NamedTuple):
    """A judge's reply to one request."""

    text: str
    model: str  # as the server reported it, since an alias can move
    fingerprint: str = ""  # of the server's configuration, if it gives one


@dataclass(frozen=True, slots=True)
class Judgement:
    """One prediction's score, as counts that add up over samples, so that metrics can be recomputed on any resample."""

    counts: Mapping[str, float]  # empty for a sample that is left unscored
    score: float | None = None  # 0 to 1: the sample's accuracy, or 1 for a caption without hallucination
    reading: str | None = None  # the answer as the scorer read it
    unparsed: bool = False
    mentions: tuple[Mention, ...] = ()
    misread: bool = False  # a published scorer, kept exact, took the reply for something that it does not say
    # The rest is for a benchmark that a language model judges.
    reason: str = ""  # what the judge said, to be shown beside the answer
    verdicts: tuple[Verdict, ...] = ()
    failure: str | None = None  # why the judge gave no verdict, which leaves the cell incomplete


@dataclass(frozen=True, slots=True)
class ImportedReply:
    """A reply in another tool's file, with whatever the file says about its question."""

    reply: str | None
    where: str  # the file and line
    id: str = ""
    split: str = ""
    question: str = ""
    image: str = ""
    options: tuple[str, ...] = ()  # in the order A, B, ...
    row: int | None = None  # its row in the benchmark's own table, from 0, if the tool says
    maybe_dropped: bool = False  # the benchmark is known to have dropped some questions of this kind


class Benchmark(ABC):
    """Built from a `conf/dataset` file. Building one reads nothing."""

    @abstractmethod
    def samples(self) -> list[Sample]:
        """All samples, in a fixed order that keeps an image's questions together. Reads no image."""

    @abstractmethod
    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]: ...

    @abstractmethod
    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """The metrics, headline first, from summed counts. Works elementwise, on one value a resample."""

    def splits_of(self, sample: Sample) -> tuple[str, ...]:
        """The splits that a sample is reported in. They may overlap."""
        return (sample.split,) if sample.split else ()

    def missing(self) -> list[str]:
        """What `prepare` would have to download, in words. Uses no network."""
        return []

    def prepare(self) -> None:  # noqa: B027
        """Download whatever is missing and check it. Afterwards nothing needs the network."""

    def check(self) -> None:  # noqa: B027
        """Raise InputError, naming the fix, if predictions could not be scored. Called before anything is generated."""

    def fetch_images(self, samples: Sequence[Sample]) -> None:  # noqa: B027
        """Download these samples' images if need be, or raise InputError. A run calls this; scoring does not."""

    # The rest serves `foveate score`, which matches another tool's predictions to the samples.

    def without_images(self) -> "Benchmark":
        """The same samples from a source that has no images, if that saves a large download."""
        return self

    def image_name(self, sample: Sample) -> str:
        """The name under which other tools know the sample's image. Empty if there is none."""
        return sample.image.name if sample.image else ""

    def align(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        """Translate other tools' ids into this benchmark's, and drop answers to parts that were not asked for."""
        return predictions

    def as_answered(self, answered: Collection[str]) -> tuple["Benchmark", str]:
        """The benchmark without unanswered samples that its own scorer does without, and a note that names them."""
        return self, ""

    def advice(self, predictions: Path) -> str:
        """What to try if this file's questions are not the benchmark's."""
        return ""


def checked_samples(benchmark: Benchmark, name: str) -> list[Sample]:
    """A benchmark's samples, or InputError if a user's own class has made ones that could not be run or compared."""
    samples = list(benchmark.samples())
    if not samples:
        raise InputError(f"dataset {name} has no samples")
    tasks = get_args(Task)
    for sample in samples:
        strangers = [image for image in sample.images if not hasattr(image, "read")]
        if strangers:
            problem = f"its image must be an ImageFile(path), not {type(strangers[0]).__name__}"
        elif sample.more_images and sample.image is None:
            problem = "it has `more_images` but no first `image`"
        elif sample.task not in tasks:
            problem = f"its task {sample.task!r} is not one of {', '.join(tasks)}"
        elif isinstance(sample.answers, str) or isinstance(sample.options, str):
            problem = "its answers and options must each be a tuple of texts, not one text"
        elif LONE_SURROGATE.search("".join([sample.question, sample.prompt, *map(str, sample.options)])):
            problem = f"its text {NOT_TEXT}"
        else:
            continue
        raise InputError(f"dataset {name}, sample {sample.id}: {problem}")
    refuse_repeats((sample.id for sample in samples), f"dataset {name}")  # the report pairs samples by their ids
    return samples


def select(
    samples: list[Sample], limit: int | None, subset: int | None = None, seed: int = 0, whole_bundles: bool = True
) -> list[Sample]:
    """A seeded `subset` of the samples, the same on any machine, then its first `limit`. Order is kept.

    With `whole_bundles`, either may give a few samples more than it says.
    """
    if subset is not None:
        shuffled = sorted(samples, key=lambda sample: _lot(sample.bundle or sample.id, seed))
        samples = _with_their_bundles(shuffled[:subset], samples, whole_bundles)
    return samples[:] if limit is None else _with_their_bundles(samples[:limit], samples, whole_bundles)


def _with_their_bundles(chosen: list[Sample], samples: list[Sample], whole: bool) -> list[Sample]:
    ids = {sample.id for sample in chosen}
    bundles = {sample.bundle for sample in chosen if sample.bundle and whole}
    return [sample for sample in samples if sample.id in ids or sample.bundle in bundles]


def draw(ids: Iterable[str], count: int, seed: int) -> set[str]:
    """A seeded sample that depends on neither the order of `ids` nor any library's random numbers."""
    return set(sorted(ids, key=lambda key: _lot(key, seed))[:count])


def _lot(key: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}/{key}".encode()).digest()


def arrange(samples: Sequence[Sample], source: object) -> list[Sample]:
    """The samples with each image's questions together, images in order of first appearance."""
    if not samples:
        raise InputError(f"{source} holds no samples")
    refuse_repeats((sample.id for sample in samples), source)
    rank: dict[object, int] = {}
    return sorted(samples, key=lambda sample: rank.setdefault(sample.scene, len(rank)))


def refuse_repeats(ids: Iterable[str], source: object) -> None:
    repeated = [key for key, times in Counter(ids).items() if times > 1]
    if repeated:
        raise InputError(f"{source} has duplicate ids: {some(repeated)}")


def some(names: Iterable[object], most: int = 8) -> str:
    """The first few names, for a one-line message."""
    texts = [str(name)[:60] for name in names]
    listed = ", ".join(texts[:most])
    return listed if len(texts) <= most else f"{listed} and {len(texts) - most:,} more"


def one_of(key: str, value: object, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise InputError(f"dataset.{key}={value} is not one of {', '.join(allowed)}")


def ratio(part: ArrayLike, whole: ArrayLike) -> NDArray:
    """Elementwise, and NaN where `whole` is 0."""
    return np.divide(part, np.where(np.equal(whole, 0), np.nan, whole))
