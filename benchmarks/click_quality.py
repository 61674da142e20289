"""NDCG@10 of the default learner, plain IPS, LightGBM and XGBoost on the same clicks.

    LTR_TEST_DATA=... python -m benchmarks.click_quality --sessions 2e4 --runs 15

Run n uses fold n % 5 + 1 of a real dataset, and seed n.
"""

import argparse
import hashlib
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import xgboost

from benchmarks.measure import WORK_DIRECTORY, get_public_data_directory
from benchmarks.peers import boosters
from benchmarks.peers.boosters import PEERS, TREES, Sessions
from benchmarks.stages import compute_ndcg, create_pipeline
from ltr_cli.core.files import read_json, write_atomically, write_json

DATASETS = {
    "mq2008": lambda fold: {"path": get_public_data_directory() / "mq2008", "fold": fold},
    "lightgbm-rank": lambda fold: {
        "path": get_public_data_directory() / "lightgbm-rank",
        "folds": 5,
        "fold": fold,
    },
    "mslr-sample": lambda fold: {
        "path": get_public_data_directory() / "mslr-sample",
        "folds": 5,
        "fold": fold,
    },
    "synthetic": lambda fold: {"name": "synthetic"},
}

LEARNERS = {
    "default": {},
    "IPS linear": {"method": "propensity_svm"},
    "IPS MLP": {"method": "softmax", "estimator": "ips"},
    "IPS trees": {"method": "lambdamart", "estimator": "ips"},
}


def evaluate_peers(data, log):
    """The peers take minutes on many sessions, so their figures are cached on disk."""
    sessions = Sessions.from_log(log)
    digest = hashlib.sha256(Path(boosters.__file__).read_bytes())
    digest.update(f"{lightgbm.__version__} {xgboost.__version__}".encode())
    for array in (*sessions, data.train.documents.features, data.test.labels):
        digest.update(np.ascontiguousarray(array))
    path = WORK_DIRECTORY / "peer-quality" / f"{digest.hexdigest()}.json"
    if not path.exists():
        values, features = {}, data.train.documents.features[sessions.rows]
        for name, fit in PEERS.items():
            predict = fit(features, sessions)
            values[name] = compute_ndcg(predict(data.test.documents.features), data.test)
            # The number of trees is selected on true labels, which no click learner may use.
            trees = max(
                (5, 10, 20, 50, TREES),
                key=lambda n: compute_ndcg(predict(data.valid.documents.features, n), data.valid),
            )
            values[f"{name}, stopped on labels"] = compute_ndcg(
                predict(data.test.documents.features, trees), data.test
            )
        with write_atomically(path) as temporary_path:
            write_json(temporary_path, values)
    return read_json(path)


def evaluate_run(dataset, model, sessions, run_index, arguments):
    pipeline = create_pipeline(
        dataset=DATASETS[dataset](run_index % 5 + 1),
        seed=run_index,
        clicks={"model": model, "sessions": sessions},
        learners={name: keys | {"propensity": "estimated"} for name, keys in LEARNERS.items()},
    )
    results = pipeline.fit_on_clicks() | (pipeline.fit_on_labels() if arguments.skyline else {})
    values = {name: result.test.means["ndcg@10"] for name, result in results.items()}
    return values | evaluate_peers(pipeline.data, pipeline.simulate_clicks("train")[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(DATASETS), choices=DATASETS)
    parser.add_argument("--models", nargs="+", default=["pbm", "cascade", "trust"])
    parser.add_argument("--sessions", nargs="+", type=float, default=[1e3, 1e4, 1e5, 1e6])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--skyline", action="store_true")
    arguments = parser.parse_args()
    for sessions, dataset, model in product(
        arguments.sessions, arguments.datasets, arguments.models
    ):
        runs = [evaluate_run(dataset, model, sessions, n, arguments) for n in range(arguments.runs)]
        cells = []
        for name in runs[0]:
            differences = [run["default"] - run[name] for run in runs]
            error = np.std(differences, ddof=1) / np.sqrt(len(runs)) if len(runs) > 1 else 0
            cells.append(f"{name} {np.mean([run[name] for run in runs]):.3f} ({error:.3f})")
        print(dataset, model, f"{sessions:,.0f}", *cells, sep=" | ", flush=True)
    print("In brackets: the standard error of the difference from the default learner.")


if __name__ == "__main__":
    main()
