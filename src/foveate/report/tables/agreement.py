"""Our figures beside the published ones."""

from foveate.report.metrics import metric
from foveate.report.paper import Paper
from foveate.report.published import Agreement, agreements
from foveate.report.summaries import Findings, Summary
from foveate.report.tables.details import figure_keys, in_blocks
from foveate.report.tables.table import BLANK, TONES, Column, Table, TableEntry, TableRow, interval_text, listed

COLUMNS = ("Ours", "95% interval", "Published", "Verdict")
CONFLICT = "†"


def published_table(findings: Findings, paper: Paper | None) -> Table:
    rows, shown, conflicts = [], [], []
    for summary in findings.placed:
        for measure in summary.measures():
            found = agreements(summary, measure, paper)
            if found:
                rows.append(_row(summary, found[0], CONFLICT if found[1:] else ""))
                shown.append(found[0])
            if found[1:]:
                conflicts.append(_conflict(summary, found))
    keys = ["Method", "Benchmark", "Metric"]
    table = Table("published", "Against the published figures", keys, list(map(Column, COLUMNS)), in_blocks(rows))
    if not shown:
        return table
    sources = listed(agreement.published.table.title for agreement in shown)
    table.notes.append(f"Published figures are the authors' ({sources}), not measured here.")
    if any(not agreement.reasons for agreement in shown):
        table.notes.append("Consistent: the published figure lies in our 95% interval.")
    reasons = dict.fromkeys(reason for agreement in shown for reason in agreement.reasons)
    if reasons:
        table.notes.append(f"Not comparable: {'; '.join(reasons)}.")
    table.notes += conflicts
    return table


def _as_printed(agreement: Agreement, value: float) -> str:
    """With as many digits as the paper gives."""
    published = agreement.published
    digits = max(metric(published.measure.metric).digits, len(str(published.value).partition(".")[2]))
    return f"{value:.{digits}f}"


def _row(summary: Summary, agreement: Agreement, mark: str) -> TableRow:
    measure = agreement.published.measure
    ours = _as_printed(agreement, agreement.ours.value)
    entries = [
        TableEntry(ours, (summary.incomplete,), "warn") if summary.incomplete else TableEntry(ours),
        TableEntry(interval_text(measure.metric, agreement.ours) or BLANK.text),
        TableEntry(_as_printed(agreement, agreement.published.value), mark=mark),
        TableEntry(agreement.verdict, tone=TONES.get(agreement.verdict, "")),
    ]
    return TableRow(figure_keys(summary, measure), entries, summary.place.block)


def _conflict(summary: Summary, found: list[Agreement]) -> str:
    given = " but ".join(
        f"{_as_printed(each, each.published.value)} in {each.published.table.title} ({each.verdict})" for each in found
    )
    published = found[0].published
    is_one_paper = all(each.published.table.protocol == published.table.protocol for each in found)
    finding = "The paper disagrees with itself" if is_one_paper else "Papers with different protocols differ"
    return f"{CONFLICT} {finding} on {summary.place.benchmark} with {published.model}: {given}."
