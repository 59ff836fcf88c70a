"""What a report is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from foveate.benchmarks.base import Benchmark, Judgement, Sample
from foveate.cells import Config, Label
from foveate.records import Record


class Scored(NamedTuple):
    sample: Sample
    record: Record
    judgement: Judgement
    image_digest: str = ""  # of the image's bytes, so that copies under several names count as one image

    @property
    def image(self) -> object:
        """Equal for samples on the same picture."""
        return self.image_digest or self.sample.scene


@dataclass
class ScoredCell:
    label: Label
    config: Config
    identity: str  # the same for the same settings and samples, in every run
    benchmark: Benchmark
    expected: int  # samples asked for; the cell is incomplete if it has fewer rows
    rows: list[Scored]
    failures: list[tuple[Sample, str]] = field(default_factory=list)  # samples that failed, and why
    error: str | None = None  # why the whole cell failed
    timing: Record | None = None  # of a sample, measured apart: batch 1, nothing shared, no store
    # What made the stored answers, as far as it was recorded.
    versions: dict[str, list[str]] = field(default_factory=dict)
    hardware: list[str] = field(default_factory=list)
    device: str | None = None  # "cpu" or "cuda"; None if unknown or mixed
    notes: list[str] = field(default_factory=list)  # on how another tool's file was read
    seeded: bool = True  # False if the seed cannot change an answer

    @property
    def complete(self) -> bool:
        return self.error is None and len(self.rows) == self.expected

    def score(self) -> "ScoredCell":
        return self


class LazyCell(NamedTuple):
    """A cell that is read and scored only when the report comes to it, so that few are in memory at a time."""

    label: Label
    config: Config
    score: Callable[[], ScoredCell]


CellKind = TypeVar("CellKind", bound=ScoredCell | LazyCell, covariant=True)


@dataclass
class Sweep(Generic[CellKind]):
    name: str  # the experiment's, or "run" or "score"
    command: str  # remakes this report
    cells: Sequence[CellKind]
    note: str = ""  # shown with every table
    versions: dict[str, str] = field(default_factory=dict)
    reference: str | None = None  # the method that the others are compared with; None is the baseline
    paper: dict[str, Any] | None = None  # the experiment's `paper` settings: a published table and its layout
    columns: Sequence[str] = ()  # of the main table, if the user chose them
    rows: Sequence[str] = ()  # those that come first

    def in_memory(self) -> "Sweep[ScoredCell]":
        """With all its cells scored at once."""
        whole: Sweep = self
        return replace(whole, cells=[cell.score() for cell in self.cells])
