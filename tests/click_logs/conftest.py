from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.click_logs.log_fixtures import SMALL_LOG, generate_traffic


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "ltr")


@pytest.fixture
def small_log():
    """`SMALL_LOG` as a frame, also written to log.csv."""
    Path("log.csv").write_text(SMALL_LOG)
    return pl.read_csv("log.csv")


@pytest.fixture
def traffic():
    return generate_traffic(np.random.default_rng(0))
