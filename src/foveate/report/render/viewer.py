"""The data of the page's sample viewer, capped so that the page stays quick."""

import base64
import io
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from PIL import Image

from foveate.benchmarks.base import Sample
from foveate.report.cases import FILTERS, MOST_TRIES, Case, in_turn, new_images_first, options, right_answers
from foveate.report.inputs import Scored
from foveate.report.render.pictures import panels
from foveate.report.summaries import Summary, by_benchmark, short_names

MOST_SAMPLES = 20_000
FEWEST_SAMPLES = 20  # of a view, however many there are
MOST_PICTURES = 60
MOST_PIXELS = 40_000_000  # decoded for the page, which is what its pictures cost
PICTURE_SIZE = 560, 420


class CaseList(NamedTuple):
    """A cell's samples, beside those of one cell that it is compared with."""

    cell: Summary
    other: Summary | None
    counts: dict[str, int]  # by filter, in the whole cell
    cases: list[Case]

    @classmethod
    def of(cls, cell: Summary, other: Summary | None, cases: list[Case], views: int) -> "CaseList":
        """Keeps this view's share of the samples, the page having `views` views."""
        tags = Counter(tag for case in cases for tag in case.tags)
        counts = {"all": len(cases)} | {tag: tags[tag] for tag in FILTERS}
        return cls(cell, other, counts, cases[: max(MOST_SAMPLES // views, FEWEST_SAMPLES)])


@dataclass
class Pool:
    """Values that several views share, stored once and referred to by number."""

    values: list[Any] = field(default_factory=list)
    numbers: dict[Hashable, int] = field(default_factory=dict)

    def add(self, value: Hashable) -> int:
        if value not in self.numbers:
            self.numbers[value] = len(self.values)
            self.values.append(value)
        return self.numbers[value]


def viewer_data(views: list[CaseList], cells: list[Summary]) -> dict[str, Any]:
    """What the page's script shows: the comparisons, then the cells that have no reference."""
    benchmarks = by_benchmark(cells)
    names: dict[Summary, str] = {}
    for benchmark, its_cells in benchmarks.items():
        prefix = f"{benchmark}: " if len(benchmarks) > 1 else ""
        names |= {cell: prefix + name for cell, name in short_names(its_cells).items()}
    order = {cell: number for number, cell in enumerate(cells)}
    views = sorted(views, key=lambda view: (view.other is None, order[view.cell]))
    pool = Pool()
    pictures = _pictures([view.cases for view in views], pool)
    described = []
    for view in views:
        cases = sorted(view.cases, key=lambda case: -len(pictures.get(id(case), ())))
        against = f" against {view.other.place.contender}" if view.other else ""
        described.append(
            {
                "name": names[view.cell] + against,
                "incomplete": view.cell.incomplete,
                "methods": [view.other and view.other.label.method, view.cell.label.method],
                "counts": view.counts,
                "cases": [_case(case, pictures.get(id(case), []), pool) for case in cases],
            }
        )
    return {"views": described, "pool": pool.values}


def _case(case: Case, pictures: list[int], pool: Pool) -> tuple:
    theirs = pool.add(_answer(case.theirs)) if case.theirs else None
    ours = _answer(case.ours) if case.ours else ((), None, f"failed: {case.failure}", ())
    return pool.add(_question(case.sample)), theirs, pool.add(ours), case.tags, pictures


def _question(sample: Sample) -> tuple[str, ...]:
    return sample.id, sample.question, " ".join(options(sample)), right_answers(sample)


def _answer(row: Scored) -> tuple:
    """The text in marked pieces, its score, a remark and its hallucinated words."""
    text, judgement = row.record.prediction, row.judgement
    pieces = []  # cut here, since JavaScript counts characters differently
    done = 0
    for mention in judgement.mentions:
        start = max(done, mention.start)
        end = max(start, mention.end)
        pieces += [(text[done:start], ""), (text[start:end], "hallucinated" if mention.hallucinated else "real")]
        done = end
    pieces.append((text[done:], ""))

    remarks = []
    if judgement.reading and judgement.reading.lower() != text.strip().removesuffix(".").lower():
        remarks.append(f"read as {judgement.reading}")
    if row.record.inactive:
        remarks.append(f"inactive: {row.record.inactive}")
    hallucinated = sorted({mention.word for mention in judgement.mentions if mention.hallucinated})
    return tuple(pieces), judgement.score, "; ".join(remarks), tuple(hallucinated)


def _pictures(views: list[list[Case]], pool: Pool) -> dict[int, list[int]]:
    """The panels of as many cases as the caps allow, by the case's id(). Views take turns."""
    drawn: dict[object, list[int]] = {}
    pixels = 0
    for case in islice(in_turn([new_images_first(cases[:MOST_TRIES]) for cases in views]), MOST_TRIES):
        key = _picture_key(case)
        most = MOST_PICTURES // 2 if key == _plain_key(case) else MOST_PICTURES  # plain images tell less
        if key in drawn or len(drawn) >= most or pixels >= MOST_PIXELS:
            continue
        scene = case.scene()
        if scene:
            steps = panels(*scene, PICTURE_SIZE, case.sample.target)
            drawn[key] = [pool.add((title, _data_url(panel))) for title, panel in steps.items()]
            pixels += scene[0].width * scene[0].height
    # A plain image costs nothing to show again.
    cases = chain.from_iterable(views)
    return {id(case): drawn.get(_picture_key(case)) or drawn.get(_plain_key(case), []) for case in cases}


def _picture_key(case: Case) -> object:
    looked = case.ours and (case.ours.record.focus or case.ours.record.box)
    return id(case.ours) if looked else _plain_key(case)


def _plain_key(case: Case) -> object:
    return case.sample.image, case.sample.target


def _data_url(image: Image.Image) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=72)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
