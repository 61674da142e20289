"""Times the scoring of 100 candidates, beside LightGBM on the same trees."""

import lightgbm
import numpy as np

import ltr_cli
from benchmarks.measure import Row, measure_best_time
from ltr_cli.rankers.models.trees import Trees

CANDIDATE_COUNT, FEATURE_COUNT, CALL_COUNT = 100, 50, 200
RULES = {"monotone": {2: "increasing"}, "tiers": [1]}
LEARNERS = {
    "LambdaMART": {"method": "lambdamart"},
    "LambdaMART with rules": {"method": "lambdamart"} | RULES,
    "Default learner with rules": RULES,
}


def _time_calls(predict):
    predict()
    return measure_best_time(lambda: [predict() for _ in range(CALL_COUNT)], 5) / CALL_COUNT


def _benchmark_learner(name, features, labels):
    ranker = ltr_cli.fit(features, labels, np.arange(len(labels)) // 40, **LEARNERS[name])
    boosters = [
        lightgbm.Booster(model_str=model.text)
        for _, model in ranker.members
        if type(model) is Trees
    ]
    rows = features[:CANDIDATE_COUNT]
    return Row(
        f"{name}, {CANDIDATE_COUNT} synthetic candidates",
        _time_calls(lambda: ranker.predict(rows)),
        "LightGBM, one thread",
        _time_calls(lambda: [booster.predict(rows, num_threads=1) for booster in boosters]),
        f"{sum(booster.num_trees() for booster in boosters)} trees; LightGBM scores only those",
    )


def run_benchmark(full):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40_000 if full else 12_000, FEATURE_COUNT)).astype(np.float32)
    features[:, 0] = features[:, 0] > -1
    utility = (
        np.sin(2 * features[:, 2:12]).sum(axis=1) + features[:, 1] + rng.normal(size=len(features))
    )
    for name in LEARNERS:
        yield _benchmark_learner(name, features, np.digitize(utility, [0, 2, 4]))
