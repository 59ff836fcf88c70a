"""Each cell's figures, and what it is compared with. Every output is drawn from these."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from statistics import stdev
from typing import Any

from foveate.config import Label
from foveate.report.inputs import ScoredCell, Sweep
from foveate.report.statistics import Counts, Difference, Estimate, difference, mean_of

SHARED_WITH_BASELINE = ("model", "protocol", "dataset", "decoding", "limit", "subset", "max_new_tokens", "dtype")


@dataclass(eq=False)
class Result:
    """The figures of one cell, or their means over cells that differ only in the seed."""

    label: Label
    cells: list[ScoredCell]
    estimates: dict[str, Estimate]  # headline first
    splits: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    costs: dict[str, Estimate] = field(default_factory=dict)
    differences: dict["Result", dict[str, Difference]] = field(default_factory=dict)  # minus each; baseline first

    @property
    def cell(self) -> ScoredCell:
        return self.cells[0]

    @property
    def config(self) -> dict[str, Any]:
        return self.cell.config

    @property
    def settings(self) -> dict[str, Any]:
        """The method's settings. Another tool's predictions have none."""
        return self.config.get("method") or {}

    @property
    def headline(self) -> str | None:
        return next(iter(self.estimates), None)

    @property
    def baseline(self) -> "Result | None":
        return next(iter(self.differences), None)

    @property
    def gains(self) -> dict[str, Difference]:
        return self.differences[self.baseline] if self.baseline else {}

    @property
    def mark(self) -> str:
        """What must stand beside every figure of an incomplete result. Empty for a complete one."""
        if all(cell.complete for cell in self.cells):
            return ""
        done, expected = sum(len(cell.rows) for cell in self.cells), sum(cell.expected for cell in self.cells)
        return f"incomplete: {done} of {expected}"

    def figure(self, name: str, split: str = "") -> Estimate | None:
        return (self.splits.get(split, {}) if split else self.estimates | self.costs).get(name)


def tally(cell: ScoredCell) -> dict[str, int]:
    return {
        "unparsed": sum(row.judgement.unparsed for row in cell.rows),
        "failed": len(cell.failures),
        "inactive": sum(row.record.inactive is not None for row in cell.rows),
    }


def troubles(cell: ScoredCell) -> list[str]:
    """Why the cell or its samples failed, and why its method could not act, commonest first."""
    lines = [f"failed: {cell.error}"] if cell.error else []
    failed = Counter(reason for _, reason in cell.failures)
    inactive = Counter(row.record.inactive for row in cell.rows if row.record.inactive is not None)
    if 0 < (unscored := sum(not row.judgement.counts for row in cell.rows)) < len(cell.rows):
        lines.append(f"{unscored} unscored: no reference answer")
    for kind, reasons in (("failed", failed), ("inactive", inactive)):
        lines += [f"{count} {kind}: {reason}" for reason, count in reasons.most_common(3)]
        if rest := sum(count for _, count in reasons.most_common()[3:]):
            lines.append(f"{rest} more {kind}: see samples.jsonl")
    return lines


def summarise(sweep: Sweep) -> list[Result]:
    counts = {}
    for cell in sweep.cells:
        scored = Counts.of(cell)
        splits = {name: part.estimates() for name, part in scored.splits().items()}
        counts[Result(cell.label, [cell], scored.estimates(), splits, _costs(cell))] = scored
    groups = defaultdict(list)
    for result in counts:
        groups[_conditions(result)].append(result)
    for group in groups.values():
        for result, reference in _pairs(group):
            result.differences[reference] = counts[result].minus(counts[reference])
    return list(counts)


def _costs(cell: ScoredCell) -> dict[str, Estimate]:
    seconds = [row.record.seconds for row in cell.rows if row.record.seconds is not None]
    costs = {"gpu_seconds": Estimate(sum(seconds), n=len(seconds))} if seconds else {}
    if cell.latency_seconds is not None:
        costs["latency_seconds"] = Estimate(cell.latency_seconds, n=len(cell.rows))
    return costs


def _conditions(result: Result) -> str:
    """Equal for results that may be compared: all but the method is the same."""
    config = result.config
    seed = config.get("seed") if config.get("subset") else None
    shared = [result.label.model, result.label.dataset, seed, *map(config.get, SHARED_WITH_BASELINE)]
    return json.dumps(shared, sort_keys=True, default=str)


def _pairs(group: list[Result]) -> list[tuple[Result, Result]]:
    """Each result with what it is compared with, its baseline first."""
    if "method" not in group[0].config:  # scored files: all pairs
        ordered = sorted(group, key=lambda result: result.label.method.lower() not in ("baseline", "greedy"))
        return [(later, earlier) for earlier, later in combinations(ordered, 2)]
    baselines = {result.config.get("seed"): result for result in group if result.label.method == "baseline"}
    methods = [result for result in group if baselines and result.label.method != "baseline"]
    return [(result, baselines.get(result.config.get("seed"), next(iter(baselines.values())))) for result in methods]


def over_seeds(results: list[Result]) -> list[Result]:
    """One result for each set that differs only in the seed: means, and the accuracy's standard deviation."""
    groups = defaultdict(list)
    for result in results:
        variant = re.sub(r"(^| )seed=\d+(?= |$)", "", result.label.variant).strip()
        groups[result.label._replace(variant=variant)].append(result)
    means = {_mean(label, trials): trials for label, trials in groups.items()}
    mean_of_trial = {trial: mean for mean, trials in means.items() for trial in trials}
    for mean, trials in means.items():
        paired = defaultdict(list)
        for trial in trials:
            for reference, differences in trial.differences.items():
                paired[mean_of_trial[reference]].append(differences)
        mean.differences = {other: {name: _mean_gain(name, each) for name in each[0]} for other, each in paired.items()}
        if (gain := mean.gains.get("accuracy")) and gain.relative_gain is not None:
            mean.estimates["relative_gain"] = Estimate(gain.relative_gain, n=gain.estimate.n)
    return list(means)


def _mean(label: Label, trials: list[Result]) -> Result:
    found = defaultdict(list)
    for trial in trials:
        for name, estimate in trial.estimates.items():
            found[name].append(estimate)
    estimates = {name: mean_of(each) for name, each in found.items()}
    if len(accuracies := found["accuracy"]) > 1:
        estimates["accuracy_std"] = Estimate(stdev(each.value for each in accuracies), n=estimates["accuracy"].n)
    cells = [trial.cell for trial in trials]
    return Result(label, cells, estimates, costs=trials[0].costs if len(trials) == 1 else {})


def _mean_gain(name: str, trials: list[dict[str, Difference]]) -> Difference:
    gains = [trial[name] for trial in trials if name in trial]
    if len(gains) == 1:
        return gains[0]
    reference = sum(gain.reference for gain in gains) / len(gains)
    estimate = mean_of([gain.estimate for gain in gains])
    return difference(name, estimate, reference, enough=estimate.low != estimate.high)


def telling_fields(results: list[Result]) -> list[str]:
    """The fields of the label that tell these results apart. The method is always one."""
    return [name for name in Label._fields if name == "method" or len({getattr(r.label, name) for r in results}) > 1]


def names(results: list[Result]) -> dict[Result, str]:
    """The shortest name of each result among these."""
    fields = telling_fields(results)
    return {result: " ".join(filter(None, (getattr(result.label, name) for name in fields))) for result in results}
