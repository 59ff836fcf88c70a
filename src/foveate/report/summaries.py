"""Each cell's figures and its differences from the reference. Every table and plot is drawn from these."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import stdev
from typing import NamedTuple

from foveate.cells import Config, Label
from foveate.errors import InputError
from foveate.report.costs import costs_of
from foveate.report.inputs import ScoredCell, Sweep
from foveate.report.layout import ChosenColumn, ordered_rows
from foveate.report.metrics import MAIN_SPLITS, Measure, main_measures
from foveate.report.places import Contender, Place, find_places, find_references
from foveate.report.progress import Progress
from foveate.report.statistics import Counts, Difference, Estimate, estimate
from foveate.report.statistics.differences import compare, correct

LATENCY = Measure("latency_seconds")


@dataclass(eq=False)
class Summary:
    """The figures of one cell, or their means over cells that differ only in the seed."""

    label: Label
    config: Config
    place: Place
    identity: str
    progress: Progress  # for a mean, that of its first cell
    versions: dict[str, list[str]]
    hardware: list[str]
    device: str | None
    counts: dict[str, Counts]  # of the whole benchmark, under "", and of the splits that the main table shows
    estimates: dict[str, Estimate]  # headline first
    splits: dict[str, dict[str, Estimate]]
    costs: dict[str, Estimate]
    timed_on: str | None = None  # the hardware of its latency
    chosen: Sequence[Measure] = ()  # by the user, for the main table
    differences: dict["Summary", dict[Measure, Difference]] = field(default_factory=dict)  # its reference first
    averaged: list["Summary"] = field(default_factory=list)  # for a mean, its cells

    @property
    def cells(self) -> list["Summary"]:
        return self.averaged or [self]

    @property
    def headline(self) -> str | None:
        return next(iter(self.estimates), None)

    @property
    def reference(self) -> "Summary | None":
        return next(iter(self.differences), None)

    @property
    def gains(self) -> dict[Measure, Difference]:
        """The differences from its reference."""
        return self.differences[self.reference] if self.reference else {}

    @property
    def incomplete(self) -> str:
        """What must stand beside every figure of an incomplete cell. Empty for a complete one."""
        progresses = [cell.progress for cell in self.cells]
        if all(progress.complete for progress in progresses):
            return ""
        answered = sum(progress.answered for progress in progresses)
        return f"incomplete: {answered} of {sum(progress.expected for progress in progresses)}"

    def measures(self) -> list[Measure]:
        """All that it has a figure for."""
        whole = [Measure(name) for name in self.estimates | self.costs]
        return whole + [Measure(name, split) for split, estimates in self.splits.items() for name in estimates]

    def figure(self, measure: Measure) -> Estimate | None:
        if measure.split:
            return self.splits.get(measure.split, {}).get(measure.metric)
        return self.estimates.get(measure.metric) or self.costs.get(measure.metric)

    def spread(self, measure: Measure) -> float | None:
        """For a mean over seeds, the standard deviation between them."""
        values = [figure.value for cell in self.averaged if (figure := cell.figure(measure))]
        return stdev(values) if len(values) > 1 else None


class OpenCell(NamedTuple):
    """A cell and those that it is compared with, while their samples are in memory."""

    number: int  # in the sweep
    summary: Summary
    cell: ScoredCell
    references: dict[Summary, ScoredCell]


@dataclass
class Findings:
    cells: list[Summary]  # in the sweep's order
    placed: list[Summary]  # one for each place in the main table: a cell, or a mean over seeds
    columns: dict[str, list[Measure]]  # of the main table, by benchmark
    rows: list[Contender]  # of the main table, in order

    @property
    def means(self) -> list[Summary]:
        return [summary for summary in self.placed if summary.averaged]

    def main_differences(self) -> Iterator[tuple[Summary, Measure, Difference]]:
        """The comparisons that the main table makes."""
        for summary in self.placed:
            for measure in self.columns.get(summary.place.benchmark, ()):
                if measure in summary.gains:
                    yield summary, measure, summary.gains[measure]


def summarise(sweep: Sweep) -> Findings:
    return conclude({cell.number: cell.summary for cell in read_cells(sweep)}, sweep)


def read_cells(sweep: Sweep) -> Iterator[OpenCell]:
    """Score the cells one by one. Only a reference stays in memory, until the last cell that needs it."""
    places = find_places(sweep.cells)
    references = find_references(sweep.cells, places, sweep.reference)
    columns = list(map(ChosenColumn.parse, sweep.columns))
    groups = defaultdict(list)
    for number, place in enumerate(places):
        groups[place.benchmark, place.block].append(number)
    for numbers in groups.values():
        needed = {reference for number in numbers for reference in references[number]}
        kept: dict[int, tuple[Summary, ScoredCell]] = {}
        for number in sorted(numbers, key=lambda number: len(references[number])):  # each after its references
            cell = sweep.cells[number].score()
            chosen = [column.measure for column in columns if column.applies_to(cell, places[number])]
            summary = _summarise_cell(cell, places[number], chosen)
            others = dict(kept[reference] for reference in references[number])
            others = {other: its for other, its in others.items() if summary.progress.has_judge_of(other.progress)}
            summary.differences = {other: _differences([(summary, other)]) for other in others}
            if number in needed:
                kept[number] = summary, cell
            yield OpenCell(number, summary, cell, others)


def conclude(numbered: dict[int, Summary], sweep: Sweep) -> Findings:
    """Take the means over seeds, choose the main table's columns, and correct all p-values."""
    cells = [numbered[number] for number in sorted(numbered)]
    placed = _over_seeds(cells)
    columns = _chosen_columns(placed, sweep.columns) if sweep.columns else _usual_columns(placed)
    findings = Findings(cells, placed, columns, ordered_rows([each.place.contender for each in placed], sweep.rows))

    # A comparison outside the main table is one of very many, and is corrected for them all.
    compared = [*cells, *findings.means]
    correct([each for summary in compared for found in summary.differences.values() for each in found.values()])
    correct([difference for _, _, difference in findings.main_differences()])
    return findings


