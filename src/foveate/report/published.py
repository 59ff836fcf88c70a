"""The papers' figures, which `conf/published.toml` holds, and whether ours agree with them."""

import math
import tomllib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from foveate.report.metrics import Measure, metric
from foveate.report.paper import Paper
from foveate.report.places import is_scored_file
from foveate.report.statistics import Estimate
from foveate.report.summaries import Summary

FILE = Path(__file__).parents[1] / "conf" / "published.toml"
SETTINGS = ("method.", "protocol.", "decoding.", "dataset.", "max_new_tokens")  # those that bear on a figure
LOCATIONS = {f"dataset.{key}" for key in ("root", "path", "images", "truth", "ids", "vocabulary", "concreteness")}
NOT_COMPARABLE = "not comparable"


@dataclass(frozen=True)
class PublishedTable:
    name: str
    title: str
    protocol: str
    stand_in: str  # the model whose figures stand beside one that the table lacks
    experiment_only: bool = False
    samples: int | None = None  # if not the whole dataset's
    dataset: dict[str, Any] = field(default_factory=dict)  # settings, such as its source or size
    trials: int | None = None  # its figures are means over this many random subsets
    hardware: str = ""
    judge: str = ""  # the language model that gave its verdicts, or that this is unknown


class PublishedFigure(NamedTuple):
    table: PublishedTable
    model: str
    method: str
    decoding: str
    settings: dict[str, Any]
    experiment_only: bool
    dataset: str
    measure: Measure
    value: float


class Agreement(NamedTuple):
    """One of our figures beside a published one."""

    published: PublishedFigure
    ours: Estimate
    verdict: str  # consistent, differs, or not comparable
    reasons: list[str]  # why it is not comparable


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads(FILE.read_text(encoding="utf-8"))


@cache
def published_figures() -> list[PublishedFigure]:
    figures = []
    for name, entry in _file()["tables"].items():
        table = PublishedTable(name, **{key: value for key, value in entry.items() if key not in ("columns", "models")})
        for model, rows in entry["models"].items():
            for row in rows:
                settings = dict(row)
                method, decoding = settings.pop("method"), settings.pop("decoding", "greedy")
                experiment_only = settings.pop("experiment_only", table.experiment_only)
                for column, value in zip(entry["columns"], settings.pop("values"), strict=True):
                    dataset, *measure = column.split()
                    setup = table, model, method, decoding, settings, experiment_only
                    figures.append(PublishedFigure(*setup, dataset, Measure(*measure), value))
    return figures


@cache
def _index() -> dict[tuple[str, str, str, Measure], list[PublishedFigure]]:
    index = defaultdict(list)
    for figure in published_figures():
        index[figure.method, figure.decoding, figure.dataset, figure.measure].append(figure)
    return dict(index)


def agreements(summary: Summary, measure: Measure, paper: Paper | None) -> list[Agreement]:
    """Our figure beside each that was published for the same setting, the comparable ones first."""
    ours = summary.figure(measure)
    if ours is None:
        return []
    found = []
    for figure in _counterparts(summary, measure, paper):
        reasons = _obstacles(summary, figure, paper)
        if reasons or ours.low is None or ours.high is None:
            found.append(Agreement(figure, ours, NOT_COMPARABLE, reasons or ["no interval"]))
            continue
        rounding = 0.5 * 10 ** -metric(measure.metric).digits
        slack = rounding + _own_noise(figure)
        verdict = "consistent" if ours.low - slack <= figure.value <= ours.high + slack else "differs"
        found.append(Agreement(figure, ours, verdict, []))
    return sorted(found, key=lambda agreement: bool(agreement.reasons))


def _counterparts(summary: Summary, measure: Measure, paper: Paper | None) -> list[PublishedFigure]:
    """The published figures for this method, dataset and metric, each value once."""
    decoding = (summary.config.get("decoding") or {}).get("name", "greedy")
    figures = _index().get((_papers_name(summary.label.method), decoding, summary.label.dataset, measure), [])
    figures = [figure for figure in figures if _same_edition(summary, figure)]

    general = [figure for figure in figures if not figure.experiment_only]
    if paper and paper.table:
        matches = _in_table(summary, [figure for figure in figures if figure.table.name == paper.table])
        if matches and not matches[0].experiment_only:
            setup = matches[0].table.protocol, matches[0].model, matches[0].settings
            matches += [figure for figure in general if (figure.table.protocol, figure.model, figure.settings) == setup]
    else:
        matches = _of_nearest_model(summary, [figure for figure in general if not _unequal_settings(summary, figure)])

    distinct: dict[float, PublishedFigure] = {}
    for figure in matches:
        distinct.setdefault(figure.value, figure)
    return list(distinct.values())


