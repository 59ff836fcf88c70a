"""The twelve benchmarks that YAML files describe, against lmms-eval's prompts and scores on written rows."""

import json
import re
import shlex
from pathlib import Path

import pyarrow.parquet
import pytest
from benchmark_servers import json_lines, parquet, swatch
from cli_runs import Output, foveate

from foveate.benchmarks.table import Table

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


def rows_of(name):
    return pyarrow.parquet.read_table(ORACLES / f"{name}.parquet").to_pylist()


def score(name, *overrides):
    return foveate("score", f"dataset={name}", f"predictions={ORACLES / name}.plain.jsonl", *overrides)


@pytest.mark.parametrize("name", CASES)
def test_lmms_evals_own_logs_find_their_rows(here, shared, name):
    logs = shared / "oracles/general/logs" / f"{name}.jsonl"
    assert foveate("score", f"dataset={name}", f"data={ORACLES}", f"predictions={logs}") == 0
    replies = {sample["id"]: sample["prediction"].strip() for sample in Output("outputs/score").samples}
    rows = json_lines(ORACLES / f"{name}.rows.jsonl")
    assert replies == {str(row["id"]): row["varied"]["prediction"].strip() for row in rows}


@pytest.mark.slow
def test_the_experiment_runs_all_twelve(here, checkpoints):
    model = [f"model.path={checkpoints('llava', 4)}", "model.carve.layers=[1,2]", "model.pai.layers=[1,2]"]
    assert foveate("run", "experiment=general", f"data={ORACLES}", *model, "max_new_tokens=2") == 0
    assert len(Output("outputs/general").samples) == 4 * sum(case["rows"] for case in CASES.values())


@pytest.mark.parametrize(
    ("name", "column", "value", "message"),
    [
        ("mmbench", "L2-category", ..., "no column `L2-category`"),
        ("mmbench", "image", ..., "no column `image`"),
        ("mmbench", "answer", "F", "column `answer`"),
        ("mmvp", "Options", "green or orange", "`Options` holds neither"),
        ("mmvp", "Index", None, "`Index` is empty"),
        ("scienceqa", "answer", 9, "`answer` is 9"),
        ("docvqa", "answers", None, "no right answer.*column `answers`"),
        ("docvqa", "question", ["Who?"], "`question` must be text"),
        ("mme_realworld_lite", "bytes", "photos/1.jpg", "`bytes` holds 'photos/1.jpg'"),
        ("hallusionbench", "set_id", ..., "'set_id' is undefined"),
        ("gqa", "imageId", "n1", "no `id` n1"),
        ("mmmu", "image_1", None, "names <image 1>"),
    ],
)
def test_a_table_that_differs_names_the_column(here, name, column, value, message):
    rows = [{key: cell for key, cell in row.items() if key != column} for row in rows_of(name)]
    Path("t.parquet").write_bytes(parquet(rows if value is ... else [row | {column: value} for row in rows]))
    assert re.search(message, score(name, "dataset.path=t.parquet", f"data={ORACLES}"))


def test_a_protocols_instruction_is_refused_beside_the_benchmarks_own(here):
    assert "set dataset.prompt=" in score("gqa", f"data={ORACLES}", "protocol.suffix.open=Briefly.")
    assert score("gqa", f"data={ORACLES}", "protocol.suffix.open=Briefly.", "dataset.prompt=null") == 0


def test_limit_takes_whole_groups(here):
    assert score("mmbench", f"data={ORACLES}", "limit=1") == 0
    assert [sample["id"] for sample in Output("outputs/score").samples] == ["241", "1000241", "2000241", "3000241"]
    assert score("hallusionbench", f"data={ORACLES}", "limit=1") == 0
    assert [sample["id"] for sample in Output("outputs/score").samples] == ["0", "1", "2", "3"]


def test_gqa_comes_from_two_configurations_of_the_hub(here, site):
    card = "---\nconfigs:\n"
    files = {}
    for config, file in [("testdev_balanced_instructions", "gqa"), ("testdev_balanced_images", "gqa_images")]:
        card += f"- {{config_name: {config}, data_files: [{{split: testdev, path: {config}/testdev-*}}]}}\n"
        files[f"{config}/testdev-0.parquet"] = (ORACLES / f"{file}.parquet").read_bytes()
    site.add_dataset("lmms-lab/GQA", files | {"README.md": f"{card}---\n".encode()})
    assert "10 questions, not 12,578" in score("gqa")
    assert score("gqa", "dataset.rows=10") == 0
    site.requests.clear()
    assert score("gqa") == 0
    assert (scores()["accuracy", "all"], site.requests) == (70, [])


@pytest.mark.slow
def test_the_manuals_thirteenth_benchmark(toy_run, site):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text()
    description, command = re.search(r"```yaml\n(# mine/.*?)```.*?```sh\n(.*?)```", page, re.DOTALL).groups()
    heading, *lines = description.splitlines()
    assert len(lines) <= 10
    file = Path(heading.removeprefix("# "))
    file.parent.mkdir(parents=True)
    file.write_text(description)
    question = {"question": "Which part is the root?", "options": ["leaf", "stem", "tuber"]}
    rows = [question | {"answer": str(number), "image": {"bytes": swatch(number), "path": None}} for number in range(3)]
    site.add_dataset("lmms-lab/ai2d", {"data/test-00000-of-00001.parquet": parquet(rows)})

    model = [text for text in toy_run if not text.startswith("dataset")]
    assert foveate(*shlex.split(command)[1:], *model) == 0
    samples = [sample for sample in Output().samples if sample["method"] == "pai"]
    assert [sample["answers"] for sample in samples] == [["A"], ["B"], ["C"]]
    assert all(sample["score"] is not None for sample in samples)


def test_a_copy_of_a_repository_need_not_be_parquet(here):
    folder = Path("copy/test")
    folder.mkdir(parents=True)
    for number in range(2):
        (folder / f"{number}.png").write_bytes(swatch(number))
    (folder / "metadata.csv").write_text("file_name,question,answer\n0.png,Why?,so\n1.png,How?,thus\n")
    samples = Table(file="mine", path="copy").samples()
    assert [(each.question, each.image.read()) for each in samples] == [("Why?", swatch(0)), ("How?", swatch(1))]
