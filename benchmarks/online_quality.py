"""NDCG@10 of the lists shown so far and, in brackets, on the test split, by number of sessions.

    LTR_TEST_DATA=... python -m benchmarks.online_quality

Run n uses fold n % 5 + 1 of a real dataset, and seed n.
"""

import argparse
from itertools import product

import numpy as np

from benchmarks.click_quality import DATASETS
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.online.pipeline import OnlinePipeline
from ltr_cli.runs.results import RunContext

SESSION_COUNTS = [10**3, 10**4, 10**5]
LEARNERS = {
    "pdgd": {"method": "pdgd"},
    "default": {},
    "default, estimated bias": {"propensity": "estimated"},
    "default, no document effects": {"document_effects": False},
}


def evaluate_run(dataset, model, learner, run_index, start):
    spec = {
        "dataset": DATASETS[dataset](run_index % 5 + 1),
        "seed": run_index,
        "clicks": {"model": model, "sessions": SESSION_COUNTS[-1]},
        "online_learning": {"start": start},
        "learners": {"learner": LEARNERS[learner]},
    }
    pipeline = OnlinePipeline(read_spec(spec), RunContext())
    _, trace = pipeline.run_learner(pipeline.spec.learners["learner"])
    indices = map(trace.sessions.index, SESSION_COUNTS)
    return [[trace.online_values[index], trace.test_values[index]] for index in indices]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(DATASETS), choices=DATASETS)
    parser.add_argument("--models", nargs="+", default=["pbm"])
    parser.add_argument("--start", default="scratch", choices=["scratch", "initial"])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    for dataset, model, learner in product(arguments.datasets, arguments.models, LEARNERS):
        runs = [
            evaluate_run(dataset, model, learner, index, arguments.start)
            for index in range(arguments.runs)
        ]
        cells = [f"{shown:.3f} ({test:.3f})" for shown, test in np.mean(runs, axis=0)]
        print(dataset, model, learner, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
