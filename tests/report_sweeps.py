"""Made-up sweeps for the report's tests."""

import csv
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

import foveate
from foveate.benchmarks.base import Benchmark, Judgement, Sample
from foveate.benchmarks.scoring.captions import caption_metrics
from foveate.cells import Label, Variant
from foveate.focus import Focus
from foveate.images import ImageFile
from foveate.records import Record
from foveate.report.inputs import Scored, ScoredCell, Sweep

# The text block of CVPR's and ICCV's style.
TWO_COLUMNS = r"\documentclass[10pt,twocolumn]{article}\textwidth=6.875in\textheight=8.875in\columnsep=0.3125in"
ONE_COLUMN = r"\documentclass{article}\textwidth=5.5in\usepackage{longtable}"  # NeurIPS's and ICLR's
HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "50% & $x_1",
    "[red]a|b[/red]",
    r"\input{x} #~^ é 中",
    "@SUM(A1)\x1b[2J",
]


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
    rows = [
        Scored(s, Record(p, [1, 2], 0.25, solo_seconds=0.5), j, image_digest=str(s.image.path))
        for s, p, j in zip(samples, predictions, judgements, strict=True)
    ]
    named = {f"method.{key}": value for key, value in (settings or {}).items()}
    variant = Variant.of(named | {key: config[key] for key in ("seed",) if key in config})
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
    return ScoredCell(label, resolved | config, "/".join(label.texts.values()), Quiz(), len(rows), rows, device="cuda")


class Captions(Quiz):
    def metrics(self, totals):
        return caption_metrics(totals)


def captions(method, mentions, hallucinated, lengths=None, **options):
    """A cell of captions, each with that many object mentions, that many of them hallucinated, and that many words."""
    scored = cell(method, [True] * len(mentions), dataset="chair", **options)
    scored.benchmark = Captions()
    lengths = [50] * len(mentions) if lengths is None else lengths
    for number, (named, false, length) in enumerate(zip(mentions, hallucinated, lengths, strict=True)):
        counts = {
            "captions": 1,
            "hallucinated_captions": int(false > 0),
            "mentions": named,
            "hallucinated_mentions": false,
            "correct_categories": named - false,
            "mentioned_categories": named,
            "true_categories": 12,
            "length": length,
            "distinct_1": 30 / length,
        }
        scored.rows[number] = scored.rows[number]._replace(judgement=Judgement(counts, float(false == 0)))
    return scored


def three_benchmarks(models=("llava-1.5-7b", "qwen2.5-vl-7b"), methods=("baseline", "vcd", "pai", "adaiat")):
    """POPE, V* and CHAIR, on each of which every method does better than the one before."""
    pope = questions(540, per_image=6, splits=("random", "popular", "adversarial"))
    cells = []
    for number, model in enumerate(models):
        for rank, method in enumerate(methods):
            right = np.random.default_rng(number).random(540) < 0.78 + 0.02 * rank
            cells.append(cell(method, right, samples=pope, model=model, dataset="pope"))
            cells.append(cell(method, first(80 + 20 * number + 4 * rank, 191), model=model, dataset="vstar"))
            cells.append(captions(method, [7] * 100, first(50 - 7 * rank, 100), [50 + rank] * 100, model=model))
    return cells


def first(right, count):
    return [number < right for number in range(count)]


def fail_last(scored, count, reason="cannot read image"):
    scored.failures = [(row.sample, reason) for row in scored.rows[-count:]]
    del scored.rows[-count:]
    return scored


def sweep(*cells, name="run", note="", reference=None):
    """With an experiment's name, it has that experiment's `paper` settings."""
    experiment = Path(foveate.__file__).parent / f"conf/experiment/{name}.yaml"
    paper = yaml.safe_load(experiment.read_text()).get("paper") if experiment.exists() else None
    command = "foveate run -m method=baseline,carve"
    return Sweep(name, command, list(cells), note, {"foveate": "0.1.0"}, reference=reference, paper=paper)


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


def lines(table):
    return [(row.block, *row.keys, *(entry.line for entry in row.entries)) for row in table.rows]


def compiled(source, preamble, folder):
    """The text of each page. Nothing may reach beyond the margins."""
    document = rf"{preamble}\usepackage{{booktabs}}\begin{{document}}{source}\end{{document}}"
    (folder / "main.tex").write_text(document)
    done = subprocess.run([program("pdflatex"), "-halt-on-error", "main"], cwd=folder, capture_output=True, input=b"")
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0 and not re.search("too large|Overfull", log), log
    text = subprocess.check_output([program("pdftotext"), "-layout", "main.pdf", "-"], cwd=folder, text=True)
    return text.split("\f")[:-1]
