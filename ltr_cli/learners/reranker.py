"""`reranker`: production's order, corrected as far as the clicks justify.

score = -w * log(production_rank) + ridge(features) + trees(features)

The rank carries whatever production knows and the features lack, so the features move a document
only by what they add to it. Ranks below the logged depth have no evidence, and stay below it.
If the log has values, the targets are value instead of clicks.
"""

from dataclasses import astuple, fields, replace
from functools import partial

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, divide_or_default, select_rows
from ltr_cli.data.dataset import Columns, Documents
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.debiasing.click_training_data import METRIC_NAMES, ClickValidationMetric
from ltr_cli.debiasing.evidence import RELATIVE_VARIANCE, Evidence, compute_click_values
from ltr_cli.learners.click_blend import fit_order_corrections
from ltr_cli.learners.fitting import EnsembleResult
from ltr_cli.learners.members import combine_members
from ltr_cli.learners.rules import RuleOptions, add_tiers
from ltr_cli.learners.training import LearnerResult
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.objective import LossObjective, Targets
from ltr_cli.rankers.profile import FeatureProfile
from ltr_cli.rankers.ranker import PRODUCTION_RANK, Members, Ranker
from ltr_cli.rankers.task import FeatureView
from ltr_cli.rankers.training_data import Selection, TrainingData

MIN_ORDER_WEIGHT = 0.02
"""Keeps production's order wherever the features give no reason to change it."""
_MAX_RANK, _RANK_GAIN = 1e6, 100.0
"""`Normaliser` computes log(1 + gain * rank), which is log(rank) plus a constant at this gain."""


def append_rank_column(features: Floats, ranks: Floats | Ints, offsets: Ints) -> Documents:
    return Documents(np.column_stack([features, ranks.astype(np.float32)]), offsets)


def _build_targets(evidence: Evidence, cell_ranks: Ints) -> tuple[FeatureView, Targets, Floats]:
    """Returns the rows that production ranked, their targets, and their mean log rank."""
    log, clicks = evidence.log, evidence.clicks
    impressions = log.impressions * (cell_ranks > 0)
    log_ranks = divide_or_default(
        log.by_row(impressions * np.log1p(_RANK_GAIN * cell_ranks)), log.by_row(impressions)
    )
    is_kept = (log_ranks > 0) & (evidence.exposure > 0)
    adjusted_clicks, exposure = log.by_row(evidence.adjusted_clicks), evidence.exposure
    mean = max(adjusted_clicks.sum(), 0.1 * log.clicks.sum()) / exposure.sum()
    # Clicks that trust explains add noise, but no information.
    trusted_clicks = (log.by_row(log.clicks) - adjusted_clicks).clip(0)
    precision = divide_or_default((mean * exposure) ** 2, mean * exposure + trusted_clicks)[is_kept]
    queries, offsets = select_rows(log.offsets, is_kept)
    click_values = 1.0 if clicks.values is None else compute_click_values(log, clicks.values)
    targets = Targets(
        (adjusted_clicks * click_values)[is_kept] / exposure[is_kept],
        offsets,
        precision / (1 + RELATIVE_VARIANCE * precision),
        log.query_sessions[queries] / log.query_sessions[queries].mean(),
        True,
    )
    inputs = FeatureView.from_documents(clicks.documents, clicks.normaliser, is_kept)
    return inputs, targets, log_ranks[is_kept]


def _build_depth_indicator(feature_count: int, depth: int) -> Trees:
    """Returns a tree that is 1 if the last of `feature_count` columns exceeds `depth`."""
    import lightgbm

    features = np.zeros((2, feature_count))
    features[:, -1] = depth, depth + 1
    parameters = {
        "learning_rate": 1,
        "boost_from_average": False,
        "min_data_in_leaf": 1,
        "min_data_in_bin": 1,
        "num_threads": 1,
        "verbosity": -1,
    }
    booster = lightgbm.train(parameters, lightgbm.Dataset(features, np.array([0.0, 1.0])), 1)
    return Trees(booster.model_to_string())


def _extend_columns(columns: Columns) -> Columns:
    if columns.ids is None:
        return replace(columns, names=[*(columns.names or []), PRODUCTION_RANK])
    names = columns.names or list(map(str, columns.ids))
    return replace(
        columns, ids=[*columns.ids, max(columns.ids) + 1], names=[*names, PRODUCTION_RANK]
    )


def train_reranker(
    train: tuple[Evidence, Ints],
    valid: tuple[Evidence, Ints],
    columns: Columns,
    seed: int,
    rules: RuleOptions,
    selection: Selection | None = None,
) -> LearnerResult:
    """`train` and `valid` each hold a split's evidence, and each cell's production rank or 0."""
    inputs, targets, log_ranks = _build_targets(*train)
    inputs = replace(inputs, monotone_signs=rules.build_monotone_signs(columns))
    valid_inputs, valid_targets, valid_log_ranks = _build_targets(*valid)
    metric = ClickValidationMetric(valid_targets)
    objective = "clicks" if train[0].clicks.values is None else "value"
    build_objective = partial(LossObjective, targets)
    data = TrainingData(
        inputs,
        targets,
        build_objective,
        valid_inputs,
        valid_targets,
        metric,
        METRIC_NAMES[objective],
        selection=selection,
    )
    centre, scale = float(log_ranks.mean()), 1 / max(float(log_ranks.std()), 0.1)
    order, valid_order = ((centre - values) * scale for values in (log_ranks, valid_log_ranks))
    corrections = fit_order_corrections(data, order, valid_order, seed)
    rank_model = Linear(np.append(np.zeros(columns.feature_count), [-1.0, 0.0]))
    order_weight = max(corrections.order_weight, MIN_ORDER_WEIGHT)
    parts = {PRODUCTION_RANK: (order_weight, EnsembleResult([(1.0, rank_model)], valid_order, []))}
    blend = combine_members(parts | corrections.members, corrections.curve)
    members: Members = [
        (weight, Linear(np.insert(model.weights, -1, 0.0)))
        if isinstance(model, Linear) and model is not rank_model
        else (weight, model)
        for weight, model in blend.members
    ]
    depth = int(max(train[1].max(), valid[1].max()))
    penalty = 1 + 4 * float(np.ptp(blend.valid_scores))
    members.append((-penalty, _build_depth_indicator(columns.feature_count + 1, depth)))
    rank_fields = {
        "low": 1,
        "high": _MAX_RANK,
        "gain": _RANK_GAIN,
        "centre": centre,
        "scale": scale,
    }
    normaliser = Normaliser(
        *(
            np.append(getattr(inputs.normaliser, field.name), np.float32(rank_fields[field.name]))
            for field in fields(Normaliser)
        )
    )
    ranks = np.expm1(log_ranks[:, None]) / _RANK_GAIN
    rank_profile = FeatureProfile.fit(ranks.astype(np.float32), inputs.offsets)
    profile = FeatureProfile(
        *map(np.hstack, zip(astuple(inputs.profile), astuple(rank_profile), strict=True))
    )
    ranker = Ranker(members, normaliser, _extend_columns(columns), profile)
    matrices = inputs.source, valid_inputs.source
    ranker = add_tiers(ranker, rules.find_tier_columns(columns), matrices)
    validation = {data.metric_name: metric(blend.valid_scores)}
    return LearnerResult(
        ranker,
        validation,
        blend.curve,
        blend.details | {"objective": objective, "depth": depth},
        blend.selection,
    )
