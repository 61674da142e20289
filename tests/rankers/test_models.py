import os
import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import ltr_cli
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Documents
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.learners.options import METHODS
from ltr_cli.rankers import isolation
from ltr_cli.rankers.losses import LOSSES
from ltr_cli.rankers.models import fit_model
from ltr_cli.rankers.objective import LossObjective, Targets
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.solver import solve_linear
from ltr_cli.rankers.task import FeatureView, TrainingTask

QUERIES, SIZE = 80, 12
OFFSETS = np.arange(QUERIES + 1) * SIZE
IDS = np.repeat(np.arange(QUERIES), SIZE)
rng = np.random.default_rng(0)
FEATURES = rng.normal(size=(QUERIES * SIZE, 5)).astype(np.float32)
TRUTH = FEATURES @ [1.0, -0.7, 0.4, 0, 0]
LABELS = np.digitize(TRUTH + 0.4 * rng.normal(size=len(TRUTH)), [0, 1, 2]).astype(float)


def build_objective(**keys):
    options = TrainingOptions(**keys)
    return LossObjective(Targets.from_labels(LABELS, OFFSETS), options, np.random.default_rng(0))


def build_task(validation_metric, **keys):
    inputs = FeatureView.from_documents(Documents(FEATURES, OFFSETS), Normaliser.fit(FEATURES))
    options = TrainingOptions(**keys)
    return TrainingTask(
        inputs,
        build_objective(**keys),
        inputs,
        validation_metric,
        options,
        np.random.default_rng(0),
    )


@pytest.mark.parametrize("c", [0.1, 10])
@pytest.mark.parametrize("loss", ["hinge", "ranknet"])
def test_linear_optimum_matches_scikit_learn_on_explicit_pairs(loss, c):
    better, worse = np.nonzero((LABELS[:, None] > LABELS) & (IDS[:, None] == IDS))
    pairs = FEATURES[better] - FEATURES[worse]
    # Each pair appears twice, and adds 1/4 to the curvature of both its documents.
    keys = {"fit_intercept": False, "tol": 1e-8, "max_iter": 10**6}
    if loss == "hinge":
        reference = LinearSVC(loss="hinge", C=c * QUERIES / len(pairs), **keys)
    else:
        reference = LogisticRegression(alpha=len(pairs) / (c * QUERIES), **keys)
    reference.fit(np.vstack([pairs, -pairs]), np.repeat([1, 0], len(pairs)))
    assert_allclose(
        solve_linear(FEATURES, build_objective(loss=loss), c)[:-1], reference.coef_[0], atol=5e-3
    )


def test_linear_regression_matches_ridge():
    reference = Ridge(alpha=SIZE / 0.5).fit(FEATURES, LABELS)
    weights = solve_linear(FEATURES, build_objective(loss="regression"), 0.5)
    assert_allclose(weights, [*reference.coef_, reference.intercept_], atol=1e-3)


def test_lambdamart_matches_lightgbm():
    rounds = iter(range(100))
    keys = {"model": "trees", "loss": "lambdamart", "rounds": 3, "leaves": 4, "learning_rate": 0.1}
    scores = fit_model(build_task(lambda _: next(rounds), **keys)).valid_scores
    parameters = {"objective": "lambdarank", "num_leaves": 4, "verbosity": -1}
    data = lightgbm.Dataset(FEATURES, LABELS, group=np.diff(OFFSETS))
    assert_allclose(scores, lightgbm.train(parameters, data, 3).predict(FEATURES), atol=1e-3)


@pytest.mark.parametrize("model", ["linear", "mlp", "trees"])
def test_early_stopping_keeps_the_best_round_not_the_last(model):
    round_scores = []

    def record_scores(scores):
        round_scores.append(scores.copy())
        return [1, 3, 2, 2, 2, 9][len(round_scores) - 1]

    task = build_task(record_scores, model=model, loss="lambdarank", patience=3)
    result = fit_model(task)
    assert result.curve == [1, 3, 2, 2, 2]
    assert_allclose(result.model.score(task.valid), round_scores[1], atol=1e-6)
    assert not np.allclose(round_scores[1], round_scores[-1], atol=1e-6)


