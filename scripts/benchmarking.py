"""What the CPU and GPU benchmarks share: one piece of work, timed on foveate and on its three peers."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import baselines
import torch
from batched import BATCH_SIZE, Batched
from PIL.Image import Image
from torch.nn.attention import sdpa_kernel

from foveate.engine.driver import Engine, Scene
from foveate.engine.passes import Decoding, Plan
from foveate.images import ImageFile, load_image
from foveate.methods.adaiat import AdaIat
from foveate.methods.base import Method, Question, Steering
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.pai import Pai
from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.runtime.language import SDPA_KERNELS

BRIEF = "\nAnswer the question using a single word or phrase."
CAPTION = "Please describe the picture in detail."
Sample = tuple[Path, str]  # an image and a prompt
Answers = dict[tuple[int, int], list[int]]  # token ids by (sample, method)


@dataclass(frozen=True)
class Work:
    name: str
    methods: Sequence[Method]
    samples: Sequence[Sample]
    tokens: int
    # Each peer is timed on this many samples, evenly spread, and scaled up. With 0 it is left out.
    batched: int = BATCH_SIZE
    plain: int = 1
    released: int = 1
    style: InputFormat = field(default_factory=InputFormat)
    decoding: Decoding = field(default_factory=Decoding)
    generate_options: dict[str, Any] = field(default_factory=dict)  # the same decoding, for the batched peer


class OwnTiming(NamedTuple):
    seconds: float
    answers: Answers
    encoded: int  # images that the vision tower took


class Comparison(NamedTuple):
    ours: OwnTiming
    peers: list[float | None]  # seconds for the whole work: batched, plain and released style
    agreeing: int
    compared: int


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


@contextmanager
def without_eos(model: Model) -> Iterator[None]:
    """Make every answer run to its limit."""
    saved = model.eos_ids, model.network.generation_config.eos_token_id
    model.eos_ids, model.network.generation_config.eos_token_id = frozenset(), None
    yield
    model.eos_ids, model.network.generation_config.eos_token_id = saved


def run_foveate(model: Model, work: Work, compile: bool = False) -> OwnTiming:
    """Reading the image files is part of the work."""

    def start(method: Method, text: str, image: Image) -> Plan:
        return method(Question(image, text, text, work.tokens, work.style, work.decoding))

    scenes: dict[Path, Any] = {}
    for row, (path, text) in enumerate(work.samples):
        scene = scenes.setdefault(path, Scene(partial(load_image, ImageFile(path)), []))
        scene.jobs.extend(((row, column), partial(start, method, text)) for column, method in enumerate(work.methods))

    features = model.features
    encoded = []

    def counted(views: Sequence[Any]) -> Any:
        encoded.append(len(views))
        return features(views)

    model.features = counted
    seconds, batches = timed(lambda: list(Engine(model, compile=compile).run(scenes.values())))
    del model.features
    answers = {}
    for batch in batches:
        for outcome in batch:
            if outcome.error:
                raise outcome.error
            answers[outcome.tag] = outcome.value.token_ids
    return OwnTiming(seconds, answers, sum(encoded))


def compare(model: Model, work: Work) -> Comparison:
    ours = run_foveate(model, work)
    limits = {"shortest_edge": 3136, "longest_edge": work.style.max_pixels}
    plain = baselines.Baseline(model.network, model.processor, False, {"size": limits} if work.style.max_pixels else {})
    peers = [
        (partial(_run_batched, Batched(plain)), work.batched),
        (partial(_run_singly, plain), work.plain),
        (partial(_run_singly, replace(plain, released=True)), work.released),
    ]
    scaled: list[float | None] = []
    agreements = []
    for run, count in peers:
        count = min(count, len(work.samples))
        if not count:
            scaled.append(None)
            continue
        rows = [index * len(work.samples) // count for index in range(count)]
        with sdpa_kernel(SDPA_KERNELS):  # the same kernels as foveate
            seconds, answers = run(work, rows)
        scaled.append(seconds * len(work.samples) / count)
        agreements += [ids == ours.answers[key] for key, ids in answers.items()]
    plain.use(eager=False)
    return Comparison(ours, scaled, sum(agreements), len(agreements))


def _run_batched(peer: Batched, work: Work, rows: Sequence[int]) -> tuple[float, Answers]:
    """`generate` cannot steer, so a steering method is given its greedy time, which flatters the peer."""
    total = 0.0
    answers = {}
    runs: dict[Method, tuple[float, list[list[int]]]] = {}
    for column, method in enumerate(work.methods):
        stand_in = Baseline() if isinstance(method, Steering) else method
        if stand_in not in runs:
            runs[stand_in] = timed(partial(_in_batches, peer, stand_in, work, rows))
        seconds, token_ids = runs[stand_in]
        total += seconds
        if stand_in is method:
            answers |= {(row, column): ids for row, ids in zip(rows, token_ids, strict=True)}
    return total, answers


def _in_batches(peer: Batched, method: Method, work: Work, rows: Sequence[int]) -> list[list[int]]:
    answers = []
    for start in range(0, len(rows), BATCH_SIZE):
        paths, texts = zip(*(work.samples[row] for row in rows[start : start + BATCH_SIZE]), strict=True)
        images = [load_image(ImageFile(path)) for path in paths]
        if isinstance(method, Carve):
            layers = range(method.layers[0], method.layers[1] + 1)
            answers += peer.carve(images, texts, method.general + BRIEF, work.tokens, layers, method.steps)
        else:
            answers += peer.answer([[image] for image in images], texts, work.tokens, **work.generate_options)
    return answers


def _run_singly(peer: baselines.Baseline, work: Work, rows: Sequence[int]) -> tuple[float, Answers]:
    def answer(row: int, method: Any) -> list[int]:
        path, text = work.samples[row]
        image = load_image(ImageFile(path))
        if isinstance(method, Carve):
            return peer.carve(image, text, method.general + BRIEF, work.tokens, method.layers, method.steps)
        return peer.answer([image], text, work.tokens, _rule(method), getattr(method, "layers", (0, 0)))

    columns = list(enumerate(work.methods))
    return timed(lambda: {(row, column): answer(row, method) for row in rows for column, method in columns})


def _rule(method: Any) -> baselines.Rule | None:
    if isinstance(method, AdaIat):
        return baselines.adaiat(method.gains, method.thresholds)
    rule = {Pai: baselines.pai, Hgai: baselines.hgai, Iat: baselines.iat}.get(type(method))
    return rule and rule(method.alpha)


def print_header() -> None:
    print("| Work | foveate | Batched | Plain | Released style | Answers equal |")
    print("|---|--:|--:|--:|--:|--:|")


def print_row(work: Work, comparison: Comparison) -> None:
    ours = comparison.ours.seconds
    cells = [f"{work.name} ({len(work.samples)} samples)", f"{ours:.1f} s"]
    for seconds in comparison.peers:
        cells.append("" if seconds is None else f"{seconds:.0f} s ({seconds / ours:.1f}x)")
    cells.append(f"{comparison.agreeing} of {comparison.compared}")
    print(f"| {' | '.join(cells)} |", flush=True)
