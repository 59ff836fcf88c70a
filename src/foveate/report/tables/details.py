"""What stands behind the main table: differences, intervals, other metrics, splits, samples and time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from foveate.benchmarks.base import some
from foveate.report.metrics import Measure, metric
from foveate.report.statistics import Difference
from foveate.report.statistics.differences import LEVEL
from foveate.report.summaries import Findings, Summary, by_benchmark, short_names, telling_fields
from foveate.report.tables.main import in_row_order, missing_figure, positions
from foveate.report.tables.table import (
    BLANK,
    TONES,
    Column,
    Position,
    Table,
    TableEntry,
    TableRow,
    figure_entry,
    interval_text,
    listed,
    pivot,
)

DIFFERENCE_COLUMNS = ("Difference", "95% interval", "p", "Holm p", "Verdict")
COST_NOTES = {
    "solo_seconds": "{} is what the cell would have taken alone.",
    "gpu_seconds": "{} divides each pass among the cells that used it, so it depends on the rest of the sweep.",
    "latency_seconds": "{} is for one sample, measured alone at batch size 1.",
}


def estimate_entry(summary: Summary, measure: Measure) -> TableEntry:
    figure = summary.figure(measure)
    if figure is None:
        return figure_entry(missing_figure(summary), "", summary.incomplete)
    return figure_entry(
        metric(measure.metric).show(figure.value), interval_text(measure.metric, figure), summary.incomplete
    )


def intervals_table(findings: Findings) -> Table:
    entries = {position: estimate_entry(summary, measure) for summary, measure, position in positions(findings)}
    table = in_row_order(pivot("intervals", "95% intervals", ["Method"], entries), findings)
    table.fine_print = [f"From resampling images{', and from the spread between seeds' if findings.means else ''}."]
    return table


def differences_table(findings: Findings) -> Table:
    """The comparisons behind the main table's marks."""
    compared = [(summary, summary.reference, measure, found) for summary, measure, found in findings.main_differences()]
    rows = [_difference_row(summary, other, measure, found) for summary, other, measure, found in compared if other]
    references = [other.place.contender.title for _, other, _, _ in compared if other]
    title = f"Differences from {listed(references)}" if references else ""
    table = in_row_order(_differences("differences", title, ["Method", "Benchmark", "Metric"], rows), findings)
    table.fine_print = [
        f"A verdict needs a Holm p, the p-value corrected for this table's comparisons, under {LEVEL}.",
        "The intervals are not corrected, so one may exclude zero without a verdict.",
        *_shortages(found for _, _, _, found in compared),
    ]
    return table


def other_differences_tables(findings: Findings) -> tuple[Table, Table]:
    """Those between two methods in the main table's metrics, and all the rest."""
    between, rest = [], []
    for summary in findings.placed:
        for other, differences in summary.differences.items():
            for measure, difference in differences.items():
                if measure not in findings.columns.get(summary.place.benchmark, ()):
                    rest.append((summary, other, measure, difference))
                elif other is not summary.reference:
                    between.append((summary, other, measure, difference))
    return _against("between", "Differences between methods", between), _against("details", "Other differences", rest)


def _against(kind: str, title: str, compared: list[tuple[Summary, Summary, Measure, Difference]]) -> Table:
    rows = []
    for summary, other, measure, difference in compared:
        row = _difference_row(summary, other, measure, difference)
        rows.append(row._replace(keys=(row.keys[0], other.place.contender.title, *row.keys[1:])))
    table = _differences(kind, title, ["Method", "Against", "Benchmark", "Metric"], rows)
    table.fine_print = ["These p-values are corrected for all paired comparisons in comparisons.csv."]
    table.fine_print += _shortages(difference for _, _, _, difference in compared)
    return table


def _shortages(differences: Iterable[Difference]) -> list[str]:
    """The reasons that these differences have for being too few to tell."""
    reasons = dict.fromkeys(difference.shortage for difference in differences if difference.shortage)
    return [f"Too few to tell: {'; or '.join(reasons)}."] if reasons else []


def _differences(kind: str, title: str, keys: list[str], rows: list[TableRow]) -> Table:
    return Table(kind, title, keys, [Column(name) for name in DIFFERENCE_COLUMNS], in_blocks(rows))


def in_blocks(rows: list[TableRow]) -> list[TableRow]:
    blocks = list(dict.fromkeys(row.block for row in rows))
    return sorted(rows, key=lambda row: blocks.index(row.block))


