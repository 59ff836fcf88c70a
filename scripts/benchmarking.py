"""What the CPU and GPU benchmarks share: one piece of work, timed on foveate and on both baselines."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import baselines
import torch
from PIL.Image import Image
from torch.nn.attention import sdpa_kernel

from foveate.engine.driver import Engine, Scene
from foveate.engine.passes import Plan
from foveate.images import ImageFile, load_image
from foveate.methods.adaiat import AdaIat
from foveate.methods.base import Method, Question
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.pai import Pai
from foveate.models.base import Model
from foveate.models.language import SDPA_KERNELS
from foveate.models.style import Style

BRIEF = "\nAnswer the question using a single word or phrase."
CAPTION = "Please describe the picture in detail."
Sample = tuple[Path, str]  # an image and a prompt


@dataclass(frozen=True)
class Work:
    name: str
    methods: Sequence[Method]
    samples: Sequence[Sample]
    tokens: int
    plain: int  # the baselines are timed on this many samples, evenly spread, and scaled up
    released: int
    style: Style = Style()  # noqa: RUF009


class Timing(NamedTuple):
    seconds: float
    plain: float
    released: float
    agreeing: int
    compared: int
    encoded: int  # images that foveate's vision tower took


def carve(layers: tuple[int, int], steps: Any = "full") -> Carve:
    return Carve(layers, steps, suffix=BRIEF, k_is="minimum", stretch=True)


def table1_rows(layers: tuple[int, int]) -> list[Method]:
    return [Baseline(), *(carve(layers, steps) for steps in ("start", "end", "full"))]


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, value


def run_foveate(model: Model, work: Work) -> dict[tuple[int, int], list[int]]:
    """Token ids by (sample, method). Reading the image files is part of the work."""

    def start(method: Method, text: str, image: Image) -> Plan:
        return method(Question(image, text, text, work.tokens, work.style))

    scenes: dict[Path, Any] = {}
    for row, (path, text) in enumerate(work.samples):
        scene = scenes.setdefault(path, Scene(partial(load_image, ImageFile(path)), []))
        scene.jobs.extend(((row, column), partial(start, method, text)) for column, method in enumerate(work.methods))
    outcomes = [outcome for batch in Engine(model).run(scenes.values()) for outcome in batch]
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
    return {outcome.tag: outcome.value.token_ids for outcome in outcomes}


def run_baseline(baseline: baselines.Baseline, work: Work, rows: Sequence[int]) -> dict[tuple[int, int], list[int]]:
    answers = {}
    for row in rows:
        path, text = work.samples[row]
        for column, method in enumerate(work.methods):
            image = load_image(ImageFile(path))
            if isinstance(method, Carve):
                ids = baseline.carve(image, text, method.general + BRIEF, work.tokens, method.layers, method.steps)
            else:
                ids = baseline.answer([image], text, work.tokens, _rule(method), getattr(method, "layers", (0, 0)))
            answers[row, column] = ids
    return answers


def _rule(method: Any) -> baselines.Rule | None:
    if isinstance(method, AdaIat):
        return baselines.adaiat(method.gains, method.thresholds)
    rule = {Pai: baselines.pai, Hgai: baselines.hgai, Iat: baselines.iat}.get(type(method))
    return rule and rule(method.alpha)


def measure(model: Model, work: Work) -> Timing:
    encode, encoded = model.encode, []
    model.encode = lambda views: encoded.append(len(views)) or encode(views)
    seconds, ours = timed(partial(run_foveate, model, work))
    del model.encode

    limits = {"shortest_edge": 3136, "longest_edge": work.style.max_pixels}
    plain = baselines.Baseline(model.network, model.processor, False, {"size": limits} if work.style.max_pixels else {})
    scaled, agreed = [], []
    for baseline, count in ((plain, work.plain), (replace(plain, released=True), work.released)):
        rows = [index * len(work.samples) // count for index in range(count)]
        with sdpa_kernel(SDPA_KERNELS):  # the same kernels as foveate
            taken, answers = timed(partial(run_baseline, baseline, work, rows))
        scaled.append(taken * len(work.samples) / count)
        agreed += [ids == ours[key] for key, ids in answers.items()]
    plain.use(eager=False)
    return Timing(seconds, *scaled, sum(agreed), len(agreed), sum(encoded))


def print_header() -> None:
    print("| Work | foveate | Plain | Released style | Against plain | Against released | Answers equal |")
    print("|---|--:|--:|--:|--:|--:|--:|")


def print_row(work: Work, timing: Timing) -> None:
    def baseline(seconds: float, count: int) -> str:
        return f"{seconds:.0f} s" + f" (scaled from {count})" * (count < len(work.samples))

    cells = (
        f"{work.name} ({len(work.samples)} samples)",
        f"{timing.seconds:.1f} s",
        baseline(timing.plain, work.plain),
        baseline(timing.released, work.released),
        f"{timing.plain / timing.seconds:.1f}x",
        f"{timing.released / timing.seconds:.1f}x",
        f"{timing.agreeing} of {timing.compared}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
