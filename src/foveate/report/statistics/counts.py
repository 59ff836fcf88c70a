"""Scored samples as arrays, which are all that the statistics need and a small part of their memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from foveate.benchmarks.base import ratio
from foveate.benchmarks.linking import linked
from foveate.benchmarks.scoring.captions import WORD
from foveate.report.inputs import Scored, ScoredCell
from foveate.report.metrics import metric
from foveate.thoughts import split_thought

Metrics = Callable[[Mapping[str, NDArray]], dict[str, NDArray]]  # as `Benchmark.metrics`
LENGTH_COUNTS = ("words of captions", "captions with words counted")
LEAST_TRIAL_PERCENT = 10  # a ratio of small counts lies well below this, and a hundred times it well above


@dataclass
class Counts:
    """The counts of one cell's samples, in id order, so that nothing depends on the order in which they finished."""

    metrics: Metrics
    ids: list[str]
    images: list[object]  # what each sample is drawn with: its image, or its bundle if it has one
    names: list[str]
    values: NDArray  # [samples, names]; NaN where a sample lacks a count
    seeded: bool = True  # whether another seed could have given other answers
    fractions: tuple[str, ...] = ()  # rates that the benchmark gives from 0 to 1, and `metrics` in percent
    pictures: Sequence[object] = ()  # if there are bundles: each sample's image, which may link two of them

    @classmethod
    def of(cls, cell: ScoredCell) -> "Counts":
        metrics = cell.benchmark.metrics if cell.rows else lambda totals: {}
        counts = replace(cls.of_rows(cell.rows, metrics), seeded=cell.seeded)
        is_the_users = not metrics.__module__.startswith("foveate.")
        if is_the_users and counts.ids:
            counts = counts._in_percent()
        return counts if "length" in counts.names else counts._with_length(cell.rows)

    @classmethod
    def of_rows(cls, rows: Iterable[Scored], metrics: Metrics) -> "Counts":
        scored = sorted((row for row in rows if row.judgement.counts), key=lambda row: row.sample.id)
        counts = [row.judgement.counts for row in scored]
        names = sorted(set().union(*counts))
        values = np.empty((len(scored), len(names)))
        for column, name in enumerate(names):
            values[:, column] = [each.get(name, np.nan) for each in counts]
        images = [row.sample.bundle or row.image for row in scored]
        pictures = [row.image for row in scored] if any(row.sample.bundle for row in scored) else []
        return cls(metrics, [row.sample.id for row in scored], images, names, values, pictures=pictures)

    def _with_length(self, rows: Iterable[Scored]) -> "Counts":
        """Captions get the metric `length` even if their benchmark does not count words."""
        said = {row.sample.id: row.record.prediction for row in rows if row.sample.task == "caption"}
        captions = {key: split_thought(text)[1] for key, text in said.items()}
        if captions.keys().isdisjoint(self.ids):
            return self
        words = [(len(WORD.findall(captions[key])), 1) if key in captions else (np.nan, np.nan) for key in self.ids]

        def with_length(totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
            own = self.metrics({name: total for name, total in totals.items() if name not in LENGTH_COUNTS})
            if "length" in own or not totals.keys() >= set(LENGTH_COUNTS):
                return own
            return own | {"length": ratio(*(totals[name] for name in LENGTH_COUNTS))}

        names = [*self.names, *LENGTH_COUNTS]
        return replace(self, metrics=with_length, names=names, values=np.hstack([self.values, words]))

    def _in_percent(self) -> "Counts":
        """A known rate is a fraction if it is above 1 on no image, and its formula has no factor of 100.

        The formula is tried on counts of 1 and 2, so a cell that scores next to nothing gets the scale of the others.
        """
        (images,) = sum_by_image([self])
        scores = images.evaluate(np.vstack([images.sums, images.sums.sum(axis=0)]))
        trials = images.evaluate(1 + np.eye(len(self.names)))
        fractions = tuple(
            name
            for name in scores
            if metric(name).rate and _largest(scores[name]) <= 1 and _largest(trials[name]) < LEAST_TRIAL_PERCENT
        )

        def in_percent(totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
            return {name: 100 * value if name in fractions else value for name, value in self.metrics(totals).items()}

        return replace(self, metrics=in_percent, fractions=fractions) if fractions else self

    def only(self, ids: set[str]) -> "Counts":
        """The counts of these samples, without any that none of them has."""
        kept = [number for number, sample_id in enumerate(self.ids) if sample_id in ids]
        if len(kept) == len(self.ids):
            return self
        values = self.values[kept]
        present = ~np.isnan(values).all(axis=0)
        return replace(
            self,
            ids=[self.ids[number] for number in kept],
            images=[self.images[number] for number in kept],
            pictures=[self.pictures[number] for number in kept] if self.pictures else (),
            names=[name for name, has in zip(self.names, present, strict=True) if has],
            values=values[:, present],
        )


@dataclass
class ImageSums:
    """Counts summed for each image."""

    metrics: Metrics
    names: list[str]
    sums: NDArray  # [images, names]

    def evaluate(self, totals: NDArray) -> dict[str, NDArray]:
        """Each metric for every row of `totals`, which is [rows, names]."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.metrics(dict(zip(self.names, totals.T, strict=True)))

    def with_names(self, names: list[str]) -> "ImageSums":
        """The same sums under a longer list of names, with zeros for the new ones."""
        sums = np.zeros((len(self.sums), len(names)))
        sums[:, [names.index(name) for name in self.names]] = self.sums
        return ImageSums(self.metrics, names, sums)


def _largest(values: NDArray) -> float:
    return round(float(np.nan_to_num(np.abs(values), posinf=0).max()), 9)


def sum_by_image(cells: Sequence[Counts]) -> list[ImageSums]:
    """The sums of several cells over one list of all their images, so that they can be resampled alike."""
    numbers: dict[object, int] = {}
    numbered = [np.array([numbers.setdefault(image, len(numbers)) for image in own]) for own in _drawn_with(cells)]
    summed = []
    for cell, images in zip(cells, numbered, strict=True):
        values = np.nan_to_num(cell.values)
        columns = [np.bincount(images, values[:, column], len(numbers)) for column in range(len(cell.names))]
        summed.append(ImageSums(cell.metrics, cell.names, np.stack(columns, axis=1)))
    return summed


def _drawn_with(cells: Sequence[Counts]) -> list[list]:
    """For each sample of each cell. Bundles that share an image are not independent, so they are drawn as one."""
    if not any(cell.pictures for cell in cells):
        return [cell.images for cell in cells]
    keys = [pair for cell in cells for pair in zip(cell.images, cell.pictures or cell.images, strict=True)]
    firsts = iter(linked(keys))
    return [list(islice(firsts, len(cell.images))) for cell in cells]


def count_samples(cells: Iterable[Counts]) -> int:
    return len(set().union(*(cell.ids for cell in cells)))