def _difference_row(summary: Summary, other: Summary, measure: Measure, difference: Difference) -> TableRow:
    change = difference.estimate
    verdict = TableEntry(difference.verdict, tone=TONES.get(difference.verdict, ""))
    if summary.incomplete or other.incomplete:
        verdict = TableEntry(difference.verdict, (f"incomplete: {change.n} pairs",), "warn")
    entries = [
        TableEntry(metric(measure.metric).show_change(change.value)),
        TableEntry(interval_text(measure.metric, change, signed=True) or BLANK.text),
        TableEntry(p_text(difference.p_value)),
        TableEntry(p_text(difference.p_holm)),
        verdict,
    ]
    return TableRow(figure_keys(summary, measure), entries, summary.place.block)


def figure_keys(summary: Summary, measure: Measure) -> tuple[str, str, str]:
    """The method, benchmark and metric that name a row with one figure."""
    benchmark = f"{summary.place.benchmark} {measure.split}".strip()
    return summary.place.contender.title, benchmark, metric(measure.metric).title


def p_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def metric_tables(cells: list[Summary]) -> Iterator[Table]:
    for benchmark, summaries in by_benchmark(cells).items():
        names = dict.fromkeys(name for summary in summaries for name in summary.estimates)
        columns = {Column(metric(name).title): Measure(name) for name in names}
        yield _of_cells(f"{benchmark}: all metrics", summaries, columns)


def split_tables(cells: list[Summary]) -> Iterator[Table]:
    for benchmark, summaries in by_benchmark(cell for cell in cells if len(cell.splits) > 1).items():
        headline = summaries[0].headline or ""
        columns = {Column(split): Measure(headline, split) for summary in summaries for split in summary.splits}
        yield _of_cells(f"{benchmark}: {metric(headline).title} by split", summaries, columns)


def _of_cells(title: str, summaries: list[Summary], columns: dict[Column, Measure]) -> Table:
    """A row for each cell, so also for each seed."""
    fields = telling_fields(summaries)
    entries = {}
    for summary in summaries:
        keys = tuple(summary.label.texts[name] for name in fields)
        for column, measure in columns.items():
            entries[Position("", keys, column)] = estimate_entry(summary, measure)
    return pivot("details", title, [name.capitalize() for name in fields], entries)


def time_title(summaries: Iterable[Summary]) -> str:
    """Names a device only if the stored answers are known to have been made on it."""
    devices = {summary.device for summary in summaries if summary.costs}
    if devices == {"cuda"}:
        return "GPU time"
    return "Wall time on CPU" if devices == {"cpu"} else "Time"


def _cost_titles(cells: Sequence[Summary]) -> dict[str, str]:
    """The costs that the samples table shows. Shared time stands in where a store did not record the time alone."""
    time = time_title(cells)
    titles = {}
    if any("solo_seconds" in cell.costs for cell in cells):
        titles["solo_seconds"] = time
    if any("gpu_seconds" in cell.costs and "solo_seconds" not in cell.costs for cell in cells):
        titles["gpu_seconds"] = f"{time}, shared"
    if any("latency_seconds" in cell.costs for cell in cells):
        titles["latency_seconds"] = "Latency"
    return titles


def _troubles(cells: list[Summary]) -> list[str]:
    """Each once, with the cells that have it. Those of incomplete cells come first."""
    names = short_names(cells)
    having = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: not cell.incomplete):
        for trouble in cell.progress.troubles():
            having[trouble].append(names[cell])
    return [f"{some(its_names, 4)}: {trouble}" for trouble, its_names in having.items()]


def samples_table(cells: list[Summary]) -> Table:
    fields, costs = telling_fields(cells), _cost_titles(cells)
    mixed_hardware = len({tuple(cell.hardware) for cell in cells if cell.costs}) > 1
    rows = []
    for cell in cells:
        progress = cell.progress
        answered = TableEntry(f"{progress.answered} of {progress.expected}", tone="warn")
        entries = [answered if cell.incomplete else TableEntry(str(progress.answered))]
        entries += [TableEntry(str(count), tone="warn" if count else "") for count in progress.tally.values()]
        entries += [TableEntry(f"{cell.costs[cost].value:.2f}") if cost in cell.costs else BLANK for cost in costs]
        if mixed_hardware:
            entries.append(TableEntry(", ".join(cell.hardware) or "not recorded"))
        rows.append(TableRow(tuple(cell.label.texts[name] for name in fields), entries))

    titles = ["Samples", "Unparsed", "Failed", "Inactive", *(f"{title} (s)" for title in costs.values())]
    if mixed_hardware:
        titles.append("Hardware")
    table = Table(
        "samples", "Samples and time", [name.capitalize() for name in fields], list(map(Column, titles)), rows
    )
    table.notes = _troubles(cells)
    table.fine_print = [COST_NOTES[cost].format(title) for cost, title in costs.items()]
    hardware = [name for cell in cells for name in cell.hardware]
    if hardware and not mixed_hardware:
        table.fine_print.append(f"Measured on {listed(hardware)}.")
    return table
