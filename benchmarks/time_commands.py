"""Every command and Python call at each size of input, with a cold and a warm cache."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.inputs import SplitPaths, generate_mslr_like, generate_yahoo_like
from benchmarks.measure import LTR, WORK_DIRECTORY, get_public_data_directory, run_process

SESSIONS = 10**6
PYTHON_FIT = """
import ltr_cli, numpy as np, sys
features, labels, queries = (np.load(f"{name}.npy", "r") for name in sys.argv[1:])
ltr_cli.fit(features, labels, queries, method="ranksvm")
"""
PYTHON_PREDICT = """
import ltr_cli, numpy as np
ltr_cli.load("run").predict(np.load("features.npy", "r"))
"""
SAVE_ARRAYS = """
import numpy as np, pathlib, sys
from ltr_cli.core.arrays import compute_segment_ids
from ltr_cli.data.load import read_split
split, _ = read_split(pathlib.Path(sys.argv[1]))
np.save("features", split.documents.features)
np.save("labels", split.labels)
np.save("queries", compute_segment_ids(split.offsets))
"""


def _iterate_inputs(full):
    yield "Tiny", "yahoo", generate_yahoo_like(0.001), 1000
    if data_directory := get_public_data_directory():
        parts = [data_directory / "mq2008" / f"S{number}.txt" for number in range(1, 6)]
        with (WORK_DIRECTORY / "mq2008-train.txt").open("wb") as train:
            train.writelines(part.read_bytes() for part in parts[:3])
        yield "MQ2008", "mq2008", SplitPaths(Path(train.name), *parts[3:]), SESSIONS
    if full:
        yield "Yahoo's size", "yahoo", generate_yahoo_like(), SESSIONS
        yield "MSLR-WEB30K's size", "mslr-web30k", generate_mslr_like(), SESSIONS


class Workspace:
    """A working directory with one dataset, in which commands use what earlier ones wrote."""

    def __init__(self, directory, files, sessions):
        self.directory, self.files = directory, files
        dataset = {split: str(path) for split, path in files._asdict().items()}
        learners = {"default": {"propensity": "estimated"}}
        specs = {
            "spec": {"clicks": {"sessions": sessions}, "learners": learners, "skyline": None},
            "log": {"clicks": {"log": "log.parquet"}},
        }
        for name, spec in specs.items():
            (directory / f"{name}.yaml").write_text(json.dumps(spec | {"dataset": dataset}))
        (directory / "download").mkdir()
        for split, path in files._asdict().items():
            (directory / "download" / f"{split}.txt").symlink_to(path)

    def run_command(self, *command, output_name=None):
        if output_name:
            shutil.rmtree(self.directory / output_name, ignore_errors=True)
        environment = {
            "LTR_CACHE": str(self.directory / "cache"),
            "LTR_DATA": str(self.directory / "data"),
        }
        return run_process(*command, directory=self.directory, **environment)

    def time_command(self, *command, output_name=None, parses_data=False):
        """A command that parses data files runs twice: with no parsed file cached, then warm."""
        if parses_data:
            shutil.rmtree(self.directory / "cache", ignore_errors=True)
        self.processes = [
            self.run_command(*command, output_name=output_name) for _ in range(1 + parses_data)
        ]
        seconds = " / ".join(f"{process.seconds:.3g}" for process in self.processes)
        return f"{seconds} s, {max(process.gigabytes for process in self.processes):.2f} GB"

    def iterate_timings(self, benchmark):
        files, python = self.files, (sys.executable, "-c")
        yield (
            "ltr data add",
            self.time_command(LTR, "data", "add", benchmark, "download", output_name="data"),
        )
        shutil.rmtree(self.directory / "data")
        yield "ltr data check", self.time_command(LTR, "data", "check", *files, parses_data=True)
        run = "run", "spec.yaml", "--out", "run"
        yield "ltr run", self.time_command(LTR, *run, output_name="run", parses_data=True)
        simulate = "clicks", "simulate", "spec.yaml", "--out", "log.parquet"
        yield "ltr clicks simulate", self.time_command(LTR, *simulate, parses_data=True)
        yield (
            "ltr clicks check",
            self.time_command(LTR, "clicks", "check", "log.yaml", parses_data=True),
        )
        yield "ltr propensity", self.time_command(LTR, "propensity", "log.yaml", parses_data=True)
        logged = "run", "log.yaml", "--out", "logged"
        yield (
            "ltr run, on a log",
            self.time_command(LTR, *logged, output_name="logged", parses_data=True),
        )
        yield "ltr predict", self.time_command(LTR, "predict", "run", files.test, parses_data=True)
        (self.directory / "scores.txt").write_text(self.processes[0].output)
        scores = "--data", files.test, "--scores", "scores.txt"
        yield "ltr eval", self.time_command(LTR, "eval", *scores, parses_data=True)
        yield "ltr export", self.time_command(LTR, "export", "run", "--out", "ranker.onnx")
        sweep = "sweep", "spec.yaml", "clicks.eta=1,2", "--out", "sweep"
        yield (
            "ltr sweep, two cells",
            self.time_command(LTR, *sweep, output_name="sweep", parses_data=True),
        )
        yield "ltr compare", self.time_command(LTR, "compare", "sweep")
        yield "ltr report", self.time_command(LTR, "report", "sweep")
        yield "ltr list", self.time_command(LTR, "list", ".")
        yield "ltr show", self.time_command(LTR, "show", "run")
        call = "import ltr_cli; ltr_cli.run('spec.yaml', out='called')"
        yield (
            "ltr_cli.run",
            self.time_command(*python, call, output_name="called", parses_data=True),
        )
        self.run_command(*python, SAVE_ARRAYS, files.train)
        yield "ltr_cli.fit", self.time_command(*python, PYTHON_FIT, "features", "labels", "queries")
        yield "ltr_cli.load, predict", self.time_command(*python, PYTHON_PREDICT)


def run_benchmark(full):
    columns = {}
    for size, benchmark, files, sessions in _iterate_inputs(full):
        with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
            columns[size] = dict(
                Workspace(Path(directory), files, sessions).iterate_timings(benchmark)
            )
    for command in columns["Tiny"]:
        yield {"Command": command} | {size: cells[command] for size, cells in columns.items()}
