"""Time foveate beside both baselines on the CPU, with SmolVLM-256M in float32, and check that the answers agree."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from benchmarking import BRIEF, CAPTION, Sample, Work, carve, measure, print_header, print_row, table1_rows, timed
from PIL import Image

from foveate.benchmarks.demo import FOLDER
from foveate.engine.memory import Budget
from foveate.engine.passes import Pass
from foveate.engine.rows import Generation
from foveate.engine.scheduler import Scheduler
from foveate.methods.adaiat import AdaIat
from foveate.methods.baseline import Baseline
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.pai import Pai
from foveate.models import cpu
from foveate.models.base import Model
from foveate.models.checkpoint import locate
from foveate.models.loading import load
from foveate.models.style import Style

LAYERS = (20, 25)
STEERING = {
    "PAI": Pai((2, 29), 0.5),
    "HGAI": Hgai((5, 16), 0.5),
    "IAT": Iat((5, 16), 0.3),
    "AdaIAT": AdaIat((5, 16), 6, 0.5, "demo"),
}


def real_samples(data: Path) -> tuple[list[Sample], list[Sample]]:
    """A-OKVQA questions on 16 images, and all of POPE's questions on two."""
    records = json.loads((data / "aokvqa/aokvqa_v1p0_val.json").read_text())
    single = {data / f"coco/val2017/{r['image_id']:012d}.jpg": r["question"] + BRIEF for r in records}
    lines = [json.loads(line) for file in sorted(data.glob("pope/*.json")) for line in file.read_text().splitlines()]
    images = list(dict.fromkeys(line["image"] for line in lines))[:2]
    pope = [(data / "coco/val2014" / name, r["text"] + BRIEF) for name in images for r in lines if r["image"] == name]
    return list(single.items())[:16], pope


def bundled_samples(folder: Path) -> tuple[list[Sample], list[Sample]]:
    """The same shape of work on crops of the demo's photos: 18 questions an image, 13 of them distinct."""
    photos, paths = sorted(FOLDER.glob("*.jpg")), [folder / f"{number}.jpg" for number in range(16)]
    for number, path in enumerate(paths):
        photo = Image.open(photos[number % len(photos)])
        photo.crop((20 * number, 0, *photo.size)).resize((640, 480)).save(path)
    things = "person cup car dog chair bottle spoon bird bench clock book truck bowl".split()  # noqa: SIM905
    pope = [(path, f"Is there a {thing} in the image?{BRIEF}") for path in paths[:2] for thing in things + things[:5]]
    return [(path, "What is the largest object here?" + BRIEF) for path in paths], pope


@contextmanager
def without_eos(model: Model) -> Iterator[None]:
    """Make every caption run to its limit."""
    saved = model.eos_ids, model.network.generation_config.eos_token_id
    model.eos_ids, model.network.generation_config.eos_token_id = frozenset(), None
    yield
    model.eos_ids, model.network.generation_config.eos_token_id = saved


@torch.inference_mode()
def stock_vision_seconds(model: Model, samples: list[Sample]) -> float:
    """For one image, on transformers' own vision tower."""
    views = [model.view(Image.open(path).convert("RGB"), Style()) for path, _ in samples]
    return timed(lambda: [model.network.model.get_image_features(view.pixels) for view in views])[0] / len(views)


def steering_costs(model: Model, path: Path, rows: int = 16, tokens: int = 128) -> dict[str, float]:
    """The median time of a decoding step over greedy's. The batches take turns, so that noise hits all alike."""
    view, seconds, schedulers = model.view(Image.open(path).convert("RGB"), Style()), {}, {}
    for name, edit in {"greedy": None, **STEERING}.items():
        schedulers[name], seconds[name] = Scheduler(model, rows, Budget.of(model.device)), []
        for row in range(rows):
            request = Pass([], f"{CAPTION} Use {row + 10} sentences.", tokens, edit=edit)
            schedulers[name].waiting.append(Generation.of(request, (model.prompt([view], request.text, Style()),)))
    with model.running():
        for _ in range(tokens):
            for name, scheduler in schedulers.items():
                seconds[name].append(timed(scheduler.step)[0])
    greedy = statistics.median(seconds.pop("greedy"))
    return {name: statistics.median(steps) / greedy - 1 for name, steps in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    beside = Path(__file__).parents[2] / "shared/data"
    parser.add_argument("--data", type=Path, default=beside if beside.is_dir() else None, help="as for `data=`")
    parser.add_argument("--no-onednn", action="store_true", help="give foveate the baselines' matrix products")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    model = load(locate("HuggingFaceTB/SmolVLM-256M-Instruct", download=True).folder)
    cpu.ENABLED &= not options.no_onednn

    with tempfile.TemporaryDirectory() as scratch:
        single, pope = real_samples(options.data) if options.data else bundled_samples(Path(scratch))
        captions = [(path, CAPTION) for path, _ in single]
        print(f"{'COCO' if options.data else 'Bundled'} photos, float32, {torch.get_num_threads()} threads\n")
        one = Work("CARVE, one question an image", [carve(LAYERS)], single[:8], 32, plain=4, released=2)
        measure(model, replace(one, methods=[Baseline()], samples=single[-1:], plain=1, released=1))  # warm up
        questions = [
            one,
            Work("Table 1's four rows", table1_rows(LAYERS), single[8:], 32, plain=2, released=1),
            Work("CARVE on POPE, whole images", [carve(LAYERS)], pope, 32, plain=6, released=4),
        ]
        long = [
            Work("128-token captions, AdaIAT", [STEERING["AdaIAT"]], captions, 128, plain=2, released=2),
            Work("128-token captions, AdaIAT's five rows", [Baseline(), *STEERING.values()], captions, 128, 1, 1),
        ]
        timings = []
        print_header()
        for work in questions:
            print_row(work, timing := measure(model, work))
            timings.append(timing)
        floor = stock_vision_seconds(model, one.samples) * timings[0].encoded
        with without_eos(model):
            for work in long:
                print_row(work, timing := measure(model, work))
                timings.append(timing)
            costs = steering_costs(model, single[0][0])

    share = f"{timings[0].seconds / floor:.0%} of the {floor:.1f} s"
    print(f"\nCARVE takes {share} that the stock vision tower needs for its {timings[0].encoded} images.")
    print("A token costs, over greedy at batch 16:", ", ".join(f"{name} {cost:+.1%}" for name, cost in costs.items()))
    if any(timing.agreeing < timing.compared for timing in timings):
        sys.exit("The answers differ from a baseline's.")


if __name__ == "__main__":
    main()
