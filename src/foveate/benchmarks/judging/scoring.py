"""Predictions to judgements, through a judge."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from foveate.benchmarks.base import Judgement, Sample, Scorer, Verdict
from foveate.benchmarks.formats.entries import read_text
from foveate.benchmarks.judging.endpoint import NoVerdict
from foveate.benchmarks.judging.interface import JudgedBenchmark
from foveate.benchmarks.judging.judge import Judge, Request
from foveate.benchmarks.judging.prompts import PinnedPrompt, Template
from foveate.benchmarks.scoring.replies import reply_span
from foveate.errors import InputError

THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z", re.DOTALL)

Outcomes = dict[Request, Verdict | NoVerdict]


def load_template(benchmark: JudgedBenchmark, file: Path | None) -> Template:
    """The user's prompt, or else the benchmark's, which may have to be downloaded."""
    own = getattr(benchmark, "prompt", None)
    if file is not None:
        template = Template.of(read_text(file), f"judge.prompt={file}")
    elif isinstance(own, PinnedPrompt):
        template = own.load()
    elif isinstance(own, str):
        template = Template.of(own, f"{type(benchmark).__name__}.prompt")
    else:
        raise InputError(f"{type(benchmark).__name__} needs a `prompt`: a text with {{}} for each slot")
    if isinstance(own, PinnedPrompt):
        template.check(own.slots)
    elif isinstance(own, str):
        template.check(own.count("{}"))
    return template


def requests_for(
    benchmark: JudgedBenchmark,
    template: Template,
    samples: Sequence[Sample],
    predictions: Sequence[str],
    scorer: Scorer,
) -> list[list[Request]]:
    """Each sample's requests."""
    replies = [_reply(sample, text, scorer) for sample, text in zip(samples, predictions, strict=True)]
    benchmark.read_ahead(replies)
    requests = []
    for sample, reply in zip(samples, replies, strict=True):
        asked = benchmark.requests(sample, reply)
        if any(isinstance(slots, str) for slots in asked):
            raise InputError(f"{type(benchmark).__name__}.requests must give a list of tuples, one for each request")
        requests.append([Request(template.fill(slots)) for slots in asked])
    return requests


def judge_all(
    benchmark: JudgedBenchmark,
    judge: Judge,
    samples: Sequence[Sample],
    predictions: Sequence[str],
    scorer: Scorer,
    title: str,
) -> list[Judgement]:
    """A sample that lacks any of its verdicts gets a `failure` and no counts."""
    template = load_template(benchmark, judge.settings.prompt)
    requests = requests_for(benchmark, template, samples, predictions, scorer)
    outcomes = _ask(benchmark, judge, [request for own in requests for request in own], scorer, title)
    judgements = [
        _judgement(benchmark, sample, prediction, [outcomes[each] for each in own], scorer)
        for sample, prediction, own in zip(samples, predictions, requests, strict=True)
    ]
    return _failed_if_none_is_readable(judgements)


def _ask(benchmark: JudgedBenchmark, judge: Judge, requests: list[Request], scorer: Scorer, title: str) -> Outcomes:
    """Each request's last outcome. The judge fails a prompt that one command repeats too often."""
    outcomes: Outcomes = {}
    while requests:
        answered = judge.ask(requests, title)
        outcomes |= {request._replace(attempt=0): outcome for request, outcome in answered.items()}
        requests = [
            request._replace(attempt=request.attempt + 1)
            for request, outcome in answered.items()
            if isinstance(outcome, Verdict) and benchmark.asks_again(_text(outcome, scorer), scorer)
        ]
    return outcomes


def _judgement(
    benchmark: JudgedBenchmark, sample: Sample, prediction: str, outcomes: list[Verdict | NoVerdict], scorer: Scorer
) -> Judgement:
    verdicts = []
    for outcome in outcomes:
        if isinstance(outcome, NoVerdict):
            return Judgement({}, failure=str(outcome))
        verdicts.append(outcome)
    texts = [_text(verdict, scorer) for verdict in verdicts]
    judgement = benchmark.read_verdicts(sample, _reply(sample, prediction, scorer), texts, scorer)
    start = _span(sample, prediction, scorer).start
    mentions = tuple(replace(each, start=each.start + start, end=each.end + start) for each in judgement.mentions)
    return replace(judgement, mentions=mentions, verdicts=tuple(verdicts), reason=judgement.reason or "\n".join(texts))


def _failed_if_none_is_readable(judgements: list[Judgement]) -> list[Judgement]:
    """A script's rule for an unreadable verdict must not turn a judge that talks nonsense into a score."""
    judged = [judgement for judgement in judgements if judgement.verdicts]
    if not all(judgement.unparsed and judgement.reading is None for judgement in judged):
        return judgements
    failure = "none of the judge's replies could be read as a verdict: see `reason` in samples.jsonl"
    return [replace(each, counts={}, score=None, failure=failure) if each.verdicts else each for each in judgements]


def _reply(sample: Sample, prediction: str, scorer: Scorer) -> str:
    """Half of a surrogate pair, which a JSON file can hold, could not be sent."""
    return prediction[_span(sample, prediction, scorer)].encode(errors="replace").decode()


def _span(sample: Sample, prediction: str, scorer: Scorer) -> slice:
    """The standard scorer judges the model's reply alone, and the others all that was saved."""
    span = reply_span(prediction, sample.question)
    if not prediction[span].strip():  # a model that only repeats the question is judged for that
        span = reply_span(prediction)
    only_drops_space = prediction[span].strip() == prediction.strip()  # then all scorers can share one verdict
    return span if scorer == "standard" and not only_drops_space else slice(0, None)


def _text(verdict: Verdict, scorer: Scorer) -> str:
    """A judge's thinking can hold a second verdict. The official scripts read it all the same."""
    return THINKING.sub("", verdict.text).strip() if scorer == "standard" else verdict.text
