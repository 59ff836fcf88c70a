"""The pictures of the page's samples: all of them for a small run, and a few of each kind for a large one."""

import base64
import io
from collections.abc import Hashable, Iterable
from itertools import chain, islice
from typing import NamedTuple

from PIL import Image

from foveate.report.cases import MOST_TRIES, Case, in_turn, new_images_first
from foveate.report.render.pictures import panels

SMALL_RUN = 150  # pictures; a run with no more than these shows them all
MOST_PICTURES = 60  # of a larger run
MOST_PIXELS = 40_000_000  # decoded for a larger run, which is what its pictures cost
PICTURE_SIZE = 560, 420


class Panel(NamedTuple):
    title: str
    data_url: str
    width: int  # lets the browser lay the page out before it decodes the picture
    height: int

    @classmethod
    def of(cls, title: str, image: Image.Image) -> "Panel":
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=72)
        return cls(title, f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}", *image.size)


class Picture(NamedTuple):
    panels: tuple[Panel, ...] = ()
    remark: str = ""  # what is missing, and why


class Gallery:
    def __init__(self, views: list[list[Case]]) -> None:
        self._drawn: dict[Hashable, Picture] = {}
        distinct = {_key(case): case for case in chain.from_iterable(views) if case.sample.images}
        if len(distinct) <= SMALL_RUN:
            self._draw_all(distinct.values())
        else:
            self._draw_some(views)

    def picture(self, case: Case) -> Picture:
        if not case.sample.images:
            return Picture()
        if _key(case) in self._drawn:
            return self._drawn[_key(case)]
        plain = self._drawn.get(_plain_key(case))  # costs nothing to show again
        if plain is None:
            return Picture(remark="The picture was left out to keep this page small.")
        return Picture(plain.panels, plain.remark or "Where the method looked was left out to keep this page small.")

    def _draw_all(self, cases: Iterable[Case]) -> None:
        by_scene: dict[Hashable, list[Case]] = {}
        for case in cases:
            by_scene.setdefault(case.sample.scene, []).append(case)
        for its_cases in by_scene.values():
            images = its_cases[0].images()
            self._drawn |= {_key(case): _draw(case, images) for case in its_cases}

    def _draw_some(self, views: list[list[Case]]) -> None:
        """Views take turns, until a cap is reached."""
        count = pixels = 0
        for case in islice(in_turn([new_images_first(cases[:MOST_TRIES]) for cases in views]), MOST_TRIES):
            key = _key(case)
            most = MOST_PICTURES // 2 if key == _plain_key(case) else MOST_PICTURES  # plain images tell less
            if key in self._drawn or count >= most or pixels >= MOST_PIXELS:
                continue
            images = case.images()
            self._drawn[key] = _draw(case, images)
            count += bool(images)
            pixels += sum(image.width * image.height for image in images)


def _draw(case: Case, images: list[Image.Image]) -> Picture:
    if not images:
        return Picture(remark="The image could not be read when this page was made.")
    first, *others = images
    steps = panels(first, case.focus, case.box, PICTURE_SIZE, case.sample.target)
    if others:
        steps = {"Image 1": steps.pop("Image"), **steps}
    for number, image in enumerate(others, 2):
        steps[f"Image {number}"] = panels(image, None, None, PICTURE_SIZE)["Image"]
    return Picture(tuple(Panel.of(title, step) for title, step in steps.items()))


def _key(case: Case) -> Hashable:
    looked = case.ours and (case.ours.record.focus or case.ours.record.box)
    return id(case.ours) if looked else _plain_key(case)


def _plain_key(case: Case) -> Hashable:
    return case.sample.images, case.sample.target
