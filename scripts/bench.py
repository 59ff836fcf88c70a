"""Time foveate beside its peers on the CPU, with SmolVLM-256M in float32, and check that the answers agree."""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from benchmarking import (
    BRIEF,
    CAPTION,
    OwnTiming,
    Sample,
    Work,
    carve,
    compare,
    print_header,
    print_row,
    run_foveate,
    table1_rows,
    timed,
    without_eos,
)
from PIL import Image

from foveate.benchmarks.demo import FOLDER
from foveate.engine.contexts import Context
from foveate.engine.costs import Ledger
from foveate.engine.generations import Generation
from foveate.engine.memory import Budget
from foveate.engine.passes import Decoding
from foveate.engine.scheduler import Scheduler
from foveate.methods.adaiat import AdaIat
from foveate.methods.baseline import Baseline
from foveate.methods.deco import Deco
from foveate.methods.dola import Dola
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.icd import Icd
from foveate.methods.m3id import M3id
from foveate.methods.opera import Opera
from foveate.methods.pai import Pai
from foveate.methods.vcd import Vcd
from foveate.models.base import Model
from foveate.models.checkpoint.loading import load
from foveate.models.input_format import InputFormat
from foveate.models.runtime import cpu

PARTS = ("questions", "captions", "rivals")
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


@torch.inference_mode()
def stock_vision_seconds(model: Model, samples: list[Sample]) -> float:
    """For one image, on transformers' own vision tower."""
    views = [model.view(Image.open(path).convert("RGB"), InputFormat()) for path, _ in samples]
    return timed(lambda: [model.network.model.get_image_features(view.pixels) for view in views])[0] / len(views)


def steering_costs(model: Model, path: Path, rows: int = 16, tokens: int = 64) -> dict[str, float]:
    """The median time of a decoding step over greedy's. The batches take turns, so that noise hits all alike."""
    view = model.view(Image.open(path).convert("RGB"), InputFormat())
    prompts = [model.prompt([view], f"{CAPTION} Use {row + 10} sentences.", InputFormat()) for row in range(rows)]
    schedulers = {}
    for name, edit in {"greedy": None, **STEERING}.items():
        schedulers[name] = Scheduler(model, rows, Budget.of(model), Ledger(model.device))
        schedulers[name].waiting.extend(Generation((Context(prompt),), tokens, edit=edit) for prompt in prompts)
    seconds = defaultdict(list)
    with model.running():
        for _ in range(tokens):
            for name, scheduler in schedulers.items():
                seconds[name].append(timed(scheduler.step)[0])
    greedy = statistics.median(seconds.pop("greedy"))
    return {name: statistics.median(steps) / greedy - 1 for name, steps in seconds.items()}


def compare_and_print(model: Model, work: Work) -> OwnTiming:
    comparison = compare(model, work)
    print_row(work, comparison)
    if comparison.agreeing < comparison.compared:
        sys.exit("The answers differ from a peer's.")
    return comparison.ours


def time_questions(model: Model, single: list[Sample], pope: list[Sample]) -> list[str]:
    """Prints a row for each piece of work, and returns the remarks on them."""
    one = Work("CARVE, one question an image", [carve(LAYERS)], single, 32, plain=2)
    ours = compare_and_print(model, one)
    tower = stock_vision_seconds(model, single[:8]) * ours.encoded
    compare_and_print(model, Work("Table 1's four rows", table1_rows(LAYERS), single[8:], 32, batched=0, released=0))
    compare_and_print(model, Work("CARVE on POPE", [carve(LAYERS)], pope, 32, plain=2))
    return [f"CARVE takes {ours.seconds / tower:.0%} of the stock vision tower's time for its {ours.encoded} images."]


def time_captions(model: Model, captions: list[Sample]) -> list[str]:
    compare_and_print(model, Work("128-token captions, AdaIAT", [STEERING["AdaIAT"]], captions, 128))
    five = [Baseline(), *STEERING.values()]
    compare_and_print(model, Work("128-token captions, AdaIAT's five rows", five, captions, 128, released=0))
    costs = ", ".join(f"{name} {cost:+.1%}" for name, cost in steering_costs(model, captions[0][0]).items())
    return [f"A token costs, over greedy at batch 16: {costs}."]


def time_rivals(model: Model, captions: list[Sample]) -> list[str]:
    greedy = Work("128-token captions, greedy", [Baseline()], captions, 128, plain=0, released=0)
    greedy_seconds = compare_and_print(model, greedy).seconds
    beams = replace(greedy, name="128-token captions, five beams", decoding=Decoding(beams=5))
    beam_seconds = compare_and_print(model, replace(beams, generate_options={"num_beams": 5})).seconds
    vcd_seconds = run_foveate(model, replace(greedy, methods=[Vcd()])).seconds

    everything = [Baseline(), *STEERING.values(), Vcd(), Icd(), M3id(), Dola((0, 10)), Deco((20, 25)), Opera()]
    encoded = run_foveate(model, Work("all rivals", everything, captions[:2], 4)).encoded
    if encoded != 4:
        sys.exit(f"The rivals encoded {encoded} images, of which 4 are distinct.")
    return [
        f"VCD costs {vcd_seconds / greedy_seconds:.2f}x greedy, and five beams {beam_seconds / greedy_seconds:.2f}x.",
        f"{len(everything)} methods on 2 photos encode {encoded} images: the photos, and VCD's noisy copies.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    beside = Path(__file__).parents[2] / "shared/data"
    parser.add_argument("--data", type=Path, default=beside if beside.is_dir() else None, help="as for `data=`")
    parser.add_argument("--no-onednn", action="store_true", help="give foveate the peers' matrix products")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    model = load("HuggingFaceTB/SmolVLM-256M-Instruct", tiles=False)
    cpu.ENABLED &= not options.no_onednn

    with tempfile.TemporaryDirectory() as scratch:
        single, pope = real_samples(options.data) if options.data else bundled_samples(Path(scratch))
        captions = [(path, CAPTION) for path, _ in single]
        print(f"{'COCO' if options.data else 'Bundled'} photos, float32, {torch.get_num_threads()} threads\n")
        compare(model, Work("warm-up", [Baseline()], single[-1:], 2, batched=0, released=0))
        print_header()
        remarks = []
        if "questions" in options.parts:
            remarks += time_questions(model, single, pope)
        with without_eos(model):
            if "captions" in options.parts:
                remarks += time_captions(model, captions)
            if "rivals" in options.parts:
                remarks += time_rivals(model, captions)
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    main()
