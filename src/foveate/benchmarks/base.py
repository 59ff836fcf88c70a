"""What every benchmark provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from numpy.typing import NDArray

from foveate.images import ImageSource

Task = Literal["open", "yes_no", "choice", "caption"]
Scorer = Literal["standard", "official", "vicrop"]


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    image: ImageSource
    question: str  # without options or answer instruction; empty for a caption that takes the protocol's prompt
    task: Task = "open"
    answers: tuple[str, ...] = ()  # references; the letter for a choice; the true objects for a caption
    options: tuple[str, ...] = ()  # of a choice, in the order A, B, ...
    split: str = ""  # a part that is also reported on its own


@dataclass(frozen=True, slots=True)
class Mention:
    word: str
    category: str
    start: int  # characters of the caption as generated
    end: int
    hallucinated: bool


@dataclass(frozen=True, slots=True)
class Judgement:
    """One prediction's score, as counts that add up over samples, so that metrics can be recomputed on any resample."""

    counts: Mapping[str, float]  # empty for a sample that is left unscored
    score: float | None = None  # 0 to 1: the sample's accuracy, or 1 for a caption without hallucination
    reading: str | None = None  # the answer as the scorer read it
    unparsed: bool = False
    mentions: tuple[Mention, ...] = ()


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

    def missing(self) -> list[str]:
        """What `prepare` would have to download, in words. Uses no network."""
        return []

    def prepare(self) -> None:  # noqa: B027
        """Download whatever is missing and check it. Afterwards nothing needs the network."""

    def check(self) -> None:  # noqa: B027
        """Raise InputError, naming the fix, if predictions could not be scored. Called before anything is generated."""


def select(samples: list[Sample], limit: int | None, subset: int | None = None, seed: int = 0) -> list[Sample]:
    """A seeded `subset` of the samples, the same on any machine, then its first `limit`. Order is kept."""
    if subset is not None:
        drawn = sorted(samples, key=lambda sample: hashlib.sha256(f"{seed}/{sample.id}".encode()).digest())
        chosen = {sample.id for sample in drawn[:subset]}
        samples = [sample for sample in samples if sample.id in chosen]
    return samples[:limit]
