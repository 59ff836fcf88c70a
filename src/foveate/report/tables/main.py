"""The table for the paper: methods as rows, benchmarks as columns, and a block for each model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from foveate.report.metrics import MAIN_SPLITS, Measure, metric
from foveate.report.places import checkpoint, checkpoint_name, is_scored_file
from foveate.report.statistics.differences import FEW_SEEDS, LEVEL
from foveate.report.summaries import Findings, Summary, by_benchmark
from foveate.report.tables.chair_rules import disagreement
from foveate.report.tables.table import BLANK, TONES, Column, Position, Table, TableEntry, counted, listed, pivot
from foveate.report.tuned import is_untuned

SIGNIFICANT = "*"
INCOMPLETE = "‡"
LENGTH = Measure("length")
SHORT_TITLES = {"accuracy": "Acc."}
DECODINGS = {"greedy": "greedy decoding", "sample": "sampling", "beam": "beam search"}
MOST_INCOMPLETE = 6  # named in the caption


def main_table(findings: Findings, note: str) -> Table:
    best = _best_figures(findings)
    entries = {}
    for summary, measure, position in positions(findings):
        entries[position] = _entry(summary, measure, best.get((position.block, position.column)))
    table = in_row_order(pivot("main", _title(findings), ["Method"], entries), findings)
    shown = [summary for summary in findings.placed if summary.place.benchmark in findings.columns]
    table.fine_print = [*_setup(shown), *_glossary(findings)]
    table.notes = [*_judges(shown), *_legend(findings, any(entry.best for entry in entries.values()))]
    table.notes += _lengths(findings)
    table.notes += [
        text
        for text in (_untuned(shown), disagreement(findings), _unfinished(shown), incomplete_note(shown), note)
        if text
    ]
    return table


def positions(findings: Findings) -> Iterator[tuple[Summary, Measure, Position]]:
    """Where each figure stands."""
    groups = by_benchmark(findings.placed)
    for benchmark, measures in findings.columns.items():
        headline = _headline(groups[benchmark])
        for summary in groups[benchmark]:
            for measure in measures or [Measure("Result")]:  # a column to say that nothing was scored
                column = Column(_column_title(measure, headline), benchmark)
                yield summary, measure, Position(summary.place.block, (summary.place.contender.title,), column)


def in_row_order(table: Table, findings: Findings) -> Table:
    """A table whose rows start with a method's title, with each block in the main table's order."""
    blocks = list(dict.fromkeys(row.block for row in table.rows))
    ranks = {contender.title: rank for rank, contender in enumerate(findings.rows)}
    return replace(table, rows=sorted(table.rows, key=lambda row: (blocks.index(row.block), ranks[row.keys[0]])))


def _headline(summaries: Sequence[Summary]) -> str | None:
    return next(filter(None, (summary.headline for summary in summaries)), None)


def missing_figure(summary: Summary) -> str:
    """What stands in place of a figure that a cell lacks."""
    if summary.estimates:
        return BLANK.text
    return "unscored" if summary.progress.answered else "failed"


def _column_title(measure: Measure, headline: str | None) -> str:
    shown = metric(measure.metric)
    if _is_main_split(measure, headline):
        return MAIN_SPLITS[measure.split] + shown.arrow
    return f"{measure.split} {SHORT_TITLES.get(measure.metric, shown.title)}{shown.arrow}".lstrip()


def _is_main_split(measure: Measure, headline: str | None) -> bool:
    return measure.split in MAIN_SPLITS and measure.metric == headline


def _best_figures(findings: Findings) -> dict[tuple[str, Column], str]:
    """By block and column, as printed. Where all complete cells show the same figure, none is the best."""
    rivals = defaultdict(list)
    judges: dict[tuple[str, Column], set[str]] = defaultdict(set)
    for summary, measure, position in positions(findings):
        figure = summary.figure(measure)
        if figure and not summary.incomplete and metric(measure.metric).better:
            rivals[position.block, position.column, measure].append(figure.value)
            judges[position.block, position.column].update(*(cell.progress.judges for cell in summary.cells))
    best = {}
    for (block, column, measure), values in rivals.items():
        shown = metric(measure.metric)
        if len(set(map(shown.show, values))) > 1 and len(judges[block, column]) <= 1:
            best[block, column] = shown.show(max(values) if shown.better > 0 else min(values))
    return best


def _entry(summary: Summary, measure: Measure, best: str | None) -> TableEntry:
    figure = summary.figure(measure)
    text = metric(measure.metric).show(figure.value) if figure else missing_figure(summary)
    if summary.incomplete:
        return TableEntry(text, tone="warn", mark=INCOMPLETE)
    spread = summary.spread(measure)
    entry = TableEntry(text, best=text == best, spread="" if spread is None else metric(measure.metric).show(spread))
    gain = summary.gains.get(measure)
    if gain and gain.significant:
        return entry._replace(tone=TONES.get(gain.verdict, ""), mark=SIGNIFICANT)
    return entry


def _title(findings: Findings) -> str:
    benchmarks = []
    groups = by_benchmark(findings.cells)
    for benchmark in findings.columns:
        fullest = max((summary.progress for summary in groups[benchmark]), key=lambda progress: progress.answered)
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


def _judges(summaries: list[Summary]) -> Iterator[str]:
    """Who judged each benchmark, by the name that the server reported."""
    for benchmark, group in by_benchmark(summaries).items():
        rows = defaultdict(list)
        for summary in group:
            for judge in dict.fromkeys(judge for cell in summary.cells for judge in cell.progress.judges):
                rows[judge].append(summary.place.contender.title)
        if len(rows) == 1:
            yield f"{benchmark} was judged by {next(iter(rows))}."
        elif rows:
            judges = listed(f"{judge} (for {listed(titles)})" for judge, titles in rows.items())
            yield f"{benchmark} was judged by {judges}. Rows with different judges are not compared."


def _glossary(findings: Findings) -> list[str]:
    sentences = []
    groups = by_benchmark(findings.placed)
    for benchmark, measures in findings.columns.items():
        splits = [measure for measure in measures if _is_main_split(measure, _headline(groups[benchmark]))]
        if splits:
            headline = metric(splits[0].metric).title.lower()
            titles = ", ".join(MAIN_SPLITS[each.split] for each in splits)
            names = listed(each.split for each in splits)
            sentences.append(f"{titles}: {headline} on the {names} {'splits' if splits[1:] else 'split'}.")
    for _, measure, _ in positions(findings):
        shown = metric(measure.metric)
        if shown.meaning:
            sentences.append(f"{shown.title}: {shown.meaning}.")
    return list(dict.fromkeys(sentences))


def _legend(findings: Findings, has_best: bool) -> list[str]:
    sentences = []
    if findings.means:
        seeds = sorted({len(summary.cells) for summary in findings.placed})
        counts = " or ".join(map(str, seeds))
        sentences.append(f"Figures are means over {counts} seeds, ± the standard deviation between them.")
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
    undecided = sum(difference.shortage == FEW_SEEDS for _, _, difference in findings.main_differences())
    if undecided:
        sentences.append(f"For {undecided} of these, the seeds are too few to tell.")
    return sentences


def _lengths(findings: Findings) -> Iterator[str]:
    """Short captions flatter a method, so their length is said even if the user's columns leave it out."""
    for benchmark, summaries in by_benchmark(findings.placed).items():
        lengths = [(figure.value, each.place.contender.title) for each in summaries if (figure := each.figure(LENGTH))]
        if lengths and LENGTH not in findings.columns.get(benchmark, [LENGTH]):
            ends = dict.fromkeys(f"{words:.1f} ({title})" for words, title in (min(lengths), max(lengths)))
            yield f"Captions on {benchmark} average {' to '.join(ends)} words."


def _untuned(summaries: list[Summary]) -> str:
    by_model = defaultdict(list)
    for summary in summaries:
        if is_untuned(summary.config):
            by_model[checkpoint_name(summary)].append(summary.place.contender.title)
    models = defaultdict(list)
    for model, titles in by_model.items():
        models[listed(titles)].append(model)
    sentences = (f"{titles} ran at defaults that were not tuned for {listed(its)}." for titles, its in models.items())
    return " ".join(sentences)


def _unfinished(summaries: list[Summary]) -> str:
    counts = [(summary, sum(cell.progress.unfinished for cell in summary.cells)) for summary in summaries]
    named = [
        f"{count:,} of {each.place.contender.title}'s on {each.place.benchmark}" for each, count in counts if count
    ]
    if len(named) > MOST_INCOMPLETE:
        named[MOST_INCOMPLETE:] = [f"some in {len(named) - MOST_INCOMPLETE} more results"]
    return f"Replies that ran out of tokens while thinking are unparsed: {listed(named)}." if named else ""


def incomplete_note(summaries: list[Summary]) -> str:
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
