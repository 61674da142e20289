from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from ltr_cli.core.arrays import repeat_segments
from ltr_cli.core.errors import UserError
from ltr_cli.data.benchmarks.feature_names import FEATURE_NAMES
from ltr_cli.personalisation.adaptation import adapt_rankers, compute_adapted_scores
from ltr_cli.personalisation.context import AdaptationContext
from ltr_cli.personalisation.groups import GROUPINGS, SourceData, group_features
from ltr_cli.personalisation.histories import split_online_episodes
from ltr_cli.personalisation.options import AdapterOptions, Hyperparameters
from ltr_cli.personalisation.pooled import POOLED_METHODS, fit_pooled_weights
from ltr_cli.personalisation.tuning import select_hyperparameters

PER_USER = [
    Hyperparameters(loss="ranknet", groups=4),
    Hyperparameters(loss="lambdarank", groups=4),
    Hyperparameters(groups=4),
    Hyperparameters(kernel="rbf", groups=4),
    Hyperparameters(method="tar_ranksvm"),
    Hyperparameters(method="ra_ranksvm", rho=0.5),
]


@pytest.fixture
def single_episode(pipeline):
    """An episode, and the features of its pairs' two sides with their head starts."""
    episodes = pipeline.tuning_episodes
    episode = episodes.take(np.flatnonzero(episodes.test_start - episodes.history_start == 6)[:1])
    actual, histories = pipeline.context.get_preferences("position"), pipeline.histories
    pairs = slice(actual.offsets[episode.history_start[0]], actual.offsets[episode.test_start[0]])
    sides = (histories.features[histories.rows[s[pairs]]] for s in (actual.preferred, actual.other))
    return episode, *(side.astype(float) for side in sides), actual.margin_offsets[pairs]


def test_adaptation_minimises_published_objective(pipeline, single_episode):
    import torch

    (episode, preferred, other, margin_offsets), context = single_episode, pipeline.context
    hyperparameters = Hyperparameters(loss="ranknet", groups=4, c=0.7)
    adapted, groups, w0 = (
        adapt_rankers(context, hyperparameters, episode),
        context.get_groups(hyperparameters),
        context.global_weights,
    )
    scale_unit = adapted.basis[0, groups[0]] / w0[0]
    shift_unit = adapted.basis[0, 4 + groups[0]]
    lam, nu = 1 / (hyperparameters.c * scale_unit**2), (scale_unit / shift_unit) ** 2

    def gradient(coordinates):
        a = torch.tensor(1 + scale_unit * coordinates[:4], requires_grad=True)
        b = torch.tensor(shift_unit * coordinates[4:], requires_grad=True)
        weights = a[groups] * torch.tensor(w0[:-1]) + b[groups]
        margins = torch.tensor(preferred - other) @ weights + torch.tensor(margin_offsets)
        penalty = ((a - 1) ** 2).sum() / 2 + nu * (b**2).sum() / 2
        (torch.nn.functional.softplus(-margins).sum() + lam * penalty).backward()
        return torch.cat([a.grad, b.grad]).norm()

    assert gradient(adapted.vectors[0].astype(float)) < 0.01 * gradient(np.zeros(8))


def solve_svm_dual(gram, target_margins, c):
    def negative_dual(z):
        return z @ gram @ z / 2 - z @ target_margins, gram @ z - target_margins

    bounds, precise = [(0, c)] * len(gram), {"ftol": 1e-14, "gtol": 1e-9}
    return minimize(negative_dual, 0 * target_margins, jac=True, bounds=bounds, options=precise).x


@pytest.mark.parametrize("method", ["adapted", "tar_ranksvm", "ra_ranksvm"])
def test_svm_matches_generic_dual_solver(pipeline, single_episode, method):
    (episode, preferred, other, margin_offsets), context = single_episode, pipeline.context
    hyperparameters = Hyperparameters(
        method, kernel="rbf" if method == "adapted" else "linear", groups=4, rho=0.6
    )
    basis, w0 = context.build_basis(hyperparameters), context.global_weights
    anchor = 0 if method == "tar_ranksvm" else 0.6

    def k(x, y):
        x, y = x @ basis, y @ basis
        return np.exp(-((x[:, None] - y) ** 2).sum(2)) if method == "adapted" else x @ y.T

    gram = k(preferred, preferred) - k(preferred, other) - k(other, preferred) + k(other, other)
    duals = solve_svm_dual(gram, 1 - anchor * (preferred - other) @ w0[:-1] - margin_offsets, 1.0)
    tested = pipeline.histories.features[pipeline.context.select_test_rows(episode)].astype(float)
    expected = (
        anchor * (tested @ w0[:-1] + w0[-1]) + (k(tested, preferred) - k(tested, other)) @ duals
    )
    np.testing.assert_allclose(
        compute_adapted_scores(context, hyperparameters, episode), expected, atol=0.02
    )