LEARNERS = [
    *({"model": model, "loss": loss} for loss in LOSSES for model in ("linear", "trees")),
    *(
        {"method": m, "rounds": 8}
        for m, method_keys in METHODS.items()
        if method_keys.get("loss") == m
    ),
    {"model": "attention", "rounds": 8},
    {"model": "mlp", "precision": "bfloat16", "rounds": 8},
    {},
]


@pytest.mark.parametrize("learner", LEARNERS, ids=str)
def test_learner_recovers_signal_and_round_trips(learner, tmp_path):
    ranker = ltr_cli.fit(FEATURES, LABELS, IDS, **learner)
    scores = ranker.predict(FEATURES, IDS)
    correlations = [spearmanr(scores[q == IDS], TRUTH[q == IDS])[0] for q in range(0, QUERIES, 4)]
    assert np.mean(correlations) > 0.75
    ranker.save(tmp_path / "ranker.npz")
    assert_array_equal(ltr_cli.load(tmp_path / "ranker.npz").predict(FEATURES, IDS), scores)


def test_predict_preserves_input_order():
    ranker = ltr_cli.fit(FEATURES, LABELS, IDS, model="attention", rounds=1)
    order = np.random.default_rng(1).permutation(len(IDS))
    shuffled = ranker.predict(FEATURES[order], IDS[order].astype(str))
    assert_allclose(shuffled, ranker.predict(FEATURES, IDS)[order], atol=1e-5)
    with pytest.raises(UserError, match="queries"):
        ranker.predict(FEATURES)


def test_unjudged_documents_are_not_negative_examples():
    is_unjudged = np.arange(len(LABELS)) % 3 == 0
    changed_features = np.where(
        is_unjudged[:, None], FEATURES[is_unjudged].repeat(3, axis=0)[::-1], FEATURES
    )
    labels, keys = (
        np.where(is_unjudged, -1, LABELS),
        {"model": "trees", "loss": "ranknet", "rounds": 5},
    )
    keys["valid"] = FEATURES, LABELS, IDS
    first, second = (ltr_cli.fit(x, labels, IDS, **keys) for x in (FEATURES, changed_features))
    assert_allclose(first.predict(FEATURES), second.predict(FEATURES), atol=1e-6)


def test_missing_and_infinite_values_give_finite_scores():
    features = FEATURES.astype(float)
    features[::7, 0], features[::11, 1], features[::13, 2] = np.nan, np.inf, -1.7e308
    assert np.isfinite(ltr_cli.fit(features, LABELS, IDS).predict(features)).all()


def test_isolation_trains_the_same_ranker_in_another_process(monkeypatch):
    expected = ltr_cli.fit(FEATURES, LABELS, IDS, model="mlp", rounds=2).predict(FEATURES)
    monkeypatch.setattr(isolation, "USE_WORKER_PROCESS", True)
    assert isolation.call_with_torch("os", "getpid") != os.getpid()
    for name in ("fit_network", "score_network"):  # Only the worker still has them.
        monkeypatch.delattr(f"ltr_cli.rankers.models.network_training.{name}")
    actual = ltr_cli.fit(FEATURES, LABELS, IDS, model="mlp", rounds=2).predict(FEATURES)
    assert_allclose(actual, expected, atol=1e-5)


@pytest.fixture
def broken_gpu_driver(monkeypatch):
    """A GPU that is counted and reported as available, but that cannot be initialised."""
    import torch

    def raise_driver_error():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", raise_driver_error)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", raise_driver_error)
    return lambda: monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_network_trains_with_unusable_gpu_driver(device, broken_gpu_driver):
    ranker = ltr_cli.fit(FEATURES, LABELS, IDS, model="mlp", rounds=3, device=device)
    assert spearmanr(ranker.predict(FEATURES), TRUTH).statistic > 0.75


