"""Time foveate beside both baselines on full-size models with random weights. Needs no network, and no Hydra.

Answers are forced to realistic lengths: 3 tokens, and 115 for a caption. In bfloat16 near-tied tokens flip, and random
weights are all near-ties, so agreement is required only of a float32 model of the same width and 4 layers.
"""

import argparse
import gc
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import random_models
import torch
import transformers
from benchmarking import (
    BRIEF,
    CAPTION,
    Sample,
    Work,
    carve,
    measure,
    print_header,
    print_row,
    run_foveate,
    table1_rows,
    timed,
)

from foveate.methods.adaiat import AdaIat
from foveate.methods.baseline import Baseline
from foveate.models.base import Model
from foveate.models.loading import adapt
from foveate.models.style import Style

# questions, image size, questions an image, images timed
TABLE_1 = {
    "A-OKVQA": (1145, (640, 480), 1, 24),
    "POPE": (9000, (640, 480), 18, 4),
    "V*": (191, (2250, 1500), 1, 8),
    "TextVQA": (5000, (1024, 768), 1, 24),
}
MODELS = {"llava-1.5-7b": "llava", "qwen2.5-vl-7b": "qwen", "llava-1.5-13b": "llava", "qwen2.5-vl-3b": "qwen"}
THINGS = "dog cat car person chair table cup bottle bird boat sign picture word".split()  # noqa: SIM905


def samples(folder: Path, size: tuple[int, int], images: int, each: int = 1) -> list[Sample]:
    """Distinct images. Of 18 questions on one, 13 are distinct, as in POPE."""
    paths = [folder / f"{size[0]}-{number}.jpg" for number in range(images)]
    for number, path in enumerate(paths):
        if not path.exists():
            random_models.picture(number, size).save(path)
    return [(path, f"Is there a {THINGS[n % 13]} in the image?{BRIEF}") for path in paths for n in range(each)]


def build(name: str, options: argparse.Namespace, dtype: torch.dtype, layers: int | None = None) -> Model:
    gc.collect()
    torch.cuda.empty_cache()
    model = adapt(*random_models.build(MODELS[name], "toy" if options.toy else name, options.device, dtype, layers))
    model.eos_ids, model.network.generation_config.eos_token_id = frozenset(), None
    return model


def works(model: Model, folder: Path, toy: bool) -> tuple[Work, Work]:
    depth = model.shape.layers
    style = Style(max_pixels=200704) if model.model_type == "qwen2_5_vl" else Style()
    stats = random_models.write_statistics(
        folder / f"{depth}-{model.shape.heads}.json", depth, model.shape.heads, 0.001
    )
    adaiat = AdaIat((5, 17) if depth > 25 else (1, 2), 6, 0.5, stats)
    captions = [(path, CAPTION) for path, _ in samples(folder, (640, 480), 3 if toy else 500)]
    questions = samples(folder, (1024, 768), 3 if toy else 192)
    return (
        Work("captions with AdaIAT", [adaiat], captions, 6 if toy else 115, 1, 1),
        Work(
            "CARVE on 1024x768",
            [carve((20, 25) if depth > 25 else (1, 2))],
            questions,
            3,
            *(1, 1) if toy else (6, 6),
            style,
        ),
    )


def project_table_1(model: Model, like: Work, folder: Path, toy: bool) -> float:
    """Seconds for this model's 16 cells, from the rates on a few images of each benchmark's shape."""
    total = 0.0
    for questions, size, each, images in TABLE_1.values():
        chosen = samples(folder, (96, 64), 1, min(each, 2)) if toy else samples(folder, size, images, each)
        work = replace(like, methods=table1_rows(like.methods[0].layers), samples=chosen)
        total += timed(lambda work=work: run_foveate(model, work))[0] * questions / len(chosen)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="toy sizes, on the CPU if need be: tests this script")
    options = parser.parse_args()
    options.device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.device == "cpu" and not options.toy:
        sys.exit("No GPU is visible. `make bench-gpu ARGS=--toy` checks the script at a toy size.")
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False  # for the float32 check
    print(f"{torch.cuda.get_device_name() if options.device == 'cuda' else 'CPU'}, bfloat16, random weights\n")
    notes, hours = [], 0.0
    print_header()
    with tempfile.TemporaryDirectory() as scratch:
        for name in list(MODELS)[: 2 if options.toy else None]:
            model = build(name, options, torch.bfloat16)
            captions, questions = works(model, Path(scratch), options.toy)
            measure(model, replace(questions, methods=[Baseline()], samples=questions.samples[:2], plain=1, released=1))
            for work in (captions, questions) if name.endswith("7b") else ():
                print_row(replace(work, name=f"{name}, {work.name}"), timing := measure(model, work))
                notes.append(f"{name}, {work.name}: {1000 * timing.seconds / len(work.samples):.0f} ms a sample.")
                if timing.encoded < len(work.samples) * (2 if work is questions else 1):
                    sys.exit("Passes collapsed into duplicates, so this time is too good.")
            hours += project_table_1(model, questions, Path(scratch), options.toy) / 3600
            del model
            if name.endswith("7b"):
                model = build(name, options, torch.float32, layers=4)
                for work in works(model, Path(scratch), toy=True):
                    if (timing := measure(model, work)).agreeing < timing.compared:
                        sys.exit(f"In float32, {name}'s {work.name} differ from a baseline's.")
                del model
    print("", *notes, "In float32 the answers equal both baselines'.", sep="\n")
    print(f"Table 1, projected from these rates: {hours:.2f} device-hours.")


if __name__ == "__main__":
    main()
