"""Parsing svmlight beside XGBoost's reader, and loading a dataset with a cold and a warm cache."""

import json
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

from benchmarks.inputs import generate_mslr_like, generate_yahoo_like
from benchmarks.measure import (
    WORK_DIRECTORY,
    Row,
    get_public_data_directory,
    measure_best_time,
    run_process,
)
from ltr_cli.core.threads import get_thread_count
from ltr_cli.data.features.readers import prepare_rows
from ltr_cli.data.features.svmlight import read_svmlight
from ltr_cli.data.load import load_dataset
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.data.options import DatasetOptions


def run_benchmark(full):
    yield _time_parsing("MSLR-like, synthetic", generate_mslr_like(1 if full else 0.1).valid)
    yield _time_parsing("Yahoo-like, synthetic", generate_yahoo_like(1 if full else 0.1).test)
    if directory := get_public_data_directory():
        with tempfile.NamedTemporaryFile(dir=WORK_DIRECTORY) as repeated:
            repeated.write(
                (directory / "mslr-sample" / "test.txt").read_bytes() * (200 if full else 50)
            )
            repeated.flush()
            yield _time_parsing("real MSLR rows, repeated", Path(repeated.name))
    yield from _time_loading(generate_mslr_like(1 if full else 0.1))


def _time_parsing(title, path):
    import xgboost

    def parse_with_xgboost():
        with warnings.catch_warnings(action="ignore"):  # Its text reader is deprecated.
            return xgboost.DMatrix(f"{path}?format=libsvm", nthread=get_thread_count(), silent=True)

    assert len(read_svmlight(path).features) == parse_with_xgboost().num_row()
    return Row(
        f"Parse {path.stat().st_size / 1e6:,.0f} MB of svmlight ({title})",
        measure_best_time(lambda: read_svmlight(path)),
        "XGBoost's reader",
        measure_best_time(parse_with_xgboost),
        "ltr also validates and computes a SHA-256",
    )


def _time_loading(files):
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as cache:
        command = (sys.executable, "-m", "benchmarks.time_reading", *files)
        cold, warm = (json.loads(run_process(*command, LTR_CACHE=cache).output) for _ in range(2))
    check_seconds = warm["load_cpu"] + _measure_cached_checks(files)
    size = f"{cold['rows']:,} synthetic MSLR-like rows"
    memory = f"matrix {cold['matrix'] / 1e9:.2f} GB"
    if cold["private"]:
        memory += f"; peak private memory {cold['private'] / cold['matrix']:.2f}x that"
    yield Row(f"Load and cache {size}", cold["load"], note=memory)
    note = f"CPU time, {check_seconds / cold['load_cpu']:.1%} of the first load's"
    yield Row(f"Validate, hash and order {size}", check_seconds, note=note)
    yield Row(f"Reopen {size}", warm["load"], "the first load", cold["load"])
    yield Row(f"Fit a normaliser, and apply it to the training split of {size}", warm["normalise"])


def _measure_cached_checks(files):
    """Returns the CPU time of the checks that a first load runs, and a warm load skips."""
    seconds, small_path = 0, generate_mslr_like(0.001).valid
    prepare_rows(small_path, read_svmlight(small_path), presort=True)  # Loads the kernels.
    for path in files:
        rows = read_svmlight(path)
        start = time.process_time()
        prepare_rows(path, rows, presort=path != files.test)
        seconds += time.process_time() - start
    return seconds


def _get_private_bytes():
    """Returns the anonymous resident memory. Only Linux reports it."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("RssAnon:")[1].split()[0]) * 1024 if status.exists() else 0


def _measure_load(train, valid, test):
    peak, done = [0], threading.Event()

    def poll_memory():
        while not done.wait(0.01):
            peak[0] = max(peak[0], _get_private_bytes())

    options = DatasetOptions(train=train, valid=valid, test=test)
    threading.Thread(target=poll_memory, daemon=True).start()
    load_dataset(
        DatasetOptions(path=generate_mslr_like(0.001).train)
    )  # Keeps imports out of the timing.
    start, cpu_start = time.perf_counter(), time.process_time()
    dataset = load_dataset(options)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    done.set()
    matrices = [split.documents.features for split in (dataset.train, dataset.valid, dataset.test)]
    return {
        "load": seconds,
        "load_cpu": cpu_seconds,
        "private": peak[0],
        "rows": sum(map(len, matrices)),
        "matrix": sum(matrix.nbytes for matrix in matrices),
        "normalise": measure_best_time(
            lambda: Normaliser.fit(matrices[0]).transform(matrices[0]), 2
        ),
    }


if __name__ == "__main__":
    print(json.dumps(_measure_load(*sys.argv[1:])))
