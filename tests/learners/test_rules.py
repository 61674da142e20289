"""Property tests of `monotone` and `tiers`, on data that contradicts them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ltr_cli
from ltr_cli.export.additive_trees import AdditiveTrees
from ltr_cli.export.engine_export import export_opensearch, export_solr

NAMES = ["text", "rating", "price", "in_stock", "margin"]
RULES = {
    "monotone": {"rating": "increasing", "price": "decreasing"},
    "tiers": ["in_stock", "margin"],
}


def generate_features(rng, row_count):
    text, rating, log_price = rng.normal(size=(3, row_count))
    tiers = rng.integers([2, 3], size=(row_count, 2))
    features = np.column_stack([text, rating, np.exp(2 * log_price), tiers]).astype(np.float32)
    features[:, :3][rng.random((row_count, 3)) < 0.05] = np.nan
    return features


def compute_relevance(features, seed):
    """Falls with the tiers, and is not monotone in `rating` or `price`."""
    text, rating, price, in_stock, margin = np.nan_to_num(features).T
    sign = (-1) ** seed
    effects = np.sin(3 * rating) + sign * (np.log1p(price) - rating) / 2
    return text + effects - in_stock - margin / 2


def fit_ranker(seed, **learner):
    features = generate_features(np.random.default_rng(seed), 1500)
    labels = np.digitize(compute_relevance(features, seed), [-1, 0, 1])
    frame = pl.DataFrame(features, NAMES)
    return ltr_cli.fit(frame, labels, np.arange(1500) // 15, seed=seed, **learner)


def build_scorers(ranker, has_engine_exports=True):
    pytest.importorskip("onnx")
    import onnxruntime

    from ltr_cli.export.onnx_export import export_onnx

    session = onnxruntime.InferenceSession(export_onnx(ranker)[0])
    scorers = {"ltr": ranker.predict, "onnx": lambda x: session.run(None, {"features": x})[0]}
    if has_engine_exports:
        model = AdditiveTrees.from_ranker(ranker, max_steps=200)
        exports = {"solr": export_solr(model, "m", "s"), "os": export_opensearch(model, "m")}
        for name, export in exports.items():
            export.verify()
            scorers[name] = export.score
    return scorers


def generate_probes(ranker, seed):
    """Has extreme values, and tier values that training lacked."""
    rng = np.random.default_rng(seed)
    rows = generate_features(rng, 600)
    rows[:200, :3] *= 1000
    rows[:, 4] = rng.choice([np.nan, 0, 1, 2, 5, 7], 600)
    production_ranks = rng.integers(1, 30, (600, ranker.feature_count - len(NAMES)))
    return np.hstack([rows, production_ranks], dtype=np.float32)


def count_monotone_violations(score, rows):
    violation_count = 0
    for column, sign in ((1, 1), (2, -1)):
        for increment in (0.05, 1.0, 100.0):
            raised = rows.copy()
            raised[:, column] += increment
            violation_count += (sign * (score(raised) - score(rows)) < 0).sum()
    return violation_count


def count_tier_violations(score, rows):
    keys, scores = rows[:, 3] * 100 + np.nan_to_num(rows[:, 4], nan=-1), score(rows)
    return ((keys[:, None] > keys) & (scores[:, None] <= scores)).sum()


@pytest.mark.parametrize(
    ("seed", "learner"),
    [
        (0, {}),
        (1, {}),
        (2, {"method": "ranksvm", "tune": {"c": [0.1, 1]}}),
        (3, {"method": "lambdamart", "rounds": 30}),
        (4, {"model": "linear", "loss": "approx_ndcg", "rounds": 10}),
    ],
)
def test_rules_hold_in_ranker_and_exports(seed, learner, tmp_path):
    fit_ranker(seed, **learner, **RULES).save(tmp_path / "ranker.npz")
    ranker = ltr_cli.load(tmp_path / "ranker.npz")
    rows = generate_probes(ranker, seed)
    for name, score in build_scorers(ranker).items():
        assert count_monotone_violations(score, rows) == 0, name
        assert count_tier_violations(score, rows) == 0, name


def test_unconstrained_ranker_violates_rules():
    ranker = fit_ranker(0)
    rows = generate_probes(ranker, 0)
    assert count_monotone_violations(ranker.predict, rows) > 100
    assert count_tier_violations(ranker.predict, rows) > 100


def test_tiers_keep_order_within_tier():
    learner = {"model": "mlp", "hidden": [8, 8], "rounds": 2}
    plain, tiered = fit_ranker(0, **learner), fit_ranker(0, **learner, tiers=RULES["tiers"])
    rows = generate_probes(tiered, 0)
    for name, score in build_scorers(tiered, has_engine_exports=False).items():
        assert count_tier_violations(score, rows) == 0, name
    rows[:, 3:] = 0
    assert np.ptp(tiered.predict(rows) - plain.predict(rows)) < 1e-9


def test_rules_hold_on_log_and_count_in_offline_test(ltr):
    rng, query_count, session_count = np.random.default_rng(0), 60, 3000
    features = generate_features(rng, query_count * 6)
    attraction = 1 / (1 + np.exp(-compute_relevance(features, 0)))
    pages = rng.permuted(np.tile(np.arange(6), (session_count, 1)), axis=1)
    rows = (6 * rng.integers(query_count, size=(session_count, 1)) + pages).ravel()
    positions = np.tile(np.arange(1, 7), session_count)
    log = {
        "session": np.arange(len(rows)) // 6,
        "query": rows // 6,
        "doc": rows,
        "position": positions,
        "click": rng.random(len(rows)) < attraction[rows] / positions,
    }
    pl.DataFrame(log).hstack(pl.DataFrame(features[rows], NAMES)).write_parquet("log.parquet")
    learners = {"default": RULES, "free": {}}
    spec = {"clicks": {"log": "log.parquet", "features": NAMES}, "learners": learners}
    Path("spec.yaml").write_text(json.dumps(spec))
    ltr("run", "spec.yaml", "--out", "run")
    for ranker in (ltr_cli.load("run", name) for name in ("default", "reranker")):
        probes = generate_probes(ranker, 0)
        for name, score in build_scorers(ranker).items():
            assert count_monotone_violations(score, probes) == 0, name
            assert count_tier_violations(score, probes) == 0, name
    assert count_monotone_violations(ltr_cli.load("run", "free").predict, probes[:, :-1]) > 100
    ltr("gate", "run", "--against", "free", status=1)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ({"method": "ranknet", "monotone": {"rating": "increasing"}}, "mlp cannot guarantee"),
        ({"model": "attention", "tiers": "in_stock"}, "attention cannot guarantee `tiers`"),
        ({"monotone": {"ratng": "increasing"}}, "Did you mean 'rating'"),
        ({"monotone": {"rating": "up"}}, "increasing"),
        ({"monotone": {"rating": "increasing", 2: "decreasing"}}, "both directions"),
        ({"method": "regression", "tiers": ["price", "margin"]}, "past the limit"),
    ],
)
def test_invalid_rules_are_refused(learner, message):
    with pytest.raises(ltr_cli.UserError, match=message):
        fit_ranker(0, **learner)


def test_unknown_tier_value_is_reported(caplog):
    fit_ranker(0, method="regression", tiers="margin").predict([[0, 0, 1, 1, 12.5]])
    assert "'margin' has values that training lacked: 12.5" in caplog.text
