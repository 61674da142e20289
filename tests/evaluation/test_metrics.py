"""The metrics against textbook definitions, averaged over tie orders by brute force."""

from itertools import permutations
from math import ceil, log2

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltr_cli.core.arrays import compute_offsets
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.evaluate import evaluate, is_higher_better
from ltr_cli.evaluation.metrics import METRICS
from ltr_cli.evaluation.names import PRECISION_RECALL_CURVE, get_metric_range
from ltr_cli.evaluation.options import Convention

METRIC_NAMES = [name + "@0.5" * ("level" in metric.parameters) for name, metric in METRICS.items()]


def compute_metric(metric, grades, scores=None, **convention_keys):
    """Evaluates one list, which is in ranked order unless `scores` is given."""
    scores = -np.arange(len(grades)) if scores is None else scores
    return evaluate(
        scores, grades, [0, len(grades)], [metric], Convention(**convention_keys)
    ).means[metric]


def compute_reference_metrics(ranked, unretrieved, k, threshold):
    judged = ranked + unretrieved
    relevant_count = sum(grade >= threshold for grade in judged)
    irrelevant = sum(0 <= grade < threshold for grade in judged)
    ranks = [rank for rank, grade in enumerate(ranked, 1) if grade >= threshold]
    ranks_within = [rank for rank in ranks if rank <= (k or len(ranked))]
    gains = [max(grade, 0) for grade in ranked]

    def compute_dcg(grades):
        return sum((2 ** max(g, 0) - 1) / log2(i + 2) for i, g in enumerate(grades[:k]))

    def compute_penalty(rank):
        above = sum(0 <= grade < threshold for grade in ranked[:rank])
        return above and min(above, relevant_count) / min(irrelevant, relevant_count)

    stops = [(2**grade - 1) / 8 for grade in gains[:k]]
    p, r = len(ranks_within) / (k or len(ranked) or 1), len(ranks_within) / (relevant_count or 1)
    suffix = f"@{k}" if k else ""
    return {
        f"dcg{suffix}": compute_dcg(ranked),
        f"ndcg{suffix}": compute_dcg(ranked) / (compute_dcg(sorted(judged, reverse=True)) or 1),
        f"err{suffix}": sum(
            s / (i + 1) * np.prod(1 - np.array(stops[:i])) for i, s in enumerate(stops)
        ),
        f"map{suffix}": sum(hit_count / rank for hit_count, rank in enumerate(ranks_within, 1))
        / (relevant_count or 1),
        f"mrr{suffix}": 1 / ranks_within[0] if ranks_within else 0,
        f"success{suffix}": bool(ranks_within),
        f"precision{suffix}": p,
        f"recall{suffix}": r,
        f"f1{suffix}": 2 * p * r / (p + r or 1),
        f"f0.5{suffix}": 1.25 * p * r / (0.25 * p + r or 1),
        "rprec": sum(rank <= relevant_count for rank in ranks) / (relevant_count or 1),
        "bpref": sum(1 - compute_penalty(rank) for rank in ranks) / (relevant_count or 1),
        "arp": np.average(range(1, len(gains) + 1), weights=gains) if any(gains) else np.nan,
    }


def iterate_tie_orders(documents):
    for order in permutations(documents):
        if [value for value, _ in order] == sorted((value for value, _ in order), reverse=True):
            yield [grade for _, grade in order]


GRADE = st.integers(-1, 3)
QUERY = st.tuples(
    st.lists(st.tuples(st.integers(0, 2), GRADE), max_size=6), st.lists(GRADE, max_size=2)
)


