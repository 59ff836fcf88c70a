"""Samples to look at: a method's answer beside its baseline's, for the page, the pictures folder and wandb."""

import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image

from foveate import outputs
from foveate.benchmarks.base import Sample
from foveate.errors import InputError
from foveate.focus import Focus
from foveate.images import load_image
from foveate.records import Box
from foveate.report.inputs import Scored
from foveate.report.pictures import draw_focus
from foveate.report.results import Result, names

FILTERS = ("fixed", "broken", "wrong", "unparsed", "failed", "inactive")
MOST_TRIES = 400  # of images that may all be absent
T = TypeVar("T")


class Case(NamedTuple):
    sample: Sample
    ours: Scored | str  # or why it failed
    theirs: Scored | None
    tags: list[str]

    def scene(self) -> tuple[Image.Image, Focus | None, Box | None] | None:
        """What a picture of this case is drawn from, if its image can be read."""
        try:
            image = load_image(self.sample.image)
        except InputError:
            return None
        if isinstance(self.ours, str):
            return image, None, None
        record = self.ours.record
        return image, Focus.from_json(record.focus) if record.focus else None, record.box


def _tags(row: Scored, other: Scored | None) -> list[str]:
    tags, score, before = [], row.judgement.score, other.judgement.score if other else None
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


def cases(result: Result, reference: Result | None) -> list[Case]:
    """All of a cell's samples, one of each kind in turn, so that any first few show what the method does."""
    others = {row.sample.id: row for row in reference.cell.rows} if reference else {}
    kinds: dict[tuple[str, ...], list[Case]] = {("fixed",): [], ("broken", "wrong"): []}
    for row in result.cell.rows:
        tags = _tags(row, other := others.get(row.sample.id))
        kinds.setdefault(tuple(tags), []).append(Case(row.sample, row, other, tags))
    failed = [Case(sample, reason, others.get(sample.id), ["failed"]) for sample, reason in result.cell.failures]
    return list(in_turn([*kinds.values(), failed]))


def on_new_images(found: list[Case]) -> list[Case]:
    """The first case of each image, then the others."""
    firsts = {id(case) for case in {case.sample.image: case for case in reversed(found)}.values()}
    return sorted(found, key=lambda case: id(case) not in firsts)


def showcase(result: Result, count: int) -> list[Case]:
    return on_new_images(cases(result, result.baseline)[: count + MOST_TRIES])[:count] if count else []


def strip(case: Case, result: Result) -> Image.Image | None:
    return draw_focus(*scene, _caption(case, result)) if (scene := case.scene()) else None


def _caption(case: Case, result: Result) -> str:
    sample = case.sample
    lines = [" ".join([sample.question, *options(sample)])]
    if case.theirs and result.baseline:
        lines.append(f"{result.baseline.label.method}: {case.theirs.record.prediction}")
    answer = f"failed ({case.ours})" if isinstance(case.ours, str) else case.ours.record.prediction
    lines.append(f"{result.label.method}: {answer}")
    if sample.answers:
        lines.append(f"reference: {references(sample)}")
    return "\n".join(" ".join(line.split()) for line in lines if line)


def options(sample: Sample) -> list[str]:
    return [f"({chr(ord('A') + number)}) {option}" for number, option in enumerate(sample.options)]


def references(sample: Sample) -> str:
    return ", ".join(dict.fromkeys(sample.answers))


def save_pictures(results: list[Result], folder: Path) -> None:
    """As many strips of each method as its `pictures` setting asks for, in place of an earlier report's."""
    for stale in folder.glob("cell[0-9]*_*.png"):
        outputs.remove(stale)
    for number, (result, name) in enumerate(names(results).items(), 1):
        count = result.config.get("pictures") or 0
        for order, case in enumerate(showcase(result, count * (result.label.method != "baseline")), 1):
            stem = re.sub(r"[^\w.=+]+", "-", f"cell{number}_{name[:60]}_{order}_{case.sample.id[:60]}", flags=re.ASCII)
            if picture := strip(case, result):
                with outputs.writing(folder / f"{stem}.png") as scratch:
                    picture.save(scratch, compress_level=3)
