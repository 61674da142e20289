from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ltr_cli
from ltr_cli.core.arrays import repeat_segments
from ltr_cli.evaluation.significance import interval
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.personal.pipeline import PersonalPipeline
from ltr_cli.personalisation.context import AdaptationContext
from ltr_cli.personalisation.default.learner import DefaultLearner
from ltr_cli.personalisation.default.ranker import DefaultRanker
from ltr_cli.personalisation.default.residuals import ClickResiduals, solve_user_weights
from ltr_cli.personalisation.default.tastes import estimate_taste_basis
from ltr_cli.runs.results import RunContext

FEATURES = ["quality", "price", "noise"]


def generate_catalogue_log(seed, user_count=800, page_count=12):
    """Synthetic users with tastes for the price, and for a genre that no feature shows."""
    rng, item_count, depth = np.random.default_rng(seed), 60, 6
    features, genres = rng.normal(size=(item_count, 3)), rng.integers(3, size=item_count)
    users, steps = np.divmod(np.repeat(np.arange(user_count * page_count), depth), page_count)
    items = rng.random((user_count * page_count, item_count)).argsort()[:, :depth].ravel()
    positions = np.tile(np.arange(1, depth + 1), user_count * page_count)
    logits = features[items, 0] + (-1) ** users * features[items, 1] - 2
    logits += 3 * (genres[items] == users % 3)
    clicks = rng.random(len(items)) < 1 / (1 + np.exp(-logits)) / np.sqrt(positions)
    columns = {"user": users, "time": steps, "query": "home", "doc": items, "position": positions}
    log = pl.DataFrame(columns | {"click": clicks.astype(int)})
    return log.hstack(pl.DataFrame(features[items].round(3), schema=FEATURES))


@pytest.fixture(scope="module")
def catalogue_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("catalogue")
    generate_catalogue_log(0).write_csv(directory / "log.csv")
    clicks = {"log": str(directory / "log.csv"), "features": FEATURES}
    learners = {"default": {}, "adapted": {"groups": 3}}
    return ltr_cli.run({"users": {}, "clicks": clicks, "learners": learners}, out=directory / "run")


def test_default_beats_baselines_on_tastes_that_features_lack(catalogue_run):
    values = {name: catalogue_run.per_query(name, "ndcg@10") for name in catalogue_run.metrics}

    def compute_difference(name, baseline):
        return interval(values[name] - values[baseline])

    assert compute_difference("default", "lightgbm")[1] > 0
    assert compute_difference("default", "adapted")[1] > 0
    assert compute_difference("lightgbm", "global")[1] > 0


def test_new_user_is_served_from_added_clicks(catalogue_run, tmp_path):
    ranker = ltr_cli.load(catalogue_run.path)
    candidates = np.array([[0, -1, 0], [0, 1, 0]])
    expected = ltr_cli.load(catalogue_run.path, "global").predict(candidates)
    assert_array_equal(ranker.predict(candidates, user="new"), expected)
    for _ in range(8):
        ranker.add_clicks("thrifty", candidates, [1, 0])
        ranker.add_clicks(0, candidates, [0, 1], docs=[3, 4])
    assert np.diff(ranker.predict(candidates, user="thrifty")) < 0
    assert np.diff(ranker.predict(candidates, user=0)) > 0
    ranker.save(tmp_path / "ranker.npz")
    reloaded = ltr_cli.load(tmp_path / "ranker.npz")
    for user in ("thrifty", 0, 1):
        arguments = candidates, user, [3, 4], "home"
        assert_allclose(reloaded.predict(*arguments), ranker.predict(*arguments), atol=1e-6)
    with pytest.raises(ltr_cli.UserError, match="0 or 1 for each"):
        ranker.add_clicks("new", candidates, [1])


