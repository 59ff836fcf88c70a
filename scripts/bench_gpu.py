"""Time foveate beside its peers on full-size models with random weights. Needs no network, and no Hydra.

Answers are forced to realistic lengths: 3 tokens, and 115 for a caption. In bfloat16 near-tied tokens flip, and random
weights are all near-ties, so agreement is required only of a float32 model of the same width and 4 layers.
"""

import argparse
import gc
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import counting
import random_models
import torch
import transformers
from benchmarking import BRIEF, CAPTION, Sample, Work, carve, compare, print_header, print_row, run_foveate, table1_rows

from foveate.methods.adaiat import AdaIat
from foveate.methods.base import Method
from foveate.methods.baseline import Baseline
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.pai import Pai
from foveate.models.base import Model
from foveate.models.checkpoint.loading import adapt
from foveate.models.input_format import InputFormat


class Workload(NamedTuple):
    questions: int
    image_size: tuple[int, int]
    questions_per_image: int
    images_timed: int


TABLE_1 = {
    "A-OKVQA": Workload(1145, (640, 480), 1, 48),
    "POPE": Workload(9000, (640, 480), 18, 6),
    "V*": Workload(191, (2250, 1500), 1, 8),
    "TextVQA": Workload(5000, (1024, 768), 1, 48),
}
FAMILIES = {"llava-1.5-7b": "llava", "qwen2.5-vl-7b": "qwen", "llava-1.5-13b": "llava", "qwen2.5-vl-3b": "qwen"}
THINGS = "dog cat car person chair table cup bottle bird boat sign picture word".split()  # noqa: SIM905


def samples(folder: Path, size: tuple[int, int], images: int, each: int = 1) -> list[Sample]:
    """Distinct images. Of 18 questions on one, 13 are distinct, as in POPE."""

    def saved(number: int) -> Path:
        path = folder / f"{size[0]}-{number}.jpg"
        if not path.exists():
            random_models.picture(number, size).save(path)
        return path

    with ThreadPoolExecutor() as threads:
        paths = list(threads.map(saved, range(images)))
    return [(path, f"Is there a {THINGS[n % 13]} in the image?{BRIEF}") for path in paths for n in range(each)]


def build(name: str, options: argparse.Namespace, dtype: torch.dtype, layers: int | None = None) -> Model:
    gc.collect()
    torch.cuda.empty_cache()
    model = adapt(*random_models.build(FAMILIES[name], "toy" if options.toy else name, options.device, dtype, layers))
    model.eos_ids, model.network.generation_config.eos_token_id = frozenset(), None
    return model


def adaiat_rows(model: Model, folder: Path) -> list[Method]:
    """The five rows of AdaIAT's table, with its layers."""
    depth, heads = model.shape.layers, model.shape.heads
    stats = random_models.write_statistics(folder / f"{depth}-{heads}.json", depth, heads, 0.001)
    middle = (5, 17) if depth > 25 else (1, 2)
    return [Baseline(), Pai((2, depth - 1), 0.5), Hgai(middle, 0.5), Iat(middle, 0.8), AdaIat(middle, 6, 0.5, stats)]


def works(model: Model, folder: Path, toy: bool) -> list[Work]:
    style = InputFormat(max_pixels=200704) if model.model_type == "qwen2_5_vl" else InputFormat()
    captions = [(path, CAPTION) for path, _ in samples(folder, (640, 480), 3 if toy else 500)]
    questions = samples(folder, (1024, 768), 3 if toy else 256)
    steering = adaiat_rows(model, folder)
    caption_tokens = 6 if toy else 115
    layers = (20, 25) if model.shape.layers > 25 else (1, 2)
    return [
        Work("CARVE on 1024x768", [carve(layers)], questions, 3, plain=3, released=3, style=style),
        Work("captions, AdaIAT", steering[-1:], captions, caption_tokens),
        Work("captions, AdaIAT's five rows", steering, captions, caption_tokens, plain=0, released=0),
    ]


