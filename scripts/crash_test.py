"""Kill a sweep at random moments, and check that it still ends with the undisturbed run's answers, each stored once."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import random_models


def lines(store: str) -> list[bytes]:
    """The whole records."""
    return [line for file in Path(store).rglob("*.jsonl") for line in file.read_bytes().split(b"\n")[:-1]]


def answers(output: str) -> list[tuple]:
    samples = map(json.loads, Path(output, "samples.jsonl").read_text().splitlines())
    return [(sample["method"], sample["id"], sample["token_ids"], sample.get("box")) for sample in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, rng = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for part in random_models.build("llava", layers=32):
            part.save_pretrained("model")
        Path("images").mkdir()
        for number in range(15 * kills):
            random_models.picture(number).save(f"images/{number}.png")
        run = [sys.executable, "-m", "foveate", "run", "-m", "model=llava-1.5-7b", "model.path=model", "device=cpu"]
        run += [
            "dataset=custom",
            "dataset.path=images",
            "method=baseline,carve,iat",
            "max_new_tokens=6",
            "batch_size=8",
        ]
        subprocess.run([*run, "store=calm", "output=expected"], check=True, capture_output=True)

        for kill in range(1, kills + 1):
            before = set(lines("store"))
            process = subprocess.Popen(run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            while kill % 5 and len(lines("store")) == len(before) and process.poll() is None:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.7 if kill % 5 else 5))  # every fifth falls in the start-up
            process.kill()
            if process.wait() != -9 or not before <= set(lines("store")):
                sys.exit("The run ended before it was killed, or a stored record was lost.")
            print(f"kill {kill}: {len(lines('store'))} of {len(lines('calm'))} records", flush=True)

        subprocess.run([*run, "output=resumed"], check=True, capture_output=True)
        if answers("resumed") != answers("expected") or len(lines("store")) != len(lines("calm")):
            sys.exit("The resumed run differs.")
        print("The resumed run equals the undisturbed one, with each sample stored once.")


if __name__ == "__main__":
    main()
