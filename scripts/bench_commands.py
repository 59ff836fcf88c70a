"""Time and peak memory of the commands that load no model, as whole processes, on a made-up store of Table 1's size."""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import random_models
import transformers

from foveate.config.compose import compose
from foveate.config.settings import Run
from foveate.focus import Focus
from foveate.plan.cell import missing_work
from foveate.plan.planner import Planner
from foveate.records import Record
from foveate.store.store import StoredCell, encode

DATASETS = {"a": (1145, 1122), "b": (9000, 500), "c": (191, 191), "d": (5000, 3166)}  # questions, images


def timed(name: str, *arguments: str, status: int = 0) -> None:
    # A small process in between, or the peak would be this one's, which a fork inherits.
    watcher = """import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True)
print(done.returncode, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    command = [sys.executable, "-c", watcher, sys.executable, "-m", "foveate", *arguments]
    ended, seconds, kilobytes = map(float, subprocess.check_output(command).split())
    if ended != status:
        sys.exit(f"foveate {' '.join(arguments)} ended with status {ended}")
    print(f"| {name} | {seconds:.1f} s | {kilobytes / 1000:,.0f} MB |", flush=True)


def finished_sweep(scale: int) -> list[str]:
    """64 cells, three quarters of them with a token grid in each record."""
    photo = io.BytesIO()
    random_models.picture(0, (640, 480)).save(photo, "jpeg", quality=100)
    for name, (questions, images) in DATASETS.items():
        for number in range(images):
            Path(f"{name}{number}.jpg").write_bytes(photo.getvalue() + f"{name}{number}".encode())
        rows = (
            {"image": f"{name}{number % images}.jpg", "question": f"What is {number}?", "answer": f"word {number % 3}"}
            for number in range(questions * scale)
        )
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for layers in range(32, 36):
        for part in random_models.build("llava", layers=layers):
            part.save_pretrained(f"model{layers}")
    overrides = [
        *("model=llava-1.5-7b", "model.path=model32,model33,model34,model35", "device=cpu"),
        *("dataset=custom", "dataset.path=a.jsonl,b.jsonl,c.jsonl,d.jsonl"),
        *("method=baseline,carve", "method.steps=start,end,full"),
    ]
    focus = Focus(np.random.default_rng(0).random((24, 24)), (80, 0, 560, 480), 0.2, 3).to_json()
    run = Run.of(compose("run", overrides))
    planner = Planner(run.settings)
    store, cells = planner.store, planner.plan(run.cells, download=False)
    for number, cell in enumerate(cells):
        store.open_cell(StoredCell(cell.key, cell.provenance.identity))
        crop = {"box": (0, 0, 300, 200), "focus": focus} if cell.label.method == "carve" else {}
        records = [Record(f"word {word}", [5, 6, 2], 0.03, **crop) for word in range(3)]
        todo = enumerate(missing_work([cell], store).todo)
        store.append((cell.key, encode(job.item.key, records[(n * number) % 3])) for n, job in todo)
    store.close()
    return overrides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 10], help="times Table 1's 245,000 records")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print("| Command | Time | Peak memory |\n|---|--:|--:|")
    timed("`--help`", "--help")
    timed("`run --help`", "run", "--help")
    timed("An unknown option", "run", "limt=3", status=1)
    timed("A layer beyond the model", "run", "method=carve", "method.layers=[20,99]", status=1)
    timed("Dry run of Table 1, nothing downloaded", "run", "experiment=carve_table1", "--dry-run")
    for scale in options.scale:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            overrides = finished_sweep(scale)
            records = f"{16 * scale * sum(questions for questions, _ in DATASETS.values()):,} records"
            timed(f"Dry run, {records}", "run", "-m", *overrides, "--dry-run")
            timed(f"Rerun of the finished sweep, {records}", "run", "-m", *overrides)
            timed(f"`report`, {records}", "report")


if __name__ == "__main__":
    main()
