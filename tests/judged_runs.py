"""Small files for the judged benchmarks, and their scores as the command line writes them."""

import json
from pathlib import Path

from cli_runs import Output

BETWEEN_SLOTS = "\n@@\n"
ABOUT_THE_RUN = ("unparsed", "failed", "inactive", "missing", "image_tokens", "length")
SCORED = Output("outputs/score")


def prompt_with(slots):
    Path("prompt.txt").write_text(BETWEEN_SLOTS.join(["{}"] * slots))
    return "judge.prompt=prompt.txt"


def slots_of(prompt):
    return prompt.split(BETWEEN_SLOTS)


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def write_mmhal(answers, name="answers.json"):
    """A benchmark with a question for each answer, and the answers in its own template."""
    rows = [
        {
            "question_type": "counting",
            "image_id": f"id{number}",
            "image_src": f"https://photos.example/{number}.png",
            "image_content": ["Dog", "Ball"],
            "question": f"How many dogs are in photo {number}?",
            "gt_answer": "Two.",
            "model_answer": answer,
        }
        for number, answer in enumerate(answers)
    ]
    Path(name).write_text(json.dumps(rows))
    Path("response_template.json").write_text(json.dumps([row | {"model_answer": ""} for row in rows]))
    return ["dataset=mmhal", "dataset.path=response_template.json", prompt_with(4)]


def figures(output=SCORED, method=None, split="all"):
    rows = [row for row in output.scores if row["split"] == split and method in (None, row["method"])]
    return {row["metric"]: float(row["value"]) for row in rows if row["value"] and row["metric"] not in ABOUT_THE_RUN}
