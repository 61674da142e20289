import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from ltr_cli.cli.app import main

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _use_private_cache(tmp_path_factory):
    os.environ["LTR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("LTR_TEST_DATA"):
        pytest.skip("LTR_TEST_DATA does not name the directory of public datasets")
    return Path(os.environ["LTR_TEST_DATA"]).resolve()


@pytest.fixture
def ltr(tmp_path, monkeypatch, capfd):
    """Runs the command line in this process, in an empty directory, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["ltr", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capfd.readouterr()
        assert (exit_info.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    return run_cli