@pytest.mark.parametrize("k", [None, 1, 3, 10])
@given(st.lists(QUERY, max_size=4), st.integers(1, 2))
def test_metrics_equal_mean_over_tie_orders(k, queries, threshold):
    queries = [*queries, ([(1, 0), (0, 3)], [])]
    expected = [
        [
            compute_reference_metrics(order, unretrieved, k, threshold)
            for order in iterate_tie_orders(documents)
        ]
        for documents, unretrieved in queries
    ]
    ranked, unretrieved = zip(*queries, strict=True)
    scores, labels = np.array([document for documents in ranked for document in documents]).T
    result = evaluate(
        scores,
        labels,
        compute_offsets([*map(len, ranked)]),
        list(expected[0][0]),
        Convention(empty="zero", threshold=threshold),
        unretrieved=(np.concatenate(unretrieved), compute_offsets([*map(len, unretrieved)])),
    )
    for name, values in result.per_query.items():
        means = [np.mean([order[name] for order in orders]) for orders in expected]
        np.testing.assert_allclose(values, means, atol=1e-12, err_msg=name)


@given(st.lists(st.integers(0, 1), max_size=30))
def test_interpolated_precision_is_maximum_from_recall_level(grades):
    grades = [*grades, 1]
    precisions = np.arange(1, sum(grades) + 1) / (np.flatnonzero(grades) + 1)
    for tenths, name in enumerate(PRECISION_RECALL_CURVE):
        required_hits = max(ceil(tenths * sum(grades) / 10), 1)
        assert compute_metric(name, grades) == pytest.approx(precisions[required_hits - 1 :].max())


def test_interpolated_precision_uses_expected_ranks_for_ties():
    # Two relevant documents among five tied ones stand at ranks 2 and 4 on average.
    assert compute_metric("iprec@1.0", [0, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]) == pytest.approx(
        2 / 5
    )


@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_metric_is_invariant_to_row_order(metric):
    documents = [(1, 0), (1, 2), (0, 1), (0, 0), (0, 3)]
    values = []
    for order in list(permutations(documents))[::7]:
        scores, grades = zip(*order, strict=True)
        values.append(compute_metric(metric, grades, scores))
    assert np.ptp(values) < 1e-12


@pytest.mark.parametrize("grades", list(permutations([2, 1, 0])))
def test_equal_scores_give_expected_ndcg(grades):
    assert compute_metric("ndcg@10", grades, [0, 0, 0]) == pytest.approx(0.7825, abs=5e-5)


def test_large_tie_group_matches_independent_sampling():
    grades = np.tile([0, 1], 100_000)
    assert compute_metric("mrr", grades, grades * 0) == pytest.approx(np.log(2), abs=1e-4)
    assert compute_metric("err", grades, grades * 0) == pytest.approx(np.log(4) / 3, abs=1e-4)
    assert compute_metric("map", grades, grades * 0) == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "value", "mean"), [("default", np.nan, 0), ("lightgbm", 1, 0.5), ("trec_eval", 0, 0)]
)
def test_empty_query_follows_convention(name, value, mean):
    result = evaluate(
        [3, 2, 1, 2, 1], [0, 0, 0, 0, 1], [0, 3, 5], ["ndcg@1"], Convention(name=name)
    )
    np.testing.assert_equal(result.per_query["ndcg@1"], [value, 0])
    assert result.means == {"ndcg@1": mean}
    assert (result.scored, result.skipped) == ((1, 1) if name == "default" else (2, 0))


def test_ndcg_uses_configured_gain():
    assert compute_metric("ndcg", [1, 0, 3]) == pytest.approx(0.590, abs=5e-4)
    assert compute_metric("ndcg", [1, 0, 3], gain="linear") == pytest.approx(0.689, abs=5e-4)


def test_cutoff_applies_to_reciprocal_rank():
    assert compute_metric("mrr@1", [0, 0, 0, 1]) == 0
    assert compute_metric("mrr", [0, 0, 0, 1]) == 0.25


def test_long_list_is_not_truncated():
    assert compute_metric("ndcg@10", [0] * 100 + [1], np.arange(101)) == 1
    assert compute_metric("mrr", [0] * 100 + [1]) == pytest.approx(1 / 101)


def test_unjudged_documents_follow_convention():
    assert compute_metric("dcg", [-1, 1], gain="linear") == pytest.approx(1 / log2(3))
    assert compute_metric("bpref", [-1, 1, 0]) == 1
    assert compute_metric("map", [-1, 1], unjudged="removed") == 1


