"""Quality on real data, against published figures."""

import numpy as np
import pytest

import ltr_cli


@pytest.fixture
def cross_validate(public_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compute_means(directory, metric, **spec):
        datasets = [{"path": public_data / directory, "fold": fold} for fold in range(1, 6)]
        runs = [ltr_cli.run({"dataset": d, "seed": d["fold"]} | spec).metrics for d in datasets]
        return {name: np.mean([run[name][metric] for run in runs]) for name in runs[0]}

    return compute_means


LETOR = {"metrics": ["map", "ndcg@1", "ndcg@10"], "convention": "letor"}


def test_mq2008_labels_match_published_map(cross_validate):
    learners = {
        name: {"method": name} for name in ("ranknet", "lambdarank", "lambdamart", "default")
    }
    learners["ranksvm"] = {"method": "ranksvm", "tune": {"c": [0.1, 1, 10]}}
    results = cross_validate("mq2008", "map", learners=learners, evaluation=LETOR)
    assert results["ranksvm"] == pytest.approx(0.4696, abs=0.01)
    assert results["ranksvm"] >= 0.465
    assert results["default"] >= 0.475
    assert min(results.values()) >= 0.46


def test_mq2008_fusion_reaches_expected_map(cross_validate):
    learners = {name: {"method": name} for name in ("borda", "fusion")}
    results = cross_validate("mq2008-agg", "map", learners=learners, evaluation=LETOR)
    assert results["borda"] >= 0.475
    assert results["fusion"] >= 0.49


def test_mq2008_debiasing_closes_gap_to_skyline(cross_validate):
    learners = {
        name: {"method": "ranknet", "model": "linear", "estimator": name}
        for name in ("naive", "ips")
    }
    learners["default"] = {"propensity": "estimated"}
    results = cross_validate("mq2008", "ndcg@10", clicks={"sessions": 20_000}, learners=learners)
    assert results["ips"] >= max(results["naive"] + 0.03, results["initial"])
    assert results["default"] - results["initial"] >= 0.9 * (
        results["skyline"] - results["initial"]
    )


def test_normalised_models_match_trees_on_raw_mslr_features(public_data, tmp_path):
    spec = {"dataset": {"path": public_data / "mslr-sample"}}
    learners = {name: {"method": name} for name in ("ranksvm", "ranknet", "lambdamart")}
    results = ltr_cli.run(spec | {"learners": learners}, out=tmp_path).metrics
    # Trees need no normalisation, so they show what the features allow.
    *normalised, trees = (means["ndcg@10"] for means in results.values())
    assert min(normalised) > trees - 0.05
