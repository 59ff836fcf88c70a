"""Test and time foveate on this machine's GPU within eight minutes, most valuable first.

It needs no network, no Hydra and no pytest. Each step is a process of its own, since a CUDA error spoils all that its
process does afterwards, and since a step that hangs must be ended.
"""

import argparse
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import bench_gpu
import random_models
import rounding
import torch
import transformers
from benchmarking import Work, run_foveate

from foveate.engine.passes import Decoding
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.iat import Iat
from foveate.methods.pai import GuidedPai
from foveate.models.base import Model
from foveate.models.checkpoint.loading import adapt

TOTAL_SECONDS = 460  # eight minutes, less this process's own start
FIRST_FAMILIES = ("llava", "qwen")
H100_TARGETS = ("35 ms a sample", "30 s", "45 s")  # for LLaVA, in the order of `bench_gpu.works`


class Step(NamedTuple):
    name: str
    limit_seconds: float
    arguments: Sequence[str]  # of Python


class Mismatch(Exception):
    pass


def plan(toy: bool, seconds: float) -> list[Step]:
    """The limits of the steps grow with the `seconds` for all of them."""

    def step(name: str, limit_seconds: int, *arguments: str) -> Step:
        size = ["--toy"] if toy else []
        return Step(name, limit_seconds * seconds / TOTAL_SECONDS, ["-u", __file__, *size, *arguments])

    others = [family for family in random_models.FAMILIES if family not in FIRST_FAMILIES]
    return [
        step("Tests of LLaVA and Qwen", 60, "--test", *FIRST_FAMILIES),
        step("LLaVA-1.5-7B", 150, "--time", "llava-1.5-7b"),
        step("Tests of compile=true", 90, "--compile", "--test", "llava"),
        step("LLaVA-1.5-7B with compile=true", 150, "--compile", "--time", "llava-1.5-7b"),
        step("Qwen2.5-VL-7B", 90, "--time", "qwen2.5-vl-7b"),
        step("Tests of the other families", 90, "--test", *others),
        step("Qwen2.5-VL-7B with compile=true", 120, "--compile", "--time", "qwen2.5-vl-7b"),
    ]


def run_steps(steps: Sequence[Step], seconds: float) -> list[str]:
    """Returns the names of the steps that did not pass."""
    deadline = time.monotonic() + seconds
    not_passed = []
    for step in steps:
        print(f"\n== {step.name}", flush=True)
        start = time.monotonic()
        verdict = _run_step(step, min(step.limit_seconds, deadline - start))
        print(f"{verdict} ({time.monotonic() - start:.0f} s)", flush=True)
        if verdict != "passed":
            not_passed.append(step.name)
    return not_passed


