import json
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from ltr_cli.runs.directory import Run
from ltr_cli.sweeps.directory import Sweep
from ltr_cli.sweeps.source_digests import compute_package_digest

LTR = str(Path(sys.executable).with_name("ltr"))

# A click model with side effects chosen by `trust`, which pbm itself ignores.
PLUGIN_SOURCE = """
import os, pathlib, signal
from ltr_cli.clicks.models import CLICK_MODELS

def simulate_clicks(results, options):
    if options.trust == 0.1:
        raise RuntimeError("a bug in the plug-in")
    if options.trust == 0.2:
        os.kill(os.getpid(), signal.SIGKILL)
    if options.trust == 0.4:
        with open("data.txt", "a") as data:
            print("1 qid:new 1:1", file=data)
    if options.eta == 1 and pathlib.Path("crash_once").exists():
        pathlib.Path("crash_once").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return CLICK_MODELS["pbm"](results, options)
"""


def start_sweep(*arguments):
    return subprocess.Popen([LTR, "sweep", "spec.yaml", *arguments], stdout=subprocess.DEVNULL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_cells_reuse_stages_and_match_standalone_runs(ltr, project):
    with (project / "spec.yaml").open("a") as spec:
        spec.write("sweep: {clicks.eta: [0, 1], learners.ips.c: [0.1, 1]}")
    assert "ips (c=0.1)" in ltr("sweep", "spec.yaml", "-j", 1).out
    renamed = ltr("run", "spec.yaml", "display_names={ips: IPS}")
    assert "4 already done, 0 to run" in renamed.err
    (directory,) = (project / "runs").iterdir()
    third, fourth = (Run(directory / f"clicks.eta=1,learners.ips.c={c},seed=0") for c in (0.1, 1))
    assert {"load", "initial ranker", "fit skyline"} <= set(third.read_json("provenance")["reused"])
    assert "train clicks" in third.read_json("timings")
    assert fourth.read_json("timings").keys() == {"fit ips", "total"}
    assert Sweep(directory).manifest["display_names"] == {"ips": "IPS"}
    ltr("run", fourth.path / "spec.yaml", "--out", "alone")
    assert Path("alone/metrics.json").read_bytes() == (fourth.path / "metrics.json").read_bytes()
    assert fourth.messages == Run("alone").messages != []


def test_resume_runs_only_missing_or_outdated_cells(ltr, project, replace_data, read_metrics_files):
    def run_sweep(*arguments):
        return ltr("sweep", "spec.yaml", "-j", 1, "--out", "out", *arguments).err

    directory = project / "out"
    run_sweep("--seeds", 4)
    before = read_metrics_files(directory)
    (directory / "seed=0/per_query.npz").write_bytes(b"cut off")
    for file, old, new in [
        ("seed=1/provenance.json", '"ltr-cli": "', '"ltr-cli": "0.'),
        ("seed=2/spec.yaml", "sessions: 2000", "sessions: 1000"),
    ]:
        (directory / file).write_text((directory / file).read_text().replace(old, new))
    assert "1 already done, 4 to run" in run_sweep("--seeds", 5)
    assert before.items() < read_metrics_files(directory).items()
    replace_data()
    assert "0 already done, 1 to run" in run_sweep()
    assert read_metrics_files(directory)["seed=0"] != before["seed=0"]
    assert len(list(directory.glob(".superseded/*/*/metrics.json"))) == 4
    assert json.loads(ltr("compare", "out", "--json").out)["rows"][0]["seeds"] == 1


def test_failed_cell_does_not_stop_other_cells(ltr, project):
    (project / "plugin.py").write_text(PLUGIN_SOURCE)
    grid = (
        "clicks.model=plugin:simulate_clicks",
        "clicks.trust=0.1,0.2,0.3",
        "dataset.path=data.txt,absent.txt",
    )
    output = ltr("sweep", "spec.yaml", *grid, "-j", 1, "--out", "out", status=1)
    assert "5 of 6 cells failed" in output.err
    assert "ndcg@10" in output.out and "Only 1 of the 6 cells" in output.out
    cell_table = ltr("show", "out").out
    for reason in ("RuntimeError: a bug", "worker died", "absent.txt does not exist", "1 done"):
        assert reason in cell_table
    (error_path,) = (project / "out").glob("clicks.trust=0.1,dataset.path=data.txt*.error.txt")
    assert "plugin.py" in error_path.read_text()


def test_data_change_during_sweep_discards_results(ltr, project):
    (project / "plugin.py").write_text(PLUGIN_SOURCE)
    grid = "clicks.model=plugin:simulate_clicks", "clicks.trust=0.4"
    assert "changed during" in ltr("sweep", "spec.yaml", *grid, "--out", "out", status=2).err
    assert "1 waiting" in ltr("show", "out").out


def test_killed_and_concurrent_sweeps_match_two_worker_sweep(
    ltr, project, read_metrics_files, monkeypatch
):
    monkeypatch.setenv("LTR_CACHE", str(project / "cache"))
    with (project / "data.txt").open("a") as data:
        data.write("# Large enough to be cached\n" * 2000)
    grid, directory = ("clicks.eta=0,1,2", "--seeds", "8"), project / "killed"
    arguments, rng = (*grid, "-j", "1", "--out", "killed"), random.Random(0)
    for cell_count in (0, 2, 8):
        process = start_sweep(*arguments)
        wait_until(lambda n=cell_count: directory.exists() and len([*directory.glob("*=*")]) >= n)
        time.sleep(rng.uniform(0, 0.03))
        children = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
    concurrent_sweeps = [start_sweep(*arguments) for _ in range(2)]
    ltr("sweep", "spec.yaml", *grid, "-j", 2, "--out", "expected")
    assert [process.wait() for process in concurrent_sweeps] == [0, 0]
    assert read_metrics_files(directory) == read_metrics_files(project / "expected")
    assert not list(directory.glob(".draft-*"))
    assert children
    wait_until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))


def test_cluster_that_loses_a_worker_matches_local_sweep(ltr, project, read_metrics_files):
    """Only the last cell has a network, because each worker that trains one imports torch."""
    distributed = pytest.importorskip("distributed")
    (project / "plugin.py").write_text(PLUGIN_SOURCE)
    arguments = (
        *("sweep", "spec.yaml", "clicks.model=plugin:simulate_clicks", "clicks.eta=1"),
        "learners.other=null,{method: ranksvm},{method: ranknet, rounds: 2}",
        "learners={other: , ips: {method: regression, estimator: ips}}",
    )
    ltr(*arguments, "-j", 1, "--out", "local")
    (project / "crash_once").touch()
    with distributed.LocalCluster(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        processes=True,
        n_workers=2,
        threads_per_worker=1,
    ) as cluster:
        compute_package_digest.cache_clear()  # The source may have changed since the tests began.
        arguments += ("--scheduler", cluster.scheduler_address, "--out", "cluster")
        ltr(*arguments)
        assert not (project / "crash_once").exists()
        assert read_metrics_files(project / "local") == read_metrics_files(project / "cluster")
        (project / "plugin.py").write_text(PLUGIN_SOURCE + "# Edited\n")
        assert "another version of plugin" in ltr(*arguments, status=1).err
