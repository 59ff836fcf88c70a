"""Measures table benchmarks at scale: GQA's size and ten times that on a toy model, and a large table of images."""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

QUESTIONS, IMAGES = 12_578, 398  # as in GQA
MEGABYTE = 10**6

TOY = """
import random_models
for part in random_models.build("smolvlm", layers=1):
    part.save_pretrained("model")
"""
COUNTED_RUN = """
import atexit, collections, sys
from foveate.cli import main
from foveate.models.base import Model
from foveate.workers import generation
counts, decode, features = collections.Counter(), generation.decode_image, Model.features
generation.decode_image = lambda *image: counts.update(decoded=1) or decode(*image)
Model.features = lambda model, views: counts.update(encoded=len(views)) or features(model, views)
atexit.register(lambda: open("counts.txt", "w").write(str(dict(counts))))
main(sys.argv[1:])
"""


def measure(name: str, *arguments: str) -> None:
    """Print the CPU time and the peak memory of a Python process."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    print(f"{name:<44}{usage.ru_utime + usage.ru_stime:8.1f} CPU s{usage.ru_maxrss / 1000:8.0f} MB", flush=True)


def noise(seed: int, side: int) -> dict[str, bytes]:
    pixels = np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "BMP")
    return {"bytes": file.getvalue()}


def write(rows: list[dict], file: str) -> None:
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)


def gqa(times: int) -> None:
    images, questions = IMAGES * times, QUESTIONS * times
    write([{"id": f"n{number}", "image": noise(number, 48)} for number in range(images)], "gqa_images.parquet")
    rows = [{"id": n, "imageId": f"n{n % images}", "question": f"Is it {n}?", "answer": "no"} for n in range(questions)]
    write(rows, "gqa.parquet")
    Path("replies.jsonl").write_text("\n".join(json.dumps({"id": n, "prediction": "No"}) for n in range(questions)))
    del rows
    name, data = f"{questions:,} questions on {images:,} images", ["dataset=gqa", "data=."]
    measure(f"{name}: unpack", "-m", "foveate", "prepare", *data)
    measure(f"{name}: score", "-m", "foveate", "score", *data, "predictions=replies.jsonl")
    run = ["run", *data, "model.path=model", "max_new_tokens=1", "device=cpu", f"store=store{times}"]
    measure(f"{name}: run", "-c", COUNTED_RUN, *run)
    print(f"  {Path('counts.txt').read_text()}")


def write_large_table(megabytes: int) -> None:
    """In one group of rows, which is the worst case for a reader."""
    rows = [{"image": noise(number, 577), "question": "?", "answer": "1", "type": "a"} for number in range(megabytes)]
    table = pyarrow.concat_tables(pyarrow.Table.from_pylist(rows[at : at + 10]) for at in range(0, megabytes, 10))
    pyarrow.parquet.write_table(table, "chartqa.parquet", row_group_size=megabytes, use_dictionary=False)


def large_table(megabytes: int) -> None:
    # In a process of its own, since a child's peak memory starts from its parent's.
    program = f"import bench_tables; bench_tables.write_large_table({megabytes})"
    subprocess.run([sys.executable, "-c", program], check=True)
    size = Path("chartqa.parquet").stat().st_size // MEGABYTE
    measure(f"a table of {size:,} MB: unpack", "-m", "foveate", "prepare", "dataset=chartqa", "data=.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, nargs="*", default=[1, 10], help="multiples of GQA's size")
    parser.add_argument("--megabytes", type=int, nargs="*", default=[2000], help="sizes of the table of images")
    options = parser.parse_args()
    scripts = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"FOVEATE_CACHE": "cache", "PYTHONPATH": f"{scripts}:{scripts.parent / 'testbed'}"}
        for megabytes in options.megabytes:
            large_table(megabytes)
        if options.times:
            subprocess.run([sys.executable, "-c", TOY], check=True)
        for times in options.times:
            gqa(times)


if __name__ == "__main__":
    main()
