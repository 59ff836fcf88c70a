"""The official scorers' figures, through `foveate score` and a stand-in that serves their recorded replies."""

import json
from collections import Counter
from pathlib import Path

import pytest
from benchmark_servers import json_lines
from cli_runs import foveate
from judged_runs import SCORED, figures, prompt_with, slots_of, write_lines
from stand_in_judge import Response

from foveate.benchmarks.mmhal import standard_rating
from foveate.benchmarks.openchair import TABLE_NAME, official_verdict, standard_verdict
from foveate.benchmarks.scoring.concrete_nouns import ConcreteNouns
from foveate.benchmarks.scoring.shr_labels import LABELS, official_labels, standard_labels

TYPES = ("attribute", "adversarial", "comparison", "counting", "relation", "environment", "holistic", "other")
OFFICIAL = "protocol.scorer=official"


@pytest.fixture
def oracles(shared):
    return shared / "oracles/judged"


def mmhal_scoring(shared, judge, name):
    template = shared / "data/mmhal/full/response_template.json"
    recorded = json_lines(shared / f"oracles/judged/mmhal/{name}.jsonl")
    rows = [
        row | {"model_answer": own["answer"]}
        for row, own in zip(json.loads(template.read_text()), recorded, strict=True)
    ]
    Path("filled.json").write_text(json.dumps(rows))
    replies = {
        (", ".join(row["image_content"]), row["question"], row["gt_answer"], own["answer"]): own["judge_reply"]
        for row, own in zip(rows, recorded, strict=True)
    }
    judge.answer = lambda prompt: replies[tuple(slots_of(prompt))]
    return [
        "score",
        "dataset=mmhal",
        f"dataset.path={template}",
        "predictions=filled.json",
        prompt_with(4),
        *judge.overrides,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["blip2", "written"])
def test_mmhal(shared, oracles, judge, name):
    assert foveate(*mmhal_scoring(shared, judge, name), OFFICIAL) == 0
    expected = json.loads((oracles / f"mmhal/{name}.expected.json").read_text())
    rating, hal, by_type = (line.partition(": ")[2] for line in expected["printed"])
    assert round(figures()["rating"], 2) == float(rating)
    assert round(figures()["hal"] / 100, 2) == float(hal)
    assert ",".join(str(round(figures(split=each)["rating"], 2)) for each in TYPES) == by_type
    assert [int((line["reading"] or "0")[-1]) for line in SCORED.samples] == expected["ratings"]
    assert [number for number, line in enumerate(SCORED.samples) if line["unparsed"]] == expected["unparsed"]


def test_standard_leaves_out_the_real_judges_unrated_reply(shared, oracles, judge):
    judge.first = [Response(json.loads((oracles / "mmhal/api_response.json").read_text()))]
    scoring = mmhal_scoring(shared, judge, "blip2")
    assert foveate(*scoring) == 0
    ratings = json.loads((oracles / "mmhal/blip2.expected.json").read_text())["ratings"]
    assert figures()["rating"] == pytest.approx(sum(ratings) / 95, abs=1e-4)
    assert SCORED.samples[0]["judges"] == [{"model": "gpt-4o-2024-08-06", "fingerprint": "fp_9d50cd990b"}]
    assert "1 unparsed" in Path("outputs/score/table.md").read_text()


@pytest.mark.parametrize("name", ["pai", "written"])
def test_shr(shared, oracles, judge, name):
    recorded = json_lines(oracles / f"shr/{name}.jsonl")
    records = json.loads((shared / "data/shr/val_images_final.json").read_text())
    first_phrases = {record["image_id"]: record["regions"]["regions"][0]["phrase"] for record in records}
    by_slots = {(first_phrases[row["image_id"]], row["numbered"]): list(row["judge_replies"]) for row in recorded}

    def answer(prompt):
        regions, _, numbered = slots_of(prompt)
        return by_slots[regions.partition("\n")[0].partition("]: ")[2], numbered].pop(0)

    judge.answer = answer
    write_lines("captions.jsonl", [{"image_id": row["image_id"], "caption": row["caption"]} for row in recorded])
    scoring = ["score", "dataset=shr", f"data={shared}/data", "predictions=captions.jsonl", f"limit={len(recorded)}"]
    assert foveate(*scoring, prompt_with(3), OFFICIAL, *judge.overrides) == 0

    expected, ours = json.loads((oracles / f"shr/{name}.expected.json").read_text()), figures()
    ours |= {"num_images": len(SCORED.samples), "hal_words_ratio": ours["hwr"] / 100}
    ours |= dict.fromkeys(["hal_sents_ratio", "mean_hal_ratio"], ours["shr"] / 100)
    expected |= expected.pop("run1")
    assert {key: round(ours[key.replace("-", "_")], 3) for key in expected} == expected
    assert not any(by_slots.values())
    assert (oracles / "shr/regions_2316605.txt").read_text() in [slots_of(prompt)[0] for prompt in judge.prompts]
    for row in recorded:
        labels = [label if label in LABELS else None for label in row["labels"]]
        assert official_labels(row["judge_replies"][-1], len(labels)) == labels

    sent = len(judge.bodies)
    assert foveate(*scoring, prompt_with(3), OFFICIAL, *judge.overrides) == 0
    assert len(judge.bodies) == sent