def test_threshold_applies_to_fractional_grades():
    assert compute_metric("mrr", [0.1, 0.7]) == 1
    assert compute_metric("mrr", [0.1, 0.7], threshold=0.7) == 0.5


def test_large_grades_require_linear_gain():
    assert 0 < compute_metric("ndcg", [0.5, 31, 200]) < 1
    assert 0 < compute_metric("ndcg", [0.5, 31, 1330], gain="linear") < 1
    assert compute_metric("err", [0.5, 31, 1330]) == pytest.approx(1 / 3)
    with pytest.raises(UserError, match="linear gain"):
        compute_metric("ndcg", [0.5, 31, 1330])


def test_err_uses_top_grade():
    assert compute_metric("err", [2]) == 3 / 4
    assert compute_metric("err", [2], top_grade=4) == 3 / 16
    with pytest.raises(UserError, match="top_grade"):
        compute_metric("err", [5], top_grade=4)


@pytest.mark.parametrize(
    ("grades", "scores", "message"),
    [
        ([1, 0], [np.nan, 1], "NaN"),
        ([1, np.nan], [2, 1], "label"),
        ([1, 0], [1], "one score"),
        ([0, -1], [2, 1], "no query has a relevant document"),
    ],
)
def test_invalid_arrays_raise_user_error(grades, scores, message):
    with pytest.raises(UserError, match=message):
        compute_metric("map", grades, scores)


def test_doc_id_ties_use_descending_ids_or_average():
    def compute_mrr(doc_ids):
        arguments = [1, 1, 1, 2], [0, 1, 0, 0], [0, 4], ["mrr"], Convention(name="trec_eval")
        return evaluate(*arguments, doc_ids=doc_ids).means["mrr"]

    assert compute_mrr(np.array(["d10", "d9", "d8", "a"])) == 1 / 2
    assert compute_mrr(np.array(["d9", "d10", "d8", "a"])) == 1 / 4
    assert compute_mrr(None) == pytest.approx((1 / 2 + 1 / 3 + 1 / 4) / 3)


def test_letor_convention_matches_closed_form():
    assert compute_metric("ndcg@2", [1, 2, 0], name="letor") == 1
    assert compute_metric("ndcg@3", [0, 1, 2], name="letor") == pytest.approx((1 + 3 / log2(3)) / 4)
    assert compute_metric("ndcg@4", [2, 1, 0], name="letor") == 0


@given(st.integers(0, 10**6))
def test_lightgbm_convention_matches_lightgbm(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 30, 12)
    labels = rng.choice(5, sizes.sum(), p=[0.7, 0.1, 0.1, 0.05, 0.05])
    scores = rng.normal(size=sizes.sum()).round(1)
    data = lightgbm.Dataset(scores[:, None], labels, group=sizes, init_score=scores)
    parameters = {"metric": ["ndcg", "map"], "eval_at": [1, 3, 10], "verbose": -1, "num_threads": 1}
    expected = {row[1]: row[2] for row in lightgbm.Booster(parameters, data).eval_train()}
    actual = evaluate(
        scores, labels, compute_offsets(sizes), list(expected), Convention(name="lightgbm")
    )
    assert len(expected) == 6
    assert actual.means == pytest.approx(expected)


def test_only_arp_is_better_when_lower():
    assert [name for name in METRIC_NAMES if not is_higher_better(name)] == ["arp"]


@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_values_stay_within_metric_range(metric):
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(0, 3, 400), rng.integers(0, 3, 400)
    result = evaluate(scores, labels, np.arange(0, 401, 4), [metric], Convention())
    low, high = get_metric_range(metric)
    assert low <= np.nanmin(result.per_query[metric])
    assert np.nanmax(result.per_query[metric]) <= high + 1e-12


def test_query_sizes_are_refused_as_offsets():
    with pytest.raises(UserError, match="`offsets` must start at 0"):
        evaluate([1, 2, 3], [0, 1, 0], [1, 3], ["map"], Convention())