@pytest.mark.parametrize("hyperparameters", PER_USER)
def test_scores_do_not_depend_on_test_or_later_clicks(pipeline, hyperparameters):
    histories, context = pipeline.histories, pipeline.context
    episodes = split_online_episodes(histories, histories.is_tuning, pipeline.spec.protocol)
    episodes = episodes.take(episodes.test_start - episodes.history_start == 3)
    past = np.zeros(len(histories.queries), bool)
    past[episodes.history_start[:, None] + np.arange(3)] = True
    clicks = np.where(repeat_segments(past, histories.offsets), histories.clicks, ~histories.clicks)
    other = AdaptationContext(
        replace(histories, clicks=clicks), context.source, context.global_weights
    )
    scores = compute_adapted_scores(context, hyperparameters, episodes)
    np.testing.assert_array_equal(compute_adapted_scores(other, hyperparameters, episodes), scores)
    assert (scores != context.global_scores[pipeline.context.select_test_rows(episodes)]).any()


@pytest.mark.parametrize("hyperparameters", PER_USER)
def test_empty_history_or_zero_c_gives_global_scores(pipeline, hyperparameters):
    context, episodes = pipeline.context, pipeline.tuning_episodes
    expected = context.global_scores[pipeline.context.select_test_rows(episodes)]
    np.testing.assert_array_equal(
        compute_adapted_scores(context, hyperparameters, episodes.limit_history(0)), expected
    )
    np.testing.assert_array_equal(
        compute_adapted_scores(context, hyperparameters._replace(c=0), episodes), expected
    )


@pytest.mark.parametrize("method", POOLED_METHODS)
def test_pooled_scores_correlate_with_global_scores(pipeline, method):
    hyperparameters = Hyperparameters(method, groups=4, keep=0.7, c=30)
    weights = fit_pooled_weights(pipeline.fitter.pooled_data[1], hyperparameters)[:-1]
    scores = pipeline.histories.features @ weights
    assert 0.5 < np.corrcoef(scores, pipeline.context.global_scores)[0, 1] < 1 - 1e-6


def test_pooled_data_excludes_test_pages(pipeline):
    tuning, final = pipeline.fitter.pooled_data
    assert not np.isin(final.pages, pipeline.test_data.episodes.test_pages).any()
    assert not np.isin(tuning.pages, pipeline.tuning_episodes.test_pages).any()
    assert repeat_segments(pipeline.histories.is_tuning, pipeline.histories.user_offsets)[
        tuning.pages
    ].all()


def test_insignificant_gain_selects_zero_c():
    class IdentityMetric:
        def compute_gains(self, scores):
            return scores

    gains = {0: np.zeros(4), 1: np.array([9.0, -7, 9, -7]), 2: np.array([0.5, 0.6, 0.5, 0.6])}

    def chosen(*c):
        options = AdapterOptions(method="tar_ranksvm", c=c)
        return select_hyperparameters(
            options, IdentityMetric(), lambda hyperparameters: gains[hyperparameters.c]
        ).hyperparameters.c

    assert (chosen(0, 1), chosen(0, 1, 2), chosen(1, 2)) == (0, 2, 1)


def generate_feature_families(names=None):
    """Three families of four features. Each measures one quality, of a worth of its own."""
    rng = np.random.default_rng(0)
    qualities = rng.normal(size=(4000, 3))
    features = np.repeat(qualities, 4, axis=1) + 0.3 * rng.normal(size=(4000, 12))
    labels = np.digitize(qualities @ [2, 0.5, -1], [-1, 1]).astype(float)
    return SourceData(features.astype(np.float32), labels, np.arange(0, 4001, 20), names, 0)


@pytest.mark.parametrize("grouping", ["svd", "cross"])
def test_grouping_recovers_feature_families(grouping):
    groups = group_features(
        generate_feature_families(), Hyperparameters(grouping=grouping, groups=3)
    ).reshape(3, 4)
    assert (groups == groups[:, :1]).all()
    assert len(set(groups[:, 0])) == 3


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_grouping_accepts_constant_features_and_excess_groups(grouping):
    source = generate_feature_families([f"bm25_{number}" for number in range(12)])
    source.features[:, :6] = 0
    for count in (1, 10, 99):
        groups = group_features(source, Hyperparameters(grouping=grouping, groups=count))
        assert set(groups) == set(range(groups.max() + 1))


@pytest.mark.parametrize(("dataset", "count"), [("mslr", 16), ("letor4", 10)])
def test_default_patterns_group_features_by_measure(dataset, count):
    names = FEATURE_NAMES[dataset]
    groups = group_features(generate_feature_families(names), Hyperparameters(grouping="name"))
    with_bm25 = np.array(names)[groups == groups[names.index("bm25_body")]]
    assert list(with_bm25) == [name for name in names if name.startswith("bm25")]
    assert groups.max() + 1 == count


def test_missing_names_or_unmatched_pattern_raise_user_error():
    with pytest.raises(UserError, match="feature_names"):
        group_features(generate_feature_families(), Hyperparameters(grouping="name"))
    with pytest.raises(UserError, match=r"'bm52\*' matches no feature"):
        group_features(
            generate_feature_families(["bm25", "x"]),
            Hyperparameters(grouping="name", patterns=("x", "bm52*")),
        )
