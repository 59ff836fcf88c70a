import numpy as np
import pytest
from report_sweeps import cell, fail_last, first, questions, sweep
from scipy import stats

from foveate.benchmarks.base import Judgement
from foveate.report.results import over_seeds, summarise
from foveate.report.statistics import Counts, paired_difference


def accuracy(scored):
    return Counts.of(scored).estimates()["accuracy"]


@pytest.mark.parametrize("images", [15, 60])
def test_intervals_cover_95_percent_of_clustered_data(images):
    rng, samples, trials = np.random.default_rng(0), questions(images * 6, per_image=6), 500
    covered = np.zeros(3)
    for _ in range(trials):
        ease = rng.beta(0.9, 0.6, images).repeat(6)  # an image's questions are easy or hard together; mean 0.6
        helped = (rng.random(images) < 0.5).repeat(6) & (rng.random(len(samples)) < 0.8)
        right = rng.random(len(samples)) < ease
        before, after = (
            Counts.of(cell("a", right, samples=samples)),
            Counts.of(cell("b", right | helped, samples=samples)),
        )
        level, gain = before.estimates()["accuracy"], after.minus(before)["accuracy"].estimate
        ignoring_images = 196 * right.std() / len(right) ** 0.5
        covered += level.low <= 60 <= level.high, gain.low <= 16 <= gain.high, abs(level.value - 60) <= ignoring_images
    assert covered[:2] / trials == pytest.approx([0.95, 0.95], abs=0.03)
    assert covered[2] / trials < 0.85


def test_questions_repeated_on_an_image_do_not_narrow_the_interval():
    once = accuracy(cell("a", first(30, 50)))
    repeated = accuracy(cell("a", first(30 * 18, 50 * 18), samples=questions(50 * 18, per_image=18)))
    assert repeated[:3] == pytest.approx(once[:3], abs=2)
    assert (once.n, repeated.n) == (50, 900)


def test_order_of_rows_does_not_matter():
    ordered, shuffled = cell("a", first(30, 50)), cell("a", first(30, 50))
    shuffled.rows.reverse()
    assert accuracy(ordered) == accuracy(shuffled)


@pytest.mark.parametrize(("right", "images"), [(8, 8), (0, 8), (2, 3), (1, 1)])
def test_perfect_scores_and_very_few_images_have_the_exact_binomial_interval(right, images):
    exact = stats.binomtest(right, images).proportion_ci()
    assert accuracy(cell("a", first(right, images)))[1:3] == pytest.approx((100 * exact.low, 100 * exact.high))


def test_one_image_gives_no_interval_for_a_difference():
    cells = [cell("a", [True, right], samples=questions(2, per_image=2)) for right in (True, False)]
    assert paired_difference(*cells) == {"accuracy": ((50, None, None, 2), 50, "too few to tell")}


@pytest.mark.parametrize(
    ("right", "verdict"), [(50, "within noise"), (55, "too few to tell"), (58, "better"), (42, "worse")]
)
def test_verdicts(right, verdict):
    found = paired_difference(cell("a", first(right, 100)), cell("b", first(50, 100)))["accuracy"]
    assert (found.estimate.value, found.verdict, found.relative_gain) == (right - 50, verdict, 2 * (right - 50))


def test_differences_use_only_the_samples_that_both_have():
    found = paired_difference(fail_last(cell("a", first(8, 20)), 10), cell("b", first(4, 20)))["accuracy"]
    assert (found.estimate.value, found.reference, found.estimate.n) == (40, 40, 10)
    assert paired_difference(fail_last(cell("a", first(8, 20)), 20), cell("b", first(4, 20))) == {}


def test_unscored_rows_and_missing_counts():
    mixed = cell("a", [True, False, True, True])
    mixed.rows[2] = mixed.rows[2]._replace(judgement=Judgement({}))
    mixed.rows[1] = mixed.rows[1]._replace(judgement=Judgement({"n": 1, "other": 1}))
    assert (accuracy(mixed).value, accuracy(mixed).n) == (pytest.approx(200 / 3), 3)


@pytest.mark.parametrize(
    "other",
    [{"model": "big"}, {"protocol": "carve"}, {"dataset": "pope"}, {"decoding": {"name": "sample"}}, {"limit": 4}],
)
def test_a_baseline_under_other_conditions_is_not_used(other):
    cells = cell("baseline", first(1, 4), **other), cell("carve", first(2, 4)), cell("carve", first(2, 4), **other)
    baseline, alone, paired = summarise(sweep(*cells))
    assert (alone.baseline, paired.baseline) == (None, baseline)


def test_means_over_seeds():
    rights = {"baseline": [10, 12, 14], "carve": [13, 14, 18]}
    cells = [cell(name, first(n, 20), seed=seed, subset=20) for name in rights for seed, n in enumerate(rights[name])]
    baseline, carve = over_seeds(summarise(sweep(*cells)))
    assert (baseline.estimates["accuracy"].value, baseline.estimates["accuracy_std"].value) == (60, 10)
    expected = stats.ttest_rel([65, 70, 90], [50, 60, 70]).confidence_interval()
    assert carve.gains["accuracy"].estimate[:3] == pytest.approx((15, *expected))
    assert carve.estimates["relative_gain"].value == 25
