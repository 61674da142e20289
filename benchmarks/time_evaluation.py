"""Evaluation of arrays against pytrec_eval, and of TREC files against ir_measures."""

import json
import sys

import numpy as np
import polars as pl
import pytrec_eval

from benchmarks.measure import LTR, WORK_DIRECTORY, Row, measure_best_time, run_process
from ltr_cli.core.arrays import compute_offsets, compute_segment_ids
from ltr_cli.data.trec import write_qrels
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.evaluation.options import Convention

# The command of ir_measures 0.4.3 cannot parse metric names on Python 3.14, so call its API.
IR_MEASURES_SCRIPT = """
import sys
from ir_measures import AP, RR, P, calc_aggregate, nDCG, read_trec_qrels, read_trec_run
qrels, run = read_trec_qrels(sys.argv[1]), read_trec_run(sys.argv[2])
for measure, value in calc_aggregate([nDCG @ 10, AP, RR, P @ 10], qrels, run).items():
    print(measure, value)
"""
GRADE_PROBABILITIES = [0.52, 0.32, 0.13, 0.02, 0.01]  # As in MSLR-WEB.


def run_benchmark(full):
    yield _time_arrays(6300 if full else 2000)
    yield _time_files(3, 10)
    yield _time_files(5000 if full else 1000, 1000)


def _time_arrays(query_count):
    rng = np.random.default_rng(0)
    offsets = compute_offsets(rng.integers(10, 230, query_count))
    labels = rng.choice(5, offsets[-1], p=GRADE_PROBABILITIES).astype(np.float32)
    scores = (labels + rng.normal(0, 2, len(labels))).astype(np.float32)
    ranking, qrels = {}, {}
    for row, query in enumerate(map(str, compute_segment_ids(offsets))):
        ranking.setdefault(query, {})[f"d{row}"] = float(scores[row])
        qrels.setdefault(query, {})[f"d{row}"] = int(labels[row])
    names = ["ndcg_cut_10", "map", "recip_rank", "P_10"]
    peer = pytrec_eval.RelevanceEvaluator(qrels, set(names))
    convention = Convention(gain="linear", empty="zero")

    def evaluate_arrays():
        return evaluate(scores, labels, offsets, names, convention)

    peer_result = peer.evaluate(ranking).values()
    for name, mean in evaluate_arrays().means.items():
        assert abs(mean - np.mean([values[name] for values in peer_result])) < 1e-4
    return Row(
        f"Four metrics on {len(labels):,} synthetic rows",
        measure_best_time(evaluate_arrays, 9),
        "pytrec_eval",
        measure_best_time(lambda: peer.evaluate(ranking), 9),
        "building the peer's dictionaries and evaluator is not timed",
    )


def _time_files(query_count, depth):
    ranking, qrels = (
        WORK_DIRECTORY / f"trec-{query_count}x{depth}.{kind}" for kind in ("run", "qrels")
    )
    if not qrels.exists():
        _write_files(ranking, qrels, query_count, depth)
    names = ["nDCG@10", "AP", "RR", "P@10"]
    commands = [
        [LTR, "eval", "--qrels", qrels, "--run", ranking, "-m", ",".join(names), "--json"],
        [sys.executable, "-c", IR_MEASURES_SCRIPT, qrels, ranking],
    ]
    actual, peer_result = (
        min((run_process(*command) for _ in range(2)), key=lambda process: process.seconds)
        for command in commands
    )
    for name, value in map(str.split, peer_result.output.splitlines()):
        assert abs(json.loads(actual.output)[name] - float(value)) < 1e-4
    return Row(
        f"`ltr eval` on a synthetic run of {query_count * depth:,} lines",
        actual.seconds,
        "ir_measures",
        peer_result.seconds,
    )


def _write_files(ranking, qrels, query_count, depth):
    """Scores have four decimals, so some tie. A tenth of the documents are judged."""
    rng = np.random.default_rng(0)
    size = query_count * depth
    grades = rng.choice(5, size, p=GRADE_PROBABILITIES)
    rows = pl.DataFrame(
        {
            "query": np.arange(size) // depth + 1,
            "doc": rng.permutation(size) + 10**8,
            "score": (grades + rng.normal(10, 2, size)).round(4),
            "grade": grades,
        }
    ).with_columns(pl.col("query").cast(pl.String), doc=pl.format("document-{}", "doc"))
    sorted_rows = rows.sort(pl.col("query").cast(int), -pl.col("score"))
    lines = sorted_rows.select(
        "query", pl.lit("Q0"), "doc", pl.int_range(size).alias("rank") % depth + 1, "score", tag=0
    )
    lines.write_csv(ranking, include_header=False, separator=" ")
    write_qrels(rows.gather_every(10), qrels)