def warm_up(model: Model, like: Work) -> None:
    compare(model, replace(like, samples=like.samples[:2], plain=1, released=1))


def time_works(name: str, model: Model, chosen: list[Work], compile: bool) -> None:
    print_header()
    remarks = []
    if compile:
        seconds = run_foveate(model, replace(chosen[0], samples=chosen[0].samples[:2]), compile=True).seconds
        remarks.append(f"{name}: compiling takes {seconds:.0f} s, once for each process.")
    for work in chosen:
        comparison = compare(model, work)
        print_row(replace(work, name=f"{name}, {work.name}"), comparison)
        distinct_images = len(work.samples) * (2 if work is chosen[0] else 1)
        if comparison.ours.encoded < distinct_images:
            sys.exit("Passes collapsed into duplicates, so this time is too good.")
        if compile:
            remarks.append(f"{name}, {work.name}: {run_foveate(model, work, True).seconds:.1f} s with compile=true.")
    print("", *remarks, sep="\n")


def project_table_1(model: Model, like: Work, folder: Path, toy: bool) -> float:
    """Seconds for this model's 16 cells, from the rates on a few images of each benchmark's shape."""
    total = 0.0
    for benchmark in TABLE_1.values():
        if toy:
            chosen = samples(folder, (96, 64), 1, min(benchmark.questions_per_image, 2))
        else:
            chosen = samples(folder, benchmark.image_size, benchmark.images_timed, benchmark.questions_per_image)
        work = replace(like, methods=table1_rows(like.methods[0].layers), samples=chosen)
        total += run_foveate(model, work).seconds * benchmark.questions / len(chosen)
    return total


def check_in_float32(name: str, options: argparse.Namespace, folder: Path) -> None:
    model = build(name, options, torch.float32, layers=4)
    for work in works(model, folder, toy=True):
        comparison = compare(model, work)
        if comparison.agreeing < comparison.compared:
            sys.exit(f"In float32, {name}'s {work.name} differ from a peer's.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", action="store_true", help="count bytes, operators and rows; needs no GPU")
    parser.add_argument("--toy", action="store_true", help="toy sizes, on the CPU if need be: tests this script")
    parser.add_argument("--compile", action="store_true", help="also time the 7B models with compile=true")
    parser.add_argument("--models", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    options = parser.parse_args()
    options.device = "cuda" if torch.cuda.is_available() else "cpu"
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False  # for the float32 check
    with tempfile.TemporaryDirectory() as scratch:
        if options.count:
            model = adapt(*random_models.build("llava", "llava-1.5-7b", "meta", torch.float16))
            counting.print_counts(model, adaiat_rows(model, Path(scratch)))
        elif options.device == "cuda" or options.toy:
            print_times(options, Path(scratch))
        else:
            sys.exit("No GPU is visible. ARGS=--count prints counts, and ARGS=--toy checks the script at a toy size.")


def print_times(options: argparse.Namespace, folder: Path) -> None:
    print(f"{torch.cuda.get_device_name() if options.device == 'cuda' else 'CPU'}, bfloat16, random weights")
    hours = 0.0
    for name in options.models[: 2 if options.toy else None]:
        model = build(name, options, torch.bfloat16)
        chosen = works(model, folder, options.toy)
        warm_up(model, chosen[0])
        print()
        if name.endswith("7b"):
            time_works(name, model, chosen, options.compile)
        own_hours = project_table_1(model, chosen[0], folder, options.toy) / 3600
        print(f"{name}: its part of Table 1 projects to {own_hours:.2f} device-hours.", flush=True)
        hours += own_hours
        del model
        if name.endswith("7b"):
            check_in_float32(name, options, folder)
            print(f"{name}: in float32 the answers equal all peers'.")
    print(f"\nTable 1 for these models, projected from their rates: {hours:.2f} device-hours.")


if __name__ == "__main__":
    main()
