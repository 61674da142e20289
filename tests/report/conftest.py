import numpy as np
import pytest

from ltr_cli.evaluation.evaluate import Evaluation
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.runs.results import ExperimentResult, RankerResult, RunContext
from ltr_cli.runs.writing import write_run
from ltr_cli.sweeps.directory import Sweep
from ltr_cli.sweeps.grid import format_point, format_value

CONTROLS = ("initial", "skyline")


@pytest.fixture
def store_run(tmp_path):
    """Writes a run directory with per-query `values` by ranker."""

    def write_directory(
        directory, values, *overrides, test="data", validation=0.0, metric="ndcg@10", oracles=()
    ):
        learners = {name: {"method": "ranksvm"} for name in values if name not in CONTROLS}
        content = {"dataset": {"path": "data"}, "clicks": {}, "learners": learners}
        rankers = {
            name: RankerResult(
                Evaluation(
                    {metric: np.array(ranker_values)},
                    {metric: float(np.nanmean(ranker_values))},
                    len(ranker_values),
                    0,
                ),
                {"click_dcg": validation},
                details={"propensity": "known"} if name in oracles else {},
            )
            for name, ranker_values in values.items()
        }
        queries = np.array([f"{test}{n}" for n in range(len(next(iter(values.values()))))])
        floor, skyline = (name if name in values else None for name in CONTROLS)
        result = ExperimentResult(test, False, queries, test, rankers, floor, skyline)
        write_run(
            read_spec(content, overrides), "ranking", result, RunContext(), tmp_path / directory
        )

    return write_directory


@pytest.fixture
def store_sweep(tmp_path, store_run):
    """Writes a sweep from (point, values, options of `store_run`)."""

    def write_directory(directory, cells):
        points = {format_point(point, ","): point for point, *_ in cells}
        for name, (point, values, options) in zip(points, cells, strict=True):
            overrides = [f"{key}={format_value(value)}" for key, value in point.items()]
            store_run(f"{directory}/{name}", values, *overrides, **options)
        grid = {key: [] for key in cells[0][0]}
        Sweep(tmp_path / directory).write_manifest(
            {"name": "run", "created": "", "grid": grid, "cells": points}
        )

    return write_directory
