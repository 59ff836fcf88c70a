"""The data of the page's sample viewer, capped so that the page stays quick."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foveate.benchmarks.base import Sample
from foveate.report.cases import FILTERS, Case, options, right_answers
from foveate.report.inputs import Scored
from foveate.report.render.gallery import Gallery, Picture
from foveate.report.summaries import Summary, by_benchmark, short_names

MOST_SAMPLES = 20_000
FEWEST_SAMPLES = 20  # of a view, however many there are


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
    gallery = Gallery([view.cases for view in views])
    described = []
    for view in views:
        cases = sorted(view.cases, key=lambda case: -len(gallery.picture(case).panels))
        against = f" against {view.other.place.contender}" if view.other else ""
        described.append(
            {
                "name": names[view.cell] + against,
                "incomplete": view.cell.incomplete,
                "methods": [view.other and _method_name(view.other), _method_name(view.cell)],
                "counts": view.counts,
                "cases": [_case(case, gallery.picture(case), pool) for case in cases],
            }
        )
    return {"views": described, "pool": pool.values}


def _method_name(cell: Summary) -> str:
    return cell.place.contender.label or cell.label.method


def _case(case: Case, picture: Picture, pool: Pool) -> tuple:
    theirs = pool.add(_answer(case.theirs)) if case.theirs else None
    ours = _answer(case.ours) if case.ours else ((), None, f"failed: {case.failure}", (), ())
    panels = [pool.add(tuple(panel)) for panel in picture.panels]
    return pool.add(_question(case.sample)), theirs, pool.add(ours), case.tags, panels, pool.add(picture.remark)


def _question(sample: Sample) -> tuple[str, ...]:
    return sample.id, sample.question, " ".join(options(sample)), right_answers(sample)


def _answer(row: Scored) -> tuple:
    """The text in marked pieces, its score, a remark, its hallucinated objects, and longer texts by title."""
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
    if judgement.failure:
        remarks.append(f"not judged: {judgement.failure}")
    if row.record.inactive:
        remarks.append(f"inactive: {row.record.inactive}")
    hallucinated = sorted({mention.category for mention in judgement.mentions if mention.hallucinated})
    asides = [("Thought", row.record.thought), ("The judge's reason", judgement.reason)]
    given = tuple((title, aside) for title, aside in asides if aside)
    return tuple(pieces), judgement.score, "; ".join(remarks), tuple(hallucinated), given
