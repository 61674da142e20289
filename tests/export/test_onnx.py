import json
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ltr_cli
from ltr_cli.core.errors import UserError
from ltr_cli.export import onnx_export, onnx_graph
from ltr_cli.rankers.models.controls import RandomScorer, SingleFeature
from ltr_cli.rankers.models.trees import Trees

LEARNERS = {
    "linear": {"model": "linear"},
    "mlp": {"model": "mlp", "rounds": 2, "hidden": [8, 4]},
    "trees": {"model": "trees", "rounds": 30, "min_leaf": 2},
    "default": {},
}


@pytest.fixture(scope="module")
def data():
    """Columns: heavy-tailed, often missing, mostly zero, constant, and with huge markers."""
    rng = np.random.default_rng(0)
    base = rng.normal(size=(600, 5))
    features = np.column_stack(
        [
            np.exp(4 * base[:, 0]) * rng.choice([1, -1], 600, p=[0.9, 0.1]),
            np.where(base[:, 1] > 0.5, np.nan, base[:, 1]),
            base[:, 2].round(),
            np.ones(600),
            np.where(base[:, 4] > 1, 3e38, base[:, 4]),
        ]
    ).astype(np.float32)
    return features, np.digitize(base.sum(axis=1), [0, 1, 2]), np.arange(600) // 10


def score_with_onnxruntime(ranker, rows):
    session = onnxruntime.InferenceSession(onnx_export.export_onnx(ranker)[0])
    return session.run(None, {"features": rows})[0]


@pytest.mark.parametrize("name", LEARNERS)
def test_exported_and_saved_rankers_take_raw_features(name, data, tmp_path):
    ranker = ltr_cli.fit(*data, **LEARNERS[name])
    special_rows = [np.full(5, value, np.float32) for value in (np.nan, np.inf, -np.inf, 0)]
    rows = np.vstack([data[0], *special_rows])
    assert_allclose(
        score_with_onnxruntime(ranker, rows), ranker.predict(rows), atol=2e-5, rtol=1e-5
    )
    ranker.save(tmp_path / "m.npz")
    assert_array_equal(ltr_cli.load(tmp_path / "m.npz").predict(rows), ranker.predict(rows))


def test_values_at_thresholds_take_lightgbm_branches(data):
    ranker = ltr_cli.fit(*data, **LEARNERS["trees"])
    booster, rows = lightgbm.Booster(model_str=ranker.members[0][1].text), []

    def add_boundary_rows(node):
        if "threshold" in node:
            with np.errstate(over="ignore"):
                threshold = np.float32(node["threshold"])
            for value in (
                threshold,
                *np.nextafter(threshold, np.float32([-np.inf, np.inf])),
                np.nan,
            ):
                rows.append(data[0][:40].copy())
                rows[-1][:, node["split_feature"]] = value
            add_boundary_rows(node["left_child"])
            add_boundary_rows(node["right_child"])

    for tree in booster.dump_model()["tree_info"]:
        add_boundary_rows(tree["tree_structure"])
    rows = np.vstack(rows)
    assert_allclose(score_with_onnxruntime(ranker, rows), booster.predict(rows), atol=1e-5)
    assert_array_equal(ranker.predict(rows), booster.predict(rows))


def test_single_leaf_tree_and_single_feature_export(data):
    stump = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(data[0], np.full(600, 2.0)), 1)
    members = [(0.5, Trees(stump.model_to_string())), (1.0, SingleFeature(1))]
    ranker = replace(ltr_cli.fit(*data, model="linear"), members=members)
    expected = np.nan_to_num(data[0][:, 1] + 1, nan=np.finfo(np.float32).min)
    assert_allclose(score_with_onnxruntime(ranker, data[0]), expected, atol=1e-6)


def test_verification_detects_wrong_thresholds(data, monkeypatch):
    ranker = ltr_cli.fit(*data, **LEARNERS["trees"])
    build_attributes = onnx_graph.build_tree_attributes

    def build_clipped_attributes(forest):
        return build_attributes(forest._replace(thresholds=forest.thresholds.clip(-1e38, 1e38)))

    monkeypatch.setattr(onnx_graph, "build_tree_attributes", build_clipped_attributes)
    with pytest.raises(UserError, match="differ from ours"):
        onnx_export.export_onnx(ranker)


def test_listwise_and_random_rankers_are_refused(data):
    fusion = ltr_cli.fit(*data, method="borda")
    with pytest.raises(UserError, match="rest of its list"):
        onnx_export.export_onnx(fusion)
    with pytest.raises(UserError, match="no ONNX form"):
        onnx_export.export_onnx(replace(fusion, members=[(1.0, RandomScorer(0))]))


def test_export_stores_feature_names_and_categories(ltr, run, frame):
    assert "differ from ours by at most" in ltr("export", run.path, "--out", "m.onnx").out
    metadata = onnxruntime.InferenceSession("m.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == run.load_ranker().columns.names
    assert set(json.loads(metadata["categories"])["brand"]) == set(frame["brand"])
    assert "must end in .onnx" in ltr("export", run.path, "--out", "data.csv", status=2).err


def test_export_replaces_only_its_own_output(ltr, run):
    Path("m.onnx").write_text("another model")
    assert "--force" in ltr("export", run.path, "--out", "m.onnx", status=2).err
    assert Path("m.onnx").read_text() == "another model"
    ltr("export", run.path, "--out", "m.onnx", "--force")
    ltr("export", run.path, "--out", "m.onnx", "--ranker", "linear")
