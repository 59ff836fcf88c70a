"""A benchmark's images in two parts: one to search on, and one held out."""

from collections.abc import Mapping, Sequence

from numpy.typing import NDArray

from foveate.benchmarks.base import Benchmark, Judgement, Sample, Scorer, draw, select
from foveate.benchmarks.judging import JudgedBenchmark
from foveate.benchmarks.linking import linked
from foveate.benchmarks.scoring.questions import UNSCORED
from foveate.cells import Config
from foveate.config.building import build
from foveate.config.settings import CellSpec, Component
from foveate.errors import InputError


def part_of(spec: CellSpec, share: float, held_out: bool, targets: bool) -> CellSpec:
    """The cell on one part. `limit` and `subset` choose the samples before they are split.

    With `targets`, the parts hold the samples that have a target, and nothing is answered on the search's part.
    """
    dataset = {
        "name": f"{spec.dataset.name} ({'held out' if held_out else 'search'})",
        "_target_": f"{__name__}.Part",
        "whole": spec.config["dataset"],
        "held_out": held_out,
        "share": share,
        "limit": spec.limit,
        "subset": spec.subset,
        "seed": spec.seed,
        "targets": targets,
    }
    return spec.changed(dataset=dataset, limit=None, subset=None, crop_only=targets and not held_out)


class Part(Benchmark):
    def __init__(
        self,
        whole: Config,
        held_out: bool,
        share: float,
        limit: int | None,
        subset: int | None,
        seed: int,
        targets: bool = False,
    ) -> None:
        self._whole: Benchmark = build(Component.parse(whole))
        if isinstance(self._whole, JudgedBenchmark):
            raise InputError(f"dataset {whole['name']} needs a judge, so methods cannot be tuned on it")
        self._held_out, self._share = held_out, share
        self._limit, self._subset, self._seed = limit, subset, seed
        self._targets = targets

    def samples(self) -> list[Sample]:
        chosen = select(self._whole.samples(), self._limit, self._subset, self._seed)
        if self._targets:
            needed, samples = "targets", [sample for sample in chosen if sample.target]
        else:
            needed, samples = "answers", [sample for sample in chosen if sample.answers]
        firsts = linked([(sample.bundle or sample.scene, *sample.images) for sample in samples])
        names = {first: f"held out/{samples[first].id}" for first in firsts}  # drawn apart from `subset`
        if len(names) < 2:
            raise InputError(f"tuning needs at least 2 images with {needed}, not {len(names)}")
        count = min(max(1, round(self._share * len(names))), len(names) - 1)
        held_out = draw(names.values(), count, self._seed)
        pairs = zip(samples, firsts, strict=True)
        return [sample for sample, first in pairs if (names[first] in held_out) == self._held_out]

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        if self._targets and not self._held_out:
            return [UNSCORED] * len(samples)
        return self._whole.judge(samples, predictions, scorer)

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        return self._whole.metrics(totals)

    def missing(self) -> list[str]:
        return self._whole.missing()

    def prepare(self) -> None:
        self._whole.prepare()

    def check(self) -> None:
        self._whole.check()

    def fetch_images(self, samples: Sequence[Sample]) -> None:
        self._whole.fetch_images(samples)
