"""The host's side of a GPU run: CARVE questions a second on one core, with the model's own time left out.

It runs the real worker and store on photos of 1024x768, with a thin random model that has the real token grid.
It also times the host's work in a decode step, and the guard around a Call.
"""

import argparse
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import counting
import numpy as np
import random_models
import torch
from PIL import Image

import foveate
from foveate.benchmarks.demo import FOLDER
from foveate.engine import sampling
from foveate.engine.driver import Engine, Scene
from foveate.engine.paged_attention import PageTable
from foveate.engine.passes import Call, Decoding, Plan
from foveate.models.checkpoint.loading import adapt
from foveate.models.inputs import Features


def write_questions(folder: Path, count: int, size: tuple[int, int]) -> Path:
    photos = [Image.open(path) for path in sorted(FOLDER.glob("*.jpg"))]
    with (folder / "questions.jsonl").open("w") as file:
        for number in range(count):
            photo = photos[number % len(photos)]
            photo.crop((number, 0, *photo.size)).resize(size).save(folder / f"{number}.jpg", quality=90)
            print(json.dumps({"image": f"{number}.jpg", "question": "What is on the sign?", "answer": "no"}), file=file)
    return folder / "questions.jsonl"


def host_seconds(family: str, questions: Path) -> float:
    vlm = foveate.wrap(*random_models.build(family, "thin"), "protocol=carve", "max_new_tokens=3")
    in_model = []

    def left_out(function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.thread_time()
        value = function(*arguments)
        in_model.append(time.thread_time() - start)
        return value

    for owner, name in ((vlm.model, "features"), (vlm.model.language, "forward"), (vlm.model.language, "logits")):
        setattr(owner, name, functools.partial(left_out, getattr(owner, name)))
    settings = (f"dataset.path={questions}", "method.layers=[0,3]")
    vlm.evaluate("custom", ["carve_released"], *settings, "limit=2")  # warm up
    in_model.clear()
    start = time.process_time()
    vlm.evaluate("custom", ["carve_released"], *settings)
    return time.process_time() - start - sum(in_model)


def median_ms(function: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(30):
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return 1000 * statistics.median(seconds)


@torch.inference_mode()
def print_step_times(rows: int = 500) -> None:
    """75 tokens into captions with a repetition penalty. The decoder is left out, but a toy's logits are not."""
    model = adapt(*random_models.build("llava", "thin", layers=1))
    width = model.network.lm_head.in_features
    model.eos_ids = frozenset()
    model.features = lambda views: [Features(torch.zeros(counting.IMAGE_TOKENS, width))] * len(views)
    model.language.forward = lambda ids, *arguments, **options: torch.zeros(len(ids), width)
    generations = counting.captions(rows, [None])
    for generation in generations:
        generation.decoding = Decoding(repetition_penalty=1.05)
        generation.contexts[0].prompt.ids[: counting.BEFORE_IMAGE] = np.arange(counting.BEFORE_IMAGE)
    scheduler = counting.scheduler_for(model, generations)
    counting.fill(scheduler)
    for _ in range(60):
        scheduler.step()
    whole = median_ms(scheduler.step)
    branches = [generation.branches[0] for generation in generations]
    scores = torch.zeros(rows, model.language.vocabulary)
    penalty = median_ms(lambda: sampling.penalise_repetition(branches, scores))
    plan = median_ms(lambda: PageTable(scheduler.pool, [branch.sequences[0] for branch in branches], model.language))
    print(f"a step of {rows} rows: {whole:.1f} ms, with {penalty:.1f} for the penalty and {plan:.1f} for the page plan")


def guard_ms(layers: int, calls: int = 200) -> float:
    def method(image: Image.Image) -> Plan:
        yield [Call(lambda model: None)]  # the first takes the snapshot
        start = time.process_time()
        yield [Call(lambda model: None) for _ in range(calls)]
        return 1000 * (time.process_time() - start) / calls

    engine = Engine(adapt(*random_models.build("llava", layers=layers)))
    ((outcome,),) = engine.run([Scene(lambda: random_models.picture(0), [(0, method)])])
    return outcome.value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--size", type=int, nargs=2, default=(1024, 768))
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_step_times()
    for layers in (4, 32):
        print(f"the guard around a Call, on a toy LLaVA of {layers} layers: {guard_ms(layers):.2f} ms")
    with tempfile.TemporaryDirectory() as scratch:
        questions = write_questions(Path(scratch), options.count, tuple(options.size))
        for family in ("llava", "qwen"):
            print(f"{family}: {options.count / host_seconds(family, questions):.1f} questions a second a core")


if __name__ == "__main__":
    main()
