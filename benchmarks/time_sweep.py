"""A sweep against a shell loop over `ltr run`, and `ltr compare` over 1,000 runs."""

import json
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import LTR, WORK_DIRECTORY, Row, get_public_data_directory, run_process
from ltr_cli.evaluation.evaluate import Evaluation
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.runs.results import ExperimentResult, RankerResult, RunContext
from ltr_cli.runs.writing import write_run

METRICS = ["ndcg@10", "map", "mrr", "err@10"]


def time_sweep_against_loop(directory, full):
    data = get_public_data_directory()
    dataset = {"path": str(data / "mq2008")} if data else {"name": "synthetic", "queries": 250}
    learners = {
        "naive": {"method": "ranksvm", "estimator": "naive"},
        "ips": {"method": "ranksvm", "estimator": "ips"},
        "trees": {"method": "lambdamart"},
    }
    spec = directory / "spec.yaml"
    spec.write_text(json.dumps({"dataset": dataset, "clicks": {}, "learners": learners}))
    etas, sessions, seeds = [0, 0.5, 1, 1.5, 2], [1000, 10_000, 100_000, 1_000_000], range(2)
    if not full:
        etas, sessions, seeds = [1, 2], [1000, 100_000], range(1)
    grid = {"clicks.eta": etas, "clicks.sessions": sessions, "seed": seeds}
    run_process(LTR, "run", spec, "--out", directory / "warm")  # Fills the caches for both.
    axes = [f"{key}={','.join(map(str, values))}" for key, values in grid.items()]
    sweep = run_process(LTR, "sweep", spec, *axes, "--out", directory / "sweep")
    loop_seconds = 0.0
    for number, values in enumerate(product(*grid.values())):
        point = [f"{key}={value}" for key, value in zip(grid, values, strict=True)]
        loop_seconds += run_process(
            LTR, "run", spec, *point, "--out", directory / f"loop/{number}"
        ).seconds
    sweep_metrics, loop_metrics = (
        sorted(path.read_bytes() for path in directory.glob(f"{name}/*/metrics.json"))
        for name in ("sweep", "loop")
    )
    assert sweep_metrics == loop_metrics
    description = f"Sweep of {len(sweep_metrics)} cells, {'MQ2008' if data else 'synthetic data'}"
    note = "two RankSVMs, LambdaMART and the default skyline; equal metrics"
    yield Row(description, sweep.seconds, "shell loop over ltr run", loop_seconds, note)
    resumed = run_process(LTR, "sweep", spec, *axes, "--out", directory / "sweep")
    yield Row("The same sweep again, with nothing left to run", resumed.seconds)


def time_large_comparison(directory, full):
    rng, queries = np.random.default_rng(0), np.arange(7000 if full else 500).astype(str)
    learners = {name: {"method": "ranknet"} for name in ("naive", "ips", "default")}

    def build_ranker_result():
        values = {metric: rng.uniform(size=len(queries)) for metric in METRICS}
        means = {metric: metric_values.mean() for metric, metric_values in values.items()}
        return RankerResult(Evaluation(values, means, len(queries), 0))

    names = "initial", *learners
    results = [
        ExperimentResult(
            "synthetic",
            True,
            queries,
            "",
            {name: build_ranker_result() for name in names},
            "initial",
        )
        for _ in range(7)
    ]
    for number in range(1000):
        content = {"dataset": {"name": "synthetic"}, "learners": learners, "seed": number % 5}
        spec = read_spec(content | {"clicks": {"eta": number // 5 / 100}})
        write_run(spec, "ranking", results[number % 7], RunContext(), directory / f"many/{number}")
    process = run_process(LTR, "compare", directory / "many")
    note = f"200 settings x 5 seeds x 4 rankers x {len(queries):,} synthetic queries"
    yield Row("Compare 1,000 runs", process.seconds, note=f"{note}; {process.gigabytes:.2f} GB")


def run_benchmark(full):
    with TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        yield from time_sweep_against_loop(Path(directory), full)
        yield from time_large_comparison(Path(directory), full)
