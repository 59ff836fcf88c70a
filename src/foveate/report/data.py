"""The files that programs read: table.csv, comparisons.csv, paper.csv and samples.jsonl."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from foveate.benchmarks.base import Sample
from foveate.config import Label
from foveate.report.inputs import ScoredCell
from foveate.report.markup import one_line
from foveate.report.published import compare
from foveate.report.results import Result, over_seeds, tally
from foveate.report.tables import Table

TABLE_COLUMNS = (*Label._fields, "split", "metric", "value", "low", "high", "n")
COMPARISON_COLUMNS = (
    *Label._fields,
    *("split", "metric", "kind", "against", "value", "reference", "difference", "low", "high"),
    *("relative_gain", "n", "verdict", "reason"),
)
Row = Sequence[Any]


def _split(name: str, mark: str) -> str:
    """An incomplete cell's figures cover neither "all" nor a whole split, so no filter on those finds them."""
    return f"{name} ({mark})" if mark else name


def table_rows(results: list[Result]) -> Iterator[Row]:
    for result in results:
        parts = [("'all'" if name == "all" else name, estimates) for name, estimates in result.splits.items()]
        for split, estimates in [("all", result.estimates | result.costs), *parts]:
            for name, estimate in estimates.items():
                yield *result.label, _split(split, result.mark), name, *estimate
        cell = result.cell
        missing = {"missing": cell.expected - len(cell.rows)} if result.mark else {}
        for name, count in (tally(cell) | missing).items():
            yield *result.label, "all", name, count, None, None, cell.expected


def comparison_rows(results: list[Result], experiment: str) -> Iterator[Row]:
    means = [mean for mean in over_seeds(results) if len(mean.cells) > 1]
    for result in results + means:
        whole = "mean over seeds" if result in means else "all"
        for other, differences in result.differences.items():
            where = *result.label, _split(whole, result.mark or (other.mark and f"reference {other.mark}"))
            for name, found in differences.items():
                change, low, high, n = found.estimate
                values = found.reference + change, found.reference, change, low, high, found.relative_gain, n
                yield *where, name, "paired", other.label.method, *values, found.verdict, ""
        for name, ours in (result.estimates | result.costs).items():
            for figure, _, verdict, reasons in compare(result, name, experiment):
                gaps = [None if end is None else end - figure.value for end in ours[:3]]
                named = *result.label, _split(whole, result.mark), name, "published", f"{figure.source}, {figure.model}"
                yield *named, ours.value, figure.value, *gaps, None, ours.n, verdict, "; ".join(reasons)


def layout_rows(tables: list[Table]) -> Iterator[Row]:
    for table in tables:
        yield table.keys + table.columns
        yield from ([*keys, *map(one_line, entries)] for keys, entries in table.rows)


def to_csv(rows: Iterable[Row]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
        if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.]*", value):
            return f"'{value}"
        return round(value, 10) if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()


def to_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:  # a lone surrogate, which only an escape can carry
        return json.dumps(value, default=str).encode()


def sample_lines(cell: ScoredCell) -> Iterator[dict[str, Any]]:
    label = cell.label._asdict()

    def asked(sample: Sample) -> dict[str, Any]:
        line = {**label, "id": sample.id, "split": sample.split, "image": sample.image.name}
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
            "seconds": record.seconds,
        }
        if sample.task == "caption":
            line["hallucinated"] = [mention.word for mention in judgement.mentions if mention.hallucinated]
        yield line
    for sample, reason in cell.failures:
        yield asked(sample) | {"prediction": None, "token_ids": [], "score": None, "box": None, "error": reason}
