import json
import subprocess
import sys
from pathlib import Path

import pytest
import random_models
from cli_runs import PRESETS, Output, foveate, stored, write_questions
from harness import FAMILIES

from foveate.models.runtime.language import LanguageModel


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_method_runs_on_every_family(family, here, checkpoints, loads):
    methods = "baseline carve carve_released carve_paper pai pai_guided hgai iat adaiat adaiat_released adaiat_paper"
    methods = [*methods.split(), "vicrop_rel_att", "second_look", "random_crop"]
    if family == "llava":
        methods += ["vicrop_grad_att", "vicrop_pure_grad"]
    stats = random_models.write_statistics(here / "stats.json", layers=32, level=1)
    model = [f"model={PRESETS[family]}", f"model.path={checkpoints(family)}"]
    sweep = [f"method={','.join(methods)}", f"method.stats={stats}", "protocol=standard,carve,adaiat"]
    assert foveate("run", "-m", *model, *write_questions(1), "limit=1", "max_new_tokens=3", *sweep) == 0
    samples = Output().samples
    assert len(loads) == 1
    assert len({(sample["method"], sample["protocol"]) for sample in samples}) == len(samples) == 3 * len(methods)
    assert all(sample["token_ids"] for sample in samples)
    assert all(bool(s.get("box")) == ("crop" in s["method"] or "carve" in s["method"]) for s in samples)


@pytest.mark.slow
def test_a_sweep_applies_a_setting_where_it_exists_and_names_the_variants(toy_run):
    assert foveate("run", "-m", *toy_run, "method=baseline,carve", "method.steps=start,end", "steer=null,pai") == 0
    assert {(row["method"], row["variant"]) for row in Output().table} == {
        ("baseline", ""),
        ("baseline+pai", ""),
        *((method, f"steps={steps}") for method in ("carve", "carve+pai") for steps in ("start", "end")),
    }
    by_method = [[answer[2:4] for answer in Output().answers if answer[0] == name] for name in ("carve", "carve+pai")]
    assert by_method[0] != by_method[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("method=nope", "unknown method 'nope'"),
        ("limt=3", "unknown option limt"),
        ("method=pai method.beta=1", "unknown option method.beta"),
        ("method=carve method.layers=[2,40]", "layer 40 is beyond this model"),
        ("method=carve method.layers=[3,1]", "layers=[3, 1]"),
        ("method=carve method.p=20", "p=20"),
        ("method=carve method.steps=last", "start, end or full"),
        ("method=pai method.alpha=nan", "alpha=nan"),
        ("method=pai,iat", "add -m"),
        ("method=carve steer=carve", "not a steering method"),
        ("method=adaiat method.stats=absent.json", "foveate calibrate"),
        ("dataset.path=absent.csv", "absent.csv"),
        ("model.path=./absent", "./absent"),
        ("model=qwen2.5-vl-3b", "holds a llava model"),
        ("protocol.template=abc", "{images} and {text}"),
        ("protocol.fit=squash", "crop or pad"),
        ("method=carve method.stretch=no", "true or false"),
        ("~protocol", "cannot be removed"),
        ("+limt=1", "unknown option limt"),
        ("+method.alpha=1", "unexpected keyword argument"),
        ("decoding.temperature=0.7", "need decoding=sample"),
        ("a.jsonl", "expected key=value"),
        ("-m --cfg job", "leave out -m"),
        ("protocol.max_new_tokens=5", "group of settings"),
        ("protocol.max_pixels=50000", "no effect on llava-1.5-7b"),
        ("protocol=carve +model.authors.carve_templte=x", "reads carve_template"),
        ("model.tiles=true", "does not cut images into tiles"),
        ("reuse=yes", "'exact' or 'any'"),
        ("limit=0", "limit=0"),
        ("dtype=int4", "dtype"),
        ("max_new_tokens=-1", "max_new_tokens"),
        ("-m store=a,b", "cannot be swept"),
        ("--nope", "--nope"),
        ("method.layers=[1,", "cannot tell the values apart"),
    ],
)
def test_bad_input_gets_one_line_before_the_model_loads(toy_run, loads, overrides, message):
    error = foveate("run", *toy_run, *overrides.split())
    assert message in error
    assert "\n" not in error
    assert not loads


@pytest.mark.slow
def test_hydra_habits_and_ordinary_paths_work(toy_run):
    name = "Müller's q (1).jsonl"
    Path("questions.jsonl").rename(name)
    assert foveate("run", *toy_run, f"dataset.path={name}", "+steer=pai", "+limit=1", "hydra.run.dir=there") == 0
    assert [sample["method"] for sample in Output("there").samples] == ["baseline+pai"]


