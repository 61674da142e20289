import json

import numpy as np
import pytest

SPEC = """
dataset: {path: data.txt}
clicks: {sessions: 2000}
skyline: {method: regression}
learners:
  ips: {method: regression, estimator: ips}
"""


def write_data(path, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(600, 5))
    grades = np.digitize(features[:, :2].sum(1) + rng.normal(size=600), [0.5, 2])
    lines = [
        f"{grade} qid:{row // 10} " + " ".join(f"{i}:{x:.4f}" for i, x in enumerate(values, 1))
        for row, (grade, values) in enumerate(zip(grades, features, strict=True))
    ]
    path.write_text("\n".join(lines) + "\n")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with spec.yaml and its data."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text(SPEC)
    write_data(tmp_path / "data.txt")
    return tmp_path


@pytest.fixture
def replace_data(project):
    return lambda: write_data(project / "data.txt", seed=1)


@pytest.fixture
def read_metrics_files():
    def read_files(directory):
        cells = json.loads((directory / "sweep.json").read_text())["cells"]
        return {cell: (directory / cell / "metrics.json").read_bytes() for cell in cells}

    return read_files
