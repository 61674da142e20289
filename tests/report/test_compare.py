import json
import re
import shutil

import numpy as np
import pytest
from scipy import stats

from ltr_cli.report.comparison import compare_runs


def compare_rows(ltr, *arguments, metric="ndcg@10"):
    records = json.loads(ltr("compare", *arguments, "--json").out)["rows"]
    return [row | row["metrics"][metric] for row in records]


def draw_values(seed, size=30):
    return np.random.default_rng(seed).uniform(size=size)


def test_compare_matches_scipy(ltr, store_run):
    floor = draw_values(0, 12)
    values = {
        "initial": floor,
        "a": floor + draw_values(1, 12) - 0.2,
        "b": floor + draw_values(2, 12) - 0.45,
    }
    values = {name: scores / 2 for name, scores in values.items()}  # Within [0, 1].
    floor = values["initial"]
    store_run("run", values)
    _, a, b = compare_rows(ltr, "run")
    p_a, p_b = (stats.ttest_rel(values[name], floor).pvalue for name in "ab")
    assert p_a < p_b
    assert [a["p"], a["p_holm"], b["p_holm"]] == pytest.approx([p_a, 2 * p_a, max(2 * p_a, p_b)])
    limits = stats.ttest_1samp(values["a"], 0).confidence_interval()
    assert [a["low"], a["high"]] == pytest.approx(list(limits))
    assert (a["wins"], a["ties"]) == ((values["a"] > floor).sum(), 0)
    exact = stats.permutation_test([values["b"] - floor], np.mean, permutation_type="samples")
    assert compare_rows(ltr, "run", "--test", "randomisation")[2]["p"] == pytest.approx(
        exact.pvalue
    )


def test_duplicated_results_do_not_narrow_interval(ltr, store_run, tmp_path):
    for seed in range(5):
        store_run(f"runs/{seed}", {"initial": draw_values(0), "a": draw_values(1)}, f"seed={seed}")
    for copy in ("copy", ".draft-1"):
        shutil.copytree(tmp_path / "runs/0", tmp_path / "runs" / copy)
    one, many = compare_rows(ltr, "runs/0")[1], compare_rows(ltr, "runs", "runs/1")[1]
    assert (many["seeds"], many["queries"]) == (5, 30)
    assert [many[k] for k in ("p", "low")] == pytest.approx([one[k] for k in ("p", "low")])
    assert len(json.loads(ltr("list", "--json").out)) == 6


def test_false_positive_rate_is_near_nominal(store_run, tmp_path):
    """Each seed moves all of a ranker's queries at once, which a test on queries alone misses."""
    rng, names = np.random.default_rng(0), [f"r{number}" for number in range(20)]
    for study in range(15):
        query_effects = rng.normal(0, 0.05, (21, 40))
        for seed in range(4):
            values = (
                0.5 + query_effects + rng.normal(0, 0.02, (21, 1)) + rng.normal(0, 0.05, (21, 40))
            )
            rankers = dict(zip(["initial", *names], values, strict=True))
            store_run(f"runs/{study}-{seed}", rankers, f"seed={seed}", f"clicks.eta={study}")
    for test in ("t", "randomisation"):
        estimates = compare_runs([tmp_path / "runs"], test_name=test).estimates["ndcg@10"].values()
        assert (
            0.005
            < np.mean(
                [estimate.p_value < 0.05 for estimate in estimates if estimate.p_value is not None]
            )
            < 0.1
        )


def test_folds_are_pooled_and_paired(ltr, store_sweep):
    floors, others = (
        [draw_values(0, 10), draw_values(1, 25)],
        [draw_values(2, 10), draw_values(3, 25)],
    )
    floors[0][3] = others[0][3] = np.nan
    cells = [
        (
            {"dataset.fold": f + 1, "seed": s},
            {"initial": floors[f], "a": others[f]},
            {"test": f"f{f}"},
        )
        for f in (1, 0)
        for s in (0, 1)
    ]
    store_sweep("sweep", cells)
    _, a = compare_rows(ltr, "sweep")
    floor, other = np.concatenate(floors), np.concatenate(others)
    assert (a["folds"], a["seeds"], a["queries"]) == (2, 2, 34)
    assert a["mean"] == pytest.approx(np.nanmean(other))
    assert a["p"] == pytest.approx(stats.ttest_rel(other, floor, nan_policy="omit").pvalue)


