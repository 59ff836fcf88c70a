"""The data of the page's sample viewer, capped so that the page stays quick."""

import base64
import io
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from PIL import Image

from foveate.benchmarks.base import Sample
from foveate.report.cases import FILTERS, MOST_TRIES, Case, cases, in_turn, on_new_images, options, references
from foveate.report.inputs import Scored
from foveate.report.pictures import panels
from foveate.report.results import Result, names

MOST_SAMPLES = 20_000
MOST_PICTURES = 60
MOST_PIXELS = 40_000_000  # decoded for the page, which is what its pictures cost
THUMBNAIL = 320, 240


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


def _asked(sample: Sample) -> tuple[str, ...]:
    return sample.id, sample.question, " ".join(options(sample)), references(sample)


def _answer(row: Scored | str) -> tuple:
    """The text in pieces, each with its mark; the score; a remark. Cut here, as JavaScript counts characters apart."""
    if isinstance(row, str):
        return (), None, f"failed: {row}"
    text, judgement, pieces, at = row.record.prediction, row.judgement, [], 0
    for mention in judgement.mentions:
        start = max(at, mention.start)
        end = max(start, mention.end)
        pieces += [(text[at:start], ""), (text[start:end], "hallucinated" if mention.hallucinated else "real")]
        at = end
    inactive = row.record.inactive
    reread = judgement.reading and judgement.reading.lower() != text.strip().lower()
    remarks = [f"read as {judgement.reading}" if reread else "", f"inactive: {inactive}" if inactive else ""]
    return (*pieces, (text[at:], "")), judgement.score, "; ".join(filter(None, remarks))


def _data_url(image: Image.Image) -> str:
    image.save(encoded := io.BytesIO(), "JPEG", quality=78)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _pictures(views: list[list[Case]], pool: Pool) -> dict[int, list[int]]:
    """The panels of as many cases as the caps allow, by the case's id(). Views take turns."""
    drawn: dict[int, list[int]] = {}
    known: dict[object, list[int]] = {}
    pixels = 0
    for case in islice(in_turn([on_new_images(view[:MOST_TRIES]) for view in views]), MOST_TRIES):
        looked = not isinstance(case.ours, str) and (case.ours.record.focus or case.ours.record.box)
        key = id(case.ours) if looked else case.sample.image
        if key not in known:
            most = MOST_PICTURES if looked else MOST_PICTURES // 2  # plain images tell less
            if len(known) >= most or pixels >= MOST_PIXELS or not (scene := case.scene()):
                continue
            known[key] = [pool.add((title, _data_url(panel))) for title, panel in panels(*scene, THUMBNAIL).items()]
            pixels += scene[0].width * scene[0].height
        drawn[id(case)] = known[key]
    for case in chain.from_iterable(views):  # a plain image costs nothing to show again
        if id(case) not in drawn and case.sample.image in known:
            drawn[id(case)] = known[case.sample.image]
    return drawn


def viewer_data(results: list[Result]) -> dict[str, Any]:
    """What the page's script shows: a view for each comparison, then one for each cell that has no baseline."""
    name = names(results)
    pairs: list[tuple[Result, Result | None]] = [(result, other) for result in results for other in result.differences]
    pairs += [(result, None) for result in results if not result.differences]
    views: list[dict[str, Any]] = []
    kept, pool = [], Pool()
    for result, other in pairs:
        found = cases(result, other)
        tags = [tag for case in found for tag in case.tags]
        kept.append(found[: max(MOST_SAMPLES // len(pairs), 20)])
        counts = {"all": len(found)} | {tag: tags.count(tag) for tag in FILTERS}
        against, mark = f"against {other.label.method}" if other else "", result.mark and f"({result.mark})"
        title = " ".join(filter(None, (name[result], against, mark)))
        views.append({"title": title, "names": [other and other.label.method, result.label.method], "counts": counts})
    drawn = _pictures(kept, pool)
    for view, found in zip(views, kept, strict=True):
        view["cases"] = [
            (
                pool.add(_asked(case.sample)),
                pool.add(_answer(case.theirs)) if case.theirs else None,
                pool.add(_answer(case.ours)),
                case.tags,
                drawn.get(id(case), ()),
            )
            for case in sorted(found, key=lambda case: -len(drawn.get(id(case), ())))
        ]
    return {"views": views, "pool": pool.values}
