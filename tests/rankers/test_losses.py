"""Compares each gradient with autograd of the loss's formula, and tests the shared contract."""

import tracemalloc
from itertools import permutations
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ltr_cli.core.arrays import compute_offsets
from ltr_cli.core.errors import UserError
from ltr_cli.rankers.losses import LOSSES, pairwise
from ltr_cli.rankers.objective import LossObjective, Targets
from ltr_cli.rankers.options import TrainingOptions

CUTOFF = 4
RANDOM_LOSSES = {"listmle", "plrank"}


def compute_gradient(loss, scores, targets, sizes=None, corrected=False, **keys):
    offsets = compute_offsets(np.array(sizes or [len(scores)]))
    values = np.array(targets, float)
    targets = Targets(values, offsets, np.ones(len(values)), np.ones(len(offsets) - 1), corrected)
    options = TrainingOptions(loss=loss, **{"cutoff": CUTOFF} | keys)
    objective = LossObjective(targets, options, np.random.default_rng(0))
    return objective.compute_gradients(np.array(scores, float))


def compute_discounts(ranks):
    return 1 / torch.log2(1 + ranks.double())


def compute_truncated_discounts(size):
    ranks = torch.arange(1, size + 1)
    return compute_discounts(ranks) * (ranks <= CUTOFF)


def compute_gains(y, corrected, whole_list=False):
    if corrected:
        return y
    weights = (
        compute_discounts(torch.arange(1, len(y) + 1))
        if whole_list
        else compute_truncated_discounts(len(y))
    )
    return (2**y - 1) / ((2 ** y.sort(descending=True).values - 1) @ weights)


def compute_pair_loss(penalty, s, y, corrected, weights=1.0):
    pair_weights = y[:, None] * (1 - torch.eye(len(y))) if corrected else y[:, None] > y
    return (pair_weights * weights * penalty(s[:, None] - s)).sum()


def compute_logistic_loss(margins):
    return torch.log1p(torch.exp(-margins))


def compute_hinge_loss(margins):
    return torch.relu(1 - margins)


def compute_lambda_loss(s, y, corrected, mu):
    ranks = s.argsort(descending=True).argsort() + 1
    discounts, gaps = (
        compute_truncated_discounts(len(s))[ranks - 1],
        (ranks[:, None] - ranks).abs().clamp(min=1),
    )
    weights = (discounts[:, None] - discounts).abs() + mu * (
        compute_discounts(gaps) - compute_discounts(gaps + 1)
    )
    weights *= torch.minimum(ranks[:, None], ranks) <= CUTOFF
    if not corrected:
        weights *= (compute_gains(y, False)[:, None] - compute_gains(y, False)).abs()
    return compute_pair_loss(compute_logistic_loss, s, y, corrected, weights)


def compute_neural_ndcg(s, y, corrected):
    slopes = len(s) + 1 - 2 * torch.arange(1, len(s) + 1)
    permutation = (slopes[:, None] * s - (s[:, None] - s).abs().sum(1)).softmax(1)
    for _ in range(50):
        permutation = permutation / permutation.sum(0)
        permutation = permutation / permutation.sum(1, keepdim=True)
    return -compute_truncated_discounts(len(s)) @ permutation @ compute_gains(y, corrected)


DEFINITIONS = {
    "regression": lambda s, y, c: ((s - y) ** 2).sum() / 2,
    "centred_regression": lambda s, y, c: ((s - y - (s - y).mean()) ** 2).sum() / 2,
    "hinge": lambda s, y, c: compute_pair_loss(compute_hinge_loss, s, y, c),
    "ranknet": lambda s, y, c: compute_pair_loss(compute_logistic_loss, s, y, c),
    "lambdarank": lambda s, y, c: compute_lambda_loss(s, y, c, 0),
    "lambdaloss": lambda s, y, c: compute_lambda_loss(s, y, c, 10),
    "softmax": lambda s, y, c: -y @ s.log_softmax(0),
    "listnet": lambda s, y, c: -y.softmax(0) @ s.log_softmax(0),
    "propdcg": lambda s, y, c: (
        -compute_gains(y, c, True) @ compute_discounts(compute_hinge_loss(s[:, None] - s).sum(1))
    ),
    "approx_ndcg": lambda s, y, c: (
        -compute_gains(y, c, True) @ compute_discounts(0.5 + (s - s[:, None]).sigmoid().sum(1))
    ),
    "neural_ndcg": compute_neural_ndcg,
}


def differentiate(loss, scores):
    return torch.func.grad(loss)(torch.tensor(scores)).numpy()


def generate_query(seed, size=9, corrected=False):
    rng = np.random.default_rng(seed)
    labels = rng.exponential(size=size) if corrected else np.append(rng.integers(0, 4, size - 1), 2)
    return rng.normal(size=size), labels.astype(float)


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("loss", DEFINITIONS)
@pytest.mark.parametrize("seed", range(3))
def test_gradient_matches_autograd(loss, corrected, seed):
    scores, labels = generate_query(seed, 3 + 4 * seed, corrected)
    expected = differentiate(
        lambda s: DEFINITIONS[loss](s, torch.tensor(labels), corrected), scores
    )
    assert_allclose(
        compute_gradient(loss, scores, labels, None, corrected).first, expected, atol=2e-5
    )


