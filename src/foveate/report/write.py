"""Everything that a sweep leaves in its output folder."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from foveate import outputs
from foveate.report import data
from foveate.report.cases import Case, all_cases, file_stem, save_pictures, showcase
from foveate.report.garbage import collecting_rarely
from foveate.report.inputs import Sweep
from foveate.report.local_paths import PathHider
from foveate.report.paper import Paper
from foveate.report.places import find_places, find_references
from foveate.report.plots import Plot, make_plots
from foveate.report.render import latex, markup
from foveate.report.render.page import PagePlot, render_page
from foveate.report.render.terminal import print_tables
from foveate.report.render.viewer import CaseList
from foveate.report.summaries import Findings, Summary, conclude, read_cells, summarise
from foveate.report.tables import make_tables
from foveate.report.wandb.runs import log_sweep, logger_of

if TYPE_CHECKING:
    import pandas as pd


class Extract(NamedTuple):
    """All that is kept of a sweep's samples once they have been read."""

    findings: Findings
    views: list[CaseList]
    showcases: dict[Summary, list[Case]]


@collecting_rarely()
def write_report(sweep: Sweep, output: Path) -> Findings:
    """Write the tables, the samples and the page into `output`, print the main table, and log to wandb if asked."""
    paper = Paper.from_config(sweep.paper)
    outputs.check_free(output / name for name in outputs.REPORT_FILES if paper or name != "paper.csv")
    with outputs.writing(output / "samples.jsonl") as scratch, scratch.open("wb") as samples_file:
        findings, views, showcases = _read(sweep, samples_file)
        samples_file.flush()
        if not all(cell.progress.complete for cell in findings.cells):
            _keep_earlier_verdicts(scratch, output)
    _save(output / "table.csv", data.to_csv([data.TABLE_COLUMNS, *data.table_rows(findings.cells)]))
    _save(output / "comparisons.csv", data.to_csv([data.COMPARISON_COLUMNS, *data.comparison_rows(findings, paper)]))

    tables = make_tables(findings, sweep)
    if tables.paper:
        _save(output / "paper.csv", data.to_csv(data.layout_rows(tables.paper)))
    else:
        outputs.remove(output / "paper.csv")  # an earlier sweep's
    _save(output / "table.md", markup.markdown_file(tables.all, sweep.name))
    _save(output / "table.tex", latex.paper_file(tables.main))
    if tables.efficiency:
        _save(output / "efficiency.tex", latex.paper_file(tables.efficiency))
    else:
        outputs.remove(output / "efficiency.tex")
    _save(output / "details.tex", latex.appendix_file([*tables.paper, *tables.evidence]))
    print_tables(tables)

    plots = _save_plots(PathHider.of(sweep.cells)(make_plots(findings)), output / "plots")
    _save(output / "report.html", render_page(sweep, findings.cells, tables, plots, views))
    save_pictures(showcases, output / "pictures")
    if logger_of(sweep)["name"] == "wandb":
        log_sweep(sweep, output, showcases)
    return findings


def table_frame(sweep: Sweep) -> "pd.DataFrame":
    """The rows of table.csv."""
    import pandas as pd

    frame = pd.DataFrame(data.table_rows(summarise(sweep).cells), columns=list(data.TABLE_COLUMNS))
    return frame.astype(dict.fromkeys(("value", "low", "high"), float))


def _read(sweep: Sweep, samples_file: BinaryIO) -> Extract:
    """Go through the samples once, writing each to `samples_file`."""
    references = find_references(sweep.cells, find_places(sweep.cells), sweep.reference)
    view_count = sum(max(len(others), 1) for others in references)
    logged = logger_of(sweep).get("samples", 0)
    summaries, views, showcases = {}, [], {}
    for number, summary, cell, others in read_cells(sweep):
        summaries[number] = summary
        samples_file.writelines(data.to_json(line) + b"\n" for line in data.sample_lines(cell))
        cases: dict[Summary | None, list[Case]] = {other: all_cases(cell, theirs) for other, theirs in others.items()}
        cases = cases or {None: all_cases(cell, None)}
        views += [CaseList.of(summary, other, its_cases, view_count) for other, its_cases in cases.items()]
        showcases[summary] = showcase(cases[summary.reference], max(cell.config.get("pictures") or 0, logged))
    findings = conclude(summaries, sweep)
    return Extract(findings, views, {cell: showcases[cell] for cell in findings.cells})


def _keep_earlier_verdicts(samples: Path, output: Path) -> None:
    """Where the folder of verdicts is gone, the earlier report is all that is left of what a judge was paid for."""
    earlier = output / "samples.jsonl"
    if earlier.is_file() and _count_judged(earlier) > _count_judged(samples):
        outputs.set_aside([file for file in outputs.run_files(output) if file.name != "run.json"], output)


def _count_judged(samples: Path) -> int:
    with samples.open("rb") as lines:
        return sum(bool(json.loads(line).get("judges")) for line in lines if b"judges" in line)


def _save(path: Path, text: str) -> None:
    with outputs.writing(path) as scratch:
        scratch.write_bytes(text.encode(errors="replace"))


def _save_plots(plots: list[Plot], folder: Path) -> list[PagePlot]:
    """As PDF files, in place of an earlier report's."""
    for stale in folder.glob("*.pdf"):
        outputs.remove(stale)
    if not plots:
        return []
    from foveate.report.render.drawing import draw  # matplotlib takes a while to import

    saved = []
    for plot in plots:
        drawing = draw(plot)
        path = _free_path(folder, file_stem(plot.title.lower())[:120].strip("-"))
        with outputs.writing(path) as scratch:
            scratch.write_bytes(drawing.pdf)
        saved.append(PagePlot(plot.title, drawing.svg, f"{folder.name}/{path.name}"))
    return saved


def _free_path(folder: Path, stem: str) -> Path:
    path = folder / f"{stem}.pdf"
    copies = 1
    while path.exists():
        copies += 1
        path = folder / f"{stem}-{copies}.pdf"
    return path
