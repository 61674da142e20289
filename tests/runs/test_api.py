import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import ltr_cli


@pytest.fixture(scope="module")
def rows():
    x, y, noise = np.random.default_rng(0).normal(size=(3, 300)).round(3)
    labels = np.digitize(x - y + noise, [0, 1.5])
    return pl.DataFrame({"qid": np.arange(300) // 10, "label": labels, "x": x, "y": y})


def fit_rows(rows, convert=lambda frame: frame, **learner):
    features = convert(rows.select("x", "y"))
    return ltr_cli.fit(features, rows["label"].to_numpy(), rows["qid"].to_numpy(), **learner)


@pytest.mark.parametrize("method", ["ranksvm", "lambdamart"])
@pytest.mark.parametrize("conversion", ["to_numpy", "to_pandas", "to_arrow"])
def test_fit_is_independent_of_row_order_and_container(rows, method, conversion):
    probe = rows.select("x", "y").to_numpy()
    expected = fit_rows(rows, method=method).predict(probe)
    shuffled = rows.sample(fraction=1, shuffle=True, seed=1)
    ranker = fit_rows(shuffled, lambda frame: getattr(frame, conversion)(), method=method)
    assert_array_equal(ranker.predict(probe), expected)
    assert np.corrcoef(expected, rows["x"] - rows["y"])[0, 1] > 0.5


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "ranksvm", "cc": 1}, "Did you mean 'c'"),
        ({"estimator": "ips"}, "trains on labels"),
        ({"metric": "ndgc@10"}, "ndcg"),
        ({"seed": -1}, "seed"),
    ],
)
def test_fit_rejects_invalid_keyword(rows, keywords, message):
    with pytest.raises(ltr_cli.UserError, match=message):
        fit_rows(rows, **keywords)


def test_load_rejects_ranker_name_for_single_ranker_file(rows, tmp_path):
    fit_rows(rows, method="regression").save(tmp_path / "ranker.npz")
    with pytest.raises(ltr_cli.UserError, match="does not apply"):
        ltr_cli.load(tmp_path / "ranker.npz", "other")


@pytest.fixture(scope="module")
def impressions():
    """Production ranks by `bait`, which is irrelevant. A fifth of the pages are shuffled."""
    rng = np.random.default_rng(0)
    quality, bait = rng.uniform(size=(2, 40, 5)).round(3)
    queries, is_shuffled = rng.integers(40, size=(4000, 1)), rng.uniform(size=(4000, 1)) < 0.2
    sort_keys = np.where(is_shuffled, rng.uniform(size=(4000, 5)), -bait[queries[:, 0]])
    docs, positions = np.argsort(sort_keys), np.arange(1, 6)
    columns = {
        "session": np.arange(4000)[:, None],
        "search": queries,
        "doc": docs,
        "position": positions,
        "randomised": is_shuffled.astype(int),
        "click": (rng.uniform(size=docs.shape) < quality[queries, docs] / positions).astype(int),
        "quality": quality[queries, docs],
        "bait": bait[queries, docs],
    }
    return pl.DataFrame({k: np.broadcast_to(v, docs.shape).ravel() for k, v in columns.items()})


def fit_impressions(frame, **learner):
    clicks = {"columns": {"query": "search"}}
    return ltr_cli.fit_from_clicks(frame, ["quality", "bait"], clicks=clicks, **learner)


def test_fit_from_clicks_removes_position_bias(impressions):
    def compute_bait_ratio(**learner):
        base, quality, bait = fit_impressions(impressions, **learner).predict(np.eye(3, 2, -1))
        return (bait - base) / (quality - base)

    assert compute_bait_ratio(method="regression", estimator="naive") > 0.5
    assert abs(compute_bait_ratio(method="regression")) < 0.15


def test_fit_from_clicks_is_independent_of_row_order_and_container(impressions):
    expected = fit_impressions(impressions, method="ranksvm").predict(impressions.head())
    shuffled = impressions.sample(fraction=1, shuffle=True, seed=0).to_pandas()
    actual = fit_impressions(shuffled, method="ranksvm").predict(impressions.head())
    assert_array_equal(actual, expected)


def test_fit_from_clicks_rejects_test_split(impressions):
    with pytest.raises(ltr_cli.UserError, match="test_fraction"):
        ltr_cli.fit_from_clicks(impressions, ["quality"], clicks={"test_fraction": 0.5})
