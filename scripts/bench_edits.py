"""Time the methods that act before the newest token, beside the baseline and beside plain hooks on `generate`."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import baselines
import hooked
import numpy as np
import torch
import transformers
from bench import bundled_samples
from benchmarking import CAPTION, Sample, Work, run_foveate, without_eos

from foveate.config.building import build_methods
from foveate.config.compose import compose
from foveate.config.settings import CellSpec
from foveate.engine import hook_calls
from foveate.images import ImageFile, load_image
from foveate.methods.base import Method
from foveate.methods.baseline import Baseline
from foveate.methods.vti_directions import Directions
from foveate.models.base import Model
from foveate.models.checkpoint.loading import load

# The most that each may cost, as a multiple of the baseline. SID has a companion, and VISTA more prefills.
TARGETS = {
    "vaf": 1.2,
    "var": 1.2,
    "fastv": 1.2,
    "spin": 1.2,
    "memvr": 1.2,
    "vti": 1.2,
    "only": 1.2,
    "sid": 2,
    "vista": 2,
}
Clock = Callable[[], float]


def presets(names: Sequence[str], scratch: Path) -> dict[str, Method]:
    """With SmolVLM-256M's defaults. VTI's directions are random, which costs the same."""
    rng = np.random.default_rng(0)
    arrays = {"text": rng.normal(size=(30, 576)), "vision": rng.normal(size=(12, 1024, 768))}
    Directions(str(scratch / "smolvlm-256m-vti.safetensors"), arrays).write()
    configs = compose("run", ["model=smolvlm-256m", f"method={','.join(names)}", f"statistics={scratch}"])
    return {config["method"]["name"]: build_methods(CellSpec.of(config))[0] for config in configs}


@contextmanager
def timing_hooks(clock: Clock) -> Iterator[list[float]]:
    seconds: list[float] = []
    call = hook_calls.call

    def timed_call(*arguments: Any) -> Any:
        start = clock()
        result = call(*arguments)
        seconds.append(clock() - start)
        return result

    with patch.object(hook_calls, "call", timed_call):
        yield seconds


def time_captions(model: Model, methods: dict[str, Method], samples: list[Sample], tokens: int, clock: Clock) -> None:
    def seconds_of(method: Method) -> tuple[float, list[int]]:
        start = clock()
        answers = run_foveate(model, Work("captions", [method], samples, tokens)).answers
        return clock() - start, answers[0, 0]

    title = f"{len(samples)} captions of {tokens} tokens"
    print(f"| {title} | foveate | Of the baseline | Target | In its hooks | Plain hooks | Same answer |")
    print("|---|--:|--:|--:|--:|--:|---|")
    baseline, _ = seconds_of(Baseline())
    print(f"| baseline | {baseline:.1f} s | | | | | |", flush=True)
    plain = baselines.Baseline(model.network, model.processor)
    for name, method in methods.items():
        with timing_hooks(clock) as in_hooks:
            seconds, answer = seconds_of(method)
        start = clock()
        port = hooked.Hooked(plain, [load_image(ImageFile(samples[0][0]))], CAPTION)
        expected, _ = port.answer(*hooked.port_of(method), tokens)
        peer = (clock() - start) * len(samples)
        cells = [name, f"{seconds:.1f} s", f"{seconds / baseline:.2f}x", f"{TARGETS[name]}x", f"{sum(in_hooks):.1f} s"]
        cells += [f"{peer:.0f} s ({peer / seconds:.1f}x)", "yes" if answer == expected else "no"]
        print(f"| {' | '.join(cells)} |", flush=True)


def count_pope(model: Model, methods: dict[str, Method], samples: list[Sample]) -> None:
    """Exits unless VAF and VAR read each image once."""
    images = len({path for path, _ in samples})
    for name in methods.keys() & {"vaf", "var"}:
        with patch.object(model.language, "forward", wraps=model.language.forward) as forward:
            encoded = run_foveate(model, Work("POPE", [methods[name]], samples, 1)).encoded
        prefilled = sum(len(call.args[2]) for call in forward.call_args_list)
        print(f"{name}: {len(samples)} POPE questions on {images} images encode {encoded} and prefill {prefilled}.")
        if encoded != images or prefilled != images:
            sys.exit(f"{name} does not share its images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--captions", type=int, default=16, choices=range(1, 17), metavar="1..16")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    model = load("HuggingFaceTB/SmolVLM-256M-Instruct", tiles=False)
    with tempfile.TemporaryDirectory() as scratch, without_eos(model):
        methods = presets(options.methods, Path(scratch))
        single, pope = bundled_samples(Path(scratch))
        captions = [(path, CAPTION) for path, _ in single[: options.captions]]
        run_foveate(model, Work("warm-up", [Baseline()], captions[:1], 2))
        print(f"SmolVLM-256M, float32, {torch.get_num_threads()} threads. Plain hooks are timed on one caption.\n")
        time_captions(
            model, methods, captions, options.tokens, time.process_time if options.cpu_time else time.perf_counter
        )
        print()
        count_pope(model, methods, pope)


if __name__ == "__main__":
    main()
