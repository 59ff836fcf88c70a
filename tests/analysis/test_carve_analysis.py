from pathlib import Path

import numpy as np
import pytest
from harness import picture
from PIL import Image
from scipy import stats

from foveate.analysis.complexity import colour_complexity, texture_complexity
from foveate.analysis.figures.estimates import correlation
from foveate.benchmarks.base import Judgement, Sample
from foveate.records import Record
from foveate.report.inputs import Scored

QUESTION = r"Is it $\oops{1$ or =2?"
CARVE = ["method.layers=[1,2]", "max_new_tokens=4", "protocol.suffix.open=''"]


def test_complexity_of_images_whose_answer_is_known():
    pixels = np.zeros((40, 50, 3), dtype=np.uint8)
    pixels[...] = 255, 0, 0
    assert texture_complexity(Image.fromarray(pixels)) == colour_complexity(Image.fromarray(pixels)) == 0
    pixels[:, 25:] = 0, 255, 0
    assert texture_complexity(Image.fromarray(pixels)) == 1 / 50  # one column of edges
    assert colour_complexity(Image.fromarray(pixels)) == pytest.approx(np.log(2) / np.log(180))


def test_repeating_an_images_questions_does_not_narrow_a_correlation():
    xs, ys = np.random.default_rng(0).normal(size=(2, 30))
    pairs = [(Scored(Sample("", at, ""), Record(""), Judgement({})), xs[at], ys[at]) for at in range(30)]
    once = correlation(pairs)
    assert once.value == pytest.approx(stats.pearsonr(xs, ys).statistic)
    assert once[1:3] == pytest.approx(stats.pearsonr(xs, ys).confidence_interval(), abs=0.15)
    assert correlation([*pairs, (pairs[0][0], 0.0, 0.0)])[1:3] == pytest.approx(once[1:3], abs=0.05)
    assert correlation(pairs * 18)[:3] == pytest.approx(once[:3])
    assert np.isnan(correlation((row, x, 0.1) for row, x, _ in pairs).value)


@pytest.mark.slow
def test_figures_hold_transformers_entropy_and_carves_own_answers(foveate, dataset, table, eager):
    answers, entropies = [], []
    for seed in range(6):
        texts, rows, image = eager(picture(seed), QUESTION, 4)
        answers.append(texts[-1] if seed % 2 else "unicorn")
        entropies.append(stats.entropy(rows[-1].mean(1)[:, : len(image)][:, image], axis=-1))
    data = dataset([{"image": seed, "question": QUESTION, "answer": answer} for seed, answer in enumerate(answers)])
    assert foveate("analyze", *data, *CARVE, "analysis.examples=1", "analysis.shares=[1,0.2]") == 0

    overall, samples = np.array(entropies)[:, 1:3].mean(1), table("entropy_samples.csv")
    assert [float(row["entropy"]) for row in samples] == pytest.approx(overall, abs=1e-4)
    assert [float(row["score"]) for row in samples] == [0, 1] * 3
    by_layer = [float(row["value"]) for row in table("figure5b_entropy_by_layer.csv")]
    assert by_layer == pytest.approx(np.mean(entropies, 0), abs=1e-4)
    lowest = table("figure5a_entropy_accuracy.csv")[0]
    assert float(lowest["value"]) == 100 * (overall.argmin() % 2)
    assert len([*Path("out").glob("figure*.png"), *Path("out").glob("figure*.jpg")]) == 7

    whole, masked = table("figure8_masks.csv")
    assert float(whole["mask_ratio"]) == 0.25  # what LLaVA's centre crop never saw
    assert float(masked["mask_ratio"]) >= 0.8
    at_ratio = [row for row in table("figure1_progressive_masking.csv") if row["mask_ratio"] == masked["mask_ratio"]]
    assert max(at_ratio, key=lambda row: float(row["log10_probability"]))["answer"] == masked["answer"]
    assert foveate("run", *data, *CARVE, "method=carve", "limit=1") == 0
    assert table("samples.jsonl")[0]["prediction"] == masked["answer"]


@pytest.mark.slow
def test_one_unanswered_sample_is_drawn_as_far_as_it_goes(foveate, dataset, table):
    assert foveate("analyze", *dataset([{"image": 0, "question": "What?"}]), *CARVE, "analysis.examples=0") == 0
    assert [row["value"] for row in table("correlations.csv")] == [""] * 4
    drawn = sorted(path.name for path in Path("out").glob("*.png"))
    assert drawn == ["figure4_complexity_entropy.png", "figure5b_entropy_by_layer.png"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["method=iat"], "takes method=carve"),
        (["method.p=0.1,0.2"], "2 cells"),
        (["analysis.shares=[0]"], "analysis.shares"),
        ([], "layer 25 is beyond this model"),
        (["analysis=adaiat", "seed=0,1"], "methods only"),
    ],
)
def test_analysis_refuses(foveate, overrides, message):
    assert message in foveate("analyze", *overrides)
