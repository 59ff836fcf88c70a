"""A figure together with its data, and how both are drawn and saved."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL.Image import Image

from foveate import outputs
from foveate.analysis.rows import Rows, save_rows
from foveate.report.render.markup import printable
from foveate.report.statistics import Estimate

STYLE: Any = {
    "text.parse_math": False,  # questions and answers may hold `$`
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Plate(NamedTuple):
    rows: Rows
    figure: Figure | None = None


Plates = Mapping[str, Callable[[], Plate | None]]  # by the figure's file name; None if this run has no data for it


def save_plates(plates: Plates, folder: Path, source: str) -> None:
    for name, make in plates.items():
        picture, table = folder / name, (folder / name).with_suffix(".csv")
        for earlier in (picture, table):
            outputs.remove(earlier)
        with matplotlib.rc_context(STYLE):
            plate = make()
            if plate is None:
                continue
            save_rows(plate.rows, table)
            if plate.figure:
                plate.figure.supxlabel(source, fontsize=8, color="0.4")
                with outputs.writing(picture) as scratch:
                    plate.figure.savefig(scratch, dpi=120)
        print(f"wrote {picture}")


def panels(title: str, rows: int, columns: int, size: tuple[float, float] = (4.2, 3.1)) -> tuple[Figure, NDArray]:
    """A figure and its axes, [row, column]. `size` is one panel's, in inches."""
    figure = Figure((max(6.4, columns * size[0]), rows * size[1] + 0.6), layout="constrained")
    figure.suptitle(title, fontweight="bold")
    return figure, figure.subplots(rows, columns, squeeze=False)


def band(axes: Axes, xs: Sequence[float], estimates: Sequence[Estimate], **style: Any) -> None:
    """A line with its 95% intervals. Those at single points stay visible as bars."""
    value, low, high = np.array([each[:3] for each in estimates], dtype=float).T
    (line,) = axes.plot(xs, value, marker="o", markersize=3, **style)
    axes.fill_between(xs, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.vlines(xs, low, high, color=line.get_color(), alpha=0.3, linewidth=1)


def photo(axes: Axes, image: Image | NDArray, title: str, **style: Any) -> None:
    axes.imshow(image, **style)
    axes.set_title(title)
    axes.set_axis_off()


def brief(text: str, width: int = 28, lines: int = 1) -> str:
    wrapped = textwrap.wrap(" ".join(printable(text).split()), width) or ["(nothing)"]
    shown = "\n".join(wrapped[:lines])
    return f"{shown}…" if len(wrapped) > lines else shown