def test_gpu_that_fails_on_first_use_is_not_selected(broken_gpu_driver):
    from ltr_cli.rankers.training_loop import select_device

    ranker = ltr_cli.fit(FEATURES, LABELS, IDS, model="mlp", rounds=1)
    expected = ranker.predict(FEATURES)
    broken_gpu_driver()
    assert select_device("auto").type == "cpu"
    with pytest.raises(UserError, match="no GPU"):
        select_device("cuda")
    network = ranker.members[0][1]
    trained_on_gpu = replace(network, options=network.options.model_copy(update={"device": "cuda"}))
    assert_array_equal(replace(ranker, members=[(1.0, trained_on_gpu)]).predict(FEATURES), expected)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("borda", np.array([3 + 2, 2 + 0, 1 + 3]) / 3),
        ("rrf", 60 * np.array([1 / 61 + 1 / 65, 1 / 64, 1 / 69 + 1 / 62])),
    ],
)
def test_rank_aggregation_matches_closed_form(method, expected):
    ranks = np.array([[1, 5], [4, np.nan], [9, 2]])
    ranker = ltr_cli.fit(np.tile(ranks, (2, 1)), [1, 0, 0] * 2, [0, 0, 0, 1, 1, 1], method=method)
    assert_allclose(ranker.predict(ranks, [7, 7, 7]), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FEATURES, LABELS[1:], IDS), "one value for each"),
        ((FEATURES[:, 0], LABELS, IDS), "shape"),
        ((FEATURES, LABELS + np.inf, IDS), "finite"),
        ((FEATURES, LABELS * 0, IDS), "nothing to learn"),
        ((FEATURES, LABELS * 0 + 1, IDS), "nothing to learn"),
        ((FEATURES * 0, LABELS, IDS), "no feature differs"),
        ((FEATURES, LABELS, np.where(IDS, IDS, np.nan)), "id is missing"),
        ((FEATURES, LABELS, [None, *map(str, IDS[1:])]), "id is missing"),
    ],
)
def test_invalid_arrays_raise_user_error(arguments, message):
    with pytest.raises(UserError, match=message):
        ltr_cli.fit(*arguments)


