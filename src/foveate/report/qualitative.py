"""The qualitative figure: one sample, and what each method said of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from PIL.Image import Image

from foveate.benchmarks.base import Sample, some
from foveate.cells import Config
from foveate.errors import InputError
from foveate.focus import Focus
from foveate.report.inputs import LazyCell, Scored, ScoredCell
from foveate.report.layout import ordered_rows
from foveate.report.places import Place, find_places, rows_named


class Said(NamedTuple):
    """One method's answer."""

    title: str
    config: Config
    row: Scored


class WordMap(NamedTuple):
    """A method's attention on the image that it was shown, at the step that begins a word."""

    title: str
    image: Image
    focus: Focus
    prompted_by: str = ""  # the method whose answer it followed, if its own lacks the word


@dataclass
class Example:
    place: Place  # of its first method
    sample: Sample
    answers: list[Said]
    how_chosen: str = ""  # empty if the user chose it
    word: str = ""
    layers: str = ""
    maps: list[WordMap] = field(default_factory=list)

    @property
    def has_mentions(self) -> bool:
        return any(said.row.judgement.mentions for said in self.answers)

    def renamed(self, rename: Callable[[Any], Any]) -> "Example":
        """With `rename` applied to the names of its methods, model and benchmark."""
        answers = [said._replace(title=rename(said.title)) for said in self.answers]
        maps = [each._replace(title=rename(each.title), prompted_by=rename(each.prompted_by)) for each in self.maps]
        return replace(self, place=rename(self.place), answers=answers, maps=maps, how_chosen=rename(self.how_chosen))


def examples(
    cells: Sequence[LazyCell | ScoredCell],
    wanted: Sequence[bool],
    sample_id: str | None,
    rows: Sequence[str],
    only: bool,
) -> list[Example]:
    """One for each model and benchmark that has the sample or, without `sample_id`, that has captions.

    Of the `wanted` cells, those that `rows` names come first, and with `only` there are no others.
    """
    places = find_places(cells)
    contenders = [place.contender for place in places]
    order = rows_named(contenders, rows, "methods") if only else ordered_rows(contenders, rows)
    groups = defaultdict(list)
    for contender in order:
        for cell, place, is_wanted in zip(cells, places, wanted, strict=True):
            if is_wanted and place.contender == contender:
                groups[place.benchmark, place.block].append((place, cell))

    found = []
    ids: dict[str, None] = {}
    for group in groups.values():
        place, first = group[0][0], group[0][1].score().rows
        ids |= dict.fromkeys(row.sample.id for row in first)
        if sample_id is not None:
            answers, how_chosen = list(_answers(group, sample_id)), ""
        elif captions := [row for row in first if row.sample.task == "caption"]:
            worst = max(captions, key=lambda row: sum(mention.hallucinated for mention in row.judgement.mentions))
            answers, how_chosen = list(_answers(group, worst.sample.id)), _how_chosen(worst, place)
        else:
            continue
        if answers:
            found.append(Example(place, answers[0].row.sample, answers, how_chosen))
    if not found:
        problem = "has no captions" if sample_id is None else f"has no answer to sample {sample_id}"
        raise InputError(f"this run {problem}: set sample= to one of {some(ids) or 'its samples, once it has answers'}")
    return found


def _answers(group: list[tuple[Place, LazyCell | ScoredCell]], sample_id: str) -> Iterator[Said]:
    """Of each method, under the first seed that has the sample."""
    done = set()
    for place, cell in group:
        if place not in done:
            row = next((row for row in cell.score().rows if row.sample.id == sample_id), None)
            if row:
                done.add(place)
                yield Said(place.contender.title, cell.config, row)


def _how_chosen(row: Scored, place: Place) -> str:
    if any(mention.hallucinated for mention in row.judgement.mentions):
        return f"This is the sample on which {place.contender.title} hallucinates most."
    return "This is the first sample."
