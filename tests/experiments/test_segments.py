"""Results and position biases by segment, on synthetic logs and labels."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_rel

import ltr_cli
from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import aggregate_cells
from ltr_cli.data.segments import classify_frequencies
from ltr_cli.debiasing.mixed_bias import compute_cell_bias, mix_biases
from ltr_cli.experiments.ranking.segments import estimate_paired_change

EXPONENTS = {"desktop": 0.3, "mobile": 1.5}
RANKS, TRAFFIC = np.arange(1, 6), np.array([1, 1, 1, 3, 4])


def build_log(exponents, query_count=240):
    """Each query has one device. The feature is informative only on mobile."""
    rng, rows = np.random.default_rng(0), []
    quality = rng.normal(size=(query_count, 5))
    attraction = 0.8 / (1 + np.exp(1 - quality))
    for query in range(query_count):
        device, sessions = list(exponents)[query % 2], 200 * TRAFFIC[query % 5]
        for doc, rank, flag in [(k - 1, k, 0) for k in RANKS] + [
            (doc, k, 1) for doc in range(5) for k in RANKS
        ]:
            count = sessions // 20 if flag else sessions
            clicks = rng.binomial(count, attraction[query, doc] * rank ** -exponents[device])
            feature = quality[query, doc] if device == "mobile" else -doc / 4
            rows.append((query, doc, rank, flag, count, clicks, device, feature))
    names = ["query", "doc", "position", "randomised", "impressions", "clicks", "device", "quality"]
    return pl.DataFrame(rows, names, orient="row"), attraction


def run_log(log, directory, segments):
    log.write_parquet(directory / "log.parquet")
    clicks = {"log": directory / "log.parquet", "features": ["quality"], "segments": segments}
    run = ltr_cli.run({"clicks": clicks}, out=directory / "run")
    return run, {entry["value"]: entry for entry in run.details["offline"]["segments"]}


def test_equal_segments_share_one_curve(tmp_path):
    log = build_log({"desktop": 1.0, "mobile": 1.0})[0]
    run, segments = run_log(log, tmp_path, ["device", "query_frequency"])
    assert list(segments) == ["desktop", "mobile", "head", "torso", "tail"]
    assert {entry["bias"] for entry in segments.values()} == {"shared"}
    entry = run.read_json("offline_evaluation")["rankers"]["default"]["segments"]
    assert entry["device"]["mobile"]["conclusion"] == "better"
    assert list(entry["query_frequency"]) == ["head", "torso", "tail"]
    assert "separate position bias" not in str(run.messages)


def compute_true_change(run, log, attraction, is_included=lambda queries: queries >= 0):
    features = log.filter(randomised=0).sort("query", "doc").select("quality").to_numpy()
    order = np.argsort(-run.load_ranker("default").predict(features).reshape(-1, 5), kind="stable")
    queries = run.query_ids.astype(int)
    queries = queries[is_included(queries)]
    curves = RANKS ** -np.array(list(EXPONENTS.values()))[queries % 2, None]
    weights = curves * TRAFFIC[queries % 5, None]
    clicks = (np.take_along_axis(attraction, order, 1)[queries] * weights).sum()
    return clicks / (attraction[queries] * weights).sum() - 1


def test_different_segments_get_own_curves(tmp_path):
    log, attraction = build_log(EXPONENTS)
    run, segments = run_log(log, tmp_path, ["device", "query_frequency"])
    for device, exponent in EXPONENTS.items():
        assert segments[device]["bias"] == "own"
        assert segments[device]["examination"] == pytest.approx(RANKS**-exponent, abs=0.1)
    assert "separate position bias for device=desktop, device=mobile" in str(run.messages)
    entry = run.read_json("offline_evaluation")["rankers"]["default"]
    truth = compute_true_change(run, log, attraction)
    assert entry["relative_change"] == pytest.approx(truth, rel=0.1)
    truth = compute_true_change(run, log, attraction, lambda queries: queries % 5 < 3)
    assert entry["segments"]["query_frequency"]["tail"]["relative_change"] == pytest.approx(
        truth, rel=0.1
    )


def test_exploration_in_one_segment_does_not_identify_another(tmp_path):
    log, attraction = build_log(EXPONENTS)
    log = log.remove(device="mobile", randomised=1)
    run, segments = run_log(log, tmp_path, ["device"])
    assert segments["mobile"]["bias"] == "not identified"
    entry = run.read_json("offline_evaluation")["rankers"]["default"]
    assert entry["lower_bound"] < compute_true_change(run, log, attraction) < entry["upper_bound"]
    assert entry["conclusion"] == "inconclusive"


def test_mixed_bias_recovers_relevance_under_different_rankings():
    relevance, offsets = np.array([0.2, 0.4]), np.array([0, 2])
    curves, scales = np.array([[1, 0.8], [1, 0.25]]), np.array([1.0, 0.5])
    rows, ranks, impressions = np.array([0, 1, 0, 1]), np.array([1, 2, 2, 1]), np.full(4, 10**6)
    devices = np.array([0, 0, 1, 1])
    clicks = impressions * relevance[rows] * curves[devices, ranks - 1] * scales[devices]
    records = rows, ranks, impressions, clicks, np.zeros(4, bool)
    log, desktop, mobile = (
        aggregate_cells(offsets, np.array([10**6]), *(values[mask] for values in records))[0]
        for mask in (devices >= 0, devices == 0, devices == 1)
    )
    biases = [Bias.from_curve("given", curve) for curve in curves]
    for parts in ([(desktop, biases[0]), (mobile, biases[1])], [(mobile, biases[1])]):
        examination = compute_cell_bias(mix_biases(log, biases[0], parts), log)[0]
        estimates = log.by_row(log.clicks) / log.by_row(log.impressions * examination)
        assert estimates[1] / estimates[0] == pytest.approx(2, rel=0.01)


def test_frequency_classes_split_traffic_in_thirds():
    frequencies = np.array([1.0] * 30 + [30] + [10] * 3)
    expected = ["tail"] * 30 + ["head"] + ["torso"] * 3
    assert classify_frequencies(frequencies, "sessions").tolist() == expected
    assert set(classify_frequencies(np.ones(7), "sessions")) == {"torso"}


def test_paired_change_matches_t_interval():
    rng = np.random.default_rng(0)
    baseline = rng.uniform(0.4, 0.8, 400)
    values = baseline + rng.normal(0.01, 0.1, 400)
    expected = np.array(ttest_rel(values, baseline).confidence_interval(0.99)) / baseline.mean()
    change = estimate_paired_change(values, baseline, np.ones(400), 0.01)
    assert change[1:] == pytest.approx(expected, abs=5e-4)
    assert estimate_paired_change(np.ones(3), np.full(3, 0.5), np.ones(3), 0.05).lower_bound == 0


@pytest.fixture
def labelled_table(ltr):
    """`old` ranks perfectly on desktop, and at random on mobile."""
    rng, queries = np.random.default_rng(0), np.repeat(np.arange(300), 6)
    labels, is_mobile = rng.integers(3, size=len(queries)), queries % 2 == 1
    table = pl.DataFrame(
        {
            "qid": queries,
            "label": labels,
            "x": labels + rng.normal(size=len(labels)),
            "old": np.where(is_mobile, 0, labels) + rng.random(len(labels)),
            "device": np.where(is_mobile, "mobile", "desktop"),
            "traffic": TRAFFIC[queries % 5],
        }
    ).sample(fraction=1, shuffle=True, seed=0)
    table.write_csv("data.csv")
    Path("spec.yaml").write_text(
        "dataset: {path: data.csv, test_fraction: 0.5, columns: {ignore: [traffic]}}\n"
        "learners: {new: {model: linear}}\nbaselines: {old: {column: old}}\n"
        "evaluation: {segments: [device]}"
    )
    return table


@pytest.mark.parametrize(
    ("overrides", "role"),
    [([], "also a feature"), (["dataset.columns.ignore=[device, traffic]"], "not a feature")],
)
def test_label_segments_match_per_query_values(ltr, labelled_table, overrides, role):
    output = ltr("run", "spec.yaml", *overrides, "--out", "run")
    assert f"'device' is {role}" in output.err
    assert "device=mobile" in output.out
    run = ltr_cli.Run(Path("run"))
    assert ("device=mobile" in run.load_ranker("new").feature_names) == (not overrides)
    segments = run.read_json("offline_evaluation")["rankers"]["new"]["segments"]["device"]
    assert [entry["conclusion"] for entry in segments.values()] == ["worse", "better"]
    is_mobile = run.query_ids.astype(int) % 2 == 1
    new, old = (np.nanmean(run.per_query(name, "ndcg@10")[is_mobile]) for name in ("new", "old"))
    assert segments["mobile"]["mean"] == pytest.approx(new)
    assert segments["mobile"]["relative_change"] == pytest.approx(new / old - 1)


def test_label_frequency_classes_follow_query_weights(ltr, labelled_table):
    overrides = "dataset.columns={weight: traffic}", "evaluation.segments=query_frequency"
    ltr("run", "spec.yaml", *overrides, "--out", "run")
    run = ltr_cli.Run(Path("run"))
    entry = run.read_json("offline_evaluation")["rankers"]["new"]
    assert entry["mean"] == pytest.approx(run.metrics["new"]["weighted_ndcg@10"])
    head = entry["segments"]["query_frequency"]["head"]
    assert head["queries"] == np.count_nonzero(run.query_ids.astype(int) % 5 == 4)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("label", "constant within a query"),
        ("qid", "limit of 50"),
        ("devise", "'device'"),
        ("query_frequency", "dataset.columns.weight"),
    ],
)
def test_invalid_label_segment_is_refused(ltr, labelled_table, column, message):
    assert message in ltr("run", "spec.yaml", f"evaluation.segments={column}", status=2).err
