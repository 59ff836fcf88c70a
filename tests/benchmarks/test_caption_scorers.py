"""CHAIR and AMBER on small cases of our own, on a toy English and also on NLTK's where its data is at hand."""

import json
import re

import pytest
from benchmark_servers import score

from foveate.benchmarks.amber import Amber
from foveate.benchmarks.chair import Chair
from foveate.benchmarks.scoring import amber_words, chair_words

LEMMAS = {"dogs": "dog", "bears": "bear", "cats": "cat", "seated": "seat"}
VERBS = ("seated", "watch")


class ToyEnglish:
    def words(self, text):
        return re.findall(r"\w+|\S", text)

    def tags(self, words):
        return ["VB" if word in VERBS else "NN" for word in words]

    def tags_at(self, words, positions):
        return [self.tags(words)[position] for position in positions]

    def lemma(self, word, part_of_speech):
        return LEMMAS.get(word, word)


@pytest.fixture(autouse=True, params=["toy", "nltk"])
def language(request, monkeypatch):
    if request.param == "nltk":
        request.getfixturevalue("nltk_data")
    else:
        monkeypatch.setattr(chair_words, "english", ToyEnglish)
        monkeypatch.setattr(amber_words, "english", ToyEnglish)


@pytest.fixture
def chair(tmp_path):
    (tmp_path / "words.txt").write_text("dog, puppy\nhot dog\nbear\nteddy bear\nchair, seat\ntoilet\nperson, man\ncat")
    (tmp_path / "truth.json").write_text('{"1": ["dog", "person"], "2": ["toilet", "cat"]}')
    return Chair(truth=tmp_path / "truth.json", vocabulary=tmp_path / "words.txt", count=2)


@pytest.mark.parametrize(
    ("caption", "categories"),
    [
        ("Two Dogs and a puppy.", ["dog", "dog"]),
        ("A hot dog, two teddy bears and a baby bear.", ["hot dog", "teddy bear", "bear"]),
        ("A man is seated.", ["person", "chair"]),
        ("A seat by the toilet.", ["toilet"]),
        ("Some men.", []),
    ],
)
def test_chair_finds_objects_with_its_quirks(chair, caption, categories):
    assert [mention.category for mention in chair.mentions(caption)] == categories


def test_chair_sums_counts_before_it_divides(chair):
    metrics = score(chair, ["A dog, a cat and a cat.", "A toilet."])
    assert [metrics[name] for name in ("chair_s", "chair_i", "recall")] == [50, 50, 50]
    assert metrics["precision"] == pytest.approx(200 / 3)


def test_only_the_standard_scorer_leaves_thinking_out_of_a_caption(chair):
    saved, samples = "<think>Is it a cat ? </think> A dog .</s>", chair.samples()[:1]
    (standard,), (official,) = (chair.judge(samples, [saved], scorer) for scorer in ("standard", "official"))
    assert [saved[mention.start : mention.end] for mention in standard.mentions] == ["dog"]
    assert (standard.score, standard.misread, official.score, official.misread) == (1, False, 0, True)


def test_amber_fills_slots_and_takes_no_as_positive(tmp_path):
    annotations = [
        {"type": "generative", "truth": ["dog", "dog", "road", "sky"], "hallu": ["cat", "tree", "bench"]},
        {"type": "discriminative-hallucination", "truth": "no"},
        {"type": "discriminative-attribute-state", "truth": "yes"},
        {"type": "relation", "truth": "no"},
    ]
    files = {
        "annotations.json": [{"id": key, **each} for key, each in enumerate(annotations)],
        "query/query_all.json": [{"id": key, "image": "AMBER_1.jpg", "query": "Tell."} for key in range(4)],
        "relation.json": {"dog": [], "cat": [], "road": ["street"], "tree": [], "sign": [], "watch": []},
    }
    (tmp_path / "query").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "safe_words.txt").write_text("sign\n")
    # The cats are similar to the first dog, and fill the tempting cat as well. "Tree" is missed for its capital.
    caption = "Two cats sit on a street with a sign and a tree. We want to watch a Tree."
    metrics = score(Amber(path=tmp_path), [caption, "No", "No", "No."])
    expected = {"chair_i": 25, "cover": 50, "hal": 100, "cog": 200 / 3}
    expected |= {"accuracy": 200 / 3, "precision": 200 / 3, "recall": 100, "f1": 80, "amber_score": 77.5}
    assert metrics == pytest.approx(expected)
