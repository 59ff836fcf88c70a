"""Calibration and AdaIAT's analysis, which share their measurements."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import picture

from foveate.analysis.figures.adaiat_attention import Mentions
from foveate.analysis.probes import step_of
from foveate.benchmarks.base import Judgement, Mention, Sample
from foveate.methods.adaiat_statistics import read_statistics
from foveate.models.checkpoint.description import locate
from foveate.records import Record, pack
from foveate.report.inputs import Scored

FILE = "store/statistics/llava-1.5-13b.json"
IMAGES, TOKENS = 6, 24


@pytest.fixture(scope="module")
def spoken(eager):
    """For each image, the toy's plain words, each with the attention of the step that began it: to text, to image."""
    captions = []
    for seed in range(IMAGES):
        texts, rows, image = eager(picture(seed), "Please describe the picture in detail.", TOKENS)
        words = re.finditer(r"\b[a-zA-Z]{3,}\b", texts[-1])
        at = [(word[0].lower(), sum(len(text) <= word.start() for text in texts)) for word in words]
        captions.append([(word, rows[t][..., len(image) :], rows[t][..., : len(image)][..., image]) for word, t in at])
    return captions


@pytest.fixture
def captions(dataset, spoken):
    """Overrides for a dataset in which all objects are real in even images, and the means that should come of it."""
    words = sorted({word for caption in spoken for word, *_ in caption})
    rows = [{"image": seed, "objects": ["unicorn"] if seed % 2 else words} for seed in range(IMAGES)]
    expected = {
        label: np.array([[text.mean(-1), image.mean(-1)] for each in part for _, text, image in each if text.size])
        for label, part in {"real": spoken[0::2], "hallucinated": spoken[1::2]}.items()
    }
    return [*dataset(rows, ["unicorn", *words]), f"max_new_tokens={TOKENS}"], expected


@pytest.mark.slow
def test_statistics_are_the_means_of_transformers_attention_and_adaiat_finds_them(foveate, captions, checkpoint):
    overrides, expected = captions
    assert foveate("calibrate", *overrides, "min_mentions=2") == 0
    statistics = read_statistics(FILE)
    real, hallucinated = (expected[label].mean(0)[0] for label in expected)
    np.testing.assert_allclose(statistics.real, real, rtol=1e-3)  # float16 in the store
    np.testing.assert_allclose(statistics.ratio, real / hallucinated, rtol=2e-3)
    np.testing.assert_allclose(statistics.layer_hallucinated, hallucinated.sum(1), rtol=1e-3)
    assert statistics.provenance["counts"] == {"images": IMAGES} | {key: len(each) for key, each in expected.items()}
    assert statistics.provenance["weights"] == locate(str(checkpoint), download=False).shape.weights
    assert str(checkpoint.parent) not in Path(FILE).read_text()
    assert foveate("run", *overrides, "method=adaiat", "method.layers=[0,3]", "limit=1") == 0


@pytest.mark.slow
def test_new_truth_relabels_stored_mentions_but_a_new_vocabulary_measures_again(foveate, captions, capsys):
    overrides, expected = captions
    assert foveate("calibrate", *overrides, "min_mentions=2") == 0
    rows = [json.loads(line) for line in Path("data.jsonl").read_text().splitlines()]
    swapped = [row | {"objects": rows[at ^ 1]["objects"]} for at, row in enumerate(rows)]
    Path("data.jsonl").write_text("\n".join(map(json.dumps, swapped)))
    assert foveate("calibrate", *overrides, "--dry-run") == 0
    assert f"{IMAGES}/{IMAGES}" in capsys.readouterr().out
    assert foveate("calibrate", *overrides, "min_mentions=2") == 0
    assert read_statistics(FILE).provenance["counts"]["real"] == len(expected["hallucinated"])

    Path("objects.txt").write_text(Path("objects.txt").read_text() + "\ngriffin")
    assert foveate("calibrate", *overrides, "--dry-run") == 0
    assert f" 0/{IMAGES}" in capsys.readouterr().out


@pytest.mark.slow
def test_nothing_is_written_from_few_mentions_or_an_incomplete_run(foveate, captions, caplog):
    overrides, expected = captions
    fewest = min(map(len, expected.values()))
    assert foveate("calibrate", *overrides, f"min_mentions={fewest + 1}") == 1
    assert "too few" in caplog.text
    Path("0.png").unlink()
    assert foveate("calibrate", *overrides, "min_mentions=1") == 1
    assert f"only {IMAGES - 1} of {IMAGES}" in caplog.text
    assert not Path(FILE).exists()


