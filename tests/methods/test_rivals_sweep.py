"""The rivals through the command line: their presets, their experiment, and what is refused."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from cli_runs import Output, foveate, stored
from harness import toy, write_statistics

from foveate.config.building import build_methods
from foveate.config.compose import CONF, compose
from foveate.config.settings import CellSpec
from foveate.errors import InputError
from foveate.methods.fastv import FastV
from foveate.methods.only import Only
from foveate.methods.sid import Sid
from foveate.methods.vti import Vti
from foveate.methods.vti_directions import Directions
from foveate.models.checkpoint.description import Shape
from foveate.models.checkpoint.support import recurrent_layers
from foveate.models.families.llava import Llava
from foveate.report.published import published_figures
from foveate.workers import generation

MODELS = ",".join(path.stem for path in (CONF / "model").glob("*.yaml"))


@pytest.mark.slow
def test_every_models_defaults_suit_its_depth():
    for config in compose("run", [f"model={MODELS}", "method=dola,deco,zoomeye"]):
        method, _ = build_methods(CellSpec.of(config))
        depth = config["model"]["depth"]
        method.check(Shape(config["model"]["type"], depth, config["model"]["heads"]))
        if config["method"]["name"] != "zoomeye":
            assert max(method.exits) >= 0.85 * depth


@pytest.mark.slow
def test_every_models_windows_suit_it_or_the_method_is_refused_with_the_reason():
    for config in compose("run", [f"model={MODELS}", "method=vaf,var_released,spin,vista,memvr"]):
        model = config["model"]
        recurrent = recurrent_layers({"model_type": model["type"], "num_hidden_layers": model["depth"]})
        shape = Shape(model["type"], model["depth"], model["heads"], recurrent=recurrent)
        build_methods(CellSpec.of(config))[0].check(shape)
    hybrid = Shape("qwen3_5", 32, 16, recurrent=recurrent_layers({"model_type": "qwen3_5"}))
    for method, reason in [(FastV(), "recurrent"), (Sid(), "recurrent"), (Only(), "gate"), (Vti("any"), "patches")]:
        with pytest.raises(InputError, match=reason):
            method.check(hybrid)


@pytest.mark.slow
def test_the_whole_sweep_encodes_each_distinct_image_once(toy_run, monkeypatch):
    encoded, encode = Counter(), Llava.encode

    def counting(model, views):
        encoded.update(view.key for view in views)
        return encode(model, views)

    monkeypatch.setattr(Llava, "encode", counting)
    stats = write_statistics(Path("stats.json"))
    settings = ["model.dola.exits=[0,2]", "model.deco.exits=[2,3]", f"model.adaiat.stats={stats}", "limit=4"]
    settings.append("method.second_image=0.png")  # in place of AGLA's BLIP
    settings += [f"model.{name}.layers=[1,2]" for name in ("vaf", "var", "spin", "vista", "memvr")]
    settings += ["model.vista.mix_layers=[1,2]", "model.var.dims=null", "method.vision_strength=0"]
    Directions(
        "store/statistics/llava-1.5-7b-vti.safetensors",
        {"text": np.ones((4, toy("llava").network.lm_head.in_features))},
    ).write()
    assert foveate("run", "experiment=rivals", *toy_run, *settings, "method.cues=[dog]", "method.size=100") == 0

    assert len(Output("outputs/rivals").samples) == 36 * 4
    assert set(encoded.values()) == {1}
    images, questions = 2, 4
    noisy_copies = questions  # the greedy and the sampled VCD share them
    most_of_zoomeye = images * 5  # the root and its four parts
    assert images + noisy_copies < len(encoded) <= images + noisy_copies + most_of_zoomeye


@pytest.mark.slow
def test_every_cell_of_the_experiment_has_a_baseline_of_its_own_decoding():
    configs = compose("run", ["experiment=rivals"])
    baselines = [config for config in configs if config["method"]["name"] == "baseline"]
    assert (len(configs), len(baselines)) == (67, 7)
    for config in configs:
        shared = ("dataset", "protocol", "decoding")
        assert any(all(config[group] == baseline[group] for group in shared) for baseline in baselines)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("method=deco", "exit 28 is not early in this model"),
        ("method=icd protocol=carve", "a fixed prompt has none"),
        ("method=carve steer=icd protocol=carve", "a fixed prompt has none"),
        ("method=fastv method.select=recompute", "reads the whole sequence again"),
        ("method=vti", "foveate calibrate method=vti"),
        ("method=memvr", "before this model's last layer"),
        ("method=only method.layer=3", "before this model's last"),
        ("method=carve steer=zoomeye", "not a steering method"),
        ("method=vcd protocol=zoomeye", "none are chosen"),
        ("method=opera protocol=zoomeye", "none are chosen"),
        ("protocol=zoomeye decoding=sample", "needs decoding=greedy"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_before_loading(toy_run, monkeypatch, capsys, overrides, message):
    monkeypatch.setattr(generation, "load", lambda *_: pytest.fail("the model was loaded"))
    status = foveate("run", *toy_run, *overrides.split())
    assert status != 0
    assert message in " ".join([str(status), *capsys.readouterr().out.split()])


@pytest.mark.slow
def test_ranked_options_are_scored_and_are_part_of_the_key(toy_run):
    def run(options):
        row = {"image": "0.png", "question": "What is there?", "options": options, "answer": "A"}
        Path("questions.jsonl").write_text(json.dumps(row))
        assert foveate("run", *toy_run, "protocol=zoomeye") == 0
        (sample,) = Output().samples
        return options["AB".index(sample["prediction"])]

    assert run(["a dog", "a cat"]) == run(["a cat", "a dog"])
    assert len(stored()) == 2


def test_the_published_figures_are_those_of_their_sources(shared):
    with (shared / "oracles/methods/rivals/published.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["table"], row["decoding"]) != ("agla", "not stated")]
    splits = {"attribute": "direct_attributes", "spatial": "relative_position"}
    decodings = {"sample": "sample", "nucleus": "sample", "beam": "beam", "beams": "beam"}
    expected = []
    for row in rows:
        dataset, _, split = row["dataset"].replace("_coco", "").partition("_")
        decoding = decodings.get(row["decoding"].replace(";", " ").split()[0], "greedy")
        measure = row["metric"], splits.get(split, split)
        expected.append((row["table"], row["method"], decoding, dataset, *measure, float(row["value"])))
    found = []
    for figure in published_figures():
        table = figure.table.name.partition("_")[0]
        if table in {row["table"] for row in rows}:
            found.append((table, figure.method, figure.decoding, figure.dataset, *figure.measure, figure.value))
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("folder", ["prompt_edits", "activation_edits"])
def test_the_published_figures_of_the_edits_stand_in_their_sources(shared, folder):
    with (shared / f"oracles/methods/{folder}/published.csv").open() as file:
        sources = {(row["table"], row["method"], float(row["value"])) for row in csv.DictReader(file)}
    papers = {table for table, _, _ in sources} - {"vista_issue3"}
    found = {(figure.table.name.partition("_")[0], figure.method, figure.value) for figure in published_figures()}
    assert {table for table, _, _ in found} >= papers
    assert {figure for figure in found if figure[0] in papers} <= sources
