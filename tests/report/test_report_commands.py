"""`reference=` and `foveate report`, through the command line."""

import gc
import shutil
from pathlib import Path

import orjson
import pytest
from cli_runs import Output, foveate, stored, write_questions
from report_sweeps import read_csv

pytestmark = pytest.mark.usefixtures("without_plots")


def pairs(folder):
    rows = read_csv(Path(folder, "comparisons.csv"))
    return {(f"{row['method']} {row['variant']}".strip(), row["against"]) for row in rows if row["kind"] == "paired"}


def figures(folder, name):
    return {
        (row["method"], row["variant"]): float(row["value"]) for row in Output(folder).table if row["metric"] == name
    }


@pytest.mark.slow
def test_reference_in_run_and_report(toy_run):
    sweep = "run", "-m", *toy_run, "method=baseline,pai,iat"
    for dry in ([], ["--dry-run"]):
        assert "reference=vcd is not among the methods" in foveate(*sweep, "reference=vcd", *dry)
    assert stored() == []
    assert foveate(*sweep, "reference=pai") == 0
    assert pairs("outputs/run") == {("baseline", "pai"), ("iat", "pai")}
    assert foveate("report", "outputs/run", "reference=iat") == 0
    assert pairs("outputs/run") == {("baseline", "iat"), ("pai", "iat")}
    assert "difference from IAT" in Path("outputs/run/table.tex").read_text()


def test_reference_and_copies_of_an_image_in_score(here):
    dataset = write_questions(6, ["Why?"])
    for number in (1, 2):
        shutil.copy("0.png", f"{number}.png")
    for name in ("a", "b"):
        Path(f"{name}.jsonl").write_text("".join(f'{{"id": {n}, "prediction": "no"}}\n' for n in range(1, 7)))
    assert foveate("score", *dataset, "predictions=a.jsonl,b.jsonl", "reference=b") == 0
    assert pairs("outputs/score") == {("a", "b")}
    assert "6 samples on 4 images" in Path("outputs/score/table.md").read_text()


@pytest.mark.slow
def test_runs_are_combined_without_the_model(toy_run, here, monkeypatch):
    (model,) = [text.removeprefix("model.path=") for text in toy_run if text.startswith("model.path=")]
    shutil.copytree(model, here / "model")
    toy = [*toy_run, f"model.path={here / 'model'}"]
    assert foveate("run", "-m", *toy, "method=baseline,pai", "method.alpha=0.2", "name=one") == 0
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")  # with a store of its own, and another name for the same questions
    toy.append(f"dataset.path={here / 'questions.jsonl'}")
    assert foveate("run", "-m", *toy, "method=baseline,pai,iat", "method.alpha=0.6", "name=two") == 0
    shutil.rmtree(here / "model")

    folders = here / "outputs/one", "outputs/two"
    assert foveate("report", *folders, "reference=iat", "pictures=1") == 0
    assert pairs("outputs/report") == {("baseline", "iat"), ("pai alpha=0.2", "iat"), ("pai alpha=0.6", "iat")}
    assert (
        figures("outputs/report", "solo_seconds")["pai", "alpha=0.2"] == figures(folders[0], "solo_seconds")["pai", ""]
    )
    assert len(Output("outputs/report").samples) == 4 * 6
    assert len(list(Path("outputs/report/pictures").glob("*.png"))) == 3

    assert "holds a run of its own" in foveate("report", *folders, "output=outputs/two")
    assert "absent holds no run.json" in foveate("report", *folders, "absent")
    assert "limit cannot change" in foveate("report", *folders, "limit=1")
    assert "several settings" in foveate("report", *folders, "reference=pai")


def test_two_sets_of_answers_under_one_name_are_both_shown(here):
    dataset = write_questions(2, ["Why?"])
    for name, answer in (("old", "no"), ("new", "yes")):
        Path(name).mkdir()
        Path(name, "mine.jsonl").write_text("".join(f'{{"id": {n}, "prediction": "{answer}"}}\n' for n in (1, 2)))
        assert foveate("score", *dataset, f"predictions={name}/mine.jsonl", f"output={name}") == 0
    assert foveate("report", "old", "new") == 0
    assert figures("outputs/report", "accuracy") == {("mine", "run=old"): 100, ("mine", "run=new"): 0}


@pytest.mark.slow
def test_solo_seconds_do_not_depend_on_which_cells_share_a_record(toy_run):
    assert foveate("run", *toy_run, "name=alone") == 0
    assert foveate("run", "-m", *toy_run, "seed=0,1", "name=twice") == 0
    (solo,), (shared,) = (figures("outputs/alone", name).values() for name in ("solo_seconds", "gpu_seconds"))
    assert list(figures("outputs/twice", "solo_seconds").values()) == [solo, solo]
    assert list(figures("outputs/twice", "gpu_seconds").values()) == pytest.approx([shared / 2] * 2)
    assert "Wall time on CPU (s)" in Path("outputs/twice/table.md").read_text()


@pytest.mark.slow
def test_a_record_is_parsed_twice_however_many_datasets_share_its_file(toy_run, monkeypatch):
    for name in "abc":
        write_questions(2, [f"Why {name}?"], f"{name}.jsonl")
    sweep = "run", "-m", *toy_run, "dataset.path=a.jsonl,b.jsonl,c.jsonl"
    assert foveate(*sweep) == 0
    answers, thresholds = Output().answers, gc.get_threshold()
    parsed, loads = [], orjson.loads
    monkeypatch.setattr(orjson, "loads", lambda text: parsed.append(text) or loads(text))
    for command in (sweep, ["report"]):
        parsed.clear()
        assert foveate(*command) == 0
        assert [parsed.count(line + b"\n") for line in stored()] == [2] * 6  # for the index, and for its cell
        assert (Output().answers, gc.get_threshold()) == (answers, thresholds)


@pytest.mark.slow
def test_the_remark_on_reused_answers_outlives_the_run(toy_run):
    assert foveate("run", *toy_run) == 0
    (description,) = Path("store").glob("v3/*/cell.json")
    earlier = orjson.loads(description.read_bytes())
    earlier["identity"]["versions"]["torch"] = "1.0"
    earlier["key"] = "0" * 32
    description.write_bytes(orjson.dumps(earlier))
    description.parent.rename(description.parent.with_name(earlier["key"]))
    assert foveate("run", *toy_run, "reuse=any") == 0
    assert foveate("report") == foveate("report", "outputs/run", "output=joint") == 0
    for folder in ("outputs/run", "joint"):
        for name in ("table.tex", "table.md", "report.html"):
            assert "6 of these answers come from other code or versions (torch" in Path(folder, name).read_text()
