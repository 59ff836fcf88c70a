from dataclasses import replace

import numpy as np
import pytest
from report_sweeps import Quiz, captions, cell, fail_last, first, questions, sweep
from scipy import stats

from foveate.benchmarks.base import Judgement
from foveate.errors import InputError
from foveate.report.metrics import Measure
from foveate.report.statistics import Counts, estimate, paired_difference
from foveate.report.statistics.differences import compare, correct
from foveate.report.summaries import summarise

ACCURACY = Measure("accuracy")


def accuracy(scored):
    return estimate([Counts.of(scored)])["accuracy"]


@pytest.mark.slow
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
        level, gain = estimate([before])["accuracy"], compare([(after, before)])["accuracy"].estimate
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
    found = paired_difference(*cells)["accuracy"]
    assert (found.estimate, found.reference, found.verdict) == ((50, None, None, 2), 50, "too few to tell")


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
    baseline, alone, paired = summarise(sweep(*cells)).cells
    assert (alone.reference, paired.reference) == (None, baseline)


def test_copies_of_an_image_count_as_one():
    copied = cell("a", first(60, 100))
    copied.rows = [row._replace(image_digest=str(number // 10)) for number, row in enumerate(copied.rows)]
    assert accuracy(copied) == accuracy(cell("a", first(60, 100), samples=questions(100, per_image=10)))
    assert accuracy(copied).low < 35


def test_the_samples_of_a_bundle_count_as_one():
    bundled = [replace(sample, bundle=str(number // 4)) for number, sample in enumerate(questions(40))]
    by_image = cell("a", first(24, 40), samples=questions(40, per_image=4))
    assert accuracy(cell("a", first(24, 40), samples=bundled)) == accuracy(by_image)


@pytest.mark.parametrize(("fixed", "broken"), [(5, 0), (6, 0), (9, 3), (30, 18), (2, 12), (0, 0)])
def test_p_values_are_those_of_the_exact_sign_test(fixed, broken):
    ours = cell("a", [True] * fixed + [False] * broken + [True] * 50)
    theirs = cell("b", [False] * fixed + [True] * broken + [True] * 50)
    exact = stats.binomtest(fixed, fixed + broken).pvalue if fixed + broken else 1
    assert paired_difference(ours, theirs)["accuracy"].p_value == pytest.approx(exact, abs=0.03 * exact**0.5)


def test_a_large_gain_keeps_its_verdict_in_a_table_of_any_size():
    found = paired_difference(cell("a", first(90, 100)), cell("b", first(40, 100)))["accuracy"]
    assert stats.binomtest(50, 50).pvalue <= found.p_value < 1e-9


def test_holms_correction():
    (template,) = paired_difference(cell("a", first(9, 9)), cell("b", first(0, 9))).values()
    family = [replace(template, p_value=p_value) for p_value in (0.01, 0.04, 0.03, 0.005, 0.6)]
    correct(family)
    assert [each.p_holm for each in family] == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
    assert [each.significant for each in family] == [True, False, False, True, False]


def test_a_harmless_extra_word_does_not_change_another_metrics_verdict():
    theirs = captions("b", [4] * 30, first(5, 30))
    plain, wordier = (paired_difference(captions("a", [4] * 30, [0] * 30, [n] * 30), theirs) for n in (50, 51))
    assert plain["chair_s"].verdict == wordier["chair_s"].verdict == "too few to tell"
    assert wordier["length"].verdict == "higher"


def test_means_over_seeds():
    rights = {"baseline": [10, 12, 14], "carve": [13, 14, 18]}
    cells = [cell(name, first(n, 20), seed=seed, subset=20) for name in rights for seed, n in enumerate(rights[name])]
    baseline, carve = summarise(sweep(*cells)).placed
    assert (baseline.estimates["accuracy"].value, baseline.estimates["accuracy_std"].value) == (60, 10)
    assert (carve.gains[ACCURACY].estimate.value, carve.gains[ACCURACY].relative_gain) == (15, 25)


def test_fixing_the_same_few_images_under_every_seed_is_no_evidence():
    cells = [cell("baseline", first(20, 40), seed=seed) for seed in range(5)]
    cells += [cell("carve", first(20 + fixed, 40), seed=seed) for seed, fixed in enumerate((1, 2, 1, 2, 1))]
    gain = summarise(sweep(*cells)).placed[1].gains[ACCURACY]
    assert (gain.estimate.value, gain.verdict) == (3.5, "within noise")
    assert gain.estimate.low <= 0


def test_seeds_that_change_nothing_leave_the_interval_and_p_value_as_they_are():
    rights = {"baseline": 20, "carve": 28}
    one, five = (
        summarise(sweep(*(cell(name, first(n, 40), seed=seed) for name, n in rights.items() for seed in range(seeds))))
        for seeds in (1, 5)
    )
    single, mean = one.placed[1].gains[ACCURACY], five.placed[1].gains[ACCURACY]
    assert (*mean.estimate, mean.p_value) == pytest.approx((*single.estimate, single.p_value))


def three_methods():
    return [cell(method, first(right, 60)) for method, right in (("baseline", 20), ("pai", 40), ("mine", 41))]


def test_reference_chooses_what_is_compared_against():
    baseline, pai, mine = summarise(sweep(*three_methods(), reference="pai")).cells
    assert (baseline.reference, pai.reference, mine.reference) == (pai, None, pai)
    assert (baseline.gains[ACCURACY].verdict, mine.gains[ACCURACY].verdict) == ("worse", "within noise")


def test_a_reference_must_name_one_row():
    with pytest.raises(InputError, match="reference=vcd is not among the methods: baseline, pai, mine"):
        summarise(sweep(*three_methods(), reference="vcd"))
    cells = [cell("pai", first(4, 9), settings={"alpha": alpha}) for alpha in (0.2, 0.5)]
    with pytest.raises(InputError, match=r"'pai alpha=0\.2'"):
        summarise(sweep(*cells, reference="pai"))
    weak, strong = summarise(sweep(*cells, reference="pai alpha=0.5")).cells
    assert weak.reference is strong
    with pytest.raises(InputError, match=r"among the methods: pai alpha=0\.2, pai alpha=0\.5"):
        summarise(sweep(*cells, reference="pai alpha=0.9"))
    weak, _, plain = summarise(sweep(*cells, cell("pai", first(4, 9)), reference="pai")).cells
    assert weak.reference is plain


def test_no_other_file_stands_in_for_a_reference_that_its_block_lacks():
    files = [cell(name, first(4, 9), model=model) for model, names in (("x", "ab"), ("y", "bc")) for name in names]
    for file in files:
        del file.config["method"]
    a, *others = summarise(sweep(*files, reference="a")).cells
    assert [each.reference for each in others] == [a, None, None]


def gain_over_seeds(rights, seeded=True, **config):
    """Of a method with that many of 200 right under each seed, against a baseline with 80."""
    cells = [cell("baseline", first(80, 200), seed=seed, **config) for seed in range(len(rights))]
    cells += [cell("vcd", first(right, 200), seed=seed, **config) for seed, right in enumerate(rights)]
    return summarise(sweep(*(replace(each, seeded=seeded) for each in cells))).placed[1].gains[ACCURACY]


def test_two_seeds_that_disagree_are_too_few_to_tell_and_five_are_enough():
    two, five = gain_over_seeds([110, 120]), gain_over_seeds([110, 120, 115, 112, 118])
    assert (two.verdict, five.verdict) == ("too few to tell", "better")
    assert "seeds are too few" in two.shortage
    assert two.estimate.low < 0 < five.estimate.low


def test_where_only_the_seeds_differ_the_p_value_is_twice_that_of_students_test():
    lengths = [52, 55, 57]
    cells = [captions("baseline", [4] * 60, [0] * 60, seed=seed) for seed in range(3)]
    cells += [captions("vcd", [4] * 60, [0] * 60, [length] * 60, seed=seed) for seed, length in enumerate(lengths)]
    gain = summarise(sweep(*cells)).placed[1].gains[Measure("length")]
    students = stats.ttest_1samp(np.subtract(lengths, 50), 0)
    assert gain.p_value == pytest.approx(2 * students.pvalue, rel=1e-3)
    assert gain.estimate[1:3] == pytest.approx(tuple(students.confidence_interval()))


def test_seeds_that_only_choose_the_samples_cost_no_verdict():
    assert gain_over_seeds([110, 120], seeded=False, subset=200).verdict == "better"


class Misses(Quiz):
    def metrics(self, totals):
        return {"hal": 100 * (1 - totals["right"] / totals["n"])}


class InFractions(Quiz):
    def metrics(self, totals):
        return {"accuracy": totals["right"] / totals["n"]}


@pytest.mark.parametrize(("right", "images"), [(8, 8), (0, 8), (2, 3), (1, 150), (30, 50)])
def test_an_accuracy_given_as_a_fraction_is_reported_as_the_percentage_is(right, images):
    cells = [cell("baseline", first(0, images)), cell("mine", first(right, images))]
    expected = summarise(sweep(*cells)).cells[1]
    found = summarise(sweep(*(replace(each, benchmark=InFractions()) for each in cells))).cells[1]
    assert found.estimates["accuracy"] == pytest.approx(expected.estimates["accuracy"])
    assert found.gains[ACCURACY].estimate == pytest.approx(expected.gains[ACCURACY].estimate)
    assert found.estimates["accuracy"].value == pytest.approx(100 * right / images)
    assert found.gains[ACCURACY].p_value == pytest.approx(expected.gains[ACCURACY].p_value)
    assert "given as a fraction" in "".join(found.progress.remarks)


@pytest.mark.parametrize(("benchmark", "right"), [(Quiz(), 1), (Misses(), 199)])
def test_a_percentage_near_zero_is_not_taken_for_a_fraction(benchmark, right):
    scored = replace(cell("mine", first(right, 200), samples=questions(200, per_image=200)), benchmark=benchmark)
    (rate,) = estimate([Counts.of(scored)]).values()
    assert rate.value == pytest.approx(0.5)
