"""Start-up, and whole experiments against the script that a user would write."""

import json
import sys
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.inputs import generate_mslr_like, generate_yahoo_like
from benchmarks.measure import LTR, WORK_DIRECTORY, Row, get_public_data_directory, run_process
from ltr_cli.runs.directory import Run

CONFIGS = Path(__file__).parents[1] / "configs"


class SpecRunner:
    def __init__(self, directory):
        self.directory, self.numbers = Path(directory), count()

    def __call__(self, spec, *overrides, cache="cache", **environment):
        output_directory = self.directory / f"run-{next(self.numbers)}"
        if isinstance(spec, dict):
            (self.directory / "spec.yaml").write_text(json.dumps(spec, default=str))
            spec = self.directory / "spec.yaml"
        command = LTR, "run", spec, *overrides, "--out", output_directory
        return run_process(*command, LTR_CACHE=str(self.directory / cache), **environment), Run(
            output_directory
        )


def _build_row(description, process, note=""):
    return Row(
        description,
        process.seconds,
        note="; ".join(filter(None, [f"{process.gigabytes:.2f} GB", note])),
    )


def _format_ndcg(run):
    return "NDCG@10 " + ", ".join(f"{name} {m['ndcg@10']:.3f}" for name, m in run.metrics.items())


def _time_small_runs(ltr):
    demo, kernel_cache = CONFIGS / "demo.yaml", str(ltr.directory / "kernels")
    for command in ("--help", "init", "schema", "data list"):
        yield _build_row(
            f"`ltr {command}`", run_process(LTR, *command.split(), directory=ltr.directory)
        )
    yield _build_row("`ltr run --dry-run`", run_process(LTR, "run", demo, "--dry-run"))
    files = generate_yahoo_like(0.01)
    spec = {"dataset": files._asdict(), "clicks": {}}
    first, _ = ltr(spec, NUMBA_CACHE_DIR=kernel_cache)
    warm, _ = ltr(spec, cache="other cache", NUMBA_CACHE_DIR=kernel_cache)
    note = f"{first.seconds - warm.seconds:.1f} s more on the first run after installing"
    yield _build_row("`ltr run`, default learner and skyline, 1% of Yahoo's size", warm, note)
    yield _build_row("`make demo`", ltr(demo)[0])
    if data_directory := get_public_data_directory():
        arguments = CONFIGS / "mq2008_pbm.yaml", f"dataset.path={data_directory / 'mq2008'}"
        ltr(*arguments)
        million_seconds, billion_seconds = (
            min(ltr(*arguments, f"clicks.sessions={sessions}")[0].seconds for _ in range(3))
            for sessions in (10**6, 10**9)
        )
        yield Row(
            "`ltr run` on MQ2008, 10^9 sessions",
            billion_seconds,
            "ltr, 10^6 sessions",
            million_seconds,
        )


def _time_against_script(ltr, fraction):
    files, sessions = generate_yahoo_like(fraction), round(10**6 * fraction)
    spec = {"dataset": files._asdict(), "clicks": {"sessions": sessions}, "skyline": None}
    ltr_process, run = ltr(
        spec | {"learners": {"default": {"propensity": "estimated"}}}, cache="cold"
    )
    script = Path(__file__).parent / "peers" / "script.py"
    script_process = run_process(sys.executable, script, files.train, files.test, sessions)
    note = (
        f"{ltr_process.gigabytes:.2f} GB and {script_process.gigabytes:.2f} GB; "
        f"{_format_ndcg(run)}, script {float(script_process.output):.3f}"
    )
    description = f"Files to metrics, cold, {fraction:.0%} of Yahoo's size, "
    description += f"{sessions:,} sessions"
    return Row(description, ltr_process.seconds, "a LightGBM script", script_process.seconds, note)


def _time_with_skyline(ltr):
    spec = {"clicks": {"sessions": 10**6}, "learners": {"default": {"propensity": "estimated"}}}
    process, run = ltr(spec | {"dataset": generate_mslr_like()._asdict()})
    skyline_seconds = run.read_json("timings")["fit skyline"]
    note = f"the skyline takes {skyline_seconds:.0f} s; {_format_ndcg(run)}"
    description = "Files to metrics, cold, MSLR-WEB30K's size, 10^6 sessions, with the skyline"
    return _build_row(description, process, note)


def run_benchmark(full):
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        ltr = SpecRunner(directory)
        yield from _time_small_runs(ltr)
        yield _time_against_script(ltr, 0.2 if full else 0.05)
        if full:
            yield _time_with_skyline(ltr)
