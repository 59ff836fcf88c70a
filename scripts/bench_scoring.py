"""Times scoring: CHAIR beside the bare NLTK calls, ground truth from files of COCO's size, and question answering."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

from foveate.benchmarks.aokvqa import Aokvqa
from foveate.benchmarks.pope import Pope
from foveate.benchmarks.textvqa import Textvqa

IMAGES, INSTANCES, CAPTIONS_AN_IMAGE = 40_504, 291_875, 5  # as in val2014
PREDICTIONS = 245_000

BARE_NLTK = """
import json, sys, nltk
lemmatizer = nltk.WordNetLemmatizer()
for line in open(sys.argv[1]):
    for word, tag in nltk.pos_tag(nltk.word_tokenize(json.loads(line)["caption"].lower())):
        lemmatizer.lemmatize(word, {"J": "a", "V": "v", "R": "r"}.get(tag[0], "n"))
"""
LIBRARY = """
import pathlib, sys
from foveate.benchmarks.chair import Chair
from foveate.benchmarks.formats.predictions import read_predictions
chair = Chair(truth=sys.argv[2], vocabulary=sys.argv[3])
samples = chair.samples()
captions = read_predictions(pathlib.Path(sys.argv[1]), chair, samples).by_id
chair.judge(samples, [captions[sample.id] for sample in samples], "standard")
"""
TRUTH = """
import sys
from foveate.benchmarks.chair import Chair
assert len(Chair(path=sys.argv[1], vocabulary=sys.argv[2], count=500).samples()) == 500
"""


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def write_amber_answers(path: Path, oracle: Path) -> None:
    """All 15,220, with real captions of COCO's images standing in for the first 1,004."""
    files = sorted(oracle.glob("captions/*.jsonl"))
    captions = [json.loads(line)["caption"] for file in files for line in file.read_text("utf-8").splitlines()]
    replies = captions[:1004] + ["Yes", "No"] * (14_216 // 2)
    path.write_text(json.dumps([{"id": key, "response": reply} for key, reply in enumerate(replies, 1)]))


def time_captions(shared: Path, scratch: Path, repeats: int) -> None:
    oracle, foveate = shared / "oracles/chair", Path(sys.executable).with_name("foveate")
    write_amber_answers(scratch / "amber.json", oracle)
    amber = [f"predictions={scratch / 'amber.json'}", f"data={shared / 'data'}", f"output={scratch / 'amber'}"]
    captions, truth, words = oracle / "captions/adaiat.jsonl", oracle / "ground_truth.json", oracle / "synonyms.txt"
    settings = [f"predictions={captions}", f"dataset.truth={truth}", f"dataset.vocabulary={words}", f"output={scratch}"]
    commands: dict[str, list[object]] = {
        "500 captions, bare NLTK": [sys.executable, "-c", BARE_NLTK, captions],
        "500 captions, the scorer alone": [sys.executable, "-c", LIBRARY, captions, truth, words],
        "500 captions, foveate score": [foveate, "score", "dataset=chair", *settings],
        "AMBER's 15,220 answers, foveate score": [foveate, "score", "dataset=amber", *amber],
    }
    rounds = [[seconds(*command) for command in commands.values()] for _ in range(repeats)]  # in turn, as load drifts
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{name}, whole process: {statistics.median(times):.1f} s (best {min(times):.1f} s)")


def write_annotations(folder: Path, sample: Path) -> int:
    """Real records, repeated under new ids up to val2014's counts. Returns the bytes written."""
    instances, captions = (
        json.loads((sample / f"{kind}_val2014.json").read_text()) for kind in ("instances", "captions")
    )
    rng = random.Random(0)
    ids = rng.sample(range(1, 600_000), IMAGES)
    images = [image | {"id": key} for key, image in zip(ids, cycle(instances["images"]))]
    folder.mkdir()
    for kind, source, owners in (
        ("instances", instances, rng.choices(ids, k=INSTANCES)),
        ("captions", captions, ids * CAPTIONS_AN_IMAGE),
    ):
        pairs = enumerate(zip(owners, cycle(source["annotations"])))
        annotations = [record | {"id": number, "image_id": owner} for number, (owner, record) in pairs]
        (folder / f"{kind}_val2014.json").write_text(
            json.dumps(source | {"images": images, "annotations": annotations})
        )
    return sum(file.stat().st_size for file in folder.iterdir())


def time_truth(shared: Path, scratch: Path) -> None:
    size = write_annotations(scratch / "annotations", shared / "data/coco_annotated/annotations")
    for turn in ("first", "cached"):
        taken = seconds(sys.executable, "-c", TRUTH, scratch, shared / "oracles/chair/synonyms.txt")
        print(f"truth for 500 images from {size / 1e6:.0f} MB of annotations, {turn}: {taken:.1f} s", flush=True)


def time_questions(data: Path) -> None:
    """Each prediction is a reference of a random question, in one of three spellings."""
    rng = random.Random(0)
    benchmarks = [kind(path=data / kind.name / "full") for kind in (Pope, Aokvqa, Textvqa)]
    share = PREDICTIONS / sum(benchmark.layout.questions for benchmark in benchmarks)
    for scorer in ("standard", "vicrop"):
        taken = 0.0
        for benchmark in benchmarks:
            samples = rng.choices(benchmark.samples(), k=round(share * benchmark.layout.questions))
            answers = (rng.choice(rng.choice(samples).answers) for _ in samples)
            predictions = [rng.choice([answer, answer.title(), f"{answer}."]) for answer in answers]
            start = time.perf_counter()
            benchmark.judge(samples, predictions, scorer)
            taken += time.perf_counter() - start
        print(f"{PREDICTIONS:,} answers, {scorer} scorer: {taken:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder of oracles and samples")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    shared = arguments.shared.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(NLTK_DATA=str(shared / "nltk_data"), FOVEATE_CACHE=scratch)
        time_questions(shared / "data")
        time_truth(shared, Path(scratch))
        time_captions(shared, Path(scratch), arguments.repeats)


if __name__ == "__main__":
    main()
