"""CARVE's Figures 4 and 5: does a complex image spread attention, and does spread attention cost accuracy?"""

import numpy as np
from numpy.typing import NDArray

from foveate.analysis.figures.estimates import correlation, mean, show
from foveate.analysis.figures.plates import Plate, Plates, band, panels
from foveate.methods.base import Layers
from foveate.report.inputs import ScoredCell
from foveate.report.statistics import Estimate

COMPLEXITIES = ("texture", "colour")
ACCURACY_BINS = 5


class Entropies:
    """A cell of `AttentionEntropy` records, as arrays over its samples."""

    def __init__(self, cell: ScoredCell, layers: Layers) -> None:
        self.rows, self.layers = cell.rows, layers
        extras = [row.record.extra or {} for row in cell.rows]
        self.by_layer = np.array([extra["entropy"] for extra in extras])
        self.columns = {key: np.array([extra[key] for extra in extras]) for key in (*COMPLEXITIES, "tokens")}
        first, last = layers
        self.columns["entropy"] = self.by_layer[:, first : last + 1].mean(1)  # Eq. 3.3
        self.columns["score"] = np.array([row.judgement.score for row in cell.rows], dtype=float)  # NaN if unscored

    def plates(self) -> Plates:
        return {
            "figure4_complexity_entropy.png": self.against_complexity,
            "figure5a_entropy_accuracy.png": self.against_accuracy,
            "figure5b_entropy_by_layer.png": self.over_layers,
            "correlations.csv": self.correlations,
            "entropy_samples.csv": self.samples,
        }

    def correlation(self, key: str) -> Estimate:
        pairs = zip(self.rows, self.columns["entropy"], self.columns[key], strict=True)
        return correlation(pair for pair in pairs if not np.isnan(pair[2]))

    def mean(self, values: NDArray, chosen: NDArray) -> Estimate:
        return mean((self.rows[index], values[index]) for index in np.flatnonzero(chosen))

    def against_complexity(self) -> Plate:
        figure, (row,) = panels("Visual complexity and attention entropy", 1, 2)
        entropy, table = _normalised(self.columns["entropy"]), []
        for axes, key in zip(row, COMPLEXITIES, strict=True):
            complexity = _normalised(self.columns[key])
            bins = np.minimum(np.floor(complexity * 10), 9)
            means = {(number + 0.5) / 10: self.mean(entropy, bins == number) for number in np.unique(bins)}
            axes.scatter(complexity, entropy, s=6, color="0.75", linewidths=0)
            band(axes, list(means), list(means.values()))
            axes.set(xlabel=f"{key} complexity, scaled to [0, 1]", title=f"r = {show(self.correlation(key))}")
            table += [{"complexity": key, "bin_centre": at, **found._asdict()} for at, found in means.items()]
        row[0].set_ylabel(f"entropy in layers {list(self.layers)},\nscaled to [0, 1]")
        return Plate(table, figure)

    def against_accuracy(self) -> Plate | None:
        entropy, score = self.columns["entropy"], self.columns["score"]
        scored = ~np.isnan(score)
        if not scored.any():
            return None
        bins = np.digitize(entropy, np.quantile(entropy[scored], np.arange(1, ACCURACY_BINS) / ACCURACY_BINS))
        groups = [scored & (bins == number) for number in np.unique(bins[scored])]
        centres = [float(entropy[group].mean()) for group in groups]
        means = [self.mean(100 * score, group) for group in groups]
        figure, ((axes,),) = panels("Attention entropy and accuracy", 1, 1)
        band(axes, centres, means)
        axes.set(xlabel=f"entropy in layers {list(self.layers)} (nats), by quintile", ylabel="accuracy (%)")
        axes.set(title=f"r = {show(self.correlation('score'))}", ylim=(-3, 103))
        return Plate([{"entropy": at, **found._asdict()} for at, found in zip(centres, means, strict=True)], figure)

    def over_layers(self) -> Plate:
        means = [mean(zip(self.rows, values, strict=True)) for values in self.by_layer.T]
        figure, ((axes,),) = panels("Attention entropy by layer", 1, 1)
        band(axes, range(len(means)), means, label="at the answer's last step")
        axes.axhline(np.log(self.columns["tokens"]).mean(), color="0.5", linestyle=":", label="uniform attention")
        axes.set(xlabel="layer", ylabel="entropy (nats)")
        axes.legend()
        return Plate([{"layer": layer, **found._asdict()} for layer, found in enumerate(means)], figure)

    def correlations(self) -> Plate:
        return Plate(
            [{"entropy_with": key, **self.correlation(key)._asdict()} for key in self.columns if key != "entropy"]
        )

    def samples(self) -> Plate:
        values = {key: column.tolist() for key, column in self.columns.items()}
        return Plate(
            [{"id": row.sample.id} | {key: values[key][at] for key in values} for at, row in enumerate(self.rows)]
        )


def _normalised(values: NDArray) -> NDArray:
    return (values - values.min()) / (np.ptp(values) or 1)
