"""Says where a conclusion from CHAIR rests on words that the published rule takes in another sense."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from foveate.report.metrics import Measure, metric
from foveate.report.statistics.differences import correct
from foveate.report.summaries import Findings, Summary
from foveate.report.tables.table import listed

MENDED = {Measure("chair_s"): Measure("chair_s_mended"), Measure("chair_i"): Measure("chair_i_mended")}
MOST_NAMED = 4


def disagreement(findings: Findings) -> str:
    """A note for the main table. Empty if both rules give the same order and the same verdicts."""
    changes = [*_changed_verdicts(findings), *_changed_orders(findings)]
    if not changes:
        return ""
    if len(changes) > MOST_NAMED:
        changes[MOST_NAMED:] = [f"{len(changes) - MOST_NAMED} more results change"]
    return (
        'CHAIR\'s published rule also counts words such as "seated" and "train station". '
        f"If only nouns that name the object count, {listed(changes)}."
    )


def _changed_verdicts(findings: Findings) -> Iterator[str]:
    """The mended figures take the published ones' places in Holm's correction, so that only the rule differs."""
    compared = list(findings.main_differences())
    mended = [replace(summary.gains.get(MENDED.get(measure, measure), gain)) for summary, measure, gain in compared]
    correct(mended)
    for (summary, measure, published), other in zip(compared, mended, strict=True):
        if measure in MENDED and other.verdict != published.verdict:
            name = f"{summary.place.contender.title}'s {metric(measure.metric).title}{_where(summary, findings)}"
            yield f"{name} is {other.verdict} instead of {published.verdict}"


def _changed_orders(findings: Findings) -> Iterator[str]:
    for first, second in combinations(findings.placed, 2):
        if (first.place.benchmark, first.place.block) != (second.place.benchmark, second.place.block):
            continue
        for measure in filter(MENDED.__contains__, findings.columns.get(first.place.benchmark, ())):
            published, mended = _shown(first, second, measure), _shown(first, second, MENDED[measure])
            if published and mended and _order(*published) != _order(*mended):
                names = f"{first.place.contender.title} and {second.place.contender.title}"
                change = "tie" if not _order(*mended) else "swap places" if _order(*published) else "no longer tie"
                shown = metric(measure.metric)
                figures = " against ".join(map(shown.show, mended))
                yield f"{names} {change} on {shown.title}{_where(first, findings)} ({figures})"


def _shown(first: Summary, second: Summary, measure: Measure) -> tuple[float, float] | None:
    """Both figures, rounded as the table prints them."""
    ours, theirs, digits = first.figure(measure), second.figure(measure), metric(measure.metric).digits
    return (round(ours.value, digits), round(theirs.value, digits)) if ours and theirs else None


def _order(first: float, second: float) -> int:
    return int(first > second) - int(first < second)


def _where(summary: Summary, findings: Findings) -> str:
    return f" with {summary.place.block}" if len({each.place.block for each in findings.placed}) > 1 else ""
