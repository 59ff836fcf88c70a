"""Findings as tables of plain text, which each format then escapes in its own way."""

from typing import NamedTuple

from foveate.report.paper import Paper
from foveate.report.summaries import Findings
from foveate.report.tables import details
from foveate.report.tables.agreement import published_table
from foveate.report.tables.main import main_table
from foveate.report.tables.paper_layout import paper_tables
from foveate.report.tables.table import Table


class Tables(NamedTuple):
    main: Table
    paper: list[Table]  # in the layout of the paper that the experiment repeats
    evidence: list[Table]  # differences, intervals, published figures, samples and time
    details: list[Table]  # other metrics, splits and seeds

    @property
    def all(self) -> list[Table]:
        return [self.main, *self.paper, *self.evidence, *self.details]


def make_tables(findings: Findings, paper: Paper | None, note: str) -> Tables:
    evidence = [
        details.differences_table(findings),
        details.intervals_table(findings),
        published_table(findings, paper),
        details.samples_table(findings.cells),
    ]
    further = [*details.metric_tables(findings.cells), *details.split_tables(findings.cells)]
    further.append(details.other_differences_table(findings))
    return Tables(
        main_table(findings, note),
        paper_tables(findings, paper) if paper else [],
        [table for table in evidence if table.rows],
        [table for table in further if table.rows],
    )
