"""An experiment's figures, laid out as its `paper` settings say."""

from foveate.cells import flatten
from foveate.report.metrics import Measure, metric
from foveate.report.paper import Paper
from foveate.report.places import Contender
from foveate.report.summaries import Findings, Summary, by_benchmark
from foveate.report.tables.details import estimate_entry
from foveate.report.tables.table import BLANK, Column, Position, Table, TableEntry, pivot


def paper_tables(findings: Findings, paper: Paper) -> list[Table]:
    if "dataset" in (paper.columns, *paper.rows.values()):
        return [_table(paper.title, findings.placed, paper)]
    groups = by_benchmark(findings.placed)
    return [_table(f"{benchmark}: {paper.title}", summaries, paper) for benchmark, summaries in groups.items()]


def _table(title: str, summaries: list[Summary], paper: Paper) -> Table:
    figures = [(summary, name) for name in paper.metrics for summary in summaries]
    positions = [_position(summary, name, paper) for summary, name in figures]
    keys = list(paper.rows)
    if len(set(positions)) < len(positions):  # the sweep varies more than this layout shows
        keys.append("Cell")
        positions = [
            position._replace(keys=(*position.keys, " ".join(filter(None, map(str, summary.label[1:4])))))
            for position, (summary, _) in zip(positions, figures, strict=True)
        ]
    entries = {position: _entry(*figure, paper) for position, figure in zip(positions, figures, strict=True)}
    table = pivot("paper", title, keys, entries)
    first_keys = list(dict.fromkeys(row.keys[0] for row in table.rows))
    table.rows.sort(key=lambda row: first_keys.index(row.keys[0]))
    table.notes.append("In brackets: 95% intervals.")
    if paper.relative_gains:
        table.notes.append("In parentheses: the gain over the reference, in percent of it.")
    return table


def _position(summary: Summary, name: str, paper: Paper) -> Position:
    keys = tuple(_coordinate(summary, name, key, paper) or _method(summary, paper) for key in paper.rows.values())
    column = _coordinate(summary, name, paper.columns, paper)
    return Position("", keys, Column(paper.column_prefix + column if column else BLANK.text))


def _coordinate(summary: Summary, name: str, key: str, paper: Paper) -> str:
    """Empty for a setting that this cell's method does not have."""
    match key:
        case "model":
            return summary.label.model
        case "dataset":
            return summary.place.benchmark
        case "method":
            return _method(summary, paper)
        case "variant":
            return str(summary.label.variant) or BLANK.text
        case "metric":
            return metric(name).title
    value = flatten(summary.config).get(key, "")
    if isinstance(value, list) and value and value[0] == value[-1]:  # a range of one layer
        return str(value[0])
    return str(value)


def _method(summary: Summary, paper: Paper) -> str:
    return paper.names.get(summary.label.method) or Contender(summary.label.method).title


def _entry(summary: Summary, name: str, paper: Paper) -> TableEntry:
    if name == "relative_gain":
        gain = _relative_gain(summary, summary.headline or "")
        return BLANK if gain is None else TableEntry(metric(name).show_change(gain))
    entry = estimate_entry(summary, Measure(name))
    gain = _relative_gain(summary, name) if paper.relative_gains else None
    if gain is None:
        return entry
    arrow = "↑" if gain > 0 else "↓"
    return entry._replace(text=f"{entry.text} ({arrow if gain else ''}{abs(gain):.2f})")


def _relative_gain(summary: Summary, name: str) -> float | None:
    gain = summary.gains.get(Measure(name))
    if gain is None or summary.reference is None or summary.reference.incomplete:
        return None
    return gain.relative_gain
