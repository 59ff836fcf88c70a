"""A wandb workspace for one sweep. Imported only when it is wanted."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from foveate.report.metrics import main_metrics, metric
from foveate.report.summaries import Summary


def dashboard(entity: str, project: str, group: str, cells: list[Summary]) -> workspaces.Workspace:
    names = list(dict.fromkeys(name for cell in cells for name in main_metrics(cell.estimates)))
    headlines = dict.fromkeys(cell.headline for cell in cells if cell.headline)

    def bars(title: str, *keys: str) -> panels.BarPlot:
        return panels.BarPlot(title=title, metrics=list(keys), max_runs_to_show=len(cells))

    def scatter(x: str, y: str) -> panels.ScatterPlot:
        return panels.ScatterPlot(title=f"{y} against {x}", x=panels.SummaryMetric(x), y=panels.SummaryMetric(y))

    trades = [("solo_seconds", name) for name in headlines]
    if "chair_s" in names:
        trades.append(("distinct_1", "chair_s"))
    sections = {
        "Results": [bars(metric(name).title, name) for name in names],
        "Against the reference, with 95% intervals": [
            bars(metric(name).title, *(f"difference/{name}{end}" for end in ("_low", "", "_high"))) for name in names
        ],
        "Trade-offs": [scatter(x, y) for x, y in trades],
        "Samples": [
            bars("Unparsed, failed and inactive", "unparsed", "failed", "inactive"),
            panels.WeavePanelSummaryTable(table_name="samples"),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"foveate {group}",
        sections=[workspaces.Section(name=name, panels=each, is_open=True) for name, each in sections.items() if each],
        runset_settings=workspaces.RunsetSettings(filters=workspaces.And(workspaces.Metric("Group") == group)),
    )
