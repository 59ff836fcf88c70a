import sys
from pathlib import Path

import pytest
import yaml

from foveate.models.base import Model

SCRIPTED = '''
from dataclasses import dataclass

from foveate.methods.base import Answer, Method, Steering


@dataclass(frozen=True)
class Lookup(Method):
    """Right on the questions that it knows."""

    knows: str
    note: str

    def __call__(self, question):
        yield from ()
        return Answer("right" if question.wording[0] in self.knows else "wrong", [])


@dataclass(frozen=True)
class Say(Steering):
    caption: str

    def __call__(self, question):
        yield from ()
        return Answer(self.caption, [])
'''
LETTERS = "abcdefghijkl"


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """Methods whose scores are known beforehand, in a config folder."""
    monkeypatch.delitem(sys.modules, "scripted", raising=False)
    (tmp_path / "mine/method").mkdir(parents=True)
    (tmp_path / "mine/scripted.py").write_text(SCRIPTED)
    (tmp_path / "mine/method/lookup.yaml").write_text("{_target_: scripted.Lookup, knows: z, note: '\\${x}: 1e-3'}")
    (tmp_path / "mine/method/say.yaml").write_text("{_target_: scripted.Say, caption: cat dog bird}")
    return ["--config-dir", "mine", "max_new_tokens=2"]


@pytest.mark.slow
def test_the_winner_is_chosen_without_the_held_out_images(foveate, dataset, scripted, table):
    rows = [
        {"id": f"{letter}{number}", "image": image, "question": f"{letter}{number}", "answer": "right"}
        for image, letter in enumerate(LETTERS)
        for number in range(2)
    ]
    overrides = [*dataset(rows), *scripted, "method=lookup"]
    assert foveate("tune", *overrides, "+search.knows=[y]") == 0
    search, held_out = ({row["id"][0] for row in table(f"{part}/samples.jsonl")} for part in ("search", "held_out"))
    assert len(search) == len(held_out) == 6
    assert search | held_out == set(LETTERS)
    assert search != set(LETTERS[:6])
    assert yaml.safe_load(Path("out/conf/method/lookup_tuned.yaml").read_text())["knows"] == "z"  # a tie

    lucky, better = "".join(sorted(search)[:2] + sorted(held_out)[:1]), "".join(sorted(held_out))
    assert foveate("tune", *overrides, f"+search.knows=[{better},{lucky}]") == 0
    first = table("held_out.csv")[0]
    assert (first["cell"], first["against"], first["metric"], first["n"]) == ("tuned", "defaults", "accuracy", "12")
    assert float(first["difference"]) == pytest.approx(100 / 6, abs=1e-3)
    assert (float(first["low"]), first["verdict"]) == (0, "within noise")

    assert foveate("run", *dataset(rows), "--config-dir", "out/conf", "method=lookup_tuned") == 0
    assert {row["id"][0] for row in table("samples.jsonl") if row["score"]} == set(lucky)


@pytest.mark.slow
def test_steering_may_not_win_by_saying_less_or_repeating_itself(foveate, dataset, scripted, monkeypatch, caplog):
    monkeypatch.setattr(
        "foveate.analysis.tuning.search.BASELINE",
        {"name": "baseline", "_target_": "scripted.Say", "caption": "cat dog bird"},
    )
    data = dataset([{"image": seed, "objects": ["cat", "dog"]} for seed in range(4)], ["cat", "dog", "bird"])
    overrides, file = [*data, *scripted, "method=say"], Path("out/conf/method/say_tuned.yaml")
    assert foveate("tune", *overrides, "+search.caption=[cat,cat dog dog,cat dog]") == 0
    assert yaml.safe_load(file.read_text())["caption"] == "cat dog"

    harmful = [*overrides, "method.caption=bird", "+search.caption=[cat]"]
    assert foveate("tune", *harmful, "max_fall=0.2") == 0  # F1 falls from 80 to 67
    assert yaml.safe_load(file.read_text())["caption"] == "cat"
    assert foveate("tune", *harmful) == 1
    assert "every setting lowered F1" in caplog.text
    assert not file.exists()


