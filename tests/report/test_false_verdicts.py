"""Seeded simulations of methods that are truly tied, and of ones that are not."""

from functools import partial

import numpy as np
import pytest
from report_sweeps import captions, cell, questions, sweep

from foveate.report.summaries import summarise

METHODS = ("baseline", "a", "b")
IMAGES = 40
SAMPLES = questions(2 * IMAGES, per_image=2)


def caption_table(rng, seeds):
    """Each method does better on some images and worse on others, under every seed alike."""
    risk = rng.beta(1, 6, IMAGES)
    for method in METHODS:
        own_risk = risk * rng.uniform(0, 2, IMAGES).clip(0, 1 / risk)
        for seed in range(seeds):
            mentions = rng.integers(3, 10, IMAGES)
            yield captions(method, mentions, rng.binomial(mentions, own_risk), rng.integers(40, 80, IMAGES), seed=seed)


def question_table(rng, seeds, seed_effect=0.0, gain=0.0):
    """The same for questions. With `seed_effect`, a seed also helps or harms a method on all images at once."""
    ease = rng.normal(0, 1, IMAGES)
    for method in METHODS:
        own_ease = ease + rng.normal(0, 1, IMAGES) + (gain if method == "a" else 0)
        for seed in range(seeds):
            right = own_ease.repeat(2) + rng.normal(0, seed_effect) + rng.normal(0, 0.5, len(SAMPLES)) > 0
            yield cell(method, right, samples=SAMPLES, seed=seed)


def tables_with_a_verdict(make, tables):
    rng = np.random.default_rng(0)
    findings = (summarise(sweep(*make(rng))) for _ in range(tables))
    return sum(any(difference.significant for _, _, difference in each.main_differences()) for each in findings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "tables"),
    [
        pytest.param(lambda rng: caption_table(rng, 1), 200, id="captions, one seed"),
        pytest.param(lambda rng: question_table(rng, 1), 200, id="questions, one seed"),
        pytest.param(lambda rng: question_table(rng, 5), 200, id="questions, five seeds"),
        *(
            pytest.param(partial(question_table, seeds=seeds, seed_effect=effect), 200, id=f"{seeds} seeds, {effect}")
            for seeds in (2, 3, 5)
            for effect in (0.3, 1, 3)
        ),
    ],
)
def test_at_most_5_percent_of_tied_tables_hold_a_verdict(make, tables):
    assert tables_with_a_verdict(make, tables) <= 0.05 * tables


@pytest.mark.slow
def test_two_seeds_that_move_all_images_give_few_false_verdicts():
    assert tables_with_a_verdict(partial(question_table, seeds=2, seed_effect=2), 40) <= 2


@pytest.mark.parametrize("seeds", [1, 5])
def test_a_real_gain_gets_its_verdict(seeds):
    assert tables_with_a_verdict(lambda rng: question_table(rng, seeds, gain=1.5), 10) >= 9
