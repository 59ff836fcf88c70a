"""AdaIAT's observations: what real and hallucinated mentions attend to, and how repetitive each method is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foveate.analysis.figures.estimates import Sums, estimate, mean, moments, scatter, show
from foveate.analysis.figures.plates import Plate, Plates, band, brief, panels
from foveate.analysis.mentions import LABELS, Target, head_means, measured
from foveate.analysis.rows import Rows
from foveate.report.inputs import ScoredCell
from foveate.report.statistics import Estimate

TARGETS: dict[Target, str] = {"text": "a generated token", "image": "an image token"}
COLOURS = {"real": "tab:blue", "hallucinated": "tab:orange"}


class Mentions:
    """A cell of `MentionAttention` records, as arrays over its labelled mentions."""

    def __init__(self, cell: ScoredCell) -> None:
        self.cell = cell
        mentions = list(measured(cell, "text"))
        self.rows = [cell.rows[mention.caption] for mention in mentions]
        self.steps = np.array([mention.step for mention in mentions])
        self.labels = np.array([mention.label for mention in mentions])
        # [mention, layer]: sums over heads, as AdaIAT's gate takes them.
        self.by_layer = {key: np.array([each.attention.sum(1) for each in measured(cell, key)]) for key in TARGETS}
        self.counts = {label: self.labels.tolist().count(label) for label in LABELS}
        self.counted = " and ".join(f"{count:,} {label}" for label, count in self.counts.items()) + " mentions"

    def plates(self) -> Plates:
        plates = {
            "attention_by_layer.png": self.over_layers,
            "ratio_by_head.png": self.over_heads,
            "attention_by_position.png": self.over_positions,
            "ratios.csv": self.ratios,
        }
        return plates if all(self.counts.values()) else dict.fromkeys(plates, lambda: None)

    def ratio(self, values: NDArray) -> Estimate:
        """The mean of real mentions over the mean of hallucinated ones."""
        terms = ({label: value, f"{label} n": 1} for label, value in zip(self.labels, values, strict=True))
        return estimate(
            zip(self.rows, terms, strict=True),
            lambda sums: (sums["real"] / sums["real n"]) / (sums["hallucinated"] / sums["hallucinated n"]),
        )

    def ratio_at_equal_position(self, values: NDArray) -> Estimate:
        """The gap between two parallel lines of log attention against log position, one for each label.

        The later a mention, the more tokens share its attention, and the two labels need not come equally early.
        """

        def gap(sums: Sums) -> NDArray:
            real, other = ({key: sums[f"{label} {key}"] for key in moments(0, 0)} for label in LABELS)
            slope = (scatter(real, "xy") + scatter(other, "xy")) / (scatter(real, "xx") + scatter(other, "xx"))
            heights = [(each["y"] - slope * each["x"]) / each["n"] for each in (real, other)]
            return np.exp(heights[0] - heights[1])

        points = zip(self.labels, np.log(self.steps), np.log(values), strict=True)
        terms = ({f"{label} {key}": term for key, term in moments(x, y).items()} for label, x, y in points)
        return estimate(zip(self.rows, terms, strict=True), gap)

    def over_layers(self) -> Plate:
        figure, grid = panels(f"Attention by layer: {self.counted}", 2, 2, (4.6, 2.6))
        table: Rows = []
        for (top, bottom), (target, token) in zip(grid.T, TARGETS.items(), strict=True):
            layers = self.by_layer[target].T
            curves = {label: [self._mean(values, label) for values in layers] for label in LABELS}
            for label in LABELS:
                band(top, range(len(layers)), curves[label], label=label, color=COLOURS[label])
            curves["ratio"] = [self.ratio(values) for values in layers]
            band(bottom, range(len(layers)), curves["ratio"], color="0.2")
            bottom.axhline(1, color="0.5", linestyle=":")
            top.set(title=f"to {token}", ylabel="weight, summed over heads")
            bottom.set(xlabel="layer", ylabel="real / hallucinated")
            table += [
                {"to": target, "of": name, "layer": layer, **found._asdict()}
                for name, curve in curves.items()
                for layer, found in enumerate(curve)
            ]
        grid[0, 0].legend()
        return Plate(table, figure)

    def over_heads(self) -> Plate:
        figure, (row,) = panels(f"Real / hallucinated attention by head: {self.counted}", 1, 2, (4.6, 4.2))
        table: Rows = []
        for axes, (target, token) in zip(row, TARGETS.items(), strict=True):
            _, (real, hallucinated) = head_means(self.cell, target)
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = real / hallucinated
                shades = np.log2(ratio)
            mesh = axes.imshow(shades, cmap="RdBu", vmin=-2, vmax=2, origin="lower", aspect="auto")
            axes.set(title=f"to {token}", xlabel="head", ylabel="layer")
            table += [
                {
                    "to": target,
                    "layer": at[0],
                    "head": at[1],
                    "real": real[at],
                    "hallucinated": hallucinated[at],
                    "ratio": ratio[at],
                }
                for at in np.ndindex(ratio.shape)
            ]
        figure.colorbar(mesh, ax=row, extend="both").set_ticks(range(-2, 3), labels=["1/4", "1/2", "1", "2", "4"])
        return Plate(table, figure)

    def over_positions(self) -> Plate:
        figure, (row,) = panels(f"Attention by position in the caption: {self.counted}", 1, 2, (4.6, 3.2))
        overall = {target: values.mean(1) for target, values in self.by_layer.items()}
        for axes, (target, token) in zip(row, TARGETS.items(), strict=True):
            values = overall[target]
            for label in LABELS:
                chosen = self.labels == label
                points = self.steps[chosen], np.log10(values[chosen])
                axes.scatter(*points, s=12, color=COLOURS[label], alpha=0.6, linewidths=0, label=label)
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
            ratios = f"ratio {show(self.ratio(values))}; at equal position {show(self.ratio_at_equal_position(values))}"
            axes.set(title=f"to {token}\n{ratios}", xlabel="tokens generated before the mention")
        row[0].set_ylabel("log10 weight, mean over layers")
        row[0].legend()
        table = [
            {"id": scored.sample.id, "label": str(self.labels[at]), "step": int(self.steps[at])}
            | {target: values[at] for target, values in overall.items()}
            for at, scored in enumerate(self.rows)
        ]
        return Plate(table, figure)

    def ratios(self) -> Plate:
        ways = {"all mentions": self.ratio, "equal position": self.ratio_at_equal_position}
        return Plate(
            [
                {"to": target, "over": name, **ratio(values.mean(1))._asdict(), **self.counts}
                for target, values in self.by_layer.items()
                for name, ratio in ways.items()
            ]
        )

    def _mean(self, values: NDArray, label: str) -> Estimate:
        return mean((self.rows[index], values[index]) for index in np.flatnonzero(self.labels == label))


def distinct_1(cells: Sequence[ScoredCell]) -> Plate | None:
    named = {}
    for cell in cells:
        name = f"{cell.label.method} {cell.label.variant}".strip()
        named[name] = [row for row in cell.rows if row.judgement.counts]
    if not any(named.values()):
        return None
    figure, grid = panels("Distinct-1 of each caption", len(named), 1, (6.4, 1.15))
    table: Rows = []
    for (axes,), (name, rows) in zip(grid, named.items(), strict=True):
        values = [row.judgement.counts["distinct_1"] for row in rows]
        overall = mean(zip(rows, values, strict=True))
        axes.sharey(grid[0, 0])
        axes.hist(values, np.linspace(0, 1, 21), rwidth=0.9)
        axes.axvline(overall.value, color="0.2", linestyle=":")
        axes.set_title(f"{brief(name, 60)}: mean {show(overall)}", loc="left")
        axes.set(xlim=(0, 1), ylabel="captions")
        table += [{"method": name, "id": row.sample.id, "distinct_1": x} for row, x in zip(rows, values, strict=True)]
    grid[-1, 0].set_xlabel("Distinct-1")
    return Plate(table, figure)
