import numpy as np
import pytest
from numpy.testing import assert_allclose

from ltr_cli.core.errors import UserError
from ltr_cli.debiasing import bootstrap
from ltr_cli.debiasing.curves import read_curve
from ltr_cli.debiasing.propensity import estimate_propensities
from ltr_cli.debiasing.smoothing import CurveEstimate, smooth_curve
from tests.clicks.simulation_fixtures import simulate_queries, simulate_single_query


def estimate_simulated_curve(method, **settings):
    clicks, true_curve, _ = simulate_queries(**{"sessions": 1e7, "curve": "ai"} | settings)
    propensities = estimate_propensities(clicks.log, lambda: clicks.shown.normalised, method)
    return propensities, true_curve.examination / true_curve.examination[0]


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("randomisation", {"policy": "shuffle", "explore": 0.2}),
        ("chain", {"policy": "swap"}),
        ("all_pairs", {"policy": "swap"}),
        ("all_pairs", {"loggers": 3}),
        ("all_pairs", {"policy": "plackett_luce"}),
        ("pivot", {"loggers": 3}),
    ],
)
def test_interventions_recover_the_curve(method, settings):
    propensities, true_curve = estimate_simulated_curve(method, **settings)
    assert_allclose(propensities.curve, true_curve, rtol=0.04)


@pytest.mark.parametrize("model", ["pbm", "dcm"])
def test_regression_recovers_the_curve_of_a_fixed_ranking(model):
    propensities, true_curve = estimate_simulated_curve(
        "regression", queries=2000, model=model, top_k=6
    )
    assert_allclose(propensities.curve, true_curve, rtol=0.12)


@pytest.mark.parametrize(
    ("settings", "method"),
    [({}, "regression"), ({"policy": "shuffle"}, "randomisation"), ({"loggers": 2}, "all_pairs")],
)
def test_estimated_selects_method_by_logging_policy(settings, method):
    assert estimate_simulated_curve("estimated", **settings)[0].method == method


def test_unidentified_rank_is_nan():
    propensities, _ = estimate_simulated_curve("pivot", policy="swap", top_k=5)
    assert propensities.estimable.tolist() == [True, True, True, False, False]
    assert np.isnan(propensities.curve[3:]).all()


@pytest.mark.parametrize("method", ["randomisation", "pivot", "chain", "all_pairs", "estimated"])
def test_fixed_ranking_without_features_raises_user_error(method):
    with pytest.raises(UserError, match=r"shuffled|two ranks"):
        estimate_propensities(simulate_single_query()[0], None, method)


def test_smoothing_matches_closed_forms():
    ranks, clicks = np.arange(1, 5), np.ones(4)
    incomplete = CurveEstimate(np.array([1, 1 / 4, np.nan, 1 / 16]), clicks)
    assert_allclose(smooth_curve(incomplete, "power_law"), 1 / ranks**2)
    non_monotone = np.array([1, 0.2, 0.8, 0.1])
    assert_allclose(
        smooth_curve(CurveEstimate(non_monotone, clicks), "monotone"), [1, 0.4, 0.4, 0.1]
    )
    assert_allclose(
        smooth_curve(CurveEstimate(non_monotone, 1e9 * clicks), "shrunk"), non_monotone, rtol=1e-6
    )
    noisy = CurveEstimate(non_monotone, clicks / 10)
    assert_allclose(smooth_curve(noisy, "shrunk"), smooth_curve(noisy, "power_law"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("[1, 0.5]", "expected JSON"),
        ('{"examination": [1, 0]}', "expected JSON"),
        ('{"format": 2, "examination": [1, 0.5]}', "later version"),
        ('{"format": 1.5, "examination": [1, 0.5]}', "later version"),
        ('{"format": "1", "examination": [1, 0.5]}', "expected JSON"),
    ],
)
def test_invalid_curve_file_raises_user_error(tmp_path, text, message):
    if text:
        (tmp_path / "curve.json").write_text(text)
    with pytest.raises(UserError, match=f"curve.json.*{message}"):
        read_curve(tmp_path / "curve.json")


@pytest.mark.parametrize("model", ["pbm", "dcm"])
def test_linearised_bootstrap_matches_refit(model, monkeypatch):
    clicks = simulate_queries(queries=600, sessions=3e4, model=model)[0]
    arguments = clicks.log, lambda: clicks.shown.normalised
    propensities = estimate_propensities(*arguments, "regression", "none")

    def compute_log_deviations():
        curves = bootstrap.resample_curves(
            *arguments, propensities, "none", 20, np.random.default_rng(0)
        )
        return np.log(curves / propensities.curve)[:, 1:]

    linearised = compute_log_deviations()
    monkeypatch.setattr(bootstrap, "MIN_LINEARISED_ROWS", 10**9)
    refitted = compute_log_deviations()
    assert 0 < (linearised - refitted).std() < 0.3 * refitted.std()


def test_bootstrap_with_more_features_than_rows_matches_refit():
    log = simulate_queries(queries=8, size=4, sessions=2000)[0].log
    features = np.random.default_rng(0).normal(size=(32, 50)).astype(np.float32)
    propensities = estimate_propensities(log, lambda: features, "regression", "none")
    arguments = log, lambda: features, propensities, "none", 1, np.random.default_rng(1)
    sample, rows = log.take(np.random.default_rng(1).integers(8, size=8))
    refit = estimate_propensities(sample, lambda: features[rows], "regression", "none")
    assert_allclose(bootstrap.resample_curves(*arguments)[0], refit.curve, rtol=0.01)
