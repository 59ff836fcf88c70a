"""Made-up sweeps for the report's tests."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from foveate.benchmarks.base import Benchmark, Judgement, Sample
from foveate.config import Label
from foveate.focus import Focus
from foveate.images import ImageFile
from foveate.records import Record
from foveate.report.inputs import Scored, ScoredCell, Sweep


class Quiz(Benchmark):
    def samples(self):
        raise NotImplementedError

    def judge(self, samples, predictions, scorer):
        scores = [float(text in sample.answers) for sample, text in zip(samples, predictions, strict=True)]
        return [Judgement({"n": 1, "right": score}, score) for score in scores]

    def metrics(self, totals):
        return {"accuracy": 100 * totals["right"] / totals["n"]}


def questions(count, per_image=1, images=None, splits=("",)):
    paths = images or [Path(f"absent/{number}.jpg") for number in range(count // per_image + 1)]
    files = [ImageFile(path) for path in paths]
    return [
        Sample(
            str(i), files[i // per_image % len(files)], f"Is it {i}?", answers=("yes",), split=splits[i % len(splits)]
        )
        for i in range(count)
    ]


def blob(size=(640, 480)):
    """A focus on the upper left of an image of that size."""
    y, x = np.mgrid[:24, :24]
    return Focus(np.exp(-((x - 7) ** 2 + (y - 8) ** 2) / 30), (0, 0, *size), p=0.2)


def cell(method, right, *, samples=None, model="toy", dataset="quiz", protocol="standard", settings=None, **config):
    """A cell whose answers are right where `right` is true. Its variant names its settings and seed."""
    samples = samples or questions(len(right))
    predictions = ["yes" if each else "no" for each in right]
    judgements = Quiz().judge(samples, predictions, "standard")
    rows = [Scored(s, Record(p, [1, 2], 0.25), j) for s, p, j in zip(samples, predictions, judgements, strict=True)]
    named = (settings or {}) | {key: config[key] for key in ("seed",) if key in config}
    variant = " ".join(f"{key}={value}".replace(", ", ",") for key, value in named.items())
    label = Label(model, method, variant, protocol, dataset)
    resolved = {
        "model": {"name": model, "path": f"hub/{model}", "hub_id": f"hub/{model}"},
        "method": {"name": method, **(settings or {})},
        "protocol": {"name": protocol},
        "decoding": {"name": "greedy"},
        "dataset": {"name": dataset},
        "logger": {"name": "none"},
        "seed": 0,
        "device": "cuda",
        "changed": [],
    }
    return ScoredCell(label, resolved | config, "/".join(label), Quiz(), len(rows), rows)


def first(right, count):
    return [number < right for number in range(count)]


def fail_last(scored, count, reason="cannot read image"):
    scored.failures = [(row.sample, reason) for row in scored.rows[-count:]]
    del scored.rows[-count:]
    return scored


def sweep(*cells, name="run", note=""):
    return Sweep(name, "foveate run -m method=baseline,carve", list(cells), note, {"foveate": "0.1.0"})


def table1(models, datasets=("aokvqa", "pope", "vstar", "textvqa"), count=40, samples=None):
    """CARVE's Table 1: the baseline gets half right, and each step setting one more than the last."""
    methods = [("baseline", None)]
    methods += [("carve_released", {"steps": steps, "layers": [20, 25]}) for steps in ("start", "end", "full")]
    return [
        cell(method, first(count // 2 + gain, count), settings=settings, protocol="carve", samples=samples, **where)
        for where in ({"model": model, "dataset": dataset} for model in models for dataset in datasets)
        for gain, (method, settings) in enumerate(methods)
    ]


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def program(name):
    """The path of a program that CI must have."""
    return shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")
