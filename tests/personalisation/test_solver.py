import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC

from ltr_cli.core.arrays import compute_offsets, compute_segment_ids
from ltr_cli.personalisation.solver import (
    PairwiseProblems,
    compute_pair_gradients,
    solve_hinge,
    solve_ranknet,
)


def generate_problems(seed, sizes, c=1.0, margin_scale=1.0, width=6):
    rng, count = np.random.default_rng(seed), sum(sizes)
    features = rng.normal(size=(12, width)).astype(np.float32)
    preferred, other = rng.integers(12, size=(2, count))
    costs, base_margins = c * rng.uniform(0.5, 2, count), margin_scale * rng.normal(size=count)
    return PairwiseProblems(
        features, compute_offsets(np.array(sizes)), preferred, other, costs, base_margins
    )


def compute_differences(problems):
    return (problems.features[problems.preferred] - problems.features[problems.other]).astype(float)


def compute_margins(problems, weights):
    return problems.base_margins + (
        compute_differences(problems) * weights[compute_segment_ids(problems.offsets)]
    ).sum(axis=1)


CASES = {
    "seed": st.integers(0, 1000),
    "sizes": st.lists(st.integers(0, 25), min_size=1, max_size=5),
    "c": st.sampled_from([0.01, 0.3, 3]),
    "margin_scale": st.sampled_from([0, 1, 10]),
}


@given(**CASES)
def test_svm_duality_gap_is_zero(seed, sizes, c, margin_scale):
    problems = generate_problems(seed, sizes, c, margin_scale)
    weights, duals = solve_hinge(problems, 1e-8)
    rebuilt = np.zeros_like(weights)
    np.add.at(
        rebuilt,
        compute_segment_ids(problems.offsets),
        duals[:, None] * compute_differences(problems),
    )
    primal = (weights**2).sum() / 2 + problems.costs @ (
        1 - compute_margins(problems, weights)
    ).clip(0)
    dual = duals @ (1 - problems.base_margins) - (rebuilt**2).sum() / 2
    assert ((duals > -1e-12) & (duals <= problems.costs + 1e-12)).all()
    assert primal == pytest.approx(dual, rel=1e-4, abs=1e-6)


@given(**CASES)
def test_ranknet_solution_has_zero_gradient(seed, sizes, c, margin_scale):
    problems = generate_problems(seed, sizes, c, margin_scale)
    gradient = solve_ranknet(problems, 1e-12).weights
    pair_gradients = problems.costs / (1 + np.exp(compute_margins(problems, gradient)))
    np.subtract.at(
        gradient,
        compute_segment_ids(problems.offsets),
        pair_gradients[:, None] * compute_differences(problems),
    )
    assert np.abs(gradient).max() < 1e-3


def test_pair_gradients_agree_with_autograd():
    import torch

    margin = torch.linspace(-8, 8, 33, dtype=torch.float64, requires_grad=True)
    (first,) = torch.autograd.grad(torch.log1p(torch.exp(-margin)).sum(), margin, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), margin)
    actual = compute_pair_gradients(margin.detach().numpy())
    np.testing.assert_allclose(actual.first, first.detach(), rtol=1e-9)
    np.testing.assert_allclose(actual.second, second, rtol=1e-9)


def test_svm_matches_liblinear():
    problems = generate_problems(0, [40], margin_scale=0)
    signs = (-1) ** np.arange(40)
    peer = LinearSVC(loss="hinge", fit_intercept=False, tol=1e-8, max_iter=10**6)
    peer.fit(compute_differences(problems) * signs[:, None], signs, problems.costs)
    np.testing.assert_allclose(solve_hinge(problems, 1e-10).weights, peer.coef_, atol=1e-3)


@pytest.mark.parametrize("solve", [solve_hinge, solve_ranknet])
def test_solution_is_independent_of_other_problems(solve):
    both = generate_problems(1, [7, 0, 20])
    pairs = (values[7:] for values in (both.preferred, both.other, both.costs, both.base_margins))
    alone = PairwiseProblems(both.features, np.array([0, 20]), *pairs)
    weights = solve(both).weights
    assert not weights[1].any()
    np.testing.assert_array_equal(weights[2], solve(alone).weights[0])
