"""`foveate calibrate method=vti`."""

import json
from pathlib import Path

import numpy as np
import oracle_cases
import pytest
from cli_runs import Output, foveate
from harness import picture
from safetensors.numpy import load_file

from foveate.analysis.vti_measuring import direction


def write_demonstrations(rows):
    fields = ("image", "question", "value", "h_value")
    Path("shown.jsonl").write_text("".join(json.dumps(dict(zip(fields, row, strict=True))) + "\n" for row in rows))
    return ["demonstrations.path=shown.jsonl", "demonstrations.trials=3"]


@pytest.fixture
def toy_calibration(toy_run):
    rows = [(f"{number}.png", "What is there?", "a dog", f"a cat and {number}") for number in range(3)]
    return ["calibrate", *toy_run[:2], *write_demonstrations(rows)]


@pytest.mark.slow
@pytest.mark.parametrize(("strength", "text"), [(0.9, "text"), (0, "text_without_vision_edit")])
def test_the_released_preset_makes_the_released_directions(here, strength, text):
    recorded = oracle_cases.read("activation_edits/vti")["calibration"]
    rows = [
        (each["image"], recorded["question"], each["truthful"], each["hallucinated"])
        for each in recorded["demonstrations"]
    ]
    model = ["model=llava-1.5-7b", f"model.path={oracle_cases.FOLDER}/checkpoints/tiny-llava"]
    settings = ["protocol=adaiat", "protocol.fit=crop", f"demonstrations.images={oracle_cases.FOLDER}/images"]
    method = ["method=vti_released", f"method.vision_strength={strength}"]
    assert foveate("calibrate", *model, *settings, *method, *write_demonstrations(rows)) == 0

    found = load_file("store/statistics/llava-1.5-7b-vti_released.safetensors")
    expected = load_file(oracle_cases.FOLDER / "methods/activation_edits" / recorded["result"])
    np.testing.assert_allclose(found["text"], expected[text], atol=2e-4, rtol=0)
    if strength:
        np.testing.assert_allclose(found["vision"], expected["vision"], atol=2e-4, rtol=0)


def test_a_direction_is_the_mean_plus_the_principal_axis_toward_the_furthest_point():
    np.testing.assert_allclose(direction(np.array([[5.0, 1], [5, 1], [5, -5]])), [5, -2])


@pytest.mark.slow
def test_directions_are_made_once_and_steer_a_run(toy_run, toy_calibration, capsys):
    assert foveate(*toy_calibration, "method=vti") == 0
    assert foveate(*toy_calibration, "method=vti") == 0
    assert "is kept" in capsys.readouterr().out
    assert foveate("run", *toy_run, "method=vti", "limit=1") == 0
    assert not Output().samples[0].get("inactive")

    before = load_file("store/statistics/llava-1.5-7b-vti.safetensors")
    picture(9).save("0.png")
    assert foveate(*toy_calibration, "method=vti") == 0
    assert not np.allclose(load_file("store/statistics/llava-1.5-7b-vti.safetensors")["vision"], before["vision"])


def test_another_file_is_not_replaced(toy_calibration):
    Path("mine.safetensors").write_text("precious")
    assert "not written by" in foveate(*toy_calibration, "method=vti", "method.directions=mine.safetensors")
    assert Path("mine.safetensors").read_text() == "precious"