@pytest.mark.slow
def test_openchair(shared, oracles, judge, spacy_model):
    recorded = json_lines(oracles / "openchair/scored_greedy.jsonl")
    captions = json_lines(oracles / "iiw400/captions/greedy.jsonl")[: len(recorded)]
    replies = {row["reference"]: row["judge_replies"] for row in recorded}
    judge.answer = lambda prompt: replies[slots_of(prompt)[0]][slots_of(prompt)[1]]
    write_lines("rows.jsonl", [{"text": row["reference"]} for row in recorded])
    write_lines("captions.jsonl", [{"caption": row["caption"]} for row in captions])
    dataset = [
        "dataset=openchair",
        "dataset.path=rows.jsonl",
        f"dataset.concreteness={shared}/data/openchair/{TABLE_NAME}",
    ]
    assert foveate("score", *dataset, "predictions=captions.jsonl", prompt_with(2), OFFICIAL, *judge.overrides) == 0

    expected, ours = json.loads((oracles / "openchair/scored_greedy.expected.json").read_text()), figures()
    verdicts = Counter(expected["verdicts"])
    asked = verdicts.total() - verdicts["ignore"]
    assert ours["openchair"] == pytest.approx(100 * expected["score"], abs=1e-4)
    assert ours["objects"] == pytest.approx(asked / len(recorded), abs=1e-4)
    assert ours["unsure"] == pytest.approx(100 * verdicts["unsure"] / asked, abs=1e-4)
    assert ours["unreadable"] == pytest.approx(100 * verdicts["error"] / asked, abs=1e-4)
    assert sum(len(line["hallucinated"]) for line in SCORED.samples) == verdicts["no"]
    assert len(judge.prompts) == len(set(judge.prompts))


@pytest.mark.slow
def test_openchairs_objects_and_replies(shared, oracles, spacy_model):
    examples = json_lines(oracles / "openchair/objects_example.jsonl")
    long_ones = json_lines(oracles / "openchair/objects_greedy.jsonl")
    captions = [row["caption"] for row in examples + json_lines(oracles / "iiw400/captions/greedy.jsonl")[:100]]
    nouns = ConcreteNouns(shared / "data/openchair" / TABLE_NAME)
    nouns.find_all(captions)
    for caption, row in zip(captions, examples + long_ones, strict=True):
        assert [noun.category for noun in nouns.find(caption)] == row["objects"]
    for row in json_lines(oracles / "openchair/replies.jsonl"):
        assert (official_verdict(row["reply"]) or "error") == row["verdict"]


@pytest.mark.parametrize(
    ("verdict", "rating"),
    [
        *[(text, 3) for text in ("**Rating:** 3", "**Rating**: 3", "Rating:\n3", '{"rating": 3}', "Rating: 3/6, good")],
        ("Worth celebrating: 4 objects are right.\nRating: 3.", 3),
        *[(text, None) for text in ("Rating: 10", "Rating: 3.5", "Rating: -1", "Rating: 4/10", "Rating: 3-4", "")],
        ("Not Rating: 5, but Rating: 2", None),
    ],
)
def test_the_standard_rating(verdict, rating):
    assert standard_rating(verdict) == rating


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        *[
            (text, "yes")
            for text in ("Yes!", '"Yes"', "Answer:yes", "Yes it does", "It has a dog.\nThe answer is yes.")
        ],
        *[(text, "no") for text in ("**No**", "No, but yes is possible")],
        *[(text, "unsure") for text in ("I am not sure.", "Unsure. It is not mentioned.")],
        *[(text, None) for text in ("yes/no/unsure", "No information is given", "Yes.\nNo.", "")],
    ],
)
def test_the_standard_verdict_on_an_object(text, verdict):
    assert standard_verdict(text) == verdict


@pytest.mark.parametrize(
    ("verdict", "labels"),
    [
        ("Judgment:\n  2. **Correct**: a.\n  1. hallucination - b.\nOverall it is poor.", ["hallucination", "correct"]),
        ("Judgement: 1. cannot judge: a.\n2. correct", ["cannot judge", "correct"]),
        ("1. partially correct: a.\n2. correct: b.\n2. hallucination: c.", [None, None]),
        ("Judgement:\n1. Correct colours are missing: hallucination\n2. correct: b.", [None, "correct"]),
    ],
)
def test_the_standard_labels(verdict, labels):
    assert standard_labels(verdict, 2) == labels