class DirectoryCreator:
    """Unpickling it creates the directory `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loading_never_unpickles(tmp_path):
    payload = np.array([DirectoryCreator(tmp_path / "unpickled")], object)
    np.savez(tmp_path / "ranker.npz", manifest=payload)
    with pytest.raises(UserError, match="not a ranker"):
        ltr_cli.load(tmp_path / "ranker.npz")
    assert not (tmp_path / "unpickled").exists()


def test_save_replaces_only_its_own_output(tmp_path):
    ranker, path = ltr_cli.fit(FEATURES, LABELS, IDS, method="ranksvm"), tmp_path / "data.npz"
    path.write_text("training data")
    with pytest.raises(UserError, match="force=True"):
        ranker.save(path)
    assert path.read_text() == "training data"
    ranker.save(path, force=True)
    ranker.save(path)
    spec = {"dataset": {"name": "synthetic", "queries": 20}, "learners": {"a": {"model": "linear"}}}
    run = ltr_cli.run(spec, out=tmp_path / "run")
    with pytest.raises(UserError, match="finished run"):
        ranker.save(run.get_model_path(), force=True)


def test_corrupt_ranker_raises_user_error(tmp_path):
    ltr_cli.fit(FEATURES, LABELS, IDS, method="ranksvm").save(path := tmp_path / "ranker.npz")
    content = bytearray(path.read_bytes())
    content[30 + content[26] + content[28]] = 0xFF  # The first compressed byte.
    path.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        ltr_cli.load(path)


def test_predict_matches_frame_columns_by_name():
    frame = pl.DataFrame(FEATURES, list("abcde"))
    valid = frame.select(list("edcba")), LABELS, IDS
    ranker = ltr_cli.fit(frame, LABELS, IDS, valid=valid, method="lambdamart", rounds=5)
    array_ranker = ltr_cli.fit(
        FEATURES, LABELS, IDS, valid=(FEATURES, LABELS, IDS), method="lambdamart", rounds=5
    )
    assert_array_equal(
        ranker.predict(valid[0].with_columns(id=IDS)), array_ranker.predict(FEATURES)
    )
    with pytest.raises(UserError, match=r"\bb\b"):
        ranker.predict(frame.rename({"b": "z"}))
    for rows in (valid[0].to_dicts(), valid[0].rename(str.upper), valid[0].to_dict()):
        assert_array_equal(ranker.predict(rows), array_ranker.predict(FEATURES))


@pytest.mark.parametrize("learner", [{}, {"method": "borda"}], ids=str)
def test_predict_on_no_rows_returns_an_empty_array(learner):
    frame = pl.DataFrame(FEATURES, list("abcde"))
    ranker = ltr_cli.fit(frame, LABELS, IDS, **learner)
    for rows in (np.zeros((0, 5)), [], frame.head(0)):
        assert ranker.predict(rows, []).shape == (0,)


@pytest.mark.parametrize("learner", [{}, {"model": "trees", "feature_fraction": 0.5}], ids=str)
def test_column_order_does_not_change_scores(learner):
    scores = [
        ltr_cli.fit(features, LABELS, IDS, **learner).predict(features)
        for features in (FEATURES, FEATURES[:, [3, 0, 4, 2, 1]])
    ]
    assert_allclose(*scores, atol=1e-4)


def test_production_rank_counted_from_zero_is_refused():
    frame = pl.DataFrame({"a": TRUTH, "production_rank": np.arange(len(IDS)) % SIZE + 1})
    from_zero = frame.with_columns(pl.col("production_rank") - 1)
    with pytest.raises(UserError, match="must count from 1; got 0"):
        ltr_cli.fit(frame, LABELS, IDS, method="ranksvm").predict(from_zero)
    assert len(ltr_cli.fit(from_zero, LABELS, IDS, method="ranksvm").predict(from_zero)) == len(IDS)


def test_trees_split_on_rare_flags_and_rare_missing_values():
    rng, row_count = np.random.default_rng(0), 200_000
    features = np.zeros((row_count, 21), np.float32)
    features[:, 0] = rng.random(row_count)
    features[:, 1::4] = rng.random((row_count, 5)) < 0.5
    labels, rare_values = (features[:, 0] > 0.9) * 1.0, np.resize([2, 1, -1, np.nan], 20)
    for column, rows in enumerate(rng.choice(row_count, (20, 8), replace=False), 1):
        features[rows, column], labels[rows] = rare_values[column - 1], 4
    data = features, labels, np.arange(row_count) // 10
    keys = {"loss": "regression", "rounds": 3, "learning_rate": 0.5, "min_leaf": 4}
    ranker = ltr_cli.fit(*data, valid=data, model="trees", **keys)
    probes = np.zeros((21, 21))
    np.fill_diagonal(probes[1:, 1:], rare_values)
    scores = ranker.predict(probes)
    assert (scores[1:] > scores[0] + 0.5).all()


def test_large_labels_train_under_linear_gain():
    with pytest.raises(UserError, match=r"validation split.*linear gain"):
        ltr_cli.fit(FEATURES, LABELS * 400, IDS, method="ranksvm")
    ranker = ltr_cli.fit(FEATURES, LABELS * 400, IDS, convention={"gain": "linear"})
    assert spearmanr(ranker.predict(FEATURES), TRUTH).statistic > 0.9


def test_trees_keep_the_best_round_when_some_rounds_find_no_split():
    values = iter([*range(30), *[0] * 30])
    keys = {"random_splits": True, "min_leaf": 48, "feature_fraction": 0.2, "leaves": 2}
    task = build_task(lambda _: next(values), model="trees", rounds=60, patience=30, **keys)
    result = fit_model(task)
    assert result.model.text.count("Tree=") < 30
    assert_allclose(result.model.score(task.valid), result.valid_scores, atol=1e-12)


def test_trees_on_many_rows_print_nothing():
    """LightGBM's log level is process state, so this needs a new process."""
    script = (
        "import ltr_cli, numpy as np; x = np.random.default_rng(0).random((150_000, 2)); "
        "ltr_cli.fit(x, x[:, 0] > 0.5, np.arange(len(x)) // 10, method='lambdamart', rounds=1)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert process.stdout == b""
