"""The offline estimator against closed forms, and its intervals against simulation."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import aggregate_cells
from ltr_cli.debiasing.bias_range import BiasRange
from ltr_cli.debiasing.change_interval import estimate_ratio
from ltr_cli.debiasing.exploration import compute_production_ranks
from ltr_cli.debiasing.offline import OfflineTest
from ltr_cli.debiasing.placement import Slots

BIAS = Bias.from_curve("given", np.array([1, 0.5, 0.25, 0.2]))
FULL_PAGE = [(0, 1, 1000, 100), (1, 2, 1000, 200), (2, 3, 1000, 200)]


def build_test(records, predictions=(0, 0, 0), shuffled_count=0, pattern="fixed"):
    """One query with three candidates, from records of (row, rank, impressions, clicks)."""
    flags = np.arange(len(records)) < shuffled_count
    log, _ = aggregate_cells(np.array([0, 3]), np.array([1000]), *np.array(records).T, flags)
    slots = Slots(log, compute_production_ranks(log, pattern))
    return OfflineTest(slots, np.zeros(1, int), np.array(predictions, float))


def estimate_ranker(test, scores, bias=BIAS):
    if scores is None:
        return test.estimate_clicks({}, bias)["logged"]
    placement = test.slots.place_rows(np.array(scores, float))
    return test.estimate_clicks({"ranker": placement}, bias)["ranker"]


def estimate_means(test, scores, bias=BIAS):
    return list(estimate_ranker(test, scores, bias).means.values())


def test_estimates_match_expected_clicks_of_each_permutation():
    test, attraction = build_test(FULL_PAGE), np.array([0.1, 0.4, 0.8])
    for order in permutations(range(3)):
        expected = attraction[list(order)] @ BIAS.examination[:3]
        assert estimate_means(test, -np.argsort(order)) == pytest.approx([expected] * 3)
    assert estimate_means(test, None) == pytest.approx([0.5] * 3)
    assert estimate_means(test, [0, 0, 0]) == pytest.approx([attraction.mean() * 1.75] * 3)
    # The weights are 0.25, 1 and 4.
    assert estimate_ranker(test, [0, 1, 2]).effective_clicks == pytest.approx(1025**2 / 3406.25)


def test_trust_offsets_stay_with_their_ranks():
    bias = Bias("trust", np.array([0.2, 0.4, 0.25]), np.array([0.08, 0.04, 0.0]))
    expected = np.array([0.8, 0.4, 0.1]) @ bias.examination + 0.12
    assert estimate_means(build_test(FULL_PAGE), [0, 1, 2], bias) == pytest.approx([expected] * 3)


def test_ranker_fills_logged_slots():
    absent_rank = build_test([(0, 1, 1000, 100), (1, 2, 1000, 200), (2, 4, 1000, 160)])
    assert estimate_means(absent_rank, [0, 1, 2])[1] == pytest.approx(0.8 + 0.4 * 0.5 + 0.1 * 0.2)
    short_pages = build_test([(0, 1, 1000, 100), (1, 2, 500, 100), (2, 3, 500, 100)])
    expected = 0.8 + 0.4 * 0.25 + 0.1 * 0.125
    assert estimate_means(short_pages, [0, 1, 2])[1] == pytest.approx(expected)
    # Half of the pages show ranks 1, 3, 4 and the others 2, 3, 4.
    gaps = build_test([(0, 1, 500, 50), (0, 2, 500, 25), (1, 3, 1000, 100), (2, 4, 1000, 160)])
    assert estimate_means(gaps, [0, 1, 2])[1] == pytest.approx(0.8 * 0.75 + 0.4 * 0.25 + 0.1 * 0.2)


@pytest.mark.parametrize("keys", [{"shuffled_count": 2}, {"pattern": "swaps"}])
def test_exploration_is_evidence_but_not_baseline(keys):
    records = [(1, 1, 100, 80), (0, 2, 100, 5), (0, 1, 900, 90), (1, 2, 900, 360)]
    test = build_test(records, **keys)
    assert estimate_means(test, None) == pytest.approx([0.1 + 0.8 * 0.5] * 3)
    assert estimate_means(test, [1, 2, 0]) == pytest.approx([0.8 + 0.1 * 0.5] * 3)


def test_unsupported_exposure_separates_estimators_and_bounds():
    test = build_test(FULL_PAGE[:2], predictions=(0.2, 0.2, 0.7))
    assert estimate_means(test, [0, 1, 2]) == pytest.approx([0.7 + 0.2, 0.2, 0.4 * 1.5])
    assert estimate_ranker(test, [0, 1, 2]).support == pytest.approx(1 / 3)
    assert estimate_ranker(test, [1, 2, 0]).support == pytest.approx(1)
    placements, pair = {"a": test.slots.place_rows(np.arange(3.0))}, ("a", "logged")
    change = test.compare(placements, BiasRange(BIAS, [], False, ""), [pair])[pair]
    assert change == pytest.approx((2, -1 / 3, 2))
    assert change.conclusion == "inconclusive"


def test_changing_relevance_is_averaged_over_sessions():
    # Each document has relevance 0.8 while it is first, and 0.2 while it is second.
    records = [(0, 1, 500, 400), (0, 2, 500, 50), (1, 1, 500, 400), (1, 2, 500, 50)]
    test = replace(build_test(records, pattern="observational"), is_relevance_constant=False)
    assert estimate_means(test, None)[0] == pytest.approx(0.9)
    assert estimate_means(test, [2, 1, 0])[0] == pytest.approx(0.5 * 1.5)


def test_value_weights_each_click():
    test = replace(build_test(FULL_PAGE), cell_values=np.array([1000.0, 200, 400]))
    placements = {"a": test.slots.place_rows(np.arange(3.0))}
    totals = next(test.iterate_totals(placements, [BIAS], 0))
    assert totals["logged"].central == pytest.approx([1600])
    assert totals["a"].central == pytest.approx([1000 * (0.8 * 2 + 0.4 * 0.5 + 0.1 * 10 * 0.25)])


@pytest.mark.parametrize("sigma", [0.2, 1.5])
def test_ratio_interval_covers_skewed_totals(sigma):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(400):
        baseline = rng.gamma(5, 0.2, 100)
        totals = baseline + 0.1 * rng.lognormal(-(sigma**2) / 2, sigma, 100)
        interval = estimate_ratio([totals] * 3, [baseline] * 3, np.ones(100), 0.05)
        covered_count += -interval.lower_margin <= 0.1 - interval.central <= interval.upper_margin
    assert 0.91 <= covered_count / 400 <= 0.99
