"""Simulating counts and sessions."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import WORK_DIRECTORY, Row, measure_best_time
from benchmarks.stages import create_pipeline
from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.simulator import simulate_clicks
from ltr_cli.clicks.simulation.tables import iterate_session_frames, write_sessions

DATASET = {"name": "synthetic", "queries": 20_000, "features": 10, "documents": 24}


def run_benchmark(full):
    pipeline = create_pipeline(dataset=DATASET)
    train = pipeline.data.train
    scores = pipeline.initial_rankers[0].score(train.documents)

    def simulate_log(model, sessions):
        options, rng = SimulationOptions(model=model, sessions=sessions), np.random.default_rng(0)
        return simulate_clicks([scores], train.labels, train.offsets, 4.0, options, rng)[0]

    for model in CLICK_MODELS:
        baseline_seconds, seconds = (
            measure_best_time(partial(simulate_log, model, sessions)) for sessions in (10**6, 10**9)
        )
        log = simulate_log(model, 5 * 10**6)
        rate = 5 / measure_best_time(lambda log=log: sum(1 for _ in log.iterate_session_blocks()))
        description = f"Counts of 10^9 {model} sessions, 20,000 synthetic queries"
        yield Row(
            description,
            seconds,
            "ltr, 10^6 sessions",
            baseline_seconds,
            f"{rate:.0f} million single sessions a second",
        )
    log = simulate_log("pbm", 10**6)
    rows = pl.concat(iterate_session_frames(log, train))
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        for suffix, write in (("csv", rows.write_csv), ("parquet", rows.write_parquet)):
            path = Path(directory, f"sessions.{suffix}")
            seconds = measure_best_time(partial(write_sessions, log, train, path))
            description = f"Generate and write {len(rows):,} impressions as {suffix}"
            yield Row(
                description,
                seconds,
                "polars, writing only",
                measure_best_time(partial(write, path)),
            )
