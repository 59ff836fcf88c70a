"""Scores for benchmarks of questions."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase as LETTERS

from numpy.typing import NDArray

from foveate.benchmarks.base import Benchmark, Judgement, Sample, Scorer, ratio
from foveate.benchmarks.scoring import replies, vqa
from foveate.benchmarks.scoring.targets import target_metrics

READERS: dict[tuple[str, Scorer], replies.Reader] = {
    ("yes_no", "standard"): replies.plain_yes_no,
    ("yes_no", "official"): replies.pope_yes_no,
    ("yes_no", "vicrop"): replies.vicrop_yes_no,
    ("choice", "standard"): replies.plain_choice,
    ("choice", "official"): replies.plain_choice,
    ("choice", "vicrop"): replies.vicrop_choice,
}
UNSCORED = Judgement({})


class Questions(Benchmark):
    """A benchmark with an official rule of its own overrides `judge_one`."""

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        return [self.judge_one(sample, text, scorer) for sample, text in zip(samples, predictions, strict=True)]

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        if not sample.answers:
            return UNSCORED
        if sample.task != "open":
            return judge_reading(sample, READERS[sample.task, scorer](prediction, sample.options))
        if scorer == "standard" and not prediction.strip():
            return scored(0.0, None)
        official = scorer != "vicrop"
        return scored(vqa.accuracy(prediction, sample.answers, official), vqa.normalize(prediction, official))

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        if "targets" in totals and "questions" not in totals:  # the samples have targets, but no answers
            return target_metrics(totals)
        rates = {"accuracy": ratio(totals.get("correct", 0), totals.get("questions", 0))}
        if "said_yes" in totals:
            rates |= retrieval(totals["rightly_yes"], totals["said_yes"], totals["truly_yes"])
            rates["yes_rate"] = ratio(totals["said_yes"], totals["questions"])
        return {name: 100 * rate for name, rate in rates.items()} | target_metrics(totals)


def retrieval(hits: NDArray, claimed: NDArray, true: NDArray) -> dict[str, NDArray]:
    return {"precision": ratio(hits, claimed), "recall": ratio(hits, true), "f1": ratio(2 * hits, claimed + true)}


def scored(score: float, reading: str | None, **counts: float) -> Judgement:
    return Judgement({"questions": 1, "correct": score, **counts}, score, reading, unparsed=reading is None)


def judge_reading(sample: Sample, reading: str | None) -> Judgement:
    if sample.task == "choice":
        # By text, since a question may list the right option twice.
        options: dict[str | None, str] = dict(zip(LETTERS, sample.options, strict=False))
        return scored(float(options.get(reading) in [options[letter] for letter in sample.answers]), reading)
    said, true = int(reading == "yes"), int(sample.answers[0] == "yes")
    return scored(float(reading == sample.answers[0]), reading, said_yes=said, truly_yes=true, rightly_yes=said * true)