def _run_step(step: Step, seconds: float) -> str:
    if seconds <= 0:
        return "not run, for lack of time"
    try:
        status = subprocess.run([sys.executable, *step.arguments], stderr=subprocess.STDOUT, timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        return "stopped at its time limit"
    return f"FAILED with status {status}" if status else "passed"


def dtypes_of(device: str) -> list[torch.dtype]:
    """The device's 16-bit types, the preferred one first."""
    if device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return [torch.float16]
    return [torch.bfloat16, torch.float16]


def check_answers(toy: Model, device: str, compile: bool) -> str:
    """Raise Mismatch unless the device's answers in float32 are those of the CPU without compilation."""
    model = rounding.converted(toy, device, torch.float32)
    methods = [Baseline(), Iat((0, 3), 2), GuidedPai((0, 3), 0.5), Carve((1, 3))]
    with tempfile.TemporaryDirectory() as folder, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        greedy = Work("greedy", methods, bench_gpu.samples(Path(folder), (84, 200), 2, each=2), 12)
        decoding = Decoding(temperature=1, top_p=0.9, repetition_penalty=1.2)
        sampled = replace(greedy, name="sampled", methods=methods[:1], decoding=decoding)
        for work in (greedy, sampled):
            if run_foveate(model, work, compile).answers != run_foveate(toy, work).answers:
                raise Mismatch(f"{work.name} answers in float32 differ from the CPU's")
    return "answers in float32 equal the CPU's"


def check_rounding(toy: Model, device: str) -> str:
    """Raise Mismatch if a 16-bit type moves our log-probabilities further than transformers' own."""
    exact = rounding.with_sink(toy, "cpu", torch.float32)
    ratios = {}
    for kind, cases in {"plain": rounding.toy_cases(False), "steered": rounding.toy_cases(True)}.items():
        truth = rounding.in_transformers(exact, cases)
        for dtype in dtypes_of(device):
            name = f"{kind} {str(dtype).removeprefix('torch.')}"
            ratios[name] = rounding.error_ratio(truth, rounding.with_sink(toy, device, dtype), cases)
    summary = "error over transformers' own: " + ", ".join(f"{ratio:.2f} {name}" for name, ratio in ratios.items())
    if not all(ratio <= rounding.MAX_ERROR_RATIO for ratio in ratios.values()):
        raise Mismatch(summary)
    return summary


def run_tests(options: argparse.Namespace) -> bool:
    checks = [partial(check_answers, compile=options.compile), *([] if options.compile else [check_rounding])]
    passed = True
    for family in options.test:
        toy = adapt(*random_models.build(family))
        for check in checks:
            try:
                print(f"{family}: {check(toy, options.device)}")
            except Exception:
                print(f"{family}: FAILED\n{traceback.format_exc()}")
                passed = False
    return passed


def run_timings(options: argparse.Namespace) -> None:
    model = bench_gpu.build(options.time, options, dtypes_of(options.device)[0])
    has_targets = options.time.startswith("llava") and not options.toy
    with tempfile.TemporaryDirectory() as folder:
        works = bench_gpu.works(model, Path(folder), options.toy)
        warm_up = run_foveate(model, replace(works[0], samples=works[0].samples[:4]), options.compile)
        print(f"{model.dtype}, random weights; warming up took {warm_up.seconds:.1f} s")
        for work, target in zip(works, H100_TARGETS, strict=True):
            seconds = run_foveate(model, work, options.compile).seconds
            each = 1000 * seconds / len(work.samples)
            line = f"{work.name}: {len(work.samples)} samples in {seconds:.1f} s, {each:.0f} ms a sample"
            print(f"{line} (the target on an H100 is {target})" if has_targets else line)
    if options.device == "cuda":
        print(f"peak memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


def describe_machine() -> str:
    versions = f"Python {platform.python_version()}, torch {torch.__version__}, transformers {transformers.__version__}"
    if not torch.cuda.is_available():
        return f"No GPU; {versions}"
    gpu = torch.cuda.get_device_properties(0)
    return f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB, compute capability {gpu.major}.{gpu.minor}; {versions}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="toy sizes, on the CPU if need be: tests this script")
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS, help="for all steps together")
    parser.add_argument("--test", nargs="+", choices=random_models.FAMILIES, help="only test these families")
    parser.add_argument("--time", choices=bench_gpu.FAMILIES, help="only time this model")
    parser.add_argument("--compile", action="store_true", help="with --test or --time: compile=true")
    options = parser.parse_args()
    options.device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.device == "cpu" and not options.toy:
        sys.exit("No GPU is visible. ARGS=--toy checks the script at a toy size.")
    transformers.logging.set_verbosity_error()
    if options.test:
        sys.exit(0 if run_tests(options) else 1)
    if options.time:
        run_timings(options)
        return
    print(describe_machine(), flush=True)
    not_passed = run_steps(plan(options.toy, options.seconds), options.seconds)
    if not_passed:
        sys.exit(f"\nThese steps did not pass: {'; '.join(not_passed)}.")
    print("\nAll steps passed.")


if __name__ == "__main__":
    main()
