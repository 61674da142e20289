"""Compares the offline test and `reranker` with the truth, on synthetic click logs.

`python -m benchmarks.offline_coverage [--data synthetic] [--logs 8] [PATTERN]` prints a Markdown
table. Each log goes through `ltr_cli.run` with default settings. The truth is the change in
expected clicks on the test queries, or on all queries with `--all-queries`.
MQ2008 is read from `$LTR_TEST_DATA/mq2008`.
"""

import argparse
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import ltr_cli
from benchmarks.offline_logs import EXPLORATION, Scenario, SimulatedLog, load_dataset

MIN_LOSS = 1e-4
"""The truth has a simulation error well below this."""
TARGET_SCENARIOS = {
    f"{model}, hidden {hidden:g}, {exploration}": Scenario(hidden, exploration, {"model": model})
    for model in ("pbm", "trust")
    for hidden in (0, 0.5, 1)
    for exploration in EXPLORATION
}
STRESS_SCENARIOS = {
    "4x traffic, swaps": Scenario(0.5, "swaps", sessions_per_query=240),
    "5 sessions a query, shuffles": Scenario(0.5, "shuffles", sessions_per_query=5),
    "eye-tracking curve, none": Scenario(0.5, "none", {"curve": "ai", "eta": 1}),
    "eye-tracking curve, swaps": Scenario(0, "swaps", {"curve": "ai", "eta": 1}),
    "weak bias, none": Scenario(1, "none", {"eta": 0.2}),
    "cascade, none": Scenario(0.5, "none", {"model": "cascade"}),
    "cascade, shuffles": Scenario(0, "shuffles", {"model": "cascade"}),
    "dcm, swaps": Scenario(0, "swaps", {"model": "dcm"}),
    "dbn, shuffles": Scenario(0, "shuffles", {"model": "dbn"}),
    "ubm, swaps": Scenario(0.5, "swaps", {"model": "ubm", "eta": 1}),
    "Zipf traffic, swaps": Scenario(0.5, "swaps", {"frequency": "zipf"}),
    "unflagged shuffles": Scenario(0.5, "shuffles", is_flagged=False),
    "3 logging rankers, none": Scenario(0.5, "none", period_count=3),
    "drift, none": Scenario(1, "none", period_count=3, drift=0.3),
    "drift, shuffles": Scenario(1, "shuffles", period_count=3, drift=0.3),
    "unshown candidates, swaps": Scenario(0.5, "swaps", has_unshown_candidates=True),
}


def evaluate_log(data, scenario, seed, uses_all_queries=False):
    """Returns a row for `default` and one for `reranker`: the run's estimate, and the truth."""
    log = SimulatedLog(data, scenario, seed)
    with TemporaryDirectory() as name:
        spec, directory = log.write(Path(name)), Path(name, "run")
        run = ltr_cli.run(
            spec, f"clicks.seed={seed}", "learners.naive=null", "learners.default={}", out=directory
        )
        estimates = run.read_json("offline_evaluation")["rankers"]
        query_ids = data.query_ids if uses_all_queries else run.query_ids
        return [
            estimates[name]
            | {
                "ranker": name,
                "truth": log.compute_true_change(run.load_ranker(name), query_ids),
            }
            for name in ("default", "reranker")
        ]


def summarise_results(rows):
    frame, truth = pl.DataFrame(rows), pl.col("truth")
    default, reranker = (frame.filter(ranker=name) for name in ("default", "reranker"))
    is_covered = truth.is_between(
        pl.col("lower_bound") - MIN_LOSS, pl.col("upper_bound") + MIN_LOSS
    )
    return {
        "estimate": default["relative_change"].mean(),
        "truth": default["truth"].mean(),
        "width": (default["upper_bound"] - default["lower_bound"]).mean(),
        "reranker": reranker["truth"].mean(),
        "covered": frame.filter(is_covered).height,
        "conclusive": frame.filter(pl.col("conclusion") != "inconclusive").height,
        "losers": frame.filter(truth < -MIN_LOSS, conclusion="better").height,
        "count": frame.height,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="selects scenarios by name")
    parser.add_argument("--data", choices=("mq2008", "synthetic"), default="mq2008")
    parser.add_argument("--logs", type=int, default=8, help="logs for each scenario")
    parser.add_argument("--seed", type=int, default=0, help="the first log's seed")
    parser.add_argument("--all-queries", action="store_true", help="the truth on every split")
    arguments = parser.parse_args()
    print(
        "| Synthetic users | `default`: estimate | Truth | Width | `reranker`: truth | Covered "
        f"| Conclusive | Losers called better |\n|---|{'--:|' * 7}"
    )
    seeds = arguments.seed + np.arange(arguments.logs)
    for index, (name, scenario) in enumerate((TARGET_SCENARIOS | STRESS_SCENARIOS).items()):
        if re.search(arguments.pattern, name):
            data = load_dataset(arguments.data)
            rows = [
                row
                for seed in seeds
                for row in evaluate_log(data, scenario, 100 * seed + index, arguments.all_queries)
            ]
            print(
                "| {name} | {estimate:+.1%} | {truth:+.1%} | {width:.1%} | {reranker:+.1%} | "
                "{covered}/{count} | {conclusive} | {losers} |".format(
                    name=name, **summarise_results(rows)
                ),
                flush=True,
            )


if __name__ == "__main__":
    main()
