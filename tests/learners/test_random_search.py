import json

import numpy as np
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.core.search import Choice, LogUniform, Uniform, sample_points
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.learners.options import METHODS, LearnerOptions
from ltr_cli.learners.search_spaces import MODEL_SPACES
from ltr_cli.rankers.models import MODELS

DATASET = {"name": "synthetic", "queries": 40, "features": 6, "documents": 10}


def list_points(learner, trial_count=6, seed=0):
    spec = read_spec({"dataset": DATASET, "tuning_trials": trial_count, "learners": {"a": learner}})
    return [point for point, _ in spec.learners["a"].iterate_candidates(seed)]


def test_samples_match_distributions():
    space = {"a": LogUniform(1e-3, 10), "b": Uniform(0, 0.5), "c": Choice("xy")}
    points = sample_points(space, {}, 2001, 0)[1:]
    a, b, c = (np.array([point[key] for point in points]) for key in space)
    assert np.quantile(np.log10(a), [0, 0.25, 0.5, 1]) == pytest.approx([-3, -2, -1, 1], abs=0.15)
    assert np.quantile(b, [0, 0.5, 1]) == pytest.approx([0, 0.25, 0.5], abs=0.02)
    assert (c == "x").mean() == pytest.approx(0.5, abs=0.04)
    assert abs(np.corrcoef(np.log(a), b)[0, 1]) < 0.08


def test_every_trained_model_has_search_space():
    assert MODEL_SPACES.keys() == {name for name, family in MODELS.items() if family.keys}


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"default", "borda", "rrf"}))
def test_every_method_gets_same_trial_count_and_starts_at_defaults(method):
    learner = LearnerOptions(method=method, search={"trials": 8})
    candidates = [options.model_dump_json() for _, options in learner.iterate_candidates()]
    assert len(set(candidates)) == 8
    assert candidates[0] == LearnerOptions(method=method).model_dump_json()


def test_points_depend_on_seed_and_extend_with_trial_count():
    learner = {"method": "lambdamart"}
    assert list_points(learner, 9)[:6] == list_points(learner) != list_points(learner, seed=1)


def test_fixed_keys_are_not_searched_even_at_default_value():
    points = list_points({"method": "approx_ndcg", "learning_rate": 0.001, "hidden": 8})
    assert all(point.keys() == {"dropout", "temperature"} for point in points)


def test_tune_values_replace_range_within_budget():
    points = list_points({"method": "lambdamart", "tune": {"leaves": [2, 3, 500]}})
    assert sorted(point["leaves"] for point in points) == [2, 2, 3, 3, 500, 500]
    linear = {"method": "ranksvm", "tune": {"c": [1, 2, 3]}}
    assert sorted(point["c"] for point in list_points(linear)) == [1, 2, 3]
    assert len(list_points(linear, 2)) == 2


def test_log_spec_and_skyline_get_budget():
    keys = {"tuning_trials": 4, "learners": {"svm": {"method": "propensity_svm"}}}
    logged = read_spec(keys | {"clicks": {"log": "log.csv"}})
    simulated = read_spec(keys | {"dataset": DATASET, "clicks": {}, "skyline": {"model": "trees"}})
    for learner in (logged.learners["svm"], simulated.learners["svm"], simulated.skyline):
        assert len(list(learner.iterate_candidates())) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tuning_trials": 0}, "tuning_trials"),
        ({"tuning_trials": 1001}, "tuning_trials"),
        ({"tuning_trials": 2, "clicks": {}, "online_learning": {}}, "no validation data"),
        ({"tuning_trials": 2, "learners": {"a": {"search": 3}}}, "search"),
        ({"learners": {"a": {"search": {"trials": 2, "keys": "c"}}}}, "no search range"),
    ],
)
def test_invalid_search_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        read_spec({"dataset": DATASET} | keys)


def test_run_stores_trials_and_stored_spec_reproduces_them(ltr, tmp_path):
    learners = {"svm": {"method": "ranksvm"}, "trees": {"model": "trees", "rounds": 3}, "blend": {}}
    (tmp_path / "spec.yaml").write_text(json.dumps({"dataset": DATASET, "learners": learners}))
    assert "trained once" in ltr("run", "spec.yaml", "tuning_trials=4", "--out", "first").err
    ltr("run", "first/spec.yaml", "--out", "second")
    first, second = (
        json.loads((tmp_path / name / "details.json").read_text())["rankers"]
        for name in ("first", "second")
    )
    assert first == second
    for name in ("svm", "trees"):
        trials = first[name]["trials"]
        assert len(trials) == 4
        assert first[name]["chosen"] == max(trials, key=lambda t: t["validation"])["settings"]
