"""The qualitative figure as a PDF across both columns of a paper, with the LaTeX that includes it."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter
from PIL import Image, ImageOps

from foveate.images import load_image
from foveate.report.cases import options, right_answers
from foveate.report.qualitative import Example, Said, WordMap
from foveate.report.render.drawing import STYLE
from foveate.report.render.latex import escape_latex
from foveate.report.render.markup import printable

# In points.
WIDTH, PHOTO_WIDTH, GAP = 495, 130, 8
FONT_SIZE, LINE = 8.5, 10.5
MAP_WIDTH, SCALE_WIDTH = 130, 44
MAPS_IN_A_ROW = 5
MOST_LINES = 40  # of all answers together, so that the figure fits on a page
MOST_PIXELS = 800, 800  # of a photo
LONGEST_WORD = 40  # characters; a longer run without a space may be broken
TOP_OF_SCALE = 99  # a percentile, since a few tokens can hold nearly all the attention
# A wrong word is bold too, so that it stands out in grey print.
INKS: dict[str, Any] = {
    "": {"color": "black"},
    "title": {"color": "black", "weight": "bold"},
    "quiet": {"color": "#555555", "style": "italic"},
    "right": {"color": "#0b7a4b"},
    "wrong": {"color": "#c22f3d", "weight": "bold"},
}


class Run(NamedTuple):
    """Text in one ink."""

    text: str
    ink: str = ""


def as_pdf(example: Example) -> bytes:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a script that the font lacks
        page = Page()
        bottom = _draw_answers(page, example)
        if example.maps:
            bottom = _draw_maps(page, example, bottom + GAP)
        return page.pdf(bottom)


def as_latex(example: Example, file: str, label: str) -> str:
    lines = [
        r"% Needs \usepackage{graphicx}",
        r"\begin{figure*}[tp]",
        r"\centering",
        rf"\includegraphics[width=\linewidth]{{{file}}}",
        rf"\caption{{{escape_latex(' '.join(filter(None, _caption(example))))}}}",
        rf"\label{{fig:{label}}}",
        r"\end{figure*}",
    ]
    return "\n".join(lines) + "\n"


def _caption(example: Example) -> Iterator[str]:
    model = f" with {example.place.block}" if example.place.block else ""
    yield f"Sample {example.sample.id} of {example.place.benchmark}{model}."
    if example.has_mentions:
        yield "Hallucinated objects are bold and red, and real ones green."
    elif example.sample.task != "caption":
        yield "Wrong answers are bold and red, and right ones green."
    yield example.how_chosen
    if example.maps:
        yield f"Below: the attention on each image token at the step that begins “{example.word}”,"
        yield f"averaged over the heads of {example.layers}, on one scale."
    prompted = [each for each in example.maps if each.prompted_by]
    if prompted:
        yield f"† marks a method that does not say the word, and was made to follow {prompted[0].prompted_by}'s answer."


class Page:
    """A figure that is filled from the top, in points, and cut to its height at the end."""

    def __init__(self) -> None:
        self._figure = Figure((WIDTH / 72, 1))
        self._canvas = self._figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), frame_on=False, xticks=[], yticks=[])

    def write(self, left: float, top: float, lines: list[list[Run]]) -> float:
        """Returns the bottom of the last line."""
        for number, line in enumerate(lines, 1):
            x, baseline = left, top + number * LINE - 3
            for run in line:
                self._canvas.text(x, -baseline, run.text, fontsize=FONT_SIZE, **INKS[run.ink])
                x += _width(run)
        return top + len(lines) * LINE

    def rule(self, left: float, y: float) -> None:
        self._canvas.add_line(Line2D((left, WIDTH), (-y, -y), color="0.75", linewidth=0.4))

    def box(self, left: float, top: float, width: float, height: float) -> Axes:
        return self._canvas.inset_axes((left, -top - height, width, height), transform=self._canvas.transData)

    def photo(self, image: Image.Image, left: float, top: float, width: float, height: float) -> Axes:
        axes = self.box(left, top, width, height)
        axes.imshow(image, interpolation="none")
        axes.set_anchor("NW")
        axes.set_axis_off()
        return axes

    def pdf(self, height: float) -> bytes:
        self._figure.set_figheight(height / 72)
        self._canvas.set_ylim(-height, 0)
        pdf = io.BytesIO()
        self._figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return pdf.getvalue()


def _draw_answers(page: Page, example: Example) -> float:
    """The images and the question at the left, and the answers at the right. Returns the bottom."""
    sample, below_photos = example.sample, 0.0
    for source in sample.images:
        photo = _small(load_image(source))
        height = min(PHOTO_WIDTH * photo.height / photo.width, 1.4 * PHOTO_WIDTH / len(sample.images))
        page.photo(photo, 0, below_photos, PHOTO_WIDTH, height)
        below_photos += height + 3
    asked = [sample.question, *options(sample)]
    if sample.task != "caption" and sample.answers:
        asked.append(f"Right answer: {right_answers(sample)}")
    below_question = page.write(0, below_photos, _wrapped([Run(" ".join(asked), "quiet")], PHOTO_WIDTH, 12))

    left, top = PHOTO_WIDTH + GAP, 0.0
    most_lines = max((MOST_LINES - 14 * _map_rows(example)) // len(example.answers), 2)
    for number, said in enumerate(example.answers):
        if number:
            page.rule(left, top + 2.5)
            top += 6
        runs = [Run(f"{said.title}: ", "title"), *_marked(said)]
        top = page.write(left, top, _wrapped(runs, WIDTH - left, most_lines))
    return max(top, below_question) + 1


def _marked(said: Said) -> Iterator[Run]:
    text, judgement = said.row.record.prediction, said.row.judgement
    if not text.strip():
        yield Run("(no text)", "quiet")
    elif said.row.sample.task != "caption" and judgement.score is not None:
        yield Run(text, "right" if judgement.score > 0 else "wrong")
    else:
        inks = [""] * len(text)
        for mention in judgement.mentions:
            for at in range(len(text))[mention.start : mention.end]:
                inks[at] = "wrong" if mention.hallucinated else "right"
        yield from _joined([Run(*each) for each in zip(text, inks, strict=True)])


def _joined(runs: list[Run]) -> list[Run]:
    return [Run("".join(run.text for run in same), ink) for ink, same in groupby(runs, lambda run: run.ink)]


def _wrapped(runs: list[Run], width: float, most_lines: int) -> list[list[Run]]:
    """Lines that fit into `width`. If there would be too many, the last says how many words are left out."""
    letters = [Run(printable(letter) or " ", run.ink) for run in runs for letter in run.text]
    spans = re.finditer(rf"\S{{1,{LONGEST_WORD}}} ?", "".join(letter.text for letter in letters))
    words = [_joined(letters[span.start() : span.end()]) for span in spans]
    lines: list[list[Run]] = [[]]
    taken = 0.0
    for number, word in enumerate(words):
        needed = sum(map(_width, word))
        rest = Run(f"[{len(words) - number} more words]", "quiet")
        if len(lines) == most_lines and number < len(words) - 1 and taken + needed + _width(rest) > width:
            lines[-1].append(rest)
            break
        if lines[-1] and taken + needed > width:
            lines.append([])
            taken = 0
        lines[-1] += word
        taken += needed
    return [_joined(line) for line in lines]


@lru_cache(maxsize=4096)
def _width(run: Run) -> float:
    """Between two bars, since the spaces at a text's ends would not count."""
    shape = {key: value for key, value in INKS[run.ink].items() if key != "color"}
    font = FontProperties(size=FONT_SIZE, **shape)
    with_text, bars = (
        text_to_path.get_text_width_height_descent(each, font, False) for each in (f"|{run.text}|", "||")
    )
    return with_text[0] - bars[0]