def _usual_columns(placed: list[Summary]) -> dict[str, list[Measure]]:
    columns = {}
    for benchmark, group in by_benchmark(placed).items():
        metrics = dict.fromkeys(name for summary in group for name in summary.estimates)
        columns[benchmark] = main_measures(metrics, {split for summary in group for split in summary.splits})
        if not metrics and any(summary.figure(LATENCY) for summary in group):
            columns[benchmark].append(LATENCY)
    return columns


def _chosen_columns(placed: list[Summary], texts: Sequence[str]) -> dict[str, list[Measure]]:
    """A benchmark on which nothing was scored keeps its columns, so that the table shows the failure."""
    columns: dict[str, dict[Measure, None]] = defaultdict(dict)
    for column in map(ChosenColumn.parse, texts):
        meant = [summary for summary in placed if column.applies_to(summary, summary.place)]
        having = [each for each in meant if each.figure(column.measure) or not each.progress.answered]
        if not having:
            metrics = ", ".join(dict.fromkeys(each.metric for summary in meant for each in summary.measures()))
            splits = ", ".join(dict.fromkeys(split for summary in meant for split in summary.splits)) or "none"
            raise InputError(
                f"columns: there is no {column.text}; the metrics are {metrics}, and the splits {splits}. "
                "`foveate report FOLDER columns=[...]` makes the tables from the stored answers"
            )
        for summary in having:
            columns[summary.place.benchmark][column.measure] = None
    return {benchmark: list(measures) for benchmark, measures in columns.items()}


def by_benchmark(summaries: Iterable[Summary]) -> dict[str, list[Summary]]:
    groups = defaultdict(list)
    for summary in summaries:
        groups[summary.place.benchmark].append(summary)
    return groups


