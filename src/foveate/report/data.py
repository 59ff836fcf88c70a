"""The files that programs read: table.csv, comparisons.csv, paper.csv and samples.jsonl."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from foveate.benchmarks.base import Sample
from foveate.cells import Label
from foveate.report.inputs import ScoredCell
from foveate.report.paper import Paper
from foveate.report.published import agreements
from foveate.report.summaries import Findings, Summary
from foveate.report.tables.table import BLANK, Table

TABLE_COLUMNS = (*Label._fields, "split", "metric", "value", "low", "high", "n")
COMPARISON_COLUMNS = (
    *Label._fields,
    *("split", "metric", "kind", "against", "value", "reference", "difference", "low", "high"),
    *("relative_gain", "n", "verdict", "reason", "p_value", "p_holm", "main_table"),
)


def table_rows(cells: list[Summary]) -> Iterator[Sequence[Any]]:
    for cell in cells:
        parts = [("all", cell.estimates | cell.costs)]
        parts += [("'all'" if split == "all" else split, estimates) for split, estimates in cell.splits.items()]
        for split, estimates in parts:
            for name, estimate in estimates.items():
                yield *cell.label.texts.values(), _marked(split, cell.incomplete), name, *estimate
        progress = cell.progress
        tally = progress.tally
        if cell.incomplete:
            tally["missing"] = progress.expected - progress.answered
        for name, count in tally.items():
            yield *cell.label.texts.values(), "all", name, count, None, None, progress.expected


def comparison_rows(findings: Findings, paper: Paper | None) -> Iterator[Sequence[Any]]:
    in_main_table = {id(difference) for _, _, difference in findings.main_differences()}
    for summary in [*findings.cells, *findings.means]:
        for values in [*_paired(summary, in_main_table), *_published(summary, paper)]:
            values |= summary.label.texts
            yield [values.get(column) for column in COMPARISON_COLUMNS]


def _paired(summary: Summary, in_main_table: set[int]) -> Iterator[dict[str, Any]]:
    for other, differences in summary.differences.items():
        incomplete = summary.incomplete or (other.incomplete and f"reference {other.incomplete}")
        for measure, difference in differences.items():
            change = difference.estimate
            yield {
                "split": _marked(_split_name(summary, measure.split), incomplete),
                "metric": measure.metric,
                "kind": "paired",
                "against": str(other.place.contender),
                "value": difference.reference + change.value,
                "reference": difference.reference,
                "difference": change.value,
                "low": change.low,
                "high": change.high,
                "relative_gain": difference.relative_gain,
                "n": change.n,
                "verdict": difference.verdict,
                "reason": difference.shortage,
                "p_value": f"{difference.p_value:.4g}",
                "p_holm": f"{difference.p_holm:.4g}",
                "main_table": id(difference) in in_main_table,
            }


def _published(summary: Summary, paper: Paper | None) -> Iterator[dict[str, Any]]:
    for measure in summary.measures():
        for published, ours, verdict, reasons in agreements(summary, measure, paper):
            yield {
                "split": _marked(_split_name(summary, measure.split), summary.incomplete),
                "metric": measure.metric,
                "kind": "published",
                "against": f"{published.table.title}, {published.model}",
                "value": ours.value,
                "reference": published.value,
                "difference": ours.value - published.value,
                "low": None if ours.low is None else ours.low - published.value,
                "high": None if ours.high is None else ours.high - published.value,
                "n": ours.n,
                "verdict": verdict,
                "reason": "; ".join(reasons),
            }


def _split_name(summary: Summary, split: str) -> str:
    if summary.averaged:
        return f"{split}, mean over seeds" if split else "mean over seeds"
    return split or "all"


def _marked(split: str, incomplete: str) -> str:
    """An incomplete cell's figures cover neither "all" nor a whole split, so no filter on those finds them."""
    return f"{split} ({incomplete})" if incomplete else split


def layout_rows(tables: list[Table]) -> Iterator[Sequence[Any]]:
    for table in tables:
        rows = [[*row.keys, *(entry.line for entry in row.entries)] for row in table.rows]
        for texts in [[*table.keys, *(column.title for column in table.columns)], *rows]:
            yield ["-" if text == BLANK.text else text for text in texts]


def to_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_value, row) for row in rows)
    return text.getvalue()


def _csv_value(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 10)
    # A spreadsheet runs text that starts like a formula, unless an apostrophe leads it.
    if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.]*", value):
        return f"'{value}"
    return value


def to_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:  # a lone surrogate, which only an escape can carry
        return json.dumps(value, default=str).encode()


def sample_lines(cell: ScoredCell) -> Iterator[dict[str, Any]]:
    label = cell.label.texts

    def asked(sample: Sample) -> dict[str, Any]:
        names = [image.name for image in sample.images]
        line: dict[str, Any] = {**label, "id": sample.id, "split": sample.split, "image": names[0] if names else None}
        if names[1:]:
            line["more_images"] = names[1:]
        if sample.prompt:
            line["prompt"] = sample.prompt
        return line | {"question": sample.question, "options": sample.options, "answers": sample.answers}

    for sample, record, judgement, _ in cell.rows:
        line = asked(sample) | {
            "prediction": record.prediction,
            "token_ids": record.token_ids,
            "score": judgement.score,
            "reading": judgement.reading,
            "unparsed": judgement.unparsed,
            "box": record.box,
            "inactive": record.inactive,
            "extra": record.extra,
            "seconds": record.seconds,
            "solo_seconds": record.solo_seconds,
        }
        if record.thought is not None:
            line["thought"] = record.thought
        if sample.task == "caption":
            line["hallucinated"] = [mention.word for mention in judgement.mentions if mention.hallucinated]
        if judgement.reason:
            judges = dict.fromkeys((verdict.model, verdict.fingerprint) for verdict in judgement.verdicts)
            line["reason"] = judgement.reason
            line["judges"] = [{"model": model, "fingerprint": fingerprint} for model, fingerprint in judges]
        if judgement.failure:
            line["error"] = judgement.failure
        yield line
    for sample, reason in cell.failures:
        yield asked(sample) | {"prediction": None, "token_ids": [], "score": None, "box": None, "error": reason}
