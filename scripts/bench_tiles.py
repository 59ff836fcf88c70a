"""Time tiled SmolVLM-256M beside transformers' batched `generate`, on the CPU in float32.

    make bench-tiles ARGS="DATA [--full]"

DATA holds pope/ and coco/, as for `foveate run data=DATA`. Both sides start from the image file, and end with token
ids. The work is the first POPE question of one image, and then all 18. `generate` costs the same for each question,
as it encodes the image for each, so by default it takes one batch of 2 and is scaled up. `--full` gives it all 18.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL.Image import Image

from foveate.benchmarks.base import Sample
from foveate.config.building import build
from foveate.config.compose import compose
from foveate.config.settings import CellSpec
from foveate.engine.driver import Engine
from foveate.engine.jobs import Scene
from foveate.engine.passes import Plan
from foveate.images import load_image
from foveate.methods.base import Question
from foveate.methods.baseline import Baseline
from foveate.models.base import Model
from foveate.models.checkpoint.loading import load

BRIEF = "\nAnswer the question using a single word or phrase."
NEW_TOKENS = 32
SHORT_BATCH = 2


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    answers: list[list[int]]


def timed(work: Callable[[], list[list[int]]]) -> Timing:
    start, cpu_start = time.perf_counter(), time.process_time()
    answers = work()
    return Timing(time.perf_counter() - start, time.process_time() - cpu_start, answers)


def run_foveate(model: Model, samples: Sequence[Sample]) -> list[list[int]]:
    def start(sample: Sample, image: Image) -> Plan:
        return Baseline()(Question(image, sample.question + BRIEF, sample.question, NEW_TOKENS))

    jobs = [(index, partial(start, sample)) for index, sample in enumerate(samples)]
    scene = Scene(partial(load_image, samples[0].image), jobs)
    outcomes = sorted(outcome for batch in Engine(model).run([scene]) for outcome in batch)
    return [outcome.value.token_ids for outcome in outcomes]


@torch.inference_mode()
def run_generate(network: Any, processor: Any, samples: Sequence[Sample]) -> list[list[int]]:
    image, prompts = load_image(samples[0].image), []
    for sample in samples:
        content = [{"type": "image"}, {"type": "text", "text": sample.question + BRIEF}]
        prompts.append(
            processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        )
    images = [[image]] * len(samples)
    inputs = processor(text=prompts, images=images, padding=True, padding_side="left", return_tensors="pt")
    output = network.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
    padding = network.generation_config.pad_token_id
    return [row[row != padding].tolist() for row in output[:, inputs["input_ids"].shape[1] :]]


def print_row(name: str, ours: Timing, theirs: Timing) -> None:
    scale = len(ours.answers) / len(theirs.answers)
    seconds, cpu_seconds = scale * theirs.seconds, scale * theirs.cpu_seconds
    note = f", scaled from {len(theirs.answers)}" if scale > 1 else ""
    equal = sum(a == b for a, b in zip(ours.answers, theirs.answers, strict=False))
    cells = (
        name,
        f"{ours.seconds:.1f} s ({ours.cpu_seconds:.1f} s)",
        f"{seconds:.1f} s ({cpu_seconds:.1f} s){note}",
        f"{seconds / ours.seconds:.1f}x ({cpu_seconds / ours.cpu_seconds:.1f}x)",
        f"{equal} of {len(theirs.answers)}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()

    (config,) = compose("run", ["dataset=pope", f"data={options.data}"])
    everything = build(CellSpec.of(config).dataset).samples()
    samples = [sample for sample in everything if sample.image == everything[0].image]
    model = load("HuggingFaceTB/SmolVLM-256M-Instruct", tiles=False)
    run_foveate(model, samples[:1])  # reads the weights from disk, for both sides
    model.tiles = True

    print("| Questions | foveate (CPU time) | Batched `generate` (CPU time) | Ratio | Answers equal |")
    print("|---|--:|--:|--:|--:|")
    for asked in (samples[:1], samples):
        batch = asked if options.full else asked[:SHORT_BATCH]
        ours = timed(partial(run_foveate, model, asked))
        theirs = timed(partial(run_generate, model.network, model.processor, batch))
        print_row(str(len(asked)), ours, theirs)


if __name__ == "__main__":
    main()
