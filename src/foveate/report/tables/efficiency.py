"""What each method costs, and how many times its reference's cost that is."""

from collections.abc import Iterable

from foveate.report.metrics import metric
from foveate.report.summaries import Findings, Summary
from foveate.report.tables.main import INCOMPLETE, in_row_order, incomplete_note
from foveate.report.tables.table import Column, Position, Table, TableEntry, listed, pivot

IN_BATCHES, ALONE = "In batches", "At batch size 1"
COLUMNS = {
    "sample_seconds": Column("s/sample", IN_BATCHES),
    "batched_token_seconds": Column("ms/token", IN_BATCHES),
    "latency_seconds": Column("s/sample", ALONE),
    "token_seconds": Column("ms/token", ALONE),
    "first_token_seconds": Column("1st token (ms)", ALONE),
    "peak_bytes": Column("Memory (GB)", ALONE),
    "image_tokens": Column("Image tokens"),
}
MEANINGS = {
    IN_BATCHES: "In batches: the time that the method would take in a run of its own, over its samples or its answers' "
    "tokens. This includes reading the prompts, so longer answers lower ms/token.",
    ALONE: "At batch size 1, nothing is cached, ms/token omits the first token, and memory is the peak with weights.",
    "": "Image tokens are those of the pass that answers.",
}


def efficiency_table(findings: Findings) -> Table:
    measured = [summary for summary in findings.placed if summary.costs.keys() & COLUMNS]
    references = {summary.reference for summary in measured}
    entries = {}
    for name, column in COLUMNS.items():
        for summary in measured:
            if name in summary.costs:
                benchmark, block, contender = summary.place
                position = Position(f"{block} on {benchmark}", (contender.title,), column)
                entries[position] = _entry(summary, name, summary if summary in references else summary.reference)
    table = in_row_order(pivot("efficiency", "Efficiency", ["Method"], entries), findings)
    groups = [group for group, _ in table.groups()]
    table.fine_print = [*(MEANINGS[group] for group in groups), *_hardware(measured)]
    compared_with = [summary.reference.place.contender.title for summary in measured if summary.reference]
    if compared_with:
        table.fine_print.append(f"In parentheses: the ratio to {listed(compared_with)}.")
    table.notes = [note for note in [incomplete_note(measured)] if note]
    if ALONE not in groups:
        table.advice = "Add latency=8 to the run for the first token's time, each later token's, and the peak memory."
    return table


def _entry(summary: Summary, name: str, reference: Summary | None) -> TableEntry:
    value = summary.costs[name].value
    text = metric(name).show(value)
    if summary.incomplete:
        return TableEntry(text, tone="warn", mark=INCOMPLETE)
    if reference is None or reference.incomplete or _measured_on(summary, name) != _measured_on(reference, name):
        return TableEntry(text)
    unit = reference.costs.get(name)
    return TableEntry(text, (f"({value / unit.value:.2f}×)",)) if unit and unit.value else TableEntry(text)


def _measured_on(summary: Summary, name: str) -> set[str | None]:
    """The hardware that a cost depends on."""
    if COLUMNS[name].group == ALONE:
        return {cell.timed_on for cell in summary.cells}
    if COLUMNS[name].group == IN_BATCHES:
        return {each for cell in summary.cells for each in (cell.device, *cell.hardware)}
    return set()


def _hardware(summaries: Iterable[Summary]) -> list[str]:
    cells = [cell for summary in summaries for cell in summary.cells]
    names = [name for cell in cells for name in (*cell.hardware, cell.timed_on) if name]
    if len(set(names)) > 1:
        return [f"Measured on {listed(names)}; figures from different hardware get no ratio."]
    return [f"Measured on {names[0]}."] if names else []
