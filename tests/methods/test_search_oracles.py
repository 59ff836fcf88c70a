"""Beam search and OPERA against the traces of OPERA's released code."""

import json
from pathlib import Path

import oracle_cases as oracles
import pytest
from cli_runs import Output, foveate
from harness import run

from foveate import load

CAPTION = "Please describe the picture in detail."


def overrides(case, method):
    group = "decoding" if method == "baseline" else "method"
    chosen = ["protocol=adaiat", f"max_new_tokens={case['max_new_tokens']}", f"method={method}"]
    chosen += ["decoding=beam"] if method == "baseline" else []
    return chosen + [f"{group}.{key}={value}" for key, value in case["params"].items()]


def results(cases, method):
    jobs = []
    for case in cases:
        built, question = oracles.job(case, *overrides(case, method), task="caption", text=CAPTION)
        jobs.append((oracles.recorded(built), question))
    return [log[0][1] for _, log in run(oracles.model(), jobs)]


def assert_matches(result, case, tolerance):
    assert result.token_ids == case["generated_ids"], case["id"]
    assert result.found.score == pytest.approx(case["final_score"], abs=tolerance)
    if "trace" not in case:
        return
    for ours, theirs in zip(result.found.trace, case["trace"], strict=True):
        where = case["id"], theirs
        assert (ours.step, ours.parents, ours.tokens) == (theirs["step"], theirs["parents"], theirs["tokens"]), where
        assert ours.scores == pytest.approx(theirs["scores"], abs=tolerance), where
        assert ours.rollback_to == theirs.get("rollback_to"), where
        votes = theirs.get("votes", [])
        assert list(ours.votes) == (votes if ours.step else votes[:1]), where  # theirs starts with copies of one beam
        assert list(ours.penalties) == pytest.approx(theirs.get("penalty", []), rel=0.01, abs=2e-7), where


@pytest.mark.slow
def test_beam_search_follows_every_trace():
    cases = oracles.read("rivals/beam")["cases"]
    for case, result in zip(cases, results(cases, "baseline"), strict=True):
        assert_matches(result, case, 2e-3)


@pytest.mark.slow
def test_released_opera_follows_every_trace():
    cases = oracles.read("rivals/opera")["cases"]
    for case, result in zip(cases, results(cases, "opera_released"), strict=True):
        assert_matches(result, case, 0.02)


@pytest.mark.slow
def test_mended_opera_differs_just_where_the_shared_pool_decides():
    cases = [case for case in oracles.read("rivals/opera")["cases"] if "rollback" in case["changes_tokens"]]
    for case, result in zip(cases, results(cases, "opera"), strict=True):
        assert (result.token_ids != case["generated_ids"]) == ("shared_pool" in case["changes_tokens"]), case["id"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "method"), [("beam", "baseline"), ("opera", "opera_released")])
def test_a_case_replays_through_the_command_line(here, name, method):
    case = oracles.read(f"rivals/{name}")["cases"][0]
    Path("case.jsonl").write_text(
        json.dumps({"image": str(oracles.FOLDER / "images" / case["image"]), "question": CAPTION})
    )
    model = ["model=llava-1.5-7b", f"model.path={oracles.FOLDER}/checkpoints/tiny-llava", "device=cpu"]
    dataset = ["dataset=custom", "dataset.path=case.jsonl", "dataset.task=caption"]
    assert not foveate("run", *model, *dataset, *overrides(case, method))
    assert Output().samples[0]["token_ids"] == case["generated_ids"]


@pytest.mark.slow
def test_opera_replies_in_python_with_the_attention_of_its_answer():
    case = oracles.read("rivals/opera")["cases"][0]
    vlm = load("llava-1.5-7b", f"model.path={oracles.FOLDER}/checkpoints/tiny-llava", "device=cpu")
    reply = vlm.caption(oracles.image(case["image"]), "opera", "protocol=adaiat", "max_new_tokens=30", **case["params"])
    assert reply.token_ids == case["generated_ids"]
    assert reply.attention.shape == oracles.image(case["image"]).size[::-1]
