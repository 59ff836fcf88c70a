"""Findings as tables of plain text, which each format then escapes in its own way."""

import hashlib
import re
from typing import NamedTuple

from foveate.report.inputs import Sweep
from foveate.report.local_paths import PathHider
from foveate.report.paper import Paper
from foveate.report.summaries import Findings
from foveate.report.tables import details
from foveate.report.tables.agreement import published_table
from foveate.report.tables.efficiency import efficiency_table
from foveate.report.tables.main import main_table
from foveate.report.tables.paper_layout import paper_tables
from foveate.report.tables.table import Table
from foveate.report.tuned import CONF

COMMAND_NAMES = ("run", "score", "report")  # what a run is called unless the user or an experiment names it


class Tables(NamedTuple):
    main: Table
    efficiency: Table | None  # None for another tool's predictions
    paper: list[Table]  # in the layout of the paper that the experiment repeats
    evidence: list[Table]  # differences, intervals, published figures, samples and time
    details: list[Table]  # other metrics, splits and seeds

    @property
    def all(self) -> list[Table]:
        return [self.main, *self.paper, *filter(None, [self.efficiency]), *self.evidence, *self.details]


def make_tables(findings: Findings, sweep: Sweep) -> Tables:
    paper = Paper.from_config(sweep.paper)
    efficiency = efficiency_table(findings)
    between_methods, other_differences = details.other_differences_tables(findings)
    evidence = [
        details.differences_table(findings),
        between_methods,
        details.intervals_table(findings),
        published_table(findings, paper),
        details.samples_table(findings.cells),
    ]
    further = [*details.metric_tables(findings.cells), *details.split_tables(findings.cells), other_differences]
    tables = Tables(
        main_table(findings, sweep.note),
        efficiency if efficiency.rows else None,
        paper_tables(findings, paper) if paper else [],
        [table for table in evidence if table.rows],
        [table for table in further if table.rows],
    )
    tables = PathHider.of(sweep.cells)(tables)
    name = _latex_name(sweep.name, findings)
    for table in tables.all:
        table.label = as_label(name if table.kind == "main" else f"{name} {table.title.lower()}")
    return tables


def as_label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text)


def _latex_name(name: str, findings: Findings) -> str:
    """A name that the user did not choose is shared by many runs, so it gets a mark of what this one compares."""
    if name not in COMMAND_NAMES and not (CONF / "experiment" / f"{name}.yaml").is_file():
        return name
    compared = sorted(
        repr((cell.label, cell.place, cell.progress.expected, cell.config.get("method"))) for cell in findings.cells
    )
    return f"{name}-{hashlib.sha256(repr(compared).encode()).hexdigest()[:6]}"
