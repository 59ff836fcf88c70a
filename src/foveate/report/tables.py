"""Results as tables of plain text, which each format then escapes in its own way."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from foveate.report import layouts
from foveate.report.inputs import Sweep
from foveate.report.layouts import Grid, Slot
from foveate.report.metrics import metric
from foveate.report.published import Comparison, compare
from foveate.report.results import Result, names, tally, telling_fields, troubles
from foveate.report.statistics import FEWEST_CHANGED, Estimate

TONES = {"better": "good", "consistent": "good", "worse": "bad", "differs": "bad"}


class Entry(NamedTuple):
    text: str
    details: tuple[str, ...] = ()  # in smaller print below
    tone: str = ""  # good, bad or warn

    @property
    def lines(self) -> tuple[str, ...]:
        return self.text, *self.details


BLANK = Entry("-")


@dataclass
class Table:
    kind: str  # paper, results, differences, published, details or tally
    title: str
    keys: list[str]
    columns: list[str]
    rows: list[tuple[tuple[str, ...], list[Entry]]]  # what names the row, and its entries
    notes: list[str] = field(default_factory=list)

    def widths(self) -> list[int]:
        """Of each column, in characters. Headings can wrap between words, entries cannot."""
        return [
            max(map(len, [*column.split(), *(line for _, entries in self.rows for line in entries[at].lines)]))
            for at, column in enumerate(self.columns)
        ]

    def within(self, room: int) -> list["Table"]:
        """The table in as many pieces, side by side, as it takes to give its columns `room` characters each time."""
        pieces: list[list[int]] = [[]]
        used = 0
        for at, width in enumerate(self.widths()):
            if pieces[-1] and used + width + 2 > room:
                pieces.append([])
                used = 0
            pieces[-1].append(at)
            used += width + 2
        return [
            replace(
                self,
                columns=[self.columns[at] for at in piece],
                rows=[(keys, [entries[at] for at in piece]) for keys, entries in self.rows],
            )
            for piece in pieces
        ]


def interval(name: str, estimate: Estimate, sign: str = "") -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"[{metric(name).show(estimate.low, sign)}, {metric(name).show(estimate.high, sign)}]"


def _entry(text: str, *details: str, mark: str = "", tone: str = "") -> Entry:
    return Entry(
        text, tuple(filter(None, (*details, *mark.replace(": ", ":\n").split("\n")))), "warn" if mark else tone
    )


def _fill(kind: str, title: str, grid: Grid, entry: Callable[[Slot], Entry | None], notes: list[str]) -> Table:
    """A grid with an entry for each slot. Rows and columns without any are dropped."""
    found = {keys: {at: made for at, slot in row.items() if (made := entry(slot))} for keys, row in grid.rows.items()}
    columns = [column for column in grid.columns if any(column in row for row in found.values())]
    rows = [(keys, [row.get(column, BLANK) for column in columns]) for keys, row in found.items() if row]
    return Table(kind, title, grid.keys, columns, rows, notes)


def figures_table(kind: str, grid: Grid) -> Table:
    def entry(slot: Slot) -> Entry:
        result, name = slot.result, slot.metric
        estimate = result.figure(name, slot.split)
        if estimate is None:
            return _entry("failed" if result.cell.error else "-" if result.estimates else "unscored", mark=result.mark)
        text = metric(name).show(estimate.value, "+" if name == "relative_gain" else "")
        gain = result.gains.get(name)
        whole = result.baseline and not result.baseline.mark
        if grid.relative_gains and whole and gain and (relative := gain.relative_gain) is not None:
            text += f" ({'↑' if relative > 0 else '↓' if relative < 0 else ''}{abs(relative):.2f})"
        return _entry(text, interval(name, estimate), mark=result.mark)

    notes = [f"In brackets: 95% intervals over {grid.unit}s."]
    if grid.relative_gains:
        notes.append("In parentheses: the gain over the baseline, in percent of it.")
    if "latency_seconds" in (slot.metric for row in grid.rows.values() for slot in row.values()):
        notes.append(LATENCY)
    return _fill(kind, grid.title, grid, entry, notes)


def _difference(slot: Slot, reference: Result | None) -> Entry | None:
    found = slot.result.differences[reference].get(slot.metric) if reference else None
    if not (found and reference):
        return None
    mark = f"incomplete: {found.estimate.n} pairs" if slot.result.mark or reference.mark else ""
    text, span = metric(slot.metric).show(found.estimate.value, "+"), interval(slot.metric, found.estimate, "+")
    return _entry(text, span, found.verdict, mark=mark, tone=TONES.get(found.verdict, ""))


def differences_tables(grid: Grid) -> list[Table]:
    """Against the baseline and, for scored files, against each other file."""
    notes = [f"Paired by {grid.unit}, with 95% intervals. Within noise: the interval holds zero."]
    notes.append(f"Too few to tell: fewer than {FEWEST_CHANGED} images differ.")
    name = names(grid.results)
    baselines = {result.baseline for result in grid.results if result.baseline}
    baseline = next(iter(baselines)).label.method if baselines else ""
    title = f"{grid.title}: minus"
    made = [_fill("differences", f"{title} {baseline}", grid, lambda at: _difference(at, at.result.baseline), notes)]
    for other in dict.fromkeys(each for result in grid.results for each in result.differences if each not in baselines):

        def entry(slot: Slot, other: Result = other) -> Entry | None:
            return _difference(slot, other) if other in slot.result.differences else None

        made.append(_fill("differences", f"{title} {name[other]}", grid, entry, notes))
    return made


def published_table(grid: Grid, experiment: str) -> Table:
    seen: list[Comparison] = []
    conflicts: list[str] = []
    name = names(grid.results)

    def entry(slot: Slot) -> Entry | None:
        comparisons = compare(slot.result, slot.metric, experiment)
        if not comparisons:
            return None
        first, usual = comparisons[0], metric(slot.metric)
        digits = max(usual.digits, len(str(first.figure.value).partition(".")[2]))  # as the paper prints it
        show = usual._replace(digits=digits, finer=False).show
        seen.append(first)
        if len(comparisons) > 1:
            given = " but ".join(f"{show(c.figure.value)} in {c.figure.source} ({c.verdict})" for c in comparisons)
            conflicts.append(f"† The paper disagrees with itself on {name[slot.result]}: {given}.")
        return _entry(
            f"ours {show(first.ours)}",
            f"published {show(first.figure.value)}{'†' * (len(comparisons) > 1)}",
            f"diff. {show(round(first.ours, digits) - first.figure.value, '+')}",
            first.verdict,
            mark=slot.result.mark,
            tone=TONES.get(first.verdict, ""),
        )

    table = _fill("published", f"{grid.title}: against the published figures", grid, entry, [])
    sources = ", ".join(dict.fromkeys(each.figure.source for each in seen))
    table.notes.append(f"Published figures are the authors' ({sources}), not measured here.")
    if any(not each.reasons for each in seen):
        table.notes.append("Consistent: the published figure lies in our 95% interval.")
    if reasons := dict.fromkeys(reason for each in seen for reason in each.reasons):
        table.notes.append(f"Not comparable: {'; '.join(reasons)}.")
    table.notes += conflicts
    return table


LATENCY = "Latency: seconds a sample, measured apart at batch 1 with nothing shared."


def time_title(results: list[Result]) -> str:
    return "CPU time (s)" if all(result.config.get("device") == "cpu" for result in results) else "GPU time (s)"


def tally_table(results: list[Result]) -> Table:
    fields, name = telling_fields(results), names(results)
    titles = {"gpu_seconds": time_title(results), "latency_seconds": metric("latency_seconds").title}
    costs = [cost for cost in titles if any(cost in result.costs for result in results)]
    rows = []
    for result in results:
        done = len(result.cell.rows)
        samples = (
            Entry(f"{done} of {result.cell.expected}", ("incomplete",), "warn") if result.mark else Entry(f"{done}")
        )
        entries = [samples, *(Entry(str(count), tone="warn" * (count > 0)) for count in tally(result.cell).values())]
        entries += [Entry(f"{result.costs[cost].value:.2f}") if cost in result.costs else BLANK for cost in costs]
        rows.append((tuple(getattr(result.label, each) for each in fields), entries))
    notes = [f"{name[result]}: {line}" for result in results for line in troubles(result.cell)]
    if "gpu_seconds" in costs:
        notes.append(f"{titles['gpu_seconds'][:8]}: the cell's total, with shared passes divided among their users.")
    if "latency_seconds" in costs:
        notes.append(LATENCY)
    columns = ["Samples", "Unparsed", "Failed", "Inactive", *(titles[cost] for cost in costs)]
    return Table("tally", "Predictions", [each.capitalize() for each in fields], columns, rows, notes)


def make_tables(sweep: Sweep, results: list[Result]) -> list[Table]:
    paper = layouts.paper_grids(sweep.name, results) if results else []
    plain = [layouts.plain_grid(group) for group in layouts.by_dataset(results).values()]
    made = []
    for grid in paper or plain:
        made += [figures_table("paper" if paper else "results", grid), *differences_tables(grid)]
        made.append(published_table(grid, sweep.name))
    if sweep.name != "carve_table4":
        made += [figures_table("results", grid) for grid in layouts.seed_grids(results)]
    made += [figures_table("details", grid) for grid in [*(plain if paper else []), *layouts.split_grids(results)]]
    return [table for table in [*made, tally_table(results)] if table.rows]