@pytest.mark.parametrize(
    ("overrides", "test", "message"),
    [
        ([], "other", "different test data"),
        (["seed=1"], "other", "different test data"),
        (["dataset.path=elsewhere", "dataset.fold=2"], "other", "different test data"),
        (["evaluation.convention=letor"], "data", "different conventions"),
    ],
)
def test_different_test_data_and_conventions_are_refused(ltr, store_run, overrides, test, message):
    store_run("one", {"a": draw_values(0)})
    store_run("two", {"a": draw_values(1)}, *overrides, test=test)
    assert message in ltr("compare", "one", "two", status=2).err
    assert [row["p"] for row in compare_rows(ltr, "one", "two", "--apart")] == [None, None]


def test_dataset_sweep_is_tested_within_each_dataset(ltr, store_sweep):
    values = {"initial": draw_values(0), "a": draw_values(1)}
    store_sweep("sweep", [({"dataset.path": name}, values, {"test": name}) for name in "xy"])
    assert [row["baseline"] for row in compare_rows(ltr, "sweep")] == [None, "initial"] * 2
    message = ltr("compare", "sweep", "--baseline", "dataset.path=x", status=2).err
    assert "different test data" in message


def test_baseline_selects_ranker_setting_or_both(ltr, store_sweep):
    values = [
        {"initial": draw_values(0), "a": draw_values(eta + 1), "b": draw_values(eta + 5)}
        for eta in (0, 1)
    ]
    store_sweep("sweep", [({"clicks.eta": eta}, values[eta], {}) for eta in (0, 1)])
    for baseline, expected in [
        (["a"], values[1]["a"]),
        (["clicks.eta=0.0"], values[0]["b"]),
        (["a", "clicks.eta=0"], values[0]["a"]),
    ]:
        last = compare_rows(ltr, "sweep", *(f"--baseline={text}" for text in baseline))[-1]
        assert last["p"] == pytest.approx(stats.ttest_rel(values[1]["b"], expected).pvalue)
    assert "Did you mean 'initial'" in ltr("compare", "sweep", "--baseline", "intial", status=2).err


def test_row_settings_contain_only_varying_keys(ltr, store_run, store_sweep):
    methods = ["ranksvm", "lambdamart"]
    cells = [
        ({"learners.a.method": method}, {"initial": draw_values(0), "a": draw_values(n + 1)}, {})
        for n, method in enumerate(methods)
    ]
    store_sweep("sweep", cells)
    expected = [{}, *({"learners.a.method": method} for method in methods)]
    assert [row["settings"] for row in compare_rows(ltr, "sweep")] == expected
    for number, directory in enumerate(["old", "new"]):
        store_run(directory, {"a": draw_values(number)})
    assert [row["settings"] for row in compare_rows(ltr, "old", "new")] == [
        {"run": "old"},
        {"run": "new"},
    ]
    store_run("both", {"a": draw_values(2)}, "clicks.eta=2", "clicks.noise=0")
    assert compare_rows(ltr, "old", "both")[1]["settings"] == {"clicks.eta": 2, "clicks.noise": 0}


def test_choose_selects_by_validation_score_per_fold(ltr, store_sweep):
    worse_on_test = {(1, 1), (2, 2)}
    cells = [
        (
            {"dataset.fold": fold, "learners.a.c": c},
            {"a": np.full(5, 0.2 if (fold, c) in worse_on_test else 0.9)},
            {"test": f"f{fold}", "validation": fold * float((fold, c) in worse_on_test)},
        )
        for fold in (1, 2)
        for c in (1, 2)
    ]
    store_sweep("sweep", cells)
    (chosen,) = compare_rows(ltr, "sweep", "--choose")
    assert (chosen["settings"], chosen["mean"]) == ({"learners.a.c": "1/2"}, pytest.approx(0.2))
    store_sweep("caps", [({"learners.a.max_weight": w}, {"a": draw_values(w)}, {}) for w in (1, 9)])
    assert "no common validation measure" in ltr("compare", "caps", "--choose", status=2).err


