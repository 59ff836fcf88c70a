"""`foveate score` on files as other tools write them. Each right result was worked out without foveate."""

import csv
import io
import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from benchmark_servers import json_lines, totals
from cli_runs import Output, foveate

from foveate.benchmarks.custom import Custom
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.pope import Pope
from foveate.config.compose import compose
from foveate.config.settings import ScoringSpec
from foveate.runs.collect import collect_files

FIELD = Path(__file__).parents[1] / "field"
MORE = {case["name"]: case for case in json.loads((FIELD / "more/cases.json").read_text("utf-8"))}
POPE = "dataset=pope data={data} dataset.splits=popular"
POPE_12 = f"{POPE} limit=12"
TEXT = "dataset=textvqa dataset.path={data}/textvqa/full limit=8"
OWN = "dataset=custom dataset.images={data}/coco/val2014 dataset.path={field}/"
CHAIR = "dataset=chair dataset.vocabulary={chair}/synonyms.txt dataset.truth={chair}/ground_truth.json"


class Case(NamedTuple):
    settings: str
    right: dict[str, float]
    note: str = "read as"


CASES = {
    "reference_and_response.jsonl": Case(POPE_12, {"accuracy": 75, "f1": 76.92}, "`response`"),
    "own_ids_answers.jsonl": Case(OWN + "own_ids_questions.jsonl", {"accuracy": 83.33}),
    "reasoning_yes_no.jsonl": Case(POPE_12, {"accuracy": 83.33, "f1": 83.33}),
    "reasoning_choice.jsonl": Case("dataset=vstar dataset.path={data}/vstar_bench/full limit=6", {"accuracy": 83.33}),
    "echoed_prompt.jsonl": Case(POPE_12, {"accuracy": 83.33, "f1": 83.33}),
    "end_tokens.jsonl": Case(TEXT, {"accuracy": 68.75}),
    "inline_options_answers.jsonl": Case(OWN + "inline_options_questions.jsonl", {"accuracy": 80}),
    "list_in_answer_answers.csv": Case(OWN + "list_in_answer_questions.tsv", {"accuracy": 75}),
    "chinese_answers.jsonl": Case(OWN + "chinese_questions.csv", {"accuracy": 83.33}),
    "plain.csv": Case(f"{POPE_12} model=llava-1.5-13b", {"accuracy": 91.67, "f1": 90.91}),
    "llava_pope_answers.jsonl": Case("dataset=pope data={data} limit=18", {"accuracy": 77.78, "f1": 77.78}, "LLaVA"),
    "llava_textvqa_answers.jsonl": Case(TEXT, {"accuracy": 68.75}, "OCR tokens"),
    "lmms_eval_samples.jsonl": Case(POPE_12, {"accuracy": 83.33, "f1": 83.33}, "lmms-eval"),
    "vlmevalkit_predictions.tsv": Case(OWN + "vlmevalkit_questions.tsv", {"accuracy": 75}, "VLMEvalKit"),
    "own_images_captions.jsonl": Case(
        CHAIR + " dataset.ids={field}/own_images_captions.jsonl", {"chair_s": 50, "chair_i": 20}, "COCO"
    ),
    "relabelled_answers.jsonl": Case(
        POPE + " dataset.path={field}/relabelled", {"accuracy": 90, "f1": 90.91}, "popular/16, popular/75"
    ),
    "text_label_answers.jsonl": Case(OWN + "text_label_questions.jsonl", {"accuracy": 83.33, "f1": 80}),
    "conversations_answers.jsonl": Case(OWN + "conversations_questions.json", {"accuracy": 75}),
    "pai_answers.jsonl": Case(POPE_12, {"accuracy": 75, "f1": 76.92}, "PAI"),
    "aokvqa_submission.json": Case(
        "dataset=aokvqa dataset.mode=choice data={data} limit=5", {"accuracy": 80}, "A-OKVQA"
    ),
    "decimal_ids.csv": Case(POPE_12, {"accuracy": 91.67, "f1": 92.31}),
}


