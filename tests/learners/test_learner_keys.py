"""A learner's `params`, `features` and other keys take effect, or are refused."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr

import ltr_cli
from ltr_cli.core.arrays import compute_offsets
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns
from ltr_cli.learners.feature_selection import FeatureSelection
from ltr_cli.rankers.objective import LossObjective, Targets
from ltr_cli.rankers.options import TrainingOptions

rng = np.random.default_rng(0)
FEATURES = rng.normal(size=(600, 4)).astype(np.float32)
UTILITY = FEATURES @ [1, -0.7, 0.4, 0]
DATA = FEATURES, np.digitize(UTILITY + 0.3 * rng.normal(size=600), [0, 1, 2]), np.arange(600) // 10
DATASET = {"name": "synthetic", "queries": 40, "features": 6, "documents": 12}
PLUGINS = """
import numpy as np
import torch

def signed_error(scores, batch, sign):
    return scores - sign * batch.targets, np.ones(len(scores))

def softmax(scores, targets, mask, reduction="mean"):
    losses = -(targets * scores.masked_fill(~mask, -1e9).log_softmax(-1)).sum(-1)
    return getattr(losses, reduction)()

def unreduced(scores, targets, mask):
    return scores * targets

def scaled_rate(evidence, power=1):
    rates = evidence.log.by_row(evidence.log.clicks) / np.maximum(evidence.exposure, 1e-9)
    return np.where(evidence.exposure > 0, rates if power > 0 else rates.max() - rates, np.nan)

class Narrow(torch.nn.Module):
    def __init__(self, feature_count, options, width=2):
        super().__init__()
        self.layer = torch.nn.Linear(feature_count, width)

    def forward(self, rows, sizes):
        return self.layer(rows).sum(-1)
