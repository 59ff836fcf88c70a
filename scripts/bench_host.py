"""The host's side of a GPU run: CARVE questions a second on one core, with the model's own time left out.

It runs the real worker and store on photos of 1024x768, with a thin random model that has the real token grid.
"""

import argparse
import functools
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import random_models
import torch
from PIL import Image

import foveate
from foveate.benchmarks.demo import FOLDER


def write_questions(folder: Path, count: int, size: tuple[int, int]) -> Path:
    photos = [Image.open(path) for path in sorted(FOLDER.glob("*.jpg"))]
    with (folder / "questions.jsonl").open("w") as file:
        for number in range(count):
            photo = photos[number % len(photos)]
            photo.crop((number, 0, *photo.size)).resize(size).save(folder / f"{number}.jpg", quality=90)
            print(json.dumps({"image": f"{number}.jpg", "question": "What is on the sign?", "answer": "no"}), file=file)
    return folder / "questions.jsonl"


def host_seconds(family: str, questions: Path) -> float:
    vlm = foveate.wrap(*random_models.build(family, "thin"), "protocol=carve", "max_new_tokens=3")
    in_model = []

    def left_out(function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.thread_time()
        value = function(*arguments)
        in_model.append(time.thread_time() - start)
        return value

    for owner, name in ((vlm.model, "features"), (vlm.model.language, "forward"), (vlm.model.language, "logits")):
        setattr(owner, name, functools.partial(left_out, getattr(owner, name)))
    settings = (f"dataset.path={questions}", "method.layers=[0,3]")
    vlm.evaluate("custom", ["carve_released"], *settings, "limit=2")  # warm up
    in_model.clear()
    start = time.process_time()
    vlm.evaluate("custom", ["carve_released"], *settings)
    return time.process_time() - start - sum(in_model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--size", type=int, nargs=2, default=(1024, 768))
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        questions = write_questions(Path(scratch), options.count, tuple(options.size))
        for family in ("llava", "qwen"):
            print(f"{family}: {options.count / host_seconds(family, questions):.1f} questions a second a core")


if __name__ == "__main__":
    main()
