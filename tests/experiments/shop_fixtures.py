"""Synthetic labelled rows and daily logs, for tests of baselines and retraining."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import ltr_cli

FEATURES = ["text", "unit price", "rating"]


def generate_rows(seed=0, query_count=60):
    """Values have one decimal, so that some lie on split thresholds. `vendor` is an oracle."""
    rng, row_count = np.random.default_rng(seed), query_count * 8
    features = rng.normal(size=(row_count, 3)).round(1)
    utility = features @ [1, -0.5, 0.5] + rng.normal(size=row_count)
    features[rng.random(features.shape) < 0.1] = np.nan
    columns = {
        "query": np.arange(row_count) // 8 + 1000 * seed,
        "doc": np.arange(row_count),
        "label": np.digitize(utility, [0, 1, 2]),
        "vendor": utility,
        "brand": rng.choice(["acme", "zeta", "nova"], row_count),
    }
    return pl.DataFrame(columns).hstack(pl.DataFrame(features, FEATURES))


def generate_log(rows, days, seed=0):
    """Shuffled pages of `rows`, 300 a day."""
    rng, session_count = np.random.default_rng(seed), 300 * len(days)
    pages = rng.permuted(np.tile(np.arange(8), (session_count, 1)), axis=1)
    shown = rows[(8 * rng.integers(len(rows) // 8, size=(session_count, 1)) + pages).ravel()]
    positions = np.tile(np.arange(1, 9), session_count)
    times = pl.Series([datetime(2026, 11, 1, 12, tzinfo=UTC) + timedelta(day) for day in days])
    return shown.drop("label").with_columns(
        session=np.arange(len(shown)) // 8 + 10**6 * seed,
        time=times.gather(np.arange(len(shown)) // 2400),
        position=positions,
        click=rng.random(len(shown)) < (0.05 + 0.3 * shown["label"].to_numpy()) / positions**0.7,
        randomised=True,
    )


def run_spec(ltr, name, status=0, **spec):
    """Returns the run, or the error message if `status` is not 0."""
    Path(f"{name}.yaml").write_text(json.dumps(spec))
    result = ltr("run", f"{name}.yaml", "--out", name, status=status)
    return " ".join(result.err.split()) if status else ltr_cli.Run(name)