def _map_rows(example: Example) -> int:
    return math.ceil(len(example.maps) / MAPS_IN_A_ROW)


def _draw_maps(page: Page, example: Example, top: float) -> float:
    """All on one colour scale, so that they can be compared. Returns the bottom."""
    page.rule(0, top - GAP / 2)
    top = page.write(0, top, [[Run(f"Attention at “{printable(example.word)}”", "title")]])
    in_a_row = math.ceil(len(example.maps) / _map_rows(example))
    step = min((WIDTH - SCALE_WIDTH) / in_a_row, MAP_WIDTH + GAP)
    width = step - GAP
    height = width * min(max(each.image.height / each.image.width for each in example.maps), 1.3)
    row_height = height + 2 * LINE + 4
    weights = np.concatenate([each.focus.grid.ravel() for each in example.maps])
    highest = float(np.percentile(weights, TOP_OF_SCALE))
    scale = PowerNorm(0.5, 0, highest)
    for number, word_map in enumerate(example.maps):
        left, its_top = number % in_a_row * step, top + number // in_a_row * row_height + 2
        heat = _draw_map(page.photo(_grey(word_map.image), left, its_top, width, height), word_map, scale)
        title = word_map.title + ("†" if word_map.prompted_by else "")
        share = f"{word_map.focus.grid.sum():.1%} on the image"
        page.write(left, its_top + height + 1, [*_wrapped([Run(title)], step, 1), [Run(share, "quiet")]])
    bar = page.box(in_a_row * step, top + 2, 5, height)
    percent = FuncFormatter(lambda weight, _: f"{100 * weight:.2g}%")
    bar.figure.colorbar(heat, cax=bar, format=percent, ticks=[0, highest / 4, highest], extend="max")
    bar.tick_params(labelsize=7.5, length=2)
    return top + _map_rows(example) * row_height


def _draw_map(axes: Axes, word_map: WordMap, scale: PowerNorm) -> Any:
    """A square for each token, where it lies on the photo that `axes` shows."""
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    shrink = (limits["xlim"][1] + 0.5) / word_map.image.width
    left, top, right, bottom = (edge * shrink - 0.5 for edge in word_map.focus.window)
    style: Any = {"cmap": "inferno", "norm": scale, "alpha": 0.7, "interpolation": "none"}
    heat = axes.imshow(word_map.focus.grid, extent=(left, right, bottom, top), **style)
    axes.set(**limits)
    return heat


def _small(image: Image.Image) -> Image.Image:
    return ImageOps.contain(image, MOST_PIXELS) if max(image.size) > max(MOST_PIXELS) else image


def _grey(image: Image.Image) -> Image.Image:
    return _small(image).convert("L").convert("RGB")