@pytest.mark.parametrize("loss", ["ranknet", "lambdarank", "softmax", "regression"])
def test_hessian_matches_autograd(loss):
    scores, labels = generate_query(0)
    hessian = torch.autograd.functional.hessian(
        lambda s: DEFINITIONS[loss](s, torch.tensor(labels), False), torch.tensor(scores)
    )
    assert_allclose(compute_gradient(loss, scores, labels).second, hessian.diag(), atol=1e-9)


def test_listmle_matches_autograd():
    scores, labels = generate_query(1, corrected=True)
    order = torch.tensor(labels).argsort()
    expected = differentiate(lambda s: (s[order].logcumsumexp(0) - s[order]).sum(), scores)
    assert_allclose(compute_gradient("listmle", scores, labels).first, expected, atol=1e-9)


def test_plrank_estimates_the_gradient_of_expected_dcg():
    scores, labels = generate_query(2, size=5, corrected=True)

    def compute_expected_dcg(s):
        orders = torch.tensor(list(permutations(range(5))))
        probabilities = (s[orders] - s[orders].flip(1).logcumsumexp(1).flip(1)).sum(1).exp()
        return probabilities @ torch.tensor(labels)[orders] @ compute_truncated_discounts(5)

    copy_count = 4000
    first = compute_gradient(
        "plrank", np.tile(scores, copy_count), np.tile(labels, copy_count), [5] * copy_count, True
    )
    sampled = first.first.reshape(copy_count, 5)
    error = np.abs(sampled.mean(0) + differentiate(compute_expected_dcg, scores))
    assert (error < 4 * sampled.std(0) / np.sqrt(copy_count)).all()


@pytest.mark.parametrize("loss", sorted(LOSSES.keys() - RANDOM_LOSSES))
@given(seed=st.integers(0, 1000))
def test_gradient_is_independent_of_other_queries(loss, seed):
    (scores, labels), (other_scores, other_labels) = (
        generate_query(seed, 5),
        generate_query(seed + 1, 40),
    )
    alone = compute_gradient(loss, scores, labels)
    batched = compute_gradient(loss, [*other_scores, *scores], [*other_labels, *labels], [40, 5])
    assert_allclose(np.array(batched)[:, 40:], alone, atol=1e-12)


@pytest.mark.parametrize("loss", sorted(LOSSES.keys() - {"regression"}))
def test_single_document_has_zero_gradient(loss):
    assert_allclose(
        compute_gradient(loss, [0.3], [2]).first, 0, atol=0.3 if loss == "plrank" else 1e-12
    )


@pytest.mark.parametrize("loss", ["hinge", "ranknet", "lambdarank", "lambdamart", "lambdaloss"])
@pytest.mark.parametrize("grade", [0, 2])
def test_equal_labels_give_zero_gradient(loss, grade):
    assert not np.any(compute_gradient(loss, [0.3, -1, 2], [grade] * 3))


@pytest.mark.parametrize("loss", LOSSES)
def test_extreme_scores_and_labels_stay_finite(loss):
    gradient = compute_gradient(loss, [1e4, -1e4, 0, -2e4], [0.5, 1330, 31, 200], gain="linear")
    assert np.isfinite(gradient).all()
    assert (gradient.second >= 0).all()


def test_large_labels_require_linear_gain():
    with pytest.raises(UserError, match="gain: linear"):
        compute_gradient("lambdarank", [0, 1], [1330, 0])


@pytest.mark.parametrize("loss", LOSSES)
def test_affine_flag_matches_gradient_on_corrected_clicks(loss):
    (scores, first_targets), (_, second_targets) = (
        generate_query(0, corrected=True),
        generate_query(1, corrected=True),
    )
    ends = [
        compute_gradient(loss, scores, targets, None, True).first
        for targets in (first_targets, second_targets)
    ]
    middle = compute_gradient(loss, scores, (first_targets + second_targets) / 2, None, True).first
    assert np.allclose(middle, np.mean(ends, axis=0), rtol=1e-7, atol=1e-9) == LOSSES[loss].affine


@pytest.mark.parametrize("loss", ["lambdarank", "ranknet", "approx_ndcg", "plrank", "listmle"])
def test_long_query_uses_linear_memory(loss):
    scores, labels = generate_query(0, 20_000)
    compute_gradient(loss, scores[-5:], labels[-5:])
    tracemalloc.start()
    first = compute_gradient(loss, scores, labels).first
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.any()
    assert peak < 20e6


@given(
    sizes=st.lists(st.integers(1, 30), min_size=1, max_size=4),
    corrected=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_sorted_hinge_gradient_equals_pairwise_one(sizes, corrected, seed):
    """Scores are multiples of 0.5, so there are ties and margins of exactly 1."""
    rng = np.random.default_rng(seed)
    scores, targets = rng.integers(-4, 5, (2, sum(sizes))) / 2
    expected = compute_gradient("hinge", scores, targets, sizes, corrected)
    with patch.object(pairwise, "_MAX_PAIRS_PER_ROW", 0):
        assert_allclose(compute_gradient("hinge", scores, targets, sizes, corrected), expected)
