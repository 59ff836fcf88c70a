"""Everything that a sweep leaves in its output folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from foveate import outputs
from foveate.report import data, markup
from foveate.report.cases import save_pictures
from foveate.report.inputs import Sweep
from foveate.report.page import render_page
from foveate.report.results import summarise
from foveate.report.tables import make_tables
from foveate.report.terminal import print_tables
from foveate.report.wandb_log import log_sweep, logger_of

if TYPE_CHECKING:
    import pandas as pd


def write_report(sweep: Sweep, output: Path) -> None:
    """Write the tables, the samples and the page into `output`, print the tables, and log to wandb if asked."""

    def save(name: str, text: str) -> None:
        with outputs.writing(output / name) as scratch:
            scratch.write_bytes(text.encode(errors="replace"))

    results = summarise(sweep)
    save("table.csv", data.to_csv([data.TABLE_COLUMNS, *data.table_rows(results)]))
    with outputs.writing(output / "samples.jsonl") as scratch, scratch.open("wb") as file:
        file.writelines(data.to_json(line) + b"\n" for cell in sweep.cells for line in data.sample_lines(cell))
    save("comparisons.csv", data.to_csv([data.COMPARISON_COLUMNS, *data.comparison_rows(results, sweep.name)]))

    tables = make_tables(sweep, results)
    if paper := [table for table in tables if table.kind == "paper"]:
        save("paper.csv", data.to_csv(data.layout_rows(paper)))
    else:
        outputs.remove(output / "paper.csv")  # an earlier sweep's
    save("table.md", markup.markdown(tables, sweep.name, sweep.note))
    save("table.tex", markup.latex([table for table in tables if table.kind != "details"], sweep.note))
    print_tables(tables, results, sweep.note)
    save("report.html", render_page(sweep, results, tables))
    save_pictures(results, output / "pictures")
    if logger_of(sweep)["name"] == "wandb":
        log_sweep(sweep, output, results)


def table_frame(sweep: Sweep) -> "pd.DataFrame":
    """The rows of table.csv."""
    import pandas as pd

    frame = pd.DataFrame(data.table_rows(summarise(sweep)), columns=list(data.TABLE_COLUMNS))
    return frame.astype(dict.fromkeys(("value", "low", "high"), float))