def short_names(summaries: Sequence[Summary]) -> dict[Summary, str]:
    """Each one's method, with the other parts of its label that tell it from the rest."""
    fields = telling_fields(summaries)
    return {each: " ".join(filter(None, (each.label.texts[name] for name in fields))) for each in summaries}


def telling_fields(summaries: Sequence[Summary]) -> list[str]:
    varying = {name for name in Label._fields if len({str(getattr(each.label, name)) for each in summaries}) > 1}
    return [name for name in Label._fields if name in varying or name == "method"]


def _summarise_cell(cell: ScoredCell, place: Place, chosen: Sequence[Measure]) -> Summary:
    whole = Counts.of(cell)
    ids = defaultdict(set)
    for row in cell.rows:
        for split in cell.benchmark.splits_of(row.sample):
            ids[split].add(row.sample.id)
    parts = {split: whole.only(ids[split]) for split in sorted(ids)}
    compared_splits = {*MAIN_SPLITS, *(measure.split for measure in chosen)}
    progress = Progress.of(cell)
    progress.remarks += [f"{name} is given as a fraction, and is reported in percent" for name in whole.fractions]
    return Summary(
        label=cell.label,
        config=cell.config,
        place=place,
        identity=cell.identity,
        progress=progress,
        versions=cell.versions,
        hardware=cell.hardware,
        device=cell.device,
        counts={"": whole} | {split: part for split, part in parts.items() if split in compared_splits},
        estimates=estimate([whole]),
        splits={split: estimate([part]) for split, part in parts.items() if part.ids},
        costs=costs_of(cell),
        timed_on=cell.timing.hardware if cell.timing else None,
        chosen=chosen,
    )


def _differences(seeds: list[tuple[Summary, Summary]]) -> dict[Measure, Difference]:
    """Every metric on the whole benchmark, the headline metric on the main splits, and the user's columns."""
    whole = compare([(ours.counts[""], theirs.counts[""]) for ours, theirs in seeds])
    differences = {Measure(name): difference for name, difference in whole.items()}
    on_splits = [Measure(headline, split) for headline in list(whole)[:1] for split in MAIN_SPLITS]
    on_splits += [measure for measure in seeds[0][0].chosen if measure.split]
    for name, split in dict.fromkeys(on_splits):
        having = [(ours, theirs) for ours, theirs in seeds if split in ours.counts and split in theirs.counts]
        found = compare([(ours.counts[split], theirs.counts[split]) for ours, theirs in having])
        if name in found:
            differences[Measure(name, split)] = found[name]
    return differences


def _over_seeds(cells: list[Summary]) -> list[Summary]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.place].append(cell)
    placed = {place: _mean(group) if len(group) > 1 else group[0] for place, group in groups.items()}
    for mean in (summary for summary in placed.values() if summary.averaged):
        pairs = defaultdict(list)
        for cell in mean.averaged:
            for other in cell.differences:
                pairs[placed[other.place]].append((cell, other))
        mean.differences = {other: _differences(seeds) for other, seeds in pairs.items()}
    return list(placed.values())


def _mean(cells: list[Summary]) -> Summary:
    first = cells[0]
    means = {}
    for split in dict.fromkeys(split for cell in cells for split in cell.counts):
        means[split] = estimate([cell.counts[split] for cell in cells if split in cell.counts])
    estimates = means.pop("")
    accuracies = [cell.estimates["accuracy"].value for cell in cells if "accuracy" in cell.estimates]
    if len(accuracies) > 1:
        estimates["accuracy_std"] = Estimate(stdev(accuracies), n=estimates["accuracy"].n)
    costs = {
        name: cost._replace(value=sum(cell.costs[name].value for cell in cells) / len(cells))
        for name, cost in first.costs.items()
        if all(name in cell.costs for cell in cells)
    }
    label = first.label._replace(variant=first.label.variant.without("seed"))
    return replace(first, label=label, estimates=estimates, splits=means, costs=costs, differences={}, averaged=cells)
