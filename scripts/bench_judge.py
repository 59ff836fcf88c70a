"""Times `foveate score` against a stand-in judge that takes 0.2 s for each request, beside a plain loop of threads."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stand_in_judge

SECONDS_A_REQUEST = 0.2
CONCURRENCY = 32  # foveate's default
BARE_CLIENT = """
import concurrent.futures, openai, sys
client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
def ask(number):
    return client.chat.completions.create(model="stand-in", messages=[{"role": "user", "content": str(number)}])
list(concurrent.futures.ThreadPoolExecutor(int(sys.argv[3])).map(ask, range(int(sys.argv[2]))))
"""


def slow_verdict(prompt: str) -> str:
    time.sleep(SECONDS_A_REQUEST)
    return f"Rating: {len(prompt) % 7}"


def processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def write_answers(folder: Path, count: int) -> None:
    """In MMHal-Bench's template, which then serves as the questions too."""
    same = {"question_type": "counting", "image_content": ["Dog"], "question": "How many dogs?", "gt_answer": "Two."}
    rows = [
        same | {"image_id": f"id{number}", "image_src": f"{number}.jpg", "model_answer": f"{number} dogs."}
        for number in range(count)
    ]
    (folder / "answers.json").write_text(json.dumps(rows))
    (folder / "prompt.txt").write_text("{}\n{}\n{}\n{}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=500)
    count = parser.parse_args().requests
    with tempfile.TemporaryDirectory() as scratch, stand_in_judge.serving() as judge:
        judge.answer = slow_verdict
        os.environ.update(FOVEATE_CACHE=scratch, OPENAI_API_KEY="none")
        write_answers(Path(scratch), count)
        files = ["dataset=mmhal", "dataset.path=answers.json", "predictions=answers.json", "judge.prompt=prompt.txt"]
        score = [sys.executable, "-m", "foveate", "score", *files, *judge.overrides]
        bare = [sys.executable, "-c", BARE_CLIENT, judge.url, str(count), str(CONCURRENCY)]
        print(f"the floor, {CONCURRENCY} at a time: {count * SECONDS_A_REQUEST / CONCURRENCY:.1f} s")
        for name, command in {"the bare client": bare, "foveate score": score, "foveate score again": score}.items():
            sent, start = len(judge.bodies), time.perf_counter()
            busy = processor_seconds()
            subprocess.run(command, check=True, cwd=scratch, stdout=subprocess.DEVNULL)
            taken = f"{time.perf_counter() - start:.1f} s ({processor_seconds() - busy:.1f} s of CPU)"
            print(f"{name}, whole process: {taken}, {len(judge.bodies) - sent} requests")


if __name__ == "__main__":
    main()