def in_other_case(value):
    """Field names in capitals, and texts in small letters. The names of files stay as they are."""
    if isinstance(value, dict):
        return {key.upper(): each if "image" in key else in_other_case(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(in_other_case, value))
    return value.lower() if isinstance(value, str) else value


def resaved(path):
    """The file with another letter case, semicolons between its cells, and Windows's line ends."""
    if path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))
        text = io.StringIO()
        writer = csv.DictWriter(text, in_other_case(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(in_other_case(rows))
        return text.getvalue()
    values = [json.loads(path.read_text("utf-8"))] if path.suffix == ".json" else json_lines(path)
    return "".join(json.dumps(in_other_case(value)) + "\r\n" for value in values)


@pytest.fixture(scope="module")
def resaved_field(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    for path in FIELD.iterdir():
        if path.suffix in (".csv", ".tsv", ".json", ".jsonl"):
            (folder / path.name).write_bytes(resaved(path).encode("utf-8-sig"))
    (folder / "relabelled").symlink_to(FIELD / "relabelled")
    return folder


@pytest.fixture
def overrides(shared, nltk_data, here):
    def overrides(name, settings):
        places = {"data": shared / "data", "chair": shared / "oracles/chair", "field": FIELD}
        return [*(word.format(**places) for word in settings.split()), f"predictions={FIELD / name}"]

    return overrides


@pytest.fixture
def score(overrides):
    return lambda name, settings: foveate("score", *overrides(name, settings))


@pytest.mark.parametrize("name", CASES)
def test_each_file_gets_its_right_result_however_it_is_saved(resaved_field, overrides, name):
    settings, right, note = CASES[name]
    (original,) = compose("score", overrides(name, settings))
    moved = json.loads(json.dumps(original).replace(str(FIELD), str(resaved_field)))
    assert moved["predictions"] == str(resaved_field / name)
    for config in (original, moved):
        (cell,) = collect_files([ScoringSpec.of(config)])
        metrics = cell.benchmark.metrics(totals(row.judgement for row in cell.rows))
        assert {metric: round(metrics[metric], 2) for metric in right} == right
        assert cell.complete and not any(row.judgement.unparsed for row in cell.rows)
        assert note in " ".join(cell.notes)


NOTES = {
    "thinking_cut_off": "while thinking are unparsed: 3 of",
    "repope_dropped_id": "popular/1171",
    "mme_one_image_short": "landmark/03d5e3bfc958be38",
}


@pytest.mark.parametrize("name", MORE)
def test_each_further_file_gets_its_right_result(shared, nltk_data, here, name):
    arguments = []
    for argument in MORE[name]["args"]:
        committed = argument.replace("{SHARED}/field", str(FIELD))
        arguments.append((argument if "model-v1.5-7b" in argument else committed).format(SHARED=shared))
    assert not foveate(*arguments)
    rows = [row for row in Output("outputs/score").table if row["split"] == "all"]
    right = MORE[name]["expect"]
    assert {row["metric"]: float(row["value"]) for row in rows if row["metric"] in right} == pytest.approx(
        right, abs=1e-3
    )
    assert rows[0]["method"] == Path(arguments[-1]).name.removesuffix(".jsonl").removesuffix(".csv").removesuffix(
        ".tsv"
    )
    report = Path("outputs/score/table.md").read_text(encoding="utf-8")
    assert NOTES.get(name, "read as") in report
    assert ("could not read" in report) == (name == "thinking_cut_off")


def test_a_real_log_of_lmms_eval_is_scored_on_pope_and_repope(shared):
    log = shared / "oracles/general/logs/pope.jsonl"
    pope, repope = Pope(path=shared / "data/pope/full"), Pope(source="repope", path=shared / "data/repope/full")
    answered = set(read_predictions(log, pope, pope.samples()).by_id)
    assert len(answered) == 18 and {key.partition("/")[0] for key in answered} == {"random", "popular", "adversarial"}
    kept = {sample.id for sample in repope.samples()}
    assert set(read_predictions(log, repope, repope.samples()).by_id) == answered & kept


def test_a_complete_pope_file_is_scored_on_repope(shared, tmp_path):
    questions = json_lines(shared / "data/pope/full/coco_pope_popular.json")
    answers = [{"question_id": each["question_id"], "prompt": each["text"], "text": "Yes"} for each in questions]
    (tmp_path / "answers.json").write_text(json.dumps(answers))
    repope = Pope(source="repope", splits="popular", path=shared / "data/repope/full")
    assert len(read_predictions(tmp_path / "answers.json", repope, repope.samples()).by_id) == 2727


def test_answers_to_other_questions_are_refused(score):
    assert re.search(r"line 1 .*Is there a bench.*Is there a person", score("other_pope_answers.jsonl", POPE_12))


def test_captions_of_other_images_name_the_setting_that_scores_them(score, capsys):
    assert score("own_images_captions.jsonl", CHAIR)
    assert "dataset.ids=" in "".join(capsys.readouterr())
    assert "dataset.ids=" in score("own_images_captions.jsonl", f"{CHAIR} dataset.count=5")


def test_the_report_names_the_format_and_says_when_a_published_scorer_misreads(score):
    assert not score("echoed_prompt.jsonl", f"{POPE_12} protocol.scorer=official")
    report = Path("outputs/score/table.md").read_text(encoding="utf-8")
    assert "read as plain records" in report and "the official scorer misreads" in report


def test_a_prompt_is_taken_apart():
    samples = Custom(path=FIELD / "prompt_parts_questions.jsonl").samples()
    assert [(sample.question, sample.options) for sample in samples] == [
        ("What animal is this?", ()),
        ("Which animal is this?", ("cat", "dog")),
        ("Look among the shoes.\nWhich animal is asleep?", ("cat", "dog")),
    ]
