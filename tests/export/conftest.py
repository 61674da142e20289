import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import numpy as np
import polars as pl
import pytest

import ltr_cli

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "docs/examples/solr"
SOLR_CORES = ("shop", "catalogue")
SOLR_START_TIMEOUT = 120


@pytest.fixture(scope="session")
def frame():
    """Synthetic rows whose features are heavy-tailed, missing, discrete, tiny and categorical."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(1200, 6))
    columns = {
        "qid": np.arange(1200) // 20,
        "label": np.digitize(latent.sum(axis=1) + rng.normal(size=1200), [0, 1.5, 3]),
        "price": np.exp(3 * latent[:, 0]),
        "rating": np.where(latent[:, 1] < -0.7, np.nan, (2 * latent[:, 1] + 5).round() / 2),
        "trend": latent[:, 2],
        "pagerank": 1e-9 * np.exp(latent[:, 3]),
        "is_new": (latent[:, 4] > 0.5).astype(float),
        "brand": np.array(['a "b" ${c}', "Zoë & co", "x"])[np.digitize(latent[:, 5], [-0.5, 0.5])],
    }
    return pl.DataFrame(columns).with_columns(pl.col(pl.Float64).cast(pl.Float32).fill_nan(None))


@pytest.fixture(scope="session")
def run(frame, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    frame.write_parquet(directory / "data.parquet")
    learners = {
        "linear": {"model": "linear"},
        "trees": {"model": "trees", "rounds": 40, "min_leaf": 5},
        "default": {},
    }
    dataset = {"path": directory / "data.parquet", "columns": {"features": frame.columns[2:]}}
    return ltr_cli.run({"dataset": dataset, "learners": learners}, out=directory / "run")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until_ready(url, process, log_path):
    deadline = time.monotonic() + SOLR_START_TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        try:
            for core in SOLR_CORES:
                urlopen(f"{url}/{core}/select?q=*:*", timeout=10).close()
            return
        except OSError as error:
            getattr(error, "close", lambda: None)()  # An HTTP error holds its connection.
            time.sleep(0.3)
    pytest.fail(f"Solr did not start:\n{log_path.read_text()[-3000:]}")


@pytest.fixture(scope="session")
def solr_url():
    """Starts a Solr of its own on 127.0.0.1, with empty cores of the example's configuration."""
    if not os.environ.get("LTR_TEST_SOLR"):
        pytest.skip("Solr is absent: set LTR_TEST_SOLR to the output of .ci/install-solr")
    prefix, port = Path(os.environ["LTR_TEST_SOLR"]), find_free_port()
    # Solr refuses to run as root, and another user cannot enter pytest's own directories.
    user = "nobody" if os.geteuid() == 0 else None
    with TemporaryDirectory(prefix="ltr-solr-home-") as directory:
        home = Path(directory)
        for core in SOLR_CORES:
            shutil.copytree(EXAMPLE_DIRECTORY / "conf", home / core / "conf")
            (home / core / "core.properties").touch()
        if user:
            for path in (home, *home.rglob("*")):
                shutil.chown(path, user)
        environment = {
            "PATH": os.defpath,
            "JAVA_HOME": str(prefix / "lib/jvm"),
            "SOLR_HOST_BIND": "127.0.0.1",
            "SOLR_MODULES": "ltr",
            "SOLR_LOGS_DIR": str(home / "logs"),
            "SOLR_PID_DIR": directory,
            "STOP_PORT": "-1",
        }
        command = [prefix / "bin/solr", "start", "-f", "--user-managed", "-p", str(port)]
        with (home / "console.log").open("w") as log:
            process = subprocess.Popen(
                [*command, "--solr-home", home],
                env=environment,
                cwd=home,
                user=user,
                stdout=log,
                stderr=log,
            )
        try:
            url = f"http://127.0.0.1:{port}/solr"
            wait_until_ready(url, process, home / "console.log")
            yield url
        finally:
            process.kill()  # `solr start -f` replaces itself with the JVM.
            process.wait()