def test_gradient_maps_are_refused_beyond_llava(here, checkpoints):
    model = ["model=qwen2.5-vl-7b", f"model.path={checkpoints('qwen')}"]
    assert "LLaVA only" in foveate("run", *model, "method=vicrop_grad_att")


@pytest.mark.slow
def test_failures_are_named_and_stop_nothing_else(toy_run, caplog):
    Path("1.png").write_bytes(Path("1.png").read_bytes()[:200])
    with Path("questions.jsonl").open("a") as file:
        for image, question in [("0.png", "dog " * 5000), ("absent.png", "Why?"), ("0.png", "<image> ${x} {0}")]:
            print(json.dumps({"image": image, "question": question, "answer": "no"}), file=file)
    assert foveate("run", "-m", *toy_run, "method=pai", "method.layers=[0,3],[0,4]") == 1
    for reason in ("cannot decode image", "do not fit the model's context", "cannot read image", "layer 4 is beyond"):
        assert reason in caplog.text
    done = [sample for sample in Output().samples if sample["prediction"] is not None]
    assert len(done) == 5
    assert "${x} {0}" in [sample["question"] for sample in done]
    assert all("incomplete" in row["split"] for row in Output().table if row["metric"] == "accuracy")


@pytest.mark.slow
def test_a_model_that_crashes_does_not_stop_the_next(toy_run, checkpoints, monkeypatch, caplog):
    logits = LanguageModel.logits
    monkeypatch.setattr(LanguageModel, "logits", lambda self, x: logits(self, x) if len(self.layers) == 5 else 1 / 0)
    assert foveate("run", "-m", *toy_run, f"model.path={checkpoints('llava', 4)},{checkpoints('llava', 5)}") == 1
    assert "ZeroDivisionError" in caplog.text
    assert [sample["prediction"] is None for sample in Output().samples] == [True] * 6 + [False] * 6


def test_non_finite_logits_are_never_scored(toy_run, caplog):
    assert foveate("run", *toy_run, "method=pai", "method.alpha=3e38") == 1
    assert "not finite" in caplog.text
    assert not stored()
    assert not [row for row in Output().table if row["metric"] == "accuracy" and row["value"]]


@pytest.mark.slow
def test_only_what_is_missing_is_generated(toy_run, loads, checkpoints):
    def new_records(*overrides):
        before, loaded = len(stored()), len(loads)
        assert foveate("run", "-m", *toy_run, "method=pai", *overrides) == 0
        assert len(loads) - loaded == (len(stored()) > before)
        return len(stored()) - before

    assert new_records("limit=2") == 2
    assert new_records() == 4
    first = Output().answers
    for same in ("batch_size=1", "seed=5", "protocol.scorer=official", "method.alpha=0.50", "method.layers=[1,2]"):
        assert new_records(same) == 0
        assert Output().answers == first
    Path("questions.jsonl").rename("moved.jsonl")
    assert new_records("dataset.path=moved.jsonl", "output=elsewhere") == 0
    Path("moved.jsonl").rename("questions.jsonl")

    for other in ("method.alpha=0.6", "max_new_tokens=3", "protocol.fit=pad", "dtype=bfloat16", "protocol.system=Hi"):
        assert new_records(other, "limit=1") == 1, other
    assert new_records("decoding=sample", "seed=0,1", "limit=1") == 2
    assert new_records(f"model.path={checkpoints('llava', 5)}", "limit=1") == 1
    random_models.picture(99).save("1.png")
    assert new_records() == 2


@pytest.mark.slow
def test_changed_statistics_are_never_served_stale(toy_run, here):
    for level, name, records in ((1, "a.json", 1), (1, "b.json", 1), (2, "a.json", 2)):
        stats = random_models.write_statistics(here / name, level=level)
        assert foveate("run", *toy_run, "method=adaiat", f"method.stats={stats}", "limit=1") == 0
        assert len(stored()) == records


@pytest.mark.slow
def test_repeated_questions_are_generated_and_paid_for_once(toy_run):
    write_questions(2, ["Why?"] * 3)
    assert foveate("run", *toy_run) == 0
    (total,) = (float(row["value"]) for row in Output().table if row["metric"] == "gpu_seconds")
    assert (len(Output().samples), len(stored())) == (6, 2)
    assert total == pytest.approx(sum(json.loads(line)["seconds"] for line in stored()), abs=1e-3)


@pytest.mark.slow
def test_latency_is_measured_apart_and_once(toy_run, loads):
    for _ in range(2):
        assert foveate("run", "-m", *toy_run, "method=baseline,carve", "latency=2") == 0
        assert [float(row["value"]) > 0 for row in Output().table if row["metric"] == "latency_seconds"] == [True] * 2
    assert len(loads) == 1


