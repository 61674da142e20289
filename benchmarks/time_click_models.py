"""Fitting click models beside CLAX, on the same sessions, in CPU seconds without compilation.

CLAX_PYTHON names the Python of an environment with benchmarks/peers/requirements-clax.txt.
"""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import WORK_DIRECTORY, Row, get_public_data_directory, run_process
from benchmarks.sogou import read_sogou_log
from ltr_cli.clicks.fitting.pages import count_pages
from ltr_cli.clicks.fitting.selection import evaluate_fit
from ltr_cli.clicks.log import ResultLists, aggregate_cells
from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.simulator import simulate_clicks

CLAX_PYTHON = os.environ.get("CLAX_PYTHON", ".venv-clax/bin/python")
MODELS = ["pbm", "ubm", "dcm", "dbn"]


def read_sogou_pages(directory):
    """Returns (documents, clicks) of the training and test pages, each shaped (pages, 10)."""
    train, test = (read_sogou_log(directory / f"{name}_data") for name in ("train", "test"))
    rows = pl.concat([train, test])
    documents = rows.select(pl.struct("query", "doc").rank("dense")).to_numpy().reshape(-1, 10)
    pages = np.array([documents, rows["click"].to_numpy().reshape(-1, 10)], np.int64)
    return np.split(pages, [len(train) // 10], axis=1)


def simulate_pages(model, session_count):
    """Zipf-distributed queries, 200 sessions each on average, with swaps in 10% of sessions."""
    rng, query_count = np.random.default_rng(0), session_count // 200
    grades = rng.choice(5, 10 * query_count, p=[0.4, 0.3, 0.15, 0.1, 0.05]).astype(np.float64)
    options = SimulationOptions(
        model=model, sessions=session_count * 5 // 4, policy="swap", explore=0.1, frequency="zipf"
    )
    scores, offsets = grades + 2 * rng.normal(size=len(grades)), np.arange(query_count + 1) * 10
    log, _ = simulate_clicks([scores], grades, offsets, 4.0, options, rng)
    blocks = [[log.rows[block.cells], block.clicks] for block in log.iterate_session_blocks()]
    pages = np.concatenate(blocks, axis=1).reshape(2, -1, 10)
    return np.split(rng.permutation(pages, axis=1), [session_count], axis=1)


def build_log(documents, clicks, document_count):
    ranks = np.arange(documents.size) % 10 + 1
    ones, offsets = np.ones_like(ranks), np.array([0, document_count])
    log, cells = aggregate_cells(
        offsets, np.array([len(clicks)]), documents.ravel(), ranks, ones, clicks.ravel(), ones < 0
    )
    lists = ResultLists(np.arange(len(clicks) + 1) * 10, cells, clicks.ravel().astype(np.int8))
    return replace(log, sessions=lambda: iter([lists]))


def run_clax(train, test, document_count, names):
    if not Path(CLAX_PYTHON).exists():
        return {}
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        path = Path(directory, "pages.npz")
        keys = "train_documents", "train_clicks", "test_documents", "test_clicks"
        np.savez(
            path, document_count=document_count, **dict(zip(keys, [*train, *test], strict=True))
        )
        script = Path(__file__).parent / "peers" / "click_models.py"
        return json.loads(run_process(CLAX_PYTHON, script, path, *names).output.splitlines()[-1])


def compare_models(description, train, test, names):
    document_count = int(max(train[0].max(), test[0].max())) + 1
    documents, train_log = np.arange(document_count), build_log(*train, document_count)
    test_pages = count_pages(build_log(*test, document_count), documents)
    peer_results = run_clax(train, test, document_count, names)
    for name in names:
        for _ in range(2):  # The first call compiles.
            start = time.process_time()
            fit = CLICK_MODELS[name].fit(count_pages(train_log, documents))
            seconds = time.process_time() - start
        note = f"test log-likelihood {evaluate_fit(name, fit, test_pages).log_likelihood:.4f}"
        row = Row(f"Aggregate and fit {name}, {description}", seconds, note=note)
        if name in peer_results:
            row.peer, (row.peer_seconds, likelihood, epoch_count) = "CLAX", peer_results[name]
            row.note += f"; CLAX {likelihood:.4f} after {epoch_count} epochs"
        yield row


def run_benchmark(full):
    if get_public_data_directory():
        yield from compare_models(
            "Sogou", *read_sogou_pages(get_public_data_directory() / "sogou-pscm"), MODELS
        )
    session_count = 10**6 if full else 10**5
    for name in MODELS:
        description = f"{session_count:,} synthetic sessions"
        yield from compare_models(description, *simulate_pages(name, session_count), [name])
