"""The twelve benchmarks that YAML files describe, against lmms-eval's prompts and scores on written rows."""

import json
from pathlib import Path

import pytest
from benchmark_servers import json_lines
from cli_runs import Output, foveate

ORACLES = Path(__file__).parents[1] / "oracles/general"
CASES = {
    case["benchmark"]: case for case in json.loads((ORACLES / "cases.json").read_text()) if case["replies"] == "plain"
}
# lmms-eval's names, as our metric and split. Any other is a split of that name.
NAMES = {
    "relaxed_human_split": ("accuracy", "human_test"),
    "relaxed_augmented_split": ("accuracy", "augmented_test"),
    "mmvp_accuracy": ("row_accuracy", "all"),
    "fAcc": ("figure_accuracy", "all"),
    "qAcc": ("question_accuracy", "all"),
}


def scores():
    return {(row["metric"], row["split"]): float(row["value"]) for row in Output("outputs/score").table}


@pytest.mark.parametrize("name", CASES)
def test_scoring_gives_lmms_evals_prompts_and_figures(here, name):
    case = CASES[name]
    images = [f"dataset.images={ORACLES / case['images']}"] if "images" in case else []
    data = [f"dataset={name}", f"dataset.path={ORACLES / case['parquet']}", *images]
    assert foveate("score", *data, f"predictions={ORACLES / case['predictions']}") == 0

    ours = scores()
    headline = "anls" if name == "docvqa" else "accuracy"
    for figure, value in (case["figures"] | case.get("parts", {})).items():
        key = (headline, "all") if figure == case["headline"] else NAMES.get(figure, (headline, figure))
        assert ours[key] == pytest.approx(value, abs=1e-3), figure
    samples = {sample["id"]: sample for sample in Output("outputs/score").samples}
    rows = json_lines(ORACLES / f"{name}.rows.jsonl")
    assert len(samples) == len(rows)
    for row in rows:
        assert samples[str(row["id"])]["prompt"] == row["prompt"]
        assert samples[str(row["id"])]["score"] == pytest.approx(row["plain"]["score"], abs=1e-5)