def test_the_default_space_fits_the_checkpoint_and_can_be_narrowed(foveate, capsys):
    assert foveate("tune", "method.layers=[1,2]", "search.lam=null", "search.p=0.4", "search.k=null", "--dry-run") == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    tried = [" ".join(line[2:4]) for line in lines if line[1] == "carve"]
    assert tried == ["layers=[1,2] p=0.2", "layers=[1,2] p=0.4", "layers=[0,1] p=0.4", "layers=[2,3] p=0.4"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["method.p=0.1,0.2"], "search.p=[0.1,0.2]"),
        (["search.beta=[0.1]"], "no such setting"),
        (["search.p=[2]"], "p=2"),
        (["search.layers=[[2,9]]"], "layer 9 is beyond"),
        (["held_out=1"], "held_out=1"),
        (["limit=1"], "at least 2 images"),
        ([f"search.{key}=null" for key in ("layers", "lam", "p", "k")], "nothing to search"),
    ],
)
def test_tuning_refuses_before_it_generates(foveate, overrides, message):
    assert message in foveate("tune", "method.layers=[1,2]", *overrides)
    assert not Path("store").exists()


@pytest.fixture
def targets(dataset):
    """Eight images without answers, whose targets a crop of nine tenths always keeps."""
    return dataset([{"image": image, "question": "What?", "target": [50, 35, 70, 55]} for image in range(8)])


@pytest.mark.slow
def test_a_search_on_targets_encodes_each_image_once(foveate, targets, table, monkeypatch):
    encoded, encode = [], Model.encode
    monkeypatch.setattr(Model, "encode", lambda model, views: encoded.extend(views) or encode(model, views))
    method = ["method=carve", "method.layers=[1,2]", "search.layers=null", "max_new_tokens=2"]
    assert "no setting reaches min_magnification=99" in foveate(
        "tune", *targets, *method, "metric=target_kept", "min_magnification=99"
    )
    assert len(encoded) == 4
    assert {row["metric"] for row in table("search/table.csv")} >= {"target_kept", "magnification"}

    assert foveate("tune", *targets, *method, "metric=target_kept", "min_magnification=1") == 0
    assert all(row["token_ids"] for row in table("held_out/samples.jsonl"))
    searched = {row["id"] for row in table("search/samples.jsonl")}
    assert foveate("run", *targets, "method=carve", "method.layers=[1,2]", "max_new_tokens=2") == 0
    assert all(row["token_ids"] for row in table("samples.jsonl") if row["id"] in searched)  # none is reused


@pytest.mark.slow
@pytest.mark.parametrize(
    ("goal", "area"),
    [
        (["metric=target_kept", "min_magnification=1"], 0.81),
        (["metric=target_kept", "min_magnification=5"], 0.01),
        (["metric=magnification", "min_target_kept=100"], 0.81),
        (["metric=magnification", "min_target_kept=0"], 0.01),
    ],
)
def test_one_target_metric_is_maximised_and_the_other_has_a_minimum(foveate, targets, goal, area):
    search = ["method=random_crop", "method.area=0.01", "+search.area=[0.81,1]", "max_new_tokens=1"]
    assert foveate("tune", *targets, *search, *goal) == 0
    assert yaml.safe_load(Path("out/conf/method/random_crop_tuned.yaml").read_text())["area"] == area


def test_a_search_on_targets_needs_targets_and_a_crop(foveate, dataset):
    plain = dataset([{"image": image, "question": "What?", "answer": "a"} for image in range(2)])
    assert "2 images with targets" in foveate("tune", *plain, "method=random_crop", "metric=target_kept")
    assert "only steers" in foveate("tune", *plain, "method=pai", "metric=target_kept")
