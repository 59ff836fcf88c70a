"""Scores for benchmarks of questions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase as LETTERS

from numpy.typing import NDArray

from foveate.benchmarks.base import Benchmark, Judgement, Sample, Scorer, ratio
from foveate.benchmarks.scoring import published_rules, vqa, yes_no
from foveate.benchmarks.scoring.choices import read_choice
from foveate.benchmarks.scoring.replies import open_answer, reply_alone
from foveate.benchmarks.scoring.targets import target_metrics
from foveate.thoughts import is_unfinished

UNSCORED = Judgement({})


class Questions(Benchmark):
    """A benchmark with official rules of its own overrides `official_reading` or `judge_open`."""

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        return [self.judge_one(sample, text, scorer) for sample, text in zip(samples, predictions, strict=True)]

    def judge_one(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        if not sample.answers:
            return UNSCORED
        if is_unfinished(prediction):  # a published scorer would find an answer in the thought
            scorer = "standard"
        if sample.task == "open":
            return self._judge_open(sample, prediction, scorer)
        return self._judge_closed(sample, prediction, scorer)

    def official_reading(self, sample: Sample, prediction: str) -> str | None:
        """Yes, no or an option's letter, by the rule of the benchmark's authors."""
        if sample.task == "yes_no":
            return published_rules.pope_yes_no(prediction)
        return standard_reading(sample, prediction)

    def judge_open(self, sample: Sample, answer: str, scorer: Scorer) -> Judgement:
        if scorer == "standard" and not answer:
            return scored(0.0, None)
        official = scorer != "vicrop"
        return scored(vqa.accuracy(answer, sample.answers, official), vqa.normalize(answer, official))

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        if "targets" in totals and "questions" not in totals:  # the samples have targets, but no answers
            return target_metrics(totals)
        rates = {"accuracy": ratio(totals.get("correct", 0), totals.get("questions", 0))}
        if "said_yes" in totals:
            rates |= retrieval(totals["rightly_yes"], totals["said_yes"], totals["truly_yes"])
            rates["yes_rate"] = ratio(totals["said_yes"], totals["questions"])
        return {name: 100 * rate for name, rate in rates.items()} | target_metrics(totals)

    def _judge_open(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        answer = open_answer(reply_alone(prediction, sample.question))
        judgement = self.judge_open(sample, answer, scorer)
        if scorer == "standard" or answer == prediction:
            return judgement
        as_saved = self.judge_open(sample, prediction, scorer)
        return replace(as_saved, misread=as_saved.score != judgement.score)

    def _judge_closed(self, sample: Sample, prediction: str, scorer: Scorer) -> Judgement:
        meant = standard_reading(sample, prediction)
        if scorer == "standard":
            return judge_reading(sample, meant)
        if scorer == "official":
            reading = self.official_reading(sample, prediction)
        elif sample.task == "yes_no":
            reading = published_rules.vicrop_yes_no(prediction)
        else:
            reading = published_rules.vicrop_choice(prediction, sample.options)
        judgement = judge_reading(sample, reading)
        return judgement if meant in (None, reading) else replace(judgement, misread=True)


def standard_reading(sample: Sample, prediction: str) -> str | None:
    reply = reply_alone(prediction, sample.question)
    if sample.task == "choice":
        return read_choice(reply, sample.options)
    return yes_no.WORDS.get(reply.lower().rstrip(".")) or yes_no.read_yes_no(reply, sample.question)


def retrieval(hits: NDArray, claimed: NDArray, true: NDArray) -> dict[str, NDArray]:
    return {"precision": ratio(hits, claimed), "recall": ratio(hits, true), "f1": ratio(2 * hits, claimed + true)}


def scored(score: float, reading: str | None, **counts: float) -> Judgement:
    return Judgement({"questions": 1, "correct": score, **counts}, score, reading, unparsed=reading is None)


def judge_reading(sample: Sample, reading: str | None) -> Judgement:
    if sample.task == "choice":
        # By text, since a question may list the right option twice.
        options: dict[str | None, str] = dict(zip(LETTERS, sample.options, strict=False))
        right_options = [options[letter] for letter in sample.answers]
        return scored(float(options.get(reading) in right_options), reading)
    truth = sample.answers[0]
    return scored(
        float(reading == truth),
        reading,
        said_yes=int(reading == "yes"),
        truly_yes=int(truth == "yes"),
        rightly_yes=int(reading == truth == "yes"),
    )
