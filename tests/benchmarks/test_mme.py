import csv
import json
import re

import pytest
from benchmark_servers import json_lines, parquet, score, swatch, totals, zipped
from cli_runs import foveate

from foveate.benchmarks import mme
from foveate.benchmarks.base import select
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.mme import COGNITION, HALLUCINATION, PERCEPTION, TASKS, Mme
from foveate.benchmarks.scoring.published_rules import mme_yes_no
from foveate.errors import InputError

PAIR = "Is it red? Please answer yes or no.\tYes\nIs it blue?  Please answer yes or no.\tNo\n"


def write_release(folder, tasks, images_a_task=2):
    """In the official layout."""
    for task in tasks:
        nested = task in mme.RECOGNITION
        images = folder / task / "images" if nested else folder / task
        questions = folder / task / "questions_answers_YN" if nested else folder / task
        images.mkdir(parents=True)
        questions.mkdir(exist_ok=True)
        for name in range(1, images_a_task + 1):
            (images / f"{name}.png").write_bytes(swatch(1))
            (questions / f"{name}.txt").write_text(PAIR)


def official_lines(shared, task):
    return (shared / f"data/mme/full/{task}.txt").read_text(encoding="utf-8").splitlines()


def write_answers(shared, model, folder):
    for task, replies in json.loads((shared / f"oracles/mme/{model}.json").read_text()).items():
        lines = [f"{line}\t{reply}\r\n" for line, reply in zip(official_lines(shared, task), replies, strict=True)]
        (folder / f"{task.lower()}.txt").write_bytes("".join(lines).encode())


@pytest.mark.parametrize("model", ["llava_13b", "lavin"])
def test_a_folder_of_answers_gets_the_official_scores(shared, tmp_path, model):
    write_answers(shared, model, tmp_path)
    benchmark = Mme(path=shared / "data/mme/full")
    samples = benchmark.samples()
    replies = read_predictions(tmp_path, benchmark, samples).by_id
    pairs = list(
        zip(samples, benchmark.judge(samples, [replies[each.id] for each in samples], "official"), strict=True)
    )
    ours = [
        benchmark.metrics(totals(each for sample, each in pairs if split in benchmark.splits_of(sample)))["score"]
        for split in ("perception", *PERCEPTION, "cognition", *COGNITION)
    ]
    printed = re.findall(r"score: (\S+)", (shared / f"oracles/mme/{model}.expected.txt").read_text())
    assert ours == pytest.approx(list(map(float, printed)), abs=1e-9)


def test_llavas_perception_score_stands_beside_the_published_one(shared, here):
    (here / "baseline").mkdir()
    write_answers(shared, "llava_13b", here / "baseline")
    dataset = "dataset=mme", f"dataset.path={shared}/data/mme/full"
    assert not foveate("score", *dataset, "predictions=baseline", "model=llava-1.5-13b", "output=out")
    with (here / "out/comparisons.csv").open(encoding="utf-8-sig") as file:
        (row,) = (each for each in csv.DictReader(file) if each["verdict"] != "not comparable")
    assert (row["split"], round(float(row["value"]), 1), row["reference"]) == ("perception", 1531.3, "1531.3")


def test_replies_are_read_as_the_official_script_does(shared):
    for case in json_lines(shared / "oracles/mme/written_replies.jsonl"):
        assert (mme_yes_no(case["reply"]) or "other") == case["read_as"]


def test_an_excerpt_gets_accuracies_but_no_score(tmp_path):
    write_release(tmp_path, TASKS)
    benchmark = Mme(path=tmp_path, tasks=["color", "posters"])
    benchmark.prepare()
    samples = benchmark.samples()
    assert [(each.id, each.question) for each in samples[:2]] == [
        ("color/1/1", "Is it red?"),
        ("color/1/2", "Is it blue?"),
    ]
    replies = ["Yes", "No", "Yes", "Yes", "No", "No", "Yes", "?"]
    assert score(benchmark, replies) == {"accuracy": 62.5, "accuracy_plus": 25}
    assert benchmark.splits_of(samples[0]) == ("color",)
    assert Mme(path=tmp_path).splits_of(samples[0]) == ("color", "hallucination", "perception")
    assert len({sample.bundle for sample in select(samples, None, subset=4)}) == 2