@pytest.mark.slow
def test_a_dry_run_lists_what_is_stored_missing_and_wrong(toy_run, capsys, loads):
    foveate("run", *toy_run, "limit=2")
    capsys.readouterr()
    assert foveate("run", "-m", "--dry-run", *toy_run, "method=baseline,adaiat,iat", "model.iat.layers=[0,9]") == 1
    printed = capsys.readouterr().out
    for expected in ("2/6", "to download: AdaIAT's statistics authors-llava-1.5-7b", "would fail: layer 9", "3 cells"):
        assert expected in printed
    assert (len(loads), len(stored())) == (1, 2)


@pytest.mark.slow
def test_report_rebuilds_from_anywhere_without_the_model(toy_run, here, monkeypatch, loads):
    foveate("run", "-m", *toy_run, "method=baseline,carve")
    before = Output().table, Output().samples
    for name in ("table.csv", "samples.jsonl"):
        Path("outputs/run", name).unlink()
    monkeypatch.chdir("outputs")
    assert foveate("report", "output=run") == 0
    assert (Output("run").table, Output("run").samples) == before
    assert len(loads) == 1
    assert "had another limit" in foveate("report", "output=run", "limit=1")
    assert foveate("report", "output=run", "method=baseline,carve", "pictures=1") == 0
    assert len(list(Path("run/pictures").glob("*.png"))) == 1
    assert "no run.json" in foveate("report", "output=absent")


def test_score_takes_several_files_and_names_what_is_missing(here, caplog):
    dataset = write_questions(2, ["Why?"])
    Path("a.jsonl").write_text('{"id": 1, "prediction": "No."}\n{"id": 2, "prediction": "cat"}\n')
    Path("b.jsonl").write_text('{"id": 1, "prediction": "no"}\n')
    assert foveate("score", *dataset, "predictions=a.jsonl,b.jsonl") == 1
    rows = [
        (r["method"], r["variant"], r["split"], float(r["value"]))
        for r in Output("outputs/score").table
        if r["metric"] == "accuracy"
    ]
    assert rows == [("a", "", "all", 50), ("b", "", "all (incomplete: 1 of 2)", 100)]
    assert "no prediction in b.jsonl (id 2)" in caplog.text


def scored(rows, predictions, *overrides):
    for name, lines in (("q", rows), ("p", [{"id": n, "prediction": text} for n, text in enumerate(predictions, 1)])):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert foveate("score", "dataset.path=q.jsonl", "predictions=p.jsonl", *overrides) == 0
    return {row["metric"]: row for row in Output("outputs/score").table}


def test_an_interval_rests_only_on_the_images_that_its_metric_does(here):
    answers = ["yes"] * 3 + ["no"] * 197
    table = scored([{"image": f"{n}.png", "question": "Dog?", "answer": a} for n, a in enumerate(answers)], answers)
    assert float(table["recall"]["low"]) == pytest.approx(100 * 0.025 ** (1 / 3))
    assert float(table["accuracy"]["low"]) == pytest.approx(100 * 0.025 ** (1 / 200))


def test_an_empty_list_of_objects_is_scored_and_an_absent_one_is_not(here, capsys):
    Path("words.txt").write_text("dog\n")
    rows = [{"image": "a.png", "objects": ["dog"]}, {"image": "b.png", "objects": []}, {"image": "c.png"}]
    assert float(scored(rows, ["A dog."] * 3, "dataset.vocabulary=words.txt")["chair_s"]["value"]) == 50
    assert "1 unscored" in capsys.readouterr().out


def test_yes_and_no_are_read_as_such_among_other_questions(here):
    rows = [{"image": "a.png", "question": "Q?", "answer": answer} for answer in ("yes", "no", "red", "no")]
    assert float(scored(rows, ["Yes, it is.", "No, it is not.", "red", "Yes."])["accuracy"]["value"]) == 75


@pytest.mark.slow
def test_commands_that_need_no_model_import_no_torch(toy_run):
    foveate("run", *toy_run, "method=carve")
    Path("a.jsonl").write_text("".join(f'{{"id": {n}, "prediction": "no"}}\n' for n in range(1, 7)))
    commands = [
        ["run", *toy_run, "method=carve"],
        ["report"],
        ["run", "--dry-run", *toy_run, "method=vicrop_pure_grad", "method.base=64", "steer=pai_guided"],
        ["score", "dataset.path=questions.jsonl", "predictions=a.jsonl"],
        ["run", "--dry-run", *toy_run[:2], "dataset=gqa"],
        ["run", "--cfg", "job", "steer=pai"],
        ["run", "--help"],
    ]
    script = f"""
import sys
from foveate.cli import main
for command in {commands!r}:
    try:
        main(command)
    except SystemExit as stop:
        assert stop.code == 0, (command, stop.code)
    assert sys.modules.keys().isdisjoint(["torch", "datasets"]), command
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
