"""CARVE's figures of single samples: 1 (progressive masking), 2 (layers), 3 (complexity), 8 and 9 (masks over p)."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import ImageOps

from foveate.analysis import complexity
from foveate.analysis.figures.plates import Plate, Plates, brief, panels, photo
from foveate.analysis.rows import Rows
from foveate.focus import Focus
from foveate.images import load_image
from foveate.records import unpack
from foveate.report.inputs import Scored, ScoredCell
from foveate.report.render import pictures

PHOTO = 2.3, 2.15  # inches
SHOWN_LAYERS = 5
VERDICTS = {True: " ✓", False: " ✗", None: ""}


class Example:
    """A `ProgressiveMasking` record with its image, and the scorer's verdict on each of its answers."""

    def __init__(self, cell: ScoredCell, row: Scored) -> None:
        assert row.record.extra is not None and row.record.focus is not None
        self.sample, self.image = row.sample, load_image(row.sample.images[0])
        self.extra, self.focus = row.record.extra, Focus.from_json(row.record.focus)
        answers = [step["answer"] for step in self.extra["masked"]]
        judgements = cell.benchmark.judge([row.sample] * len(answers), answers, cell.config["protocol"]["scorer"])
        self.masked: list[dict[str, Any]] = [
            step | {"correct": None if judgement.score is None else judgement.score >= 0.5}
            for step, judgement in zip(self.extra["masked"], judgements, strict=True)
        ]
        self.title = brief(row.sample.question or row.sample.id, lines=2)

    def candidates(self) -> dict[int, dict[str, Any]]:
        """For each first token, an answer that starts with it: a correct one if there is any."""
        return {step["candidate"]: step for step in sorted(self.masked, key=lambda step: bool(step["correct"]))}


def example_plates(cell: ScoredCell | None) -> Plates:
    examples = [Example(cell, row) for row in cell.rows] if cell else []
    drawers = {
        "figure1_progressive_masking.png": progressive_masking,
        "figure2_attention_by_layer.jpg": attention_by_layer,
        "figure3_complexity.jpg": complexities,
        "figure8_masks.jpg": masks,
    }
    if not examples:
        return dict.fromkeys(drawers, lambda: None)
    return {name: partial(draw, examples) for name, draw in drawers.items()}


def progressive_masking(examples: list[Example]) -> Plate:
    columns = min(3, len(examples))
    figure, grid = panels(
        "The first token's probability under progressive masking", math.ceil(len(examples) / columns), columns
    )
    table: Rows = []
    for axes, example in zip(grid.flat, examples, strict=False):
        steps = sorted(example.masked, key=lambda step: step["mask_ratio"])
        for candidate, said in example.candidates().items():
            curve = [(step["mask_ratio"], step["log_probs"][candidate] / math.log(10)) for step in steps]
            style = {"linewidth": 2.5} if said["correct"] else {"linewidth": 1, "linestyle": "--"}
            label = f"“{brief(said['answer'], 20)}”{VERDICTS[said['correct']]}"
            axes.plot(*zip(*curve, strict=True), marker="o", markersize=3, label=label, **style)
            named = {"id": example.sample.id, "answer": said["answer"], "correct": said["correct"]}
            table += [named | {"mask_ratio": ratio, "log10_probability": odds} for ratio, odds in curve]
        axes.set(title=brief(example.title, 50), xlabel="mask ratio", ylabel="log10 probability")
        axes.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.25))
    for unused in grid.flat[len(examples) :]:
        unused.set_axis_off()
    return Plate(table, figure)


def attention_by_layer(examples: list[Example]) -> Plate:
    layers = np.unique(np.linspace(0, len(examples[0].extra["maps"]) - 1, SHOWN_LAYERS).round().astype(int)).tolist()
    figure, grid = panels("Attention by layer, at the answer's last step", len(examples), 1 + len(layers), PHOTO)
    table: Rows = []
    for (first, *rest), example in zip(grid, examples, strict=True):
        photo(first, ImageOps.contain(example.image, pictures.PANEL), example.title)
        for axes, layer in zip(rest, layers, strict=True):
            weights = unpack(example.extra["maps"][layer])
            entropy = float(complexity.entropy(weights.ravel()))
            drawn = pictures.panels(example.image, Focus(weights, tuple(example.extra["window"])), None)
            photo(axes, drawn["Attention"], f"layer {layer}, entropy {entropy:.2f}")
            table.append({"id": example.sample.id, "layer": layer, "entropy": entropy})
    return Plate(table, figure)


def complexities(examples: list[Example]) -> Plate:
    figure, grid = panels("Texture and colour complexity", len(examples), 4, PHOTO)
    table: Rows = []
    for (original, edges, hues, histogram), example in zip(grid, examples, strict=True):
        image, numbers = example.image, np.arange(complexity.HUES)
        texture, colour = complexity.texture_complexity(image), complexity.colour_complexity(image)
        photo(original, ImageOps.contain(image, pictures.PANEL), brief(example.sample.id))
        photo(edges, complexity.edges(image), f"edges: texture {texture:.3f}", cmap="gray_r", vmin=0, vmax=1)
        photo(hues, complexity.hues(image), "hue", cmap="hsv", vmin=0, vmax=complexity.HUES, interpolation="nearest")
        histogram.bar(numbers, complexity.hue_shares(image), 1, color=colormaps["hsv"](numbers / complexity.HUES))
        histogram.set(title=f"colour {colour:.3f}", xlabel="hue", ylabel="share of pixels")
        table.append({"id": example.sample.id, "texture": texture, "colour": colour})
    return Plate(table, figure)


def masks(examples: list[Example]) -> Plate:
    figure, grid = panels("CARVE's mask and answer over p", len(examples), len(examples[0].masked), (1.8, 1.9))
    table: Rows = []
    for row, example in zip(grid, examples, strict=True):
        for axes, step in zip(row, example.masked, strict=True):
            drawn = pictures.panels(example.image, replace(example.focus, p=step["p"]), None)
            photo(axes, drawn["Mask"], f"p = {step['p']:g}\n{brief(step['answer'], 20)}{VERDICTS[step['correct']]}")
            table.append(
                {"id": example.sample.id} | {key: step[key] for key in ("p", "mask_ratio", "answer", "correct")}
            )
    return Plate(table, figure)