def test_only_all_the_questions_of_a_whole_copy_get_a_score(tmp_path):
    write_release(tmp_path, ["color", "count"], images_a_task=30)
    benchmark = Mme(path=tmp_path, tasks=["color", "count"])
    replies = ["Yes", "No"] * 30 + ["Yes", "Yes"] * 30
    assert score(benchmark, replies)["score"] == (100 + 100) + (50 + 0)
    first_task = benchmark.judge(benchmark.samples()[:60], replies[:60], "standard")
    assert benchmark.metrics(totals(first_task)) == {"accuracy": 100, "accuracy_plus": 100}

    with pytest.raises(InputError, match="lacks MME's tasks existence, position, posters"):
        Mme(path=tmp_path).samples()
    (tmp_path / "count/7.txt").unlink()
    with pytest.raises(InputError, match="count has 58, not 60"):
        Mme(path=tmp_path, tasks=["color", "count"]).samples()


def test_a_missing_task_or_question_is_refused(tmp_path):
    write_release(tmp_path, [*HALLUCINATION, "scene"])
    with pytest.raises(InputError, match="lacks MME's tasks posters, celebrity, landmark, artwork, OCR"):
        Mme(path=tmp_path).samples()
    (tmp_path / "count/2.txt").write_text("Is it red?\tYes")
    with pytest.raises(InputError, match=r"2\.txt, line 1: MME asks 2 questions about each image, not 1"):
        Mme(path=tmp_path, tasks="hallucination").samples()
    (tmp_path / "OCR.txt").write_text("1.jpg\tIs it red?\tYes\n1.jpg\tIs it blue?\tNo")
    with pytest.raises(InputError, match="2 questions, not 40"):
        Mme(path=tmp_path, tasks="ocr").samples()


def test_llavas_answers_are_matched_by_image_and_question(tmp_path):
    write_release(tmp_path, ["color", "count"])
    asked = [("color/2.jpg", "Is it blue?"), ("count/2.jpg", "Is it red?"), ("color/2.jpg", "Is it red?")]
    answers = [{"question_id": key, "prompt": f"{question}\nBe brief.", "text": question} for key, question in asked]
    (tmp_path / "answers.json").write_text(json.dumps([each | {"answer_id": "x"} for each in answers]))
    benchmark = Mme(path=tmp_path, tasks="color")
    replies = read_predictions(tmp_path / "answers.json", benchmark, benchmark.samples()).by_id
    assert replies == {"color/2/2": "Is it blue?", "color/2/1": "Is it red?"}


def test_scoring_takes_the_scorers_files_and_a_run_the_hubs(shared, site, monkeypatch):
    monkeypatch.setattr(mme, "EVAL_TOOL_SHA256", None)  # the archive is rebuilt here
    templates = {f"eval_tool/Your_Results/{task}.txt": "\n".join(official_lines(shared, task)) for task in TASKS}
    site.files[f"/{mme.EVAL_TOOL}"] = zipped(templates)
    scored = Mme(hub="lab/MME").without_images().samples()
    assert len(site.requests) == 1

    rows = []
    for task in sorted(TASKS):
        for name, question, answer in (line.split("\t") for line in official_lines(shared, task)):
            image = {"bytes": f"{task}/{name}".encode(), "path": None}
            rows.append(
                {
                    "question_id": f"{task}/{name}",
                    "image": image,
                    "question": question,
                    "answer": answer,
                    "category": task,
                }
            )
    site.add_dataset("lab/MME", {"data/test-0.parquet": parquet(rows)})
    run = Mme(hub="lab/MME").samples()
    assert [(each.id, each.question, each.answers) for each in run] == [(s.id, s.question, s.answers) for s in scored]
    assert (len(run), run[0].image.read()) == (2374, b"existence/000000006040.jpg")
