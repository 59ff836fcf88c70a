"""The table for the paper: methods as rows, benchmarks as columns, and a block for each model."""

from collections import defaultdict
from collections.abc import Iterator

from foveate.report.metrics import MAIN_SPLITS, Measure, metric
from foveate.report.places import DEFAULT_REFERENCES, checkpoint, is_scored_file
from foveate.report.statistics.differences import LEVEL
from foveate.report.summaries import Findings, Summary, by_benchmark
from foveate.report.tables.table import BLANK, TONES, Column, Position, Table, TableEntry, counted, listed, pivot

SIGNIFICANT = "*"
INCOMPLETE = "‡"
LATENCY = Measure("latency_seconds")
SHORT_TITLES = {"accuracy": "Acc."}
DECODINGS = {"greedy": "greedy decoding", "sample": "sampling", "beam": "beam search"}
MOST_INCOMPLETE = 6  # named in the caption


def main_table(findings: Findings, note: str) -> Table:
    best = _best_figures(findings)
    entries = {}
    for summary, measure, position in positions(findings):
        entries[position] = _entry(summary, measure, best.get((position.block, position.column)))
    table = pivot("main", _title(findings), ["Method"], entries)
    table.fine_print = [*_setup(findings.placed), *_glossary(findings)]
    table.notes = _legend(findings, any(entry.best for entry in entries.values()))
    table.notes += [text for text in (_incomplete(findings.placed), note) if text]
    return table


def positions(findings: Findings) -> Iterator[tuple[Summary, Measure, Position]]:
    """Where each figure stands."""
    for benchmark, summaries in by_benchmark(findings.placed).items():
        measures = findings.columns[benchmark] or [Measure("Result")]  # a column to say that nothing was scored
        if any(summary.figure(LATENCY) for summary in summaries):
            measures = [*measures, LATENCY]
        for summary in sorted(summaries, key=lambda summary: summary.label.method not in DEFAULT_REFERENCES):
            for measure in measures:
                column = Column(_column_title(measure), benchmark)
                yield summary, measure, Position(summary.place.block, (summary.place.contender.title,), column)


def missing_figure(summary: Summary) -> str:
    """What stands in place of a figure that a cell lacks."""
    if summary.estimates:
        return BLANK.text
    return "unscored" if summary.progress.answered else "failed"


def _column_title(measure: Measure) -> str:
    shown = metric(measure.metric)
    title = MAIN_SPLITS[measure.split] if measure.split else SHORT_TITLES.get(measure.metric, shown.title)
    return title + shown.arrow


def _best_figures(findings: Findings) -> dict[tuple[str, Column], str]:
    """By block and column, as printed. Where all complete cells show the same figure, none is the best."""
    rivals = defaultdict(list)
    for summary, measure, position in positions(findings):
        figure = summary.figure(measure)
        if figure and not summary.incomplete and metric(measure.metric).better:
            rivals[position.block, position.column, measure].append(figure.value)
    best = {}
    for (block, column, measure), values in rivals.items():
        shown = metric(measure.metric)
        if len(set(map(shown.show, values))) > 1:
            best[block, column] = shown.show(max(values) if shown.better > 0 else min(values))
    return best


def _entry(summary: Summary, measure: Measure, best: str | None) -> TableEntry:
    figure = summary.figure(measure)
    text = metric(measure.metric).show(figure.value) if figure else missing_figure(summary)
    if summary.incomplete:
        return TableEntry(text, tone="warn", mark=INCOMPLETE)
    gain = summary.gains.get(measure)
    if gain and gain.significant:
        return TableEntry(text, tone=TONES.get(gain.verdict, ""), best=text == best, mark=SIGNIFICANT)
    return TableEntry(text, best=text == best)


def _title(findings: Findings) -> str:
    benchmarks = []
    for benchmark, summaries in by_benchmark(findings.cells).items():
        fullest = max((summary.progress for summary in summaries), key=lambda progress: progress.answered)
        benchmarks.append(f"{benchmark} ({counted(fullest.answered, 'sample')} on {counted(fullest.images, 'image')})")
    return f"Results on {listed(benchmarks)}" if benchmarks else "No results"


def _setup(summaries: list[Summary]) -> list[str]:
    """What was run, in sentences."""
    run = [summary for summary in summaries if not is_scored_file(summary)]
    if not run:
        return []
    decodings = [summary.config["decoding"]["name"] for summary in run]
    decoding = listed(DECODINGS.get(name, f"{name} decoding") for name in decodings)
    protocols = list(dict.fromkeys(summary.label.protocol for summary in run))
    protocol = f"the {listed(protocols)} {'protocol' if len(protocols) == 1 else 'protocols'}"
    return [f"We ran {listed(map(checkpoint, run))} with {decoding}, under {protocol}."]


def _glossary(findings: Findings) -> list[str]:
    sentences = []
    for measures in findings.columns.values():
        splits = [measure.split for measure in measures if measure.split]
        if splits:
            headline = metric(measures[0].metric).title.lower()
            titles = ", ".join(MAIN_SPLITS[split] for split in splits)
            sentences.append(f"{titles}: {headline} on the {listed(splits)} {'splits' if splits[1:] else 'split'}.")
    for _, measure, _ in positions(findings):
        shown = metric(measure.metric)
        if shown.meaning:
            sentences.append(f"{shown.title}: {shown.meaning}.")
    return list(dict.fromkeys(sentences))


def _legend(findings: Findings, has_best: bool) -> list[str]:
    sentences = []
    if findings.means:
        seeds = sorted({len(summary.cells) for summary in findings.placed})
        sentences.append(f"Figures are means over {' or '.join(map(str, seeds))} seeds.")
    if has_best:
        several = len({summary.place.block for summary in findings.placed}) > 1
        sentences.append("The best of each block is in bold." if several else "The best is in bold.")
    compared = [summary for summary, _, _ in findings.main_differences()]
    if compared:
        reference = listed(summary.reference.place.contender.title for summary in compared if summary.reference)
        test = "paired tests over images and seeds" if findings.means else "paired permutation test over images"
        sentences.append(
            f"{SIGNIFICANT} marks a significant difference from {reference} ({test}, "
            f"p < {LEVEL} after Holm's correction for {counted(len(compared), 'comparison')})."
        )
    return sentences


def _incomplete(summaries: list[Summary]) -> str:
    several_blocks = len({summary.place.block for summary in summaries}) > 1
    named = []
    for summary in summaries:
        if summary.incomplete:
            benchmark, block, contender = summary.place
            where = f"{benchmark} with {block}" if several_blocks else benchmark
            named.append(f"{contender.title} on {where} ({summary.incomplete})")
    if len(named) > MOST_INCOMPLETE:
        named[MOST_INCOMPLETE:] = [f"{len(named) - MOST_INCOMPLETE} more"]
    return f"{INCOMPLETE} marks partial figures: {'; '.join(named)}." if named else ""