"""


@pytest.fixture(autouse=True)
def plugin_module(tmp_path, monkeypatch):
    (tmp_path / "keyed.py").write_text(PLUGINS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("keyed", None)


def test_loss_params_are_passed_and_tuned():
    keys = {"model": "linear", "loss": "keyed:signed_error"}
    reversed_ranker = ltr_cli.fit(*DATA, **keys, params={"sign": -1})
    assert spearmanr(reversed_ranker.predict(FEATURES), UTILITY).statistic < -0.9
    for grid in ({"params.sign": [-1, 1]}, {"params": {"sign": [1, -1]}}):
        tuned = ltr_cli.fit(*DATA, **keys, tune=grid)
        assert spearmanr(tuned.predict(FEATURES), UTILITY).statistic > 0.9


def test_estimator_params_are_tuned_by_an_independent_metric():
    learner = {
        "model": "linear",
        "estimator": "keyed:scaled_rate",
        "tune": {"params.power": [-1, 1]},
    }
    spec = {"dataset": DATASET, "clicks": {}, "skyline": None, "learners": {"mine": learner}}
    run = ltr_cli.run(spec, out="run")
    assert run.details["rankers"]["mine"]["chosen"] == {"params.power": 1}
    assert ltr_cli.run("run/spec.yaml", out="again").metrics == run.metrics


def test_scorer_params_are_stored_with_the_ranker():
    ranker = ltr_cli.fit(*DATA, model="keyed:Narrow", params={"width": 5}, rounds=1)
    assert ranker.members[0][1].state["layer.bias"].shape == (5,)
    ranker.save("ranker.npz")
    loaded = ltr_cli.load("ranker.npz", plugins=["keyed:Narrow"])
    assert_array_equal(loaded.predict(*DATA[::2]), ranker.predict(*DATA[::2]))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ({"loss": "keyed:signed_error", "params": {"sing": 1}}, "Did you mean 'sign'"),
        ({"loss": "keyed:softmax", "tune": {"params.mask": [1]}}, "parameter 'mask'"),
        ({"method": "ranksvm", "params": {"power": 1}}, "only to a plug-in"),
        ({"method": "ranksvm", "leaves": 3}, "`leaves` does not apply"),
        ({"method": "ranksvm", "tune": {"model": ["mlp"]}}, "cannot be tuned"),
    ],
)
def test_invalid_keys_are_refused_before_data_loads(learner, message, ltr):
    keys = "".join(f"\n    {key}: {json.dumps(value)}" for key, value in learner.items())
    Path("spec.yaml").write_text(f"dataset: {{path: absent.csv}}\nlearners:\n  a:{keys}")
    error = ltr("run", "spec.yaml", status=2).err
    assert message in error
    assert "line 5" in error


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_torch_loss_gradient_matches_builtin_in_any_blocks(reduction, monkeypatch):
    monkeypatch.setattr("ltr_cli.rankers.losses.autograd.MAX_PADDED_PAIRS", 300)
    offsets = compute_offsets(np.array([3, 1, 9, 30, 2, 5, 4, 7, 6]))
    targets, scores = Targets.from_labels(DATA[1][:67], offsets), UTILITY[:67]
    plugin = TrainingOptions(loss="keyed:softmax", params={"reduction": reduction})
    actual, expected = (
        LossObjective(targets, options, rng).compute_gradients(scores).first
        for options in (plugin, TrainingOptions(loss="softmax"))
    )
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("model", ["linear", "trees", "mlp"])
def test_torch_loss_trains_every_model(model):
    ranker = ltr_cli.fit(*DATA, model=model, loss="keyed:softmax", rounds=30)
    assert spearmanr(ranker.predict(FEATURES), UTILITY).statistic > 0.8


def test_torch_loss_must_return_a_scalar():
    with pytest.raises(UserError, match="must return a scalar"):
        ltr_cli.fit(*DATA, model="linear", loss="keyed:unreduced")


@pytest.mark.parametrize("clicks", [None, {}])
def test_excluded_features_do_not_affect_scores(clicks):
    selection = {"features": {"include": ["1-5"], "exclude": [2, "4-5"]}}
    keys = [{}, {"model": "linear"}, {"model": "mlp", "rounds": 2}, {"method": "borda"}]
    learners = {f"l{index}": learner | selection for index, learner in enumerate(keys)}
    spec = {"dataset": DATASET, "learners": learners}
    run = ltr_cli.run(spec | ({} if clicks is None else {"clicks": {}, "skyline": None}), out="run")
    for name in learners:
        ranker = run.load_ranker(name)
        rows, queries = ranker.generate_documents(1, 50).features, np.zeros(50, int)
        used_columns = []
        for column in range(6):
            changed_rows = rows.copy()
            changed_rows[:, column] = rows[::-1, column]
            if (ranker.predict(changed_rows, queries) != ranker.predict(rows, queries)).any():
                used_columns.append(column + 1)
        assert used_columns == [1, 3], name


def test_features_match_names_categories_and_svmlight_ids():
    table = Columns(None, ["7", "a", "b=x", "b=y"], categories={"b": ["x", "y"]})
    selection = FeatureSelection(exclude=["b", 7])
    assert selection.find_excluded_columns(table).tolist() == [True, False, True, True]
    sparse = Columns([0, 3, 7], None)
    assert FeatureSelection(include="1-7").find_excluded_columns(sparse).tolist() == [1, 0, 0]
    for entry, message in (("aa", "Did you mean 'a'"), (9, "not among"), ("1-4", "every feature")):
        with pytest.raises(UserError, match=message):
            FeatureSelection(exclude=entry).find_excluded_columns(table)


def test_explicit_min_leaf_and_batch_queries_take_effect():
    def predict(**keys):
        return ltr_cli.fit(*DATA, rounds=1, **keys).predict(FEATURES)

    assert len(np.unique(predict(model="trees", min_leaf=200))) == 2
    small, large = (predict(model="mlp", batch_queries=size) for size in (8, 16))
    assert not np.allclose(small, large)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ({"method": "ranksvm", "patience": 3}, "`patience` has no effect"),
        ({"method": "ranksvm", "c": 5, "tune": {"c": [1, 2]}}, "`c` has no effect"),
        ({"model": "trees", "min_leaf": 5000}, "no tree has a split"),
        ({"method": "rrf"}, "reads each feature as a rank"),
    ],
)
def test_ineffective_key_logs_a_warning(learner, message, caplog):
    ltr_cli.fit(*DATA, **learner)
    assert message in caplog.text