def _in_table(summary: Summary, figures: list[PublishedFigure]) -> list[PublishedFigure]:
    """The figure of the experiment's own table, if it has one for this cell."""
    if not figures or (figures[0].table.trials and not summary.averaged):
        return []
    # A setting that all the table's rows share, such as a model's layers, does not choose among them.
    first = figures[0].settings
    varied = {key for figure in figures for key, value in figure.settings.items() if value != first.get(key)}
    matches = [figure for figure in figures if not _unequal_settings(summary, figure) & varied]
    return _of_nearest_model(summary, matches)[:1]


def _papers_name(method: str) -> str:
    return next((name for name, ours in _file()["presets"].items() if method.lower() in ours), method.lower())


def _edition(figure: PublishedFigure) -> dict[str, Any]:
    return _file()["datasets"][figure.dataset].get("settings", {}) | figure.table.dataset


def _same_edition(summary: Summary, figure: PublishedFigure) -> bool:
    """A setting that our config lacks has the value that the file gives as the dataset's usual one."""
    ours = _file()["datasets"][figure.dataset].get("settings", {}) | summary.config["dataset"]
    return all(ours.get(key) == value for key, value in _edition(figure).items())


def _of_nearest_model(summary: Summary, figures: list[PublishedFigure]) -> list[PublishedFigure]:
    same = [figure for figure in figures if figure.model == summary.label.model]
    return same or [figure for figure in figures if figure.model == figure.table.stand_in]


def _unequal_settings(summary: Summary, figure: PublishedFigure) -> set[str]:
    ours = summary.config.get("method") or {}
    return {key for key, value in figure.settings.items() if ours.get(key) != value}


def _obstacles(summary: Summary, figure: PublishedFigure, paper: Paper | None) -> list[str]:
    """Why the two figures do not measure the same thing."""
    label, table = summary.label, figure.table
    model = summary.config.get("model") or {}
    authors_preset = _file()["presets"].get(figure.method, [figure.method])[0]
    settings = _other_settings(summary, figure, paper)
    reasons = []
    if not label.model:
        reasons.append(f"no model named (published for {figure.model})")
    elif label.model != figure.model:
        reasons.append(f"another model (published for {figure.model})")
    if model.get("path") != model.get("hub_id") or model.get("tiles"):
        reasons.append("another checkpoint")
    if label.protocol != table.protocol:
        reasons.append(f"another protocol (published under {table.protocol})")
    if not is_scored_file(summary) and label.method != authors_preset:
        reasons.append(f"another preset (published for {authors_preset})")
    if settings:
        reasons.append(f"other settings ({', '.join(settings)})")
    if not _same_samples(summary, figure):
        reasons.append("a subset or other samples")
    if table.judge and summary.progress.judges != (table.judge,):
        reasons.append(f"another judge (published with {table.judge})")
    if summary.incomplete:
        reasons.append("incomplete")
    if figure.measure.metric in summary.costs:
        reasons.append(f"other hardware (published for {table.hardware})")
    return reasons


def _other_settings(summary: Summary, figure: PublishedFigure, paper: Paper | None) -> list[str]:
    free = LOCATIONS | {f"method.{key}" for key in figure.settings} | {f"dataset.{key}" for key in _edition(figure)}
    if figure.measure.metric != "bertscore":
        free.update(("dataset.bert", "dataset.bert_layer"))
    if paper:
        free.update(paper.free_settings)
    changed = [key for key in summary.config.get("changed", ()) if key.startswith(SETTINGS) and key not in free]
    return changed + sorted(f"method.{key}" for key in _unequal_settings(summary, figure))


def _same_samples(summary: Summary, figure: PublishedFigure) -> bool:
    dataset = _file()["datasets"][figure.dataset]
    if "highest_id" in dataset:
        ids = summary.counts[""].ids
        if not all(each.isdecimal() and int(each) <= dataset["highest_id"] for each in ids):
            return False
    return all(cell.progress.expected == (figure.table.samples or dataset["samples"]) for cell in summary.cells)


def _own_noise(figure: PublishedFigure) -> float:
    """The 95% margin of a published mean over random subsets, which were not our subsets."""
    if not figure.table.trials:
        return 0.0
    wanted = figure._replace(measure=Measure(f"{figure.measure.metric}_std"), value=0)
    deviation = next(each.value for each in published_figures() if each._replace(value=0) == wanted)
    return 1.96 * deviation / math.sqrt(figure.table.trials)
