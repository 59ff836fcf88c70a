"""VCD, ICD, M3ID, DoLa, DeCo and AGLA against the outputs of their released code."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import oracle_cases
import pytest
import torch
from cli_runs import Output, foveate
from harness import raw, run
from transformers import TopPLogitsWarper

from foveate.methods.deco import Deco
from foveate.methods.dola import Dola

PRESETS = {"vcd": "vcd", "icd": "icd", "m3id": "m3id", "dola": "dola_released", "deco": "deco", "agla": "agla_released"}
CASES = {"vcd": 8, "icd": 3, "m3id": 3, "dola": 4, "deco": 6, "agla": 2}


def job(case):
    method, question = oracle_cases.job(
        case, "protocol=adaiat", f"method={PRESETS[case['method']]}", task="caption", text=""
    )
    if "second_image" in case["params"]:
        case["params"]["second_image"] = str(oracle_cases.FOLDER / "images" / case["params"]["second_image"])
    return replace(method, **case["params"]), replace(question, max_new_tokens=case["max_new_tokens"])


def chosen_probabilities(scores, case):
    scores = torch.from_numpy(scores) / case["decoding"]["temperature"]
    probabilities = TopPLogitsWarper(case["decoding"]["top_p"])(None, scores).softmax(-1)
    return probabilities[range(len(scores)), case["generated_ids"]]


def spying(method, choices):
    """The same method, which also notes the exit and the confidence that it finds at each step."""

    class DolaSpy(Dola):
        def divergence(self, log_p, log_q):
            divergence = super().divergence(log_p, log_q)
            choices.append((self.exits[divergence.argmax()], None))
            return divergence

    class DecoSpy(Deco):
        def surest(self, probabilities):
            confidence, anchor = super().surest(probabilities)
            choices.append((self.exits[anchor], confidence.item()))
            return confidence, anchor

    spy = {Dola: DolaSpy, Deco: DecoSpy}.get(type(method))
    return spy(**vars(method)) if spy else method


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_every_step_has_the_released_scores(name):
    cases, model = oracle_cases.read(f"rivals/{name}")["cases"], oracle_cases.model()
    assert len(cases) == CASES[name]
    choices = {case["id"]: [] for case in cases}
    jobs = []
    for case in cases:
        method, question = job(case)
        forced = None if case["decoding"] == "greedy" else case["generated_ids"]
        edit = spying(method, choices[case["id"]])
        jobs.append((raw(edit=edit, track=range(model.language.vocabulary), forced=forced), question))

    for case, result in zip(cases, run(model, jobs), strict=True):
        assert result.token_ids == case["generated_ids"], case["id"]
        assert np.isfinite(result.logits).sum(1).tolist() == case["kept"], case["id"]
        for scores, tokens, expected in zip(result.logits, case["top5_ids"], case["top5_scores"], strict=True):
            np.testing.assert_allclose(scores[tokens], expected, atol=2e-3, rtol=0, err_msg=case["id"])
        if case["decoding"] != "greedy":
            np.testing.assert_allclose(chosen_probabilities(result.logits, case), case["chosen_probability"], atol=2e-3)
        assert [exit_ for exit_, _ in choices[case["id"]]] == case.get("exit", []), case["id"]
        if "confidence" in case:
            np.testing.assert_allclose([found for _, found in choices[case["id"]]], case["confidence"], atol=2e-3)


@pytest.mark.slow
def test_the_first_case_of_each_replays_from_the_command_line(here):
    cases = [oracle_cases.read(f"rivals/{name}")["cases"][0] for name in PRESETS]
    assert {case["image"] for case in cases} == {"astronaut.png"}
    Path("one.jsonl").write_text(json.dumps({"image": str(oracle_cases.FOLDER / "images/astronaut.png")}))
    arguments = ["run", "protocol=adaiat", "dataset=custom", "dataset.path=one.jsonl", "dataset.task=caption"]
    arguments += ["model=llava-1.5-7b", f"model.path={oracle_cases.FOLDER}/checkpoints/tiny-llava", "max_new_tokens=24"]
    assert foveate(*arguments, "-m", "method=icd,m3id,dola_released,deco") == 0
    tokens = {sample["method"]: sample["token_ids"] for sample in Output().samples}
    assert foveate(*arguments, "method=vcd", "method.noise_seed=0") == 0
    tokens["vcd"] = Output().samples[0]["token_ids"]
    second_image = oracle_cases.FOLDER / "images" / cases[-1]["params"]["second_image"]
    assert foveate(*arguments, "method=agla_released", f"method.second_image={second_image}") == 0
    tokens["agla_released"] = Output().samples[0]["token_ids"]
    assert tokens == {PRESETS[case["method"]]: case["generated_ids"] for case in cases}
