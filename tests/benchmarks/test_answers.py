import json

import numpy as np
import pytest
from benchmark_servers import json_lines, totals
from hypothesis import given
from hypothesis import strategies as st

from foveate.benchmarks.amber import Amber
from foveate.benchmarks.aokvqa import Aokvqa
from foveate.benchmarks.base import Sample
from foveate.benchmarks.hrbench import HrBench
from foveate.benchmarks.mme import Mme
from foveate.benchmarks.pope import Pope
from foveate.benchmarks.scoring import published_rules, vqa
from foveate.benchmarks.textvqa import Textvqa
from foveate.benchmarks.vstar import Vstar

COLOURS = ("red", "blue", "dark green", "green")


def cases(shared, kind):
    found = [case for case in json_lines(shared / "oracles/vqa/cases.jsonl") if case["kind"] == kind]
    samples = [
        Sample(c["id"], None, "", kind, tuple(c.get("references") or [c["label"]]), tuple(c.get("options", ())))
        for c in found
    ]
    return found, samples, [case["prediction"] for case in found]


@pytest.mark.parametrize(
    ("benchmark", "kind", "scorer", "oracle"),
    [
        (Textvqa, "open", "official", "vqa"),
        (Textvqa, "open", "vicrop", "vicrop"),
        (Aokvqa, "open", "official", "aokvqa_direct"),
        (Aokvqa, "open", "vicrop", "vicrop"),
        (Pope, "yes_no", "official", "pope"),
        (Pope, "yes_no", "vicrop", "vicrop"),
        (Vstar, "choice", "official", "lmms_eval"),
        (Vstar, "choice", "vicrop", "vicrop"),
    ],
)
def test_published_scorers_are_matched(shared, benchmark, kind, scorer, oracle):
    found, samples, predictions = cases(shared, kind)
    judged = benchmark(root=shared / "data").judge(samples, predictions, scorer)
    assert [j.score for j in judged] == pytest.approx([case["scores"][oracle] for case in found], abs=1e-9)
    readings = [(case.get("parsed") or case["normalized"]).get(oracle, case["prediction"]) for case in found]
    assert [j.reading for j in judged] == readings


def test_aokvqa_choice_matches_on_text_and_takes_a_letter_for_its_text(shared):
    found, samples, predictions = cases(shared, "choice")
    for case, sample, text in zip(found, samples, predictions, strict=True):
        assert (published_rules.aokvqa_choice(text, sample.options) == case["label"]) == case["scores"]["aokvqa_choice"]
    sample = Sample("1", None, "", "choice", ("C",), ("red", "blue", "red"))
    judged = Aokvqa().judge([sample] * 4, ["C", "A", "red", "B"], "official")
    assert [j.score for j in judged] == [1, 1, 1, 0]


def test_pope_metrics_match_the_official_script(shared):
    _, samples, predictions = cases(shared, "yes_no")
    expected = json.loads((shared / "oracles/vqa/pope_totals.json").read_text())
    expected["yes_rate"] = expected["yes_ratio"]
    metrics = Pope().metrics(totals(Pope().judge(samples, predictions, "official")))
    names = ["accuracy", "precision", "recall", "f1", "yes_rate"]
    assert list(metrics) == names
    assert metrics == pytest.approx({name: 100 * expected[name] for name in names}, abs=1e-9)


def test_respellings_act_as_the_official_table(shared):
    official = json.loads((shared / "oracles/vqa/contractions.json").read_text())
    # The table is applied to lower-case words, so its capitalised entries never act.
    acting = {word: mapped for word, mapped in official.items() if word.islower() and word != mapped}
    assert {word: mapped for word, mapped in vqa.RESPELLED.items() if not mapped.isdigit()} == acting


@given(st.lists(st.sampled_from(["cat", "dog"]), min_size=1, max_size=12))
def test_vqa_accuracy_leaves_each_reference_out(references):
    each = [min(1, (references[:i] + references[i + 1 :]).count("cat") / 3) for i in range(len(references))]
    assert vqa.accuracy("cat", tuple(references), official=True) == pytest.approx(np.mean(each), abs=1e-12)


@pytest.mark.parametrize(("task", "answers"), [("yes_no", ("no",)), ("choice", ("A",)), ("open", ("a",) * 10)])
def test_an_unreadable_answer_is_wrong_and_counted(task, answers):
    (judged,) = Pope().judge([Sample("1", None, "", task, answers, COLOURS)], [" "], "standard")
    assert (judged.score, judged.unparsed, judged.counts["questions"]) == (0, True, 1)


@pytest.mark.filterwarnings("error")
def test_metrics_work_on_resamples_and_are_nan_where_undefined():
    counts = {"questions": [4, 4], "correct": [3, 2], "said_yes": [1, 0], "truly_yes": [2, 2], "rightly_yes": [1, 0]}
    metrics = Pope().metrics({name: np.array(values) for name, values in counts.items()})
    np.testing.assert_equal(metrics["precision"], [100, np.nan])
    np.testing.assert_equal(metrics["recall"], [50, 0])


@pytest.mark.parametrize(
    ("benchmark", "scorer", "task", "readings"),
    [
        (Pope(), "official", "yes_no", {"NO": "yes", "": "yes", "It is not.": "no", "Yes. No": "yes", "No, sir": "no"}),
        (Pope(), "vicrop", "yes_no", {"NO": "yes", "No.": "no", "Yes": "yes"}),
        (Pope(source="repope"), "official", "yes_no", {"No, eyes": "yes", "Snow": "no", "Maybe": None}),
        (Mme(), "official", "yes_no", {"Not sure": "no", " YES": "yes", "**Yes**": None, "Answer: no": None}),
        (Amber(), "official", "yes_no", {"Yes": "yes", "No": "no", "no": None, "Yes.": None}),
        (Vstar(), "official", "choice", {"Answer: D": "A", "It is (c)": "C", "green": None}),
        (Vstar(), "vicrop", "choice", {"": "A", "dark green": "C", "(B)": "B"}),
        (HrBench(), "official", "choice", {"(B).": "B", "A blue car": "A", "Blue": "B", "dark green": None, "b": None}),
        (Aokvqa(), "official", "choice", {"dark green": "C", "D": "D"}),
    ],
)
def test_published_rules_keep_their_quirks(benchmark, scorer, task, readings):
    sample = Sample("1", None, "", task, ("A",) if task == "choice" else ("no",), COLOURS)
    assert {reply: benchmark.judge_one(sample, reply, scorer).reading for reply in readings} == readings


@pytest.mark.parametrize(
    ("scorer", "reply", "score", "misread"),
    [
        ("standard", "Two Dogs.", 0.6, False),
        ("standard", "<think>One?</think> two dogs</s>", 0.6, False),
        ("official", "two dogs", 0.6, False),
        ("official", "two dogs</s>", 0, True),
        ("vicrop", "the puppy", 1, False),
        ("vicrop", "<think>Hm.</think>puppy", 0, True),
    ],
)
def test_open_answers_score_by_their_votes(scorer, reply, score, misread):
    sample = Sample("1", None, "What?", "open", ("2 dogs",) * 2 + ("puppy",) * 8)
    judged = Textvqa().judge_one(sample, reply, scorer)
    assert (judged.score, judged.misread) == (pytest.approx(score), misread)


def test_repope_drops_what_its_rule_cannot_read():
    sample = Sample("1", None, "", "yes_no", ("no",))
    official, standard = (Pope(source="repope").judge_one(sample, "Maybe", each) for each in ("official", "standard"))
    assert (official.counts, official.unparsed, standard.counts["questions"]) == ({}, True, 1)