def test_stored_ranker_matches_evaluated_scores(catalogue_run):
    pipeline = PersonalPipeline(read_spec(catalogue_run.spec), RunContext())
    context, histories = pipeline.context, pipeline.histories
    episode = pipeline.test_data.episodes.take(slice(1))
    episode = replace(episode, test_start=episode.stop - 1)
    page = episode.test_start[0]
    learner = DefaultLearner(context, pipeline.tuning_episodes)
    # Evaluate that page as if it came after all others, which the stored ranker is then given.
    other_pages = np.delete(np.arange(len(histories.times)), page)
    histories.times[page] += 100
    expected = learner.compute_scores(episode, learner.build_evidence(other_pages, episode))
    ranker = DefaultRanker.from_learner(learner, pipeline.base.ranker, 50, other_pages)
    doc_ids = histories.items.doc_ids[histories.items.row_docs[context.select_test_rows(episode)]]
    catalogue = generate_catalogue_log(0).unique("doc").sort("doc").select(FEATURES).to_numpy()
    user = histories.user_ids[episode.users[0]]
    actual = ranker.predict(catalogue[doc_ids.astype(int)], user, doc_ids, "home")
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("protocol", ["batch", "online"])
def test_no_later_click_reaches_earlier_features(build_pipeline, protocol):
    pipeline = build_pipeline(f"protocol.kind={protocol}")
    histories, fitter = pipeline.histories, pipeline.fitter
    learner = DefaultLearner(pipeline.context, pipeline.tuning_episodes)

    def compute_signals(episodes):
        evidence = learner.build_evidence(fitter.evidence_pages, pipeline.test_data.episodes)
        signals = np.full((len(histories.rows), len(learner.model.coefficients)), np.nan)
        for block, values in learner.iterate_signals(episodes, evidence):
            signals[pipeline.context.select_test_slots(block)[0]] = values.T
        return signals

    expected = compute_signals(pipeline.test_data.episodes)
    slot_times = repeat_segments(histories.times, histories.offsets)
    clicks = np.where(slot_times >= -3, ~histories.clicks, histories.clicks)
    learner.histories = replace(histories, clicks=clicks)
    learner.residuals = ClickResiduals.from_histories(
        learner.histories, learner.row_data.click_rates
    )
    actual = compute_signals(pipeline.test_data.episodes)
    assert_array_equal(actual[slot_times <= -3], expected[slot_times <= -3])
    assert np.nanmax(np.abs(actual - expected)[slot_times > -3]) > 0


def test_test_clicks_do_not_change_batch_scores(pipeline):
    histories, context = pipeline.histories, pipeline.context
    clicks = histories.clicks.copy()
    clicks[pipeline.test_data.slots[0]] ^= True
    flipped = AdaptationContext(
        replace(histories, clicks=clicks), context.source, context.global_weights
    )
    for name in ("default", "lightgbm"):
        options = pipeline.spec.learners[name]
        fitters = pipeline.fitter, replace(pipeline.fitter, context=flipped)
        assert_array_equal(*(fitter.fit_learner(options).scores for fitter in fitters))


def generate_gaussian_residuals(covariance, user_count, page_count, rng):
    depth, size = 5, len(covariance)
    features = rng.normal(size=(user_count * page_count * depth, size)).astype(np.float32)
    tastes = rng.multivariate_normal(np.zeros(size), covariance, user_count)
    targets = (features * np.repeat(tastes, page_count * depth, axis=0)).sum(axis=1)
    targets += rng.normal(size=len(targets))
    offsets, ones = np.arange(0, len(targets) + 1, depth), np.ones(len(targets))
    return features, ClickResiduals.from_clicks(
        offsets, np.arange(len(targets)), ones, targets, 0 * ones
    )


def test_taste_basis_recovers_covariance():
    direction = np.array([1, 1, 0, 0, 0, 0]) / np.sqrt(2)
    expected = 0.1 * np.outer(direction, direction)
    features, residuals = generate_gaussian_residuals(expected, 3000, 8, np.random.default_rng(0))
    basis = estimate_taste_basis(features, residuals, np.arange(0, 3000 * 8 + 1, 8))
    assert_allclose(basis @ basis.T, expected, atol=0.012)


def test_user_weights_match_ridge_regression_with_page_intercepts():
    features, residuals = generate_gaussian_residuals(np.eye(3), 1, 4, np.random.default_rng(0))
    design = np.hstack([features, np.repeat(np.eye(4), 5, axis=0)])
    penalty = np.diag([1, 1, 1, 0, 0, 0, 0])
    expected = np.linalg.solve(design.T @ design + penalty, design.T @ residuals.values)[:3]
    assert_allclose(
        solve_user_weights(features, residuals, np.array([0]), np.array([4]))[0],
        expected,
        atol=1e-5,
    )