@pytest.mark.parametrize(("metric", "wins"), [("arp", 0), ("ndcg@10", 30)])
def test_wins_follow_metric_direction(ltr, store_run, metric, wins):
    store_run(
        "run", {"initial": draw_values(0), "a": draw_values(0) + draw_values(1)}, metric=metric
    )
    assert compare_rows(ltr, "run", metric=metric)[1]["wins"] == wins


@pytest.mark.parametrize("file", ["metrics.json", "per_query.npz", "spec.yaml", "provenance.json"])
@pytest.mark.parametrize("content", [b"", b"[1", b"{}", None])
def test_damaged_run_error_names_directory(ltr, store_run, tmp_path, file, content):
    store_run("broken", {"a": draw_values(0)})
    path = tmp_path / "broken" / file
    path.unlink() if content is None else path.write_bytes(content)
    assert "broken" in ltr("compare", "broken", status=2).err


def test_mq2008_folds_cover_every_query(ltr, public_data, tmp_path):
    spec = {
        "dataset": {"path": str(public_data / "mq2008")},
        "learners": {"svm": {"method": "ranksvm"}},
        "evaluation": {"metrics": "map", "convention": "letor"},
    }
    (tmp_path / "letor.yaml").write_text(json.dumps(spec))
    ltr("sweep", "letor.yaml", "--folds", 5, "-j", 1, "--out", "out")
    (row,) = compare_rows(ltr, "out", metric="map")
    assert row["queries"] == 784
    assert row["mean"] == pytest.approx(0.4696, abs=0.015)  # LETOR 4.0's RankSVM-Struct


@pytest.mark.parametrize(
    "selectors", [("initial", "a"), ("clicks.eta=0", "clicks.eta=1")], ids=["ranker", "key"]
)
def test_conflicting_baselines_are_refused(ltr, store_sweep, selectors):
    values = {"initial": draw_values(0), "a": draw_values(1)}
    store_sweep("sweep", [({"clicks.eta": eta}, values, {}) for eta in (0, 1)])
    options = [f"--baseline={selector}" for selector in selectors]
    assert "Keep one" in ltr("compare", "sweep", *options, status=2).err


def test_intervals_stay_within_metric_range(ltr, store_run):
    store_run("run", {"initial": [0, 0, 0.3], "a": [1, 1, 0.7]})
    floor, learner = compare_rows(ltr, "run")
    assert (floor["low"], learner["high"]) == (0, 1)
    assert "0.000 to" in (table := ltr("show", "run").out)
    assert "to 1.000" in table


@pytest.mark.parametrize(("gap", "is_shown"), [(1e-17, False), (0.01, False), (0.3, True)])
def test_gap_closed_requires_skyline_significantly_above_floor(ltr, store_run, gap, is_shown):
    floor = draw_values(0) / 2
    noise = np.tile([0.1, -0.1], 15) if gap > 1e-9 else 0
    store_run("run", {"initial": floor, "a": floor + 0.15, "skyline": floor + gap + noise})
    table = ltr("show", "run").out
    assert re.findall(r"(-?\d+)%(?! interval)", table) == (["0", "50", "100"] if is_shown else [])


def test_offline_estimates_have_no_interval_or_test(ltr, store_run):
    metric = "estimated_clicks_dr"
    store_run("run", {"initial": draw_values(0), "a": draw_values(0) + 1}, metric=metric)
    _, row = compare_rows(ltr, "run", metric=metric)
    assert (row["low"], row["p"], row["difference"]) == (None, None, pytest.approx(1))
    assert row["wins"] is None
    assert "95%" not in ltr("show", "run").out + ltr("compare", "run").out
