"""Configs from a user's folders, and experiments as people write them."""

from pathlib import Path

import pytest
from cli_runs import foveate

from foveate.config.compose import compose
from foveate.errors import InputError

PAI = "defaults: [pai, _self_]\nalpha: {}\n"
CELLS = 'name: mine\ncells: [{method: "baseline,pai"}]\n'


@pytest.fixture(autouse=True)
def private_path(here, monkeypatch):
    monkeypatch.syspath_prepend(here)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_config_folders_add_up(toy_run, capsys):
    write("one/method/weak.yaml", PAI.format(0.125))
    write("it's [two]/method/strong.yaml", PAI.format(0.875))
    folders = ["--config-dir", "one", "--config-dir", "it's [two]"]
    assert foveate("run", "-m", *folders, *toy_run, "method=weak,strong", "--dry-run") == 0
    assert {"weak", "strong"} <= set(capsys.readouterr().out.split())
    assert foveate("run", *folders, "method=weak", "steer=strong", "--cfg", "job") == 0
    assert {"0.125", "0.875"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("name", ["vcd", "twice"])
def test_a_name_that_two_folders_define_is_refused_when_it_is_chosen(name):
    write("one/method/vcd.yaml", PAI.format(1))
    write("one/method/twice.yaml", PAI.format(1))
    write("two/method/twice.yaml", PAI.format(2))
    folders = [Path("one"), Path("two"), Path("one")]
    assert compose("run", ["method=pai"], folders)
    for group in ("method", "steer"):
        with pytest.raises(InputError, match=f"could be .*one/method/{name}.yaml"):
            compose("run", [f"{group}={name}"], folders)


@pytest.mark.slow
@pytest.mark.parametrize("header", ["", "# @package _global_\n", "# mine/experiment/e.yaml\n# @package _global_\n"])
def test_an_experiment_needs_no_header(header):
    write("mine/experiment/e.yaml", header + "defaults: [{override /decoding: sample}]\n" + CELLS)
    configs = compose("run", ["experiment=e"], [Path("mine")])
    cells = [(config["name"], config["method"]["name"], config["decoding"]["name"]) for config in configs]
    assert cells == [("mine", "baseline", "sample"), ("mine", "pai", "sample")]


def test_an_experiment_may_have_variables():
    write("mine/experiment/e.yaml", 'strength: 0.25\ngrid: {method: pai, method.alpha: "${strength}"}\n')
    (config,) = compose("run", ["experiment=e"], [Path("mine")])
    assert config["method"]["alpha"] == 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sets nothing"),
        ("name: mine\nnote: later\n", "sets nothing"),
        (CELLS.replace("cells", "cell"), "sets cell, which is no setting"),
        ("method: pai\n", "grid: {method: pai}"),
    ],
)
def test_an_experiment_that_would_run_the_defaults_is_refused(text, message):
    write("mine/experiment/e.yaml", text)
    with pytest.raises(InputError, match=message):
        compose("run", ["experiment=e"], [Path("mine")])
