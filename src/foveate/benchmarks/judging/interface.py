"""What a benchmark that a language model judges provides."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from foveate.benchmarks.base import Benchmark, Judgement, Sample, Scorer
from foveate.benchmarks.judging.prompts import PinnedPrompt
from foveate.errors import InputError

Slots = tuple[str, ...]  # the texts that fill one prompt


class JudgedBenchmark(Benchmark):
    """Says what to ask the judge, and what its verdicts mean. The run does the asking."""

    prompt: ClassVar[str | PinnedPrompt]  # with `{}` for each slot
    requests_per_reply: ClassVar[float] = 1  # as a rule, for the dry run's estimate

    @abstractmethod
    def requests(self, sample: Sample, reply: str) -> Sequence[Slots]:
        """For each request about the model's reply, the texts that fill the prompt's slots."""

    @abstractmethod
    def read_verdicts(self, sample: Sample, reply: str, verdicts: Sequence[str], scorer: Scorer) -> Judgement:
        """The reply's counts, from the judge's answer to each of its `requests`."""

    def asks_again(self, verdict: str, scorer: Scorer) -> bool:
        """Whether the benchmark's rule is to repeat a request that got this verdict."""
        return False

    def read_ahead(self, replies: Sequence[str]) -> None:
        """Called with all of a cell's replies before `requests`, for work that is faster in batches."""

    def missing_for_judging(self) -> list[str]:
        """What `prepare_judging` would have to download, in words."""
        return []

    def prepare_judging(self) -> None:
        """Download and check what only judging needs, so that a run without a judge can do without it."""

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        raise InputError(f"{type(self).__name__} needs a judge, which only `foveate run`, `score` and `report` ask")
