"""Samples to look at: a method's answer beside its reference's, for the page, the pictures folder and wandb."""

import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from PIL import Image

from foveate import outputs
from foveate.benchmarks.base import Sample
from foveate.errors import InputError
from foveate.focus import Focus
from foveate.images import load_image
from foveate.records import Box
from foveate.report.inputs import Scored, ScoredCell
from foveate.report.render.pictures import draw_focus
from foveate.report.summaries import Summary, short_names

FILTERS = ("fixed", "broken", "wrong", "unparsed", "failed", "inactive")
MOST_TRIES = 400  # of images that may all be absent
T = TypeVar("T")


class Case(NamedTuple):
    sample: Sample
    ours: Scored | None  # None if it failed
    theirs: Scored | None
    tags: list[str]
    failure: str = ""

    @property
    def focus(self) -> Focus | None:
        return Focus.from_json(self.ours.record.focus) if self.ours and self.ours.record.focus else None

    @property
    def box(self) -> Box | None:
        return self.ours.record.box if self.ours else None

    def images(self) -> list[Image.Image]:
        """The sample's images, or none if any cannot be read. The focus and the box lie on the first."""
        try:
            return [load_image(source) for source in self.sample.images]
        except InputError:
            return []


def all_cases(cell: ScoredCell, reference: ScoredCell | None) -> list[Case]:
    """A cell's samples, one of each kind in turn, so that any first few show what the method does."""
    others = {row.sample.id: row for row in reference.rows} if reference else {}
    kinds: dict[tuple[str, ...], list[Case]] = {("fixed",): [], ("broken", "wrong"): []}
    for row in cell.rows:
        other = others.get(row.sample.id)
        tags = _tags(row, other)
        kinds.setdefault(tuple(tags), []).append(Case(row.sample, row, other, tags))
    failed = [Case(sample, None, others.get(sample.id), ["failed"], reason) for sample, reason in cell.failures]
    return list(in_turn([*kinds.values(), failed]))


def _tags(row: Scored, other: Scored | None) -> list[str]:
    score = row.judgement.score
    before = other.judgement.score if other else None
    tags = []
    if score is not None and before is not None and score != before:
        tags.append("fixed" if score > before else "broken")
    if score is not None and score < 1:
        tags.append("wrong")
    if row.judgement.unparsed:
        tags.append("unparsed")
    if row.record.inactive is not None:
        tags.append("inactive")
    return tags


def in_turn(queues: list[list[T]]) -> Iterator[T]:
    return (item for item in chain.from_iterable(zip_longest(*queues)) if item is not None)


def new_images_first(cases: list[Case]) -> list[Case]:
    """The first case of each image, then the others."""
    seen, firsts, others = set(), [], []
    for case in cases:
        if case.sample.scene in seen:
            others.append(case)
        else:
            firsts.append(case)
            seen.add(case.sample.scene)
    return firsts + others


def showcase(cases: list[Case], count: int) -> list[Case]:
    return new_images_first(cases[: count + MOST_TRIES])[:count]


def strip(case: Case, cell: Summary) -> Image.Image | None:
    images = case.images()
    return draw_focus(images[0], case.focus, case.box, _caption(case, cell), case.sample.target) if images else None


def _caption(case: Case, cell: Summary) -> str:
    sample = case.sample
    lines = [" ".join([sample.question, *options(sample)])]
    if case.theirs and cell.reference:
        lines.append(f"{cell.reference.label.method}: {case.theirs.record.prediction}")
    answer = case.ours.record.prediction if case.ours else f"failed ({case.failure})"
    lines.append(f"{cell.label.method}: {answer}")
    if sample.answers:
        lines.append(f"right answer: {right_answers(sample)}")
    return "\n".join(" ".join(line.split()) for line in lines if line)


def options(sample: Sample) -> list[str]:
    return [f"({letter}) {option}" for letter, option in zip(ascii_uppercase, sample.options, strict=False)]


def right_answers(sample: Sample) -> str:
    return ", ".join(dict.fromkeys(sample.answers))


def save_pictures(showcases: dict[Summary, list[Case]], folder: Path) -> None:
    """As many strips of each method as its `pictures` setting asks for, in place of an earlier report's."""
    for stale in folder.glob("cell[0-9]*_*.png"):
        outputs.remove(stale)
    for number, (cell, name) in enumerate(short_names(list(showcases)).items(), 1):
        if cell.label.method == "baseline":
            continue
        for order, case in enumerate(showcases[cell][: cell.config.get("pictures") or 0], 1):
            picture = strip(case, cell)
            if picture:
                stem = file_stem(f"cell{number}_{name[:60]}_{order}_{case.sample.id[:60]}")
                with outputs.writing(folder / f"{stem}.png") as scratch:
                    picture.save(scratch, compress_level=3)


def file_stem(text: str) -> str:
    return re.sub(r"[^\w.=+]+", "-", text, flags=re.ASCII)
