"""Running foveate as a user does, in a scratch folder, on toy checkpoints."""

import csv
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import random_models

from foveate.cli import main

PRESETS = {"llava": "llava-1.5-7b", "qwen": "qwen2.5-vl-7b", "janus": "janus-pro-7b", "smolvlm": "smolvlm-256m"}


def foveate(*arguments):
    """The exit status, or the line of an error."""
    path, modules = list(sys.path), set(sys.modules)
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    finally:
        sys.path[:] = path
        for name in set(sys.modules) - modules:  # the next command would import the user's files afresh
            if str(vars(sys.modules[name]).get("__file__")).startswith(str(Path.cwd())):
                del sys.modules[name]


def start(*arguments, before=(), **options):
    command = [sys.executable, *before, "-m", "foveate", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def write_questions(images=3, questions=("Is there a dog?", "What is written on the sign?"), name="questions.jsonl"):
    rows = []
    for number in range(images):
        random_models.picture(number, (120 + 10 * (number % 5), 90)).save(f"{number}.png")
        rows += [
            {"image": f"{number}.png", "question": text, "answer": "yes!" * n or "no"}
            for n, text in enumerate(questions)
        ]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return ["dataset=custom", f"dataset.path={name}"]


@dataclass
class Output:
    folder: str = "outputs/run"

    @property
    def samples(self):
        return [json.loads(line) for line in Path(self.folder, "samples.jsonl").read_text().splitlines()]

    @property
    def table(self):
        with Path(self.folder, "table.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    @property
    def answers(self):
        return [(s["method"], s["variant"], s["id"], s.get("token_ids"), s.get("box")) for s in self.samples]

    @property
    def scores(self):
        return [row for row in self.table if not row["metric"].endswith("_seconds")]


def stored(folder="store"):
    return [line for path in Path(folder).rglob("*.jsonl") for line in path.read_bytes().splitlines()]


def write_pope(folder):
    """Two images with a question each for every split, in the official layout."""
    (folder / "pope").mkdir(parents=True)
    (folder / "coco/val2014").mkdir(parents=True)
    images = [f"COCO_val2014_{number:012}.jpg" for number in (1, 2)]
    for seed, image in enumerate(images):
        random_models.picture(seed).save(folder / "coco/val2014" / image)
    for split, thing in [("random", "dog"), ("popular", "car"), ("adversarial", "cup")]:
        text = f"Is there a {thing} in the image?"
        questions = [
            {"question_id": 1, "image": images[0], "text": text, "label": "yes"},
            {"question_id": 2, "image": images[1], "text": text, "label": "no"},
        ]
        (folder / f"pope/coco_pope_{split}.json").write_text("\n".join(map(json.dumps, questions)))
