"""Each estimator is unbiased under its assumption, and biased without it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.options import ClickModelOptions
from ltr_cli.clicks.simulation.simulator import compute_assumed_bias
from ltr_cli.core.errors import UserError
from ltr_cli.debiasing import corrections
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.estimators import ESTIMATORS
from ltr_cli.debiasing.evidence import Evidence
from ltr_cli.debiasing.joint import DualLearning, RegressionEM, TwoTower
from ltr_cli.debiasing.options import DebiasOptions
from ltr_cli.debiasing.pairwise_debiasing import PairwiseDebiasing
from ltr_cli.rankers.options import TrainingOptions
from tests.clicks.simulation_fixtures import (
    ATTRACTION,
    attach_features,
    iterate_sessions,
    simulate_queries,
    simulate_single_query,
)

STOCHASTIC_POLICY = {"policy": "plackett_luce", "temperature": 3, "top_k": 3, "lists": 200}


def compute_max_error(estimator, assumed_model=None, **settings):
    log, true_bias = simulate_single_query(**{"sessions": 1e12} | settings)
    bias = (
        compute_assumed_bias(log, ClickModelOptions(**assumed_model))
        if assumed_model
        else true_bias
    )
    rates = ESTIMATORS[estimator].correct(Evidence(attach_features(log), bias))
    return np.abs(np.nan_to_num(rates) - ATTRACTION).max()


@pytest.mark.parametrize(
    ("estimator", "valid_setting", "violating_setting"),
    [
        ("ips", {}, {"assumed_model": {"eta": 2}}),
        ("ips", {"policy": "shuffle"}, STOCHASTIC_POLICY),
        ("ips", {"curve": "ai"}, {"model": "trust"}),
        ("policy_aware", STOCHASTIC_POLICY, {"top_k": 3}),
        ("affine", {"model": "trust"}, {"model": "trust"} | STOCHASTIC_POLICY),
        (
            "intervention_aware",
            {"model": "trust"} | STOCHASTIC_POLICY,
            {"assumed_model": {"eta": 0.5}},
        ),
        ("doubly_robust", {"model": "trust"} | STOCHASTIC_POLICY, {"assumed_model": {"eta": 0.5}}),
    ],
)
def test_estimator_is_unbiased_only_under_its_assumption(
    estimator, valid_setting, violating_setting
):
    assert compute_max_error(estimator, **valid_setting) < 1e-4
    assert compute_max_error(estimator, **violating_setting) > 0.05


@pytest.mark.parametrize("model", ["dcm", "ubm"])
def test_cascade_ips_is_unbiased_under_dependent_clicks(model):
    settings = {"model": model, "sessions": 1e6, "eta": 0.5}
    assert compute_max_error("cascade_ips", **settings) < 0.01
    assert (
        compute_max_error(
            "cascade_ips", assumed_model={"model": "dcm", "return_rate": 1, "eta": 0}, **settings
        )
        > 0.1
    )
    assert compute_max_error("ips", assumed_model={"model": "pbm"}, **settings) > 0.1


def test_ips_is_unbiased_from_single_sessions():
    logs = [simulate_single_query(sessions=1, seed=seed) for seed in range(1500)]
    clicks = attach_features(logs[0][0])
    rates = np.array(
        [
            corrections.estimate_ips(Evidence(type(clicks)(clicks.documents, None, log), bias))
            for log, bias in logs
        ]
    )
    assert (np.abs(rates.mean(0) - ATTRACTION) < 4 * rates.std(0) / np.sqrt(len(rates))).all()


def test_snips_is_ips_up_to_scale():
    log, true_bias = simulate_single_query(sessions=1e12)
    actual = corrections.estimate_snips(Evidence(attach_features(log), true_bias))
    assert_allclose(actual, ATTRACTION / ATTRACTION.sum(), atol=1e-4)


def test_direct_method_scores_unshown_documents():
    clicks, true_bias, grades = simulate_queries(top_k=4)
    unshown, rates = ~clicks.log.shown, corrections.estimate_direct(Evidence(clicks, true_bias))
    assert np.corrcoef(rates[unshown], grades[unshown])[0, 1] > 0.7


def create_builder(**settings):
    clicks, true_bias, _ = simulate_queries(**settings)
    return ClickDataBuilder(clicks, clicks, (true_bias, true_bias))


def test_weights_are_capped_at_max_weight():
    log, true_bias = simulate_single_query([4] * 6, eta=1, sessions=1e12)
    clicks = attach_features(log)
    training_data = ClickDataBuilder(clicks, clicks, (true_bias, true_bias)).build_training_data(
        DebiasOptions(estimator="ips", max_weight=2)
    )
    assert_allclose(training_data.targets.values / (log.clicks / 1e12), [1, 2, 2, 2, 2, 2])


def test_unshown_option_selects_training_rows():
    builder = create_builder(queries=10, top_k=4)
    assert len(builder.build_training_data(DebiasOptions()).targets.values) == 40
    assert (
        len(builder.build_training_data(DebiasOptions(unshown="irrelevant")).targets.values) == 120
    )


def test_log_without_clicks_raises_user_error():
    clicks = attach_features(simulate_single_query([0, 0], noise=0)[0])
    with pytest.raises(UserError, match="no click"):
        ClickDataBuilder(clicks, clicks)


def test_estimated_propensities_ignore_known_bias():
    builder, options = create_builder(), DebiasOptions(propensity="estimated")
    wrong_bias = Bias.from_curve("known", np.ones(10))
    misinformed_builder = ClickDataBuilder(builder.train, builder.valid, (wrong_bias, wrong_bias))
    assert_allclose(
        misinformed_builder.build_training_data(options).targets.values,
        builder.build_training_data(options).targets.values,
    )


@pytest.fixture(scope="module")
def small_log():
    builder = create_builder(
        queries=3, size=4, sessions=150, policy="shuffle", lists=3, model="dcm"
    )
    return builder, builder.train.log, np.random.default_rng(0).normal(size=12)


def compute_session_gradient(log, scores, compute_session_loss):
    """Returns the gradient of a loss summed over single sessions."""
    score_tensor = torch.tensor(scores, requires_grad=True)
    sum(
        compute_session_loss(score_tensor, log.rows[cells], torch.tensor(clicks).double())
        for cells, clicks in iterate_sessions(log)
    ).backward()
    return score_tensor.grad.numpy()


def test_ips_gradient_matches_session_autograd(small_log):
    builder, log, scores = small_log
    curve = [1, 0.5, 0.3, 0.2]
    training_data = builder.build_training_data(
        DebiasOptions(estimator="ips", propensity=curve, max_weight=None)
    )
    actual = (
        training_data.build_objective(TrainingOptions(loss="softmax"), None)
        .compute_gradients(scores)
        .first
    )
    weights = 1 / torch.tensor(curve)
    expected = compute_session_gradient(
        log,
        scores,
        lambda score_tensor, rows, clicks: -(clicks * weights) @ score_tensor[rows].log_softmax(0),
    )
    assert_allclose(actual * log.query_sessions.mean(), expected, rtol=1e-6)


def test_dla_gradient_matches_session_autograd(small_log):
    _, log, scores = small_log
    objective = DualLearning(log, np.inf)
    objective.logits = np.array([0, -0.3, -1, -1.5])
    weights = torch.tensor(np.exp(-objective.logits))
    expected = compute_session_gradient(
        log,
        scores,
        lambda score_tensor, rows, clicks: -(clicks * weights) @ score_tensor[rows].log_softmax(0),
    )
    assert_allclose(objective.compute_gradients(scores).first, expected)
    assert_allclose(objective.compute_gradients(scores[8:], np.array([2])).first, expected[8:])


@pytest.mark.parametrize("objective_class", [TwoTower, RegressionEM])
def test_likelihood_gradient_matches_session_autograd(small_log, objective_class):
    _, log, scores = small_log
    objective = objective_class(log, np.inf)
    objective.compute_gradients(scores)
    objective.examination = examination = np.array([0.9, 0.5, 0.3, 0.2])
    if objective_class is RegressionEM:
        objective.end_round()

    def compute_session_loss(score_tensor, rows, clicks):
        probabilities = (
            torch.tensor(examination) * (score_tensor[rows] + objective.intercept).sigmoid()
        )
        return torch.nn.functional.binary_cross_entropy(probabilities, clicks, reduction="sum")

    assert_allclose(
        objective.compute_gradients(scores).first,
        compute_session_gradient(log, scores, compute_session_loss),
    )


def test_pairwise_debiasing_gradient_matches_session_autograd(small_log):
    _, log, scores = small_log
    objective = PairwiseDebiasing(log, np.inf)
    objective.bias = bias = np.array([[1, 0.7, 0.5, 0.4], [1, 1.1, 1.2, 0.9]])

    def compute_session_loss(score_tensor, rows, clicks):
        discount = 1 / torch.log2(2.0 + score_tensor[rows].argsort(descending=True).argsort())
        ideal = (1 / torch.log2(2.0 + torch.arange(max(1, int(clicks.sum()))))).sum()
        pairs = torch.outer(clicks / torch.tensor(bias[0]), (1 - clicks) / torch.tensor(bias[1]))
        losses = torch.log1p(torch.exp(score_tensor[rows] - score_tensor[rows, None]))
        pairs /= 0.02 + (score_tensor[rows] - score_tensor[rows, None]).detach().abs()
        return (pairs * (discount[:, None] - discount).abs() / ideal * losses).sum()

    assert_allclose(
        objective.compute_gradients(scores).first,
        compute_session_gradient(log, scores, compute_session_loss),
        rtol=1e-5,
    )


@pytest.mark.parametrize("objective_class", [DualLearning, TwoTower, RegressionEM])
def test_joint_methods_recover_the_curve_given_true_relevance(objective_class):
    clicks, true_bias, grades = simulate_queries(top_k=None, size=6, sessions=1e8)
    attraction = np.minimum(0.1 + 0.9 * (2.0**grades - 1) / 15, 1 - 1e-9)
    objective = objective_class(clicks.log, np.inf)
    objective.compute_gradients(
        np.log(attraction if objective_class is DualLearning else attraction / (1 - attraction))
        - getattr(objective, "intercept", 0)
    )
    for _ in range(200):
        objective.end_round()
    assert_allclose(objective.get_examination(), true_bias.examination, rtol=0.02)


def test_dla_learns_curve_within_one_epoch_of_batches():
    clicks, true_bias, grades = simulate_queries(top_k=None, size=6, sessions=1e8)
    scores, offsets = np.log(0.1 + 0.9 * (2.0**grades - 1) / 15), clicks.log.offsets
    objective = DualLearning(clicks.log, np.inf)
    for query in range(60):
        objective.compute_gradients(scores[offsets[query] : offsets[query + 1]], np.array([query]))
    assert_allclose(objective.get_examination(), true_bias.examination, rtol=0.1)


@pytest.mark.parametrize("objective_class", [TwoTower, RegressionEM])
def test_likelihood_has_no_mean_gradient_at_zero_scores(objective_class):
    log = simulate_queries(top_k=None, size=6, sessions=1e6)[0].log
    gradient = objective_class(log, np.inf).compute_gradients(np.zeros(log.offsets[-1]))
    assert abs(gradient.first.sum()) < 1e-6 * log.clicks.sum()
