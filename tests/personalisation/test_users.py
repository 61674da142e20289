from dataclasses import replace

import numpy as np
import pytest

from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.core.arrays import compute_segment_ids, repeat_segments, sum_segments
from ltr_cli.personalisation.histories import Histories, split_batch_episodes, split_online_episodes
from ltr_cli.personalisation.options import PopulationOptions, ProtocolOptions
from ltr_cli.personalisation.population import sample_tastes
from ltr_cli.personalisation.preferences import extract_preferences


def build_histories(lengths, clicks=(0, 1, 0, 1, 0, 0)):
    """Every page has the same clicks."""
    pages, depth = sum(lengths), len(clicks)
    ranks = np.tile(np.arange(1, depth + 1), pages)
    users = np.arange(len(lengths)).astype(str), np.ones(len(lengths), bool)
    return Histories(
        *users,
        np.cumsum([0, *lengths]),
        np.arange(pages) % 3,
        np.arange(pages, dtype=float),
        np.arange(pages + 1) * depth,
        ranks - 1,
        ranks,
        np.tile(np.array(clicks, bool), pages),
        np.eye(depth, dtype=np.float32),
        0.5 / np.arange(1, depth + 1),
        None,
    )


def extract_pairs(rule):
    actual = extract_preferences(build_histories([1]), rule)
    return actual, list(zip(actual.preferred + 1, actual.other + 1, strict=True))


def test_click_rules():
    assert extract_pairs("rules")[1] == [(2, 1), (2, 3), (4, 1), (4, 3), (4, 5)]


def test_ips_pairs_a_click_with_everything_else():
    actual, pairs = extract_pairs("ips")
    assert pairs == [(i, j) for i in (2, 4) for j in range(1, 7) if j != i]
    np.testing.assert_allclose(actual.weights, np.repeat([2, 4], 5) * 2.45 / 6, rtol=1e-6)


def test_position_rule_offsets_margin_by_log_propensity_ratio():
    actual, pairs = extract_pairs("position")
    assert pairs == [(i, j) for i in (2, 4) for j in (1, 3, 5, 6)]
    np.testing.assert_allclose(actual.margin_offsets, [np.log(j / i) for i, j in pairs], rtol=1e-6)


def test_histories_are_split_by_time():
    histories, options = build_histories([1, 2, 5, 30]), ProtocolOptions(adapt_queries=10)
    batch = split_batch_episodes(histories, histories.is_tuning, options)
    assert [
        list(part) for part in (batch.users, batch.history_start, batch.test_start, batch.stop)
    ] == [
        [1, 2, 3],
        [1, 3, 23],
        [2, 6, 33],
        [3, 8, 38],
    ]
    online = split_online_episodes(histories, np.array([1, 1, 1, 0], bool), options)
    assert list(zip(online.history_start, online.test_start, strict=True)) == [
        (1, 2),
        (3, 4),
        (3, 5),
        (3, 6),
        (3, 7),
    ]
    assert list(np.flatnonzero(histories.is_repeated)[:3]) == [6, 7, 11]


def test_pages_with_equal_times_share_a_split():
    starts_new_time = np.array([1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 0, 1], bool)
    histories = replace(build_histories([4, 4, 4]), times=np.cumsum(starts_new_time))
    for protocol in (split_batch_episodes, split_online_episodes):
        episodes = protocol(histories, histories.is_tuning, ProtocolOptions())
        assert [list(episodes.test_start), list(episodes.stop)] == [[5, 11], [8, 12]]


@pytest.mark.parametrize(("tastes", "correlation"), [("shared", 1), ("independent", 0)])
def test_only_shared_tastes_follow_correlated_features(tastes, correlation):
    rng = np.random.default_rng(0)
    features = np.repeat(rng.normal(size=(5000, 5)), 2, axis=1) + 0.1 * rng.normal(size=(5000, 10))
    drawn = sample_tastes(features, PopulationOptions(count=4000, tastes=tastes), rng)
    assert np.corrcoef(drawn.T)[0, 1] == pytest.approx(correlation, abs=0.25)
    assert abs(np.corrcoef(drawn.T)[0, 2]) < 0.15
    np.testing.assert_allclose((features @ drawn[:50].T).std(axis=0), 1, atol=0.01)


def test_history_lengths_and_clicks_match_distributions(build_pipeline):
    population = build_pipeline("users.count=3000").population
    histories = population.histories
    lengths = np.diff(histories.user_offsets)
    assert (lengths.min(), lengths.max()) == (4, 20)
    assert np.mean(lengths >= 16) == pytest.approx(4 / 16, abs=0.03)
    click_probabilities = (0.1 + 0.9 * (2**population.grades - 1) / 15) / histories.ranks
    surplus = np.bincount(histories.ranks, histories.clicks - click_probabilities)
    assert (abs(surplus) <= 4 * np.sqrt(np.bincount(histories.ranks, click_probabilities))).all()
    np.testing.assert_allclose(histories.examination, 1 / np.arange(1, 11))


def test_global_tastes_give_labels_in_global_order(build_pipeline, data):
    pipeline = build_pipeline("users.tastes=global")
    histories, grades = pipeline.histories, pipeline.population.grades
    scores = pipeline.context.global_scores[histories.rows]
    assert ((np.diff(scores) <= 0) | (np.diff(compute_segment_ids(histories.offsets)) > 0)).all()
    query = histories.queries[0] - data.valid.documents.query_count
    page = data.test.take(np.array([query]))
    best = np.argsort(-pipeline.base.ranker.score(page.documents))[:10]
    np.testing.assert_array_equal(grades[: len(best)], page.labels[best])


def test_tuning_and_test_users_share_no_query(pipeline):
    histories = pipeline.histories
    tuning = repeat_segments(histories.is_tuning, histories.user_offsets)
    assert not set(histories.queries[tuning]) & set(histories.queries[~tuning])


@pytest.mark.parametrize("model", CLICK_MODELS)
def test_simulate_users_supports_each_click_model(build_pipeline, model):
    histories = build_pipeline(f"clicks.model={model}").histories
    assert (sum_segments(histories.clicks, histories.offsets).max() == 1) == (model == "cascade")
    assert histories.examination[0] > histories.examination[-1] > 0


def test_digest_depends_on_users_but_not_run_seed(build_pipeline, pipeline):
    reseeded = build_pipeline("seed=1")
    assert reseeded.test_data.compute_digest() == pipeline.test_data.compute_digest()
    assert (reseeded.histories.clicks != pipeline.histories.clicks).any()
    changes = ["users.seed=1", "users.tastes=independent", "users.count=202", "clicks.top_k=5"]
    changes += ["protocol.kind=online", "protocol.judge=clicks"]
    digests = {build_pipeline(change).test_data.compute_digest() for change in changes}
    assert len(digests - {pipeline.test_data.compute_digest()}) == len(changes)
    assert build_pipeline("protocol.judge=clicks", "seed=1").test_data.compute_digest() in digests
