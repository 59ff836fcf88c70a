import csv

import pytest

from foveate.cells import Label
from foveate.config.building import build, build_methods
from foveate.config.compose import CONF, compose
from foveate.config.settings import CellSpec
from foveate.methods.protocol import Protocol
from foveate.models.checkpoint.description import Shape


def names(group):
    return ",".join(sorted(path.stem for path in (CONF / group).glob("*.yaml")))


@pytest.mark.slow
def test_every_preset_builds():
    sweeps = [(f"method={names('method')}",), (f"dataset={names('dataset')}",)]
    sweeps += [(f"model={names('model')}", "method=carve,pai,hgai,iat,vicrop_rel_att", "protocol=adaiat")]
    for config in (config for sweep in sweeps for config in compose("run", sweep)):
        Protocol.from_config(config)
        spec = CellSpec.of(config)
        build(spec.dataset)
        method, _ = build_methods(spec)
        if config["method"]["name"] in ("carve", "pai", "hgai", "iat", "vicrop_rel_att"):
            method.check(Shape(config["model"]["type"], config["model"]["depth"], config["model"]["heads"]))


def as_published(config):
    method = config["method"]
    variant = "decoding=sample" if config["decoding"]["name"] == "sample" else ""
    if method["name"] == "carve_released":
        window = "steps={} layers=[{},{}]".format(method["steps"], *method["layers"])
        variant = {"carve_table3": "", "carve_table4": f"general={method['general']}"}.get(config["name"], window)
    dataset = config["dataset"]["name"] + (f"-{config['subset']}" if config["subset"] else "")
    return config["model"]["name"], method["name"].removesuffix("_released"), variant, dataset


@pytest.mark.slow
@pytest.mark.parametrize(
    "experiment", ["carve_table1", "carve_table2", "carve_table3", "carve_table4", "adaiat_table1"]
)
def test_an_experiment_has_exactly_the_published_cells(shared, experiment):
    with (shared / "reference/published.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["table"] == experiment]
    published = {(row["model"], row["method"], row["variant"], row["dataset"]) for row in rows}
    configs = compose("run", [f"experiment={experiment}"])
    assert sorted(map(as_published, configs)) == sorted([*published] * (10 if experiment == "carve_table4" else 1))
    assert len({Label.of(config) for config in configs}) == len(configs)
    assert {config["protocol"]["name"] for config in configs} == {experiment.partition("_")[0]}


def test_the_command_line_wins_over_an_experiment():
    configs = compose("run", ["experiment=carve_table1", "model=smolvlm-500m", "dataset=pope", "method=pai", "limit=8"])
    assert [(str(Label.of(config)), config["limit"]) for config in configs] == [("smolvlm-500m pai carve pope", 8)]


@pytest.mark.slow
def test_ablations_fit_the_models_depth_and_hold_each_cell_once():
    configs = compose("run", ["experiment=adaiat_ablations", "model=smolvlm-256m"])
    assert max(config["method"].get("layers", [0])[-1] for config in configs) == 29
    assert len({repr(config["method"]) for config in configs}) == len(configs)
    assert len(compose("run", ["experiment=carve_figure7"])) == 2 * (1 + 5 * 5)
