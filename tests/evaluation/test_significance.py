import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.significance_power import simulate_rejection_rates
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.significance import (
    holm,
    interval,
    paired_t_test,
    randomisation_test,
    wins_ties_losses,
)

SEED = st.integers(0, 10**6)


@given(SEED, st.integers(2, 200))
def test_single_seed_matches_scipy(seed, query_count):
    first, second = np.random.default_rng(seed).random((2, query_count))
    assert paired_t_test(first, second) == pytest.approx(stats.ttest_rel(first, second).pvalue)
    limits = stats.ttest_1samp(first, 0).confidence_interval()
    assert interval(first) == pytest.approx((first.mean(), *limits))


@pytest.mark.parametrize(("query_count", "tolerance"), [(3, 1e-12), (12, 1e-12), (61, 0.03)])
@pytest.mark.parametrize("seed", range(3))
def test_randomisation_test_matches_scipy(seed, query_count, tolerance):
    first, second = np.random.default_rng(seed).random((2, query_count)).round(1)
    expected = stats.permutation_test(
        (first - second,), np.mean, permutation_type="samples", random_state=0
    )
    assert randomisation_test(first, second) == pytest.approx(expected.pvalue, abs=tolerance)


def test_duplicate_seeds_do_not_narrow_interval():
    first, second = np.random.default_rng(0).random((2, 50))
    copies = np.tile(first, (7, 1))
    assert interval(copies) == pytest.approx(interval(first))
    assert paired_t_test(copies, second) == pytest.approx(paired_t_test(first, second))
    assert randomisation_test(copies, second) == randomisation_test(first, second)


def test_pure_seed_effect_matches_t_test_over_seeds():
    means = np.array([0.1, 0.3, 0.25, 0.4])
    values, expected = np.tile(means[:, None], 500), stats.ttest_1samp(means, 0)
    assert interval(values)[1:] == pytest.approx(expected.confidence_interval())
    assert paired_t_test(values, 0 * values) == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(
    ("seeds", "seed_noise"),
    [((1, 1), 0), ((5, 5), 0), ((5, 5), 0.02), ((3, 3), 0.1), ((3, 6), 0.03)],
)
def test_false_positive_rate_is_near_nominal(seeds, seed_noise):
    rng = np.random.default_rng(0)

    def generate_values(count):
        query_values = rng.normal(0, 0.1, 40) + rng.normal(0, 0.05, (count, 40))
        return difficulty + query_values + rng.normal(0, seed_noise, (count, 1))

    rejected = []
    for _ in range(300):
        difficulty = rng.random(40)
        first, second = map(generate_values, seeds)
        _, low, high = interval(first)
        p_values = paired_t_test(first, second), randomisation_test(first, second, resamples=399)
        rejected.append([not low < 0.5 < high, *(p <= 0.05 for p in p_values)])
    assert np.mean(rejected, 0) == pytest.approx([0.05] * 3, abs=0.03)


def test_true_difference_is_significant():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 0.1, (2, 5, 200)) + rng.normal(0, 0.01, (2, 5, 1))
    assert paired_t_test(first + 0.08, second) < 0.01
    assert randomisation_test(first + 0.08, second) < 0.01


def test_skipped_queries_are_ignored():
    first, second = np.random.default_rng(0).random((2, 3, 30))
    padded = [np.insert(side, 4, np.nan, axis=1) for side in (first, second)]
    assert interval(padded[0]) == pytest.approx(interval(first))
    assert paired_t_test(*padded) == pytest.approx(paired_t_test(first, second))
    assert sum(wins_ties_losses(*padded)) == 30


def test_degenerate_samples_have_defined_results():
    values = np.array([0.2, 0.5, 0.9])
    assert paired_t_test(values, values) == randomisation_test(values, values) == 1
    assert interval(values[:1]) == (0.2, 0.2, 0.2)
    assert paired_t_test(values[:1], values[1:2]) == 1
    with pytest.raises(UserError, match="no query"):
        interval(values * np.nan)
    with pytest.raises(UserError, match="same queries"):
        paired_t_test(values, values[:1])


def test_holm_matches_closed_form():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1]
    assert holm([]) == []


def test_wins_ties_and_losses_ignore_rounding():
    first = np.array([[0.1 + 0.2, 1, 0, 1], [0.3, 0.5, 0.2, 1]])
    assert wins_ties_losses(first, np.array([0.3, 0.6, 0.2, 0])) == (2, 1, 1)


def test_interval_is_clipped_to_bounds():
    values = np.array([1, 1, 1, 0.5])
    mean, low, high = interval(values)
    assert high > 1
    assert interval(values, bounds=(0, 1)) == (mean, low, 1)


def test_pure_fold_effect_matches_t_test_over_folds():
    fold_means = np.array([0.1, 0.3, 0.25, 0.4, 0.05])
    values = np.tile(np.repeat(fold_means, 2000), (3, 1))
    p_value = paired_t_test(values, 0 * values, fold_sizes=[2000] * 5)
    assert p_value == pytest.approx(stats.ttest_1samp(fold_means, 0).pvalue, rel=0.01)


@pytest.mark.parametrize("compute_p_value", [paired_t_test, randomisation_test])
def test_winning_all_fifteen_runs_is_significant(compute_p_value):
    run_means = np.array([[9, 6, 2, 8, 7], [5, 1, 3, 1, 2], [2, 6, 5, 1, 1]]) / 100
    differences = np.repeat(run_means, 100, axis=1) + np.tile([-0.1, 0.1], 250)
    assert compute_p_value(differences, 0 * differences) > 0.05
    assert compute_p_value(differences, 0 * differences, fold_sizes=[100] * 5) < 0.01


def test_missing_runs_and_empty_folds_are_ignored():
    first, second = np.random.default_rng(0).random((2, 3, 40))
    first[0, :10] = np.nan
    expected = paired_t_test(first, second, fold_sizes=[10, 30])
    padded = [np.insert(side, 10, np.nan, axis=1) for side in (first, second)]
    assert paired_t_test(*padded, fold_sizes=[10, 1, 30]) == pytest.approx(expected)


def test_fold_aware_test_controls_false_positives_and_gains_power():
    false_positive_rate, power = simulate_rejection_rates("runs", "ltr", 200)
    assert false_positive_rate < 0.07
    assert power > simulate_rejection_rates("runs", "ltr without folds", 200)[1] + 0.08
    assert simulate_rejection_rates("large fold effect", "ltr", 200)[0] < 0.1
    assert simulate_rejection_rates("runs, all shared", "ltr", 200)[0] < 0.1


def test_two_folds_add_no_fold_term():
    values = np.random.default_rng(0).random(200) + np.repeat([0, 0.1], 100)
    assert interval(values, fold_sizes=[100, 100]) == interval(values)