@pytest.mark.slow
def test_one_failed_image_in_a_hundred_is_left_out(foveate, captions, caplog):
    overrides, _ = captions
    rows = Path("data.jsonl").read_text().splitlines()
    Path("broken.png").write_text("no picture")
    Path("data.jsonl").write_text("\n".join([*rows * 17, rows[0].replace("0.png", "broken.png")]))
    assert foveate("calibrate", *overrides, "min_mentions=1") == 0
    assert "only 102 of 103" in caplog.text
    assert read_statistics(FILE).provenance["counts"]["images"] == 102


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["method=iat"], "as it is"),
        (["steer=pai"], "as it is"),
        (["protocol=standard,adaiat"], "models only"),
        (["min_mentions=0"], "min_mentions=0"),
        (["dataset=demo"], "vocabulary"),
    ],
)
def test_calibration_refuses(foveate, overrides, message):
    assert message in foveate("calibrate", *overrides)


@pytest.mark.slow
def test_the_experiment_plans_training_images_and_skips_published_statistics(foveate, shared, monkeypatch, capsys):
    monkeypatch.setattr("nltk.data.path", [str(shared / "nltk_data")])
    data = [f"data={shared}/data", f"dataset.vocabulary={shared}/oracles/chair/synonyms.txt", "dataset.count=24"]
    models = "model=llava-1.5-7b,llava-1.5-13b"
    assert foveate("calibrate", "experiment=adaiat_calibration", models, *data, "--dry-run") == 0
    printed = capsys.readouterr().out
    assert "llava-1.5-7b: skipped" in printed
    assert re.search(r"llava-1.5-13b +mentions +adaiat +chair +0/24", printed)
    assert "1 cell in" in printed


def test_a_character_belongs_to_the_token_with_its_first_byte():
    tokens = [b" a", b" \xe7", b"\x8c", b"\xab", b"\xe7\x8a", b"\xac", b" ", b"do", b"g"]

    def decode(ids):
        return b"".join(tokens[token] for token in ids).decode(errors="replace").strip()

    ids = list(range(len(tokens)))
    result = SimpleNamespace(token_ids=ids, text=decode(ids), decode=decode)
    assert [step_of(result.text.index(letter), result) for letter in "a猫犬dg"] == [0, 1, 4, 7, 8]


@pytest.mark.slow
def test_the_analysis_gives_ratios_and_every_methods_distinct_1(foveate, captions, table):
    overrides, expected = captions
    assert foveate("analyze", "analysis=adaiat", *overrides, "method=iat", "method.layers=[0,3]") == 0
    ratios = {row["to"]: float(row["value"]) for row in table("ratios.csv") if row["over"] == "all mentions"}
    real, hallucinated = (expected[label].mean((0, 2, 3)) for label in expected)
    np.testing.assert_allclose([ratios["text"], ratios["image"]], real / hallucinated, rtol=2e-3)

    words = {
        (row["method"], row["id"]): re.findall(r"\w+", row["prediction"].lower()) for row in table("samples.jsonl")
    }
    drawn = {(row["method"], row["id"]): float(row["distinct_1"]) for row in table("distinct_1.csv")}
    assert len(drawn) == 2 * IMAGES
    assert drawn == pytest.approx({key: len(set(each)) / (len(each) or 1) for key, each in words.items()}, rel=1e-5)

    assert Path("out/ratio_by_head.png").exists()
    assert foveate("analyze", "analysis=adaiat", *overrides, "method=baseline", "limit=1") == 1  # no hallucination
    assert not Path("out/ratio_by_head.png").exists()


def test_the_ratio_at_equal_position_sees_through_late_hallucinations():
    rows = []
    for image in range(8):
        steps, late = np.array([2 + image, 9, 40 + image]), [False, False, True]
        weights = pack((np.where(late, 1, 1.25) / steps).reshape(-1, 1, 1))
        extra = {"starts": [0, 1, 2], "steps": steps.tolist(), "text": weights, "image": weights}
        judgement = Judgement({}, mentions=tuple(Mention("", "", at, at, label) for at, label in enumerate(late)))
        rows.append(Scored(Sample(str(image), image, ""), Record("", extra=extra), judgement))
    plain, matched, *_ = Mentions(SimpleNamespace(rows=rows)).ratios().rows
    assert plain["low"] > 5
    assert [matched[key] for key in ("low", "value", "high")] == pytest.approx([1.25] * 3, rel=5e-3)
