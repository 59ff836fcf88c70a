"""Check `solo_seconds`: each kind of method in one sweep, against a run of its own. SmolVLM-256M captions photos."""

import argparse
import sys
from collections import Counter
from functools import partial

import transformers
from PIL.Image import Image
from torch import Tensor

from foveate import Answer, Call, Method, Plan, Question, Steering
from foveate.benchmarks.demo import FOLDER
from foveate.config.building import build_methods
from foveate.config.compose import compose
from foveate.config.settings import CellSpec
from foveate.engine.driver import Engine, Scene
from foveate.images import ImageFile, load_image
from foveate.models.base import Model
from foveate.models.checkpoint.loading import load
from foveate.models.runtime.cpu import keep_freed_memory

TOLERANCE = 0.15
KINDS = {
    "baseline": "method=baseline",
    "sampling": "decoding=sample decoding.top_p=0.9",
    "attention": "method=pai",
    "prompt": "method=vaf",
    "marks": "method=var",
    "deletion": "method=fastv",
    "mlp": "method=memvr",
    "tower": "method._target_=__main__.InTheTower",
    "exits": "method=dola",
    "few-exits": "method=deco",
    "companion": "method=vcd",
    "beams": "decoding=beam",
    "search": "method=opera",
    "call": "method._target_=__main__.InACall",
    "crop": "method=carve",
}


class InACall(Method):
    """Runs transformers' own forward pass on the prompt before it answers."""

    def __call__(self, question: Question) -> Plan[Answer]:
        yield [Call(lambda model, inputs: model.network(**inputs.tensors).logits[0, -1], question.look())]
        return (yield from question.answer())


class InTheTower(Steering):
    def tower_mlp_output(self, output: Tensor, layer: int) -> Tensor:
        return 1.01 * output


def starter(overrides: str, tokens: int, device: str) -> partial[Plan]:
    (config,) = compose("run", [*overrides.split(), f"max_new_tokens={tokens}", f"device={device}"])
    spec = CellSpec.of(config)
    return partial(start, spec, *build_methods(spec))


def start(spec: CellSpec, method: Method, steer: Steering | None, image: Image) -> Plan:
    return method(spec.protocol.question([image], spec.protocol.word("caption", ""), 0, steer))


def solo_seconds(model: Model, starters: dict[str, partial[Plan]], photos: int, batch_size: int | None) -> Counter[str]:
    paths = sorted(FOLDER.glob("*.jpg"))[:photos]
    scenes = [Scene(partial(load_image, ImageFile(path)), list(starters.items())) for path in paths]
    seconds: Counter[str] = Counter()
    for outcomes in Engine(model, batch_size).run(scenes, cell_of=lambda kind: kind):
        for outcome in outcomes:
            if outcome.error:
                raise outcome.error
            seconds[outcome.tag] += outcome.solo_seconds
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--photos", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    keep_freed_memory()
    model = load("HuggingFaceTB/SmolVLM-256M-Instruct", "float32", [options.device], tiles=False)
    starters = {kind: starter(KINDS[kind], options.tokens, options.device) for kind in options.kinds}
    run = partial(solo_seconds, model, photos=options.photos, batch_size=options.batch_size)

    run({"warm-up": starter(KINDS["baseline"], 4, options.device)}, photos=1)
    in_sweep = run(starters)
    print("| Kind | Overrides | In the sweep | Alone | Error |\n|---|---|--:|--:|--:|")
    worst = 0.0
    for kind in starters:
        alone = run({kind: starters[kind]})[kind]
        error = in_sweep[kind] / alone - 1
        worst = max(worst, abs(error))
        print(f"| {kind} | `{KINDS[kind]}` | {in_sweep[kind]:.1f} s | {alone:.1f} s | {error:+.0%} |", flush=True)
    if worst > TOLERANCE:
        sys.exit(f"A cell's solo_seconds are off by more than {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
