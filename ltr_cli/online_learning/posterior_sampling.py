"""The default online learner: posterior sampling in a Bayesian linear model of click counts.

With e_d the clicks that document d would get at average relevance, and c_d its clicks:

    c_d / e_d - 1 = query effect + w @ x_d + u_d + noise
    u_d ~ N(0, DOCUMENT_VARIANCE),  noise ~ N(0, 1 / e_d)

Each batch is served by several samples of w from its posterior. Batches grow with the traffic so
far and are simulated as counts, so the cost grows with the logarithm of the number of sessions.
The final ranker averages w with the default counterfactual learner, trained on the same clicks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, repeat_segments, select_rows, sum_segments
from ltr_cli.core.rng import create_rng
from ltr_cli.core.threads import limit_blas_threads
from ltr_cli.data.dataset import Documents
from ltr_cli.data.splitting import split_ids
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.curves import serialize_curve
from ltr_cli.debiasing.evidence import ClickData, Evidence
from ltr_cli.debiasing.options import DebiasOptions
from ltr_cli.debiasing.smoothing import CurveEstimate, smooth_curve
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import LearnerResult, train_learner
from ltr_cli.online_learning.context import OnlineContext
from ltr_cli.online_learning.history import Batch, merge_counts
from ltr_cli.online_learning.options import PosteriorSamplingOptions
from ltr_cli.online_learning.traffic import split_sessions
from ltr_cli.rankers.ranker import Ranker

BATCH_SIZES = (1.0, 1.25, 1.6)
"""The relative sizes of the batches in one period."""
SAMPLES_PER_BATCH = 5
RIDGE_PER_FEATURE = 4.0
POSTERIOR_SCALE = 0.35
"""Samples have this fraction of the posterior's standard deviation."""
INITIAL_SLOPE = 0.2
"""The prior mean of relative relevance per standard deviation of the initial ranker's score."""
NO_BIAS = Bias.from_curve("none", np.ones(1))
EM_STEPS_PER_BATCH = 2
BLEND_WEIGHT = 0.5
"""The weight of the default counterfactual learner in the final ranker."""
MIN_BLEND_QUERIES = 20
DOCUMENT_VARIANCE = 0.4


@dataclass(frozen=True)
class Posterior:
    mean: Floats
    precision: Floats
    """Shaped (features, features)."""
    document_effects: Floats
    """The posterior mean of u for each row; 0 for one that was never shown."""
    relevance: Floats
    """The posterior mean of each row's click rate, relative to the average."""

    def sample_weights(self, rng: np.random.Generator) -> Floats:
        """Returns samples of w, shaped (`SAMPLES_PER_BATCH`, features)."""
        noise = rng.standard_normal((len(self.mean), SAMPLES_PER_BATCH))
        deviations = np.linalg.solve(np.linalg.cholesky(self.precision).T, noise)
        return np.asarray(self.mean + POSTERIOR_SCALE * deviations.T)


def compute_posterior(prior: Posterior, features: Floats, evidence: Evidence) -> Posterior:
    log = evidence.log
    clicks, is_exposed = log.by_row(evidence.adjusted_clicks), evidence.exposure > 0
    if clicks.sum() <= 0:
        return prior
    expected_clicks = evidence.exposure[is_exposed] * clicks.sum() / evidence.exposure.sum()
    precisions = expected_clicks / (1 + DOCUMENT_VARIANCE * expected_clicks)
    offsets = select_rows(log.offsets, is_exposed)[1]

    # Centring within queries, weighted by precision, integrates out the query effects.
    rates = clicks[is_exposed] / expected_clicks
    columns = np.column_stack([features[is_exposed], rates])
    means = sum_segments(columns * precisions[:, None], offsets)
    columns -= repeat_segments(means / sum_segments(precisions, offsets)[:, None], offsets)
    products = (columns.T * precisions) @ columns
    precision = prior.precision + products[:-1, :-1]
    mean = np.linalg.solve(precision, prior.precision @ prior.mean + products[:-1, -1])
    document_effects = np.zeros(len(features))
    residuals, relevance = columns @ np.append(-mean, 1), np.ones(len(features))
    document_effects[is_exposed] = DOCUMENT_VARIANCE * precisions * residuals
    relevance[is_exposed] = rates - residuals
    return Posterior(mean, precision, document_effects, relevance + document_effects)


def update_examination(log: ClickLog, posterior: Posterior) -> Bias:
    """One EM step: each rank's clicks, divided by those expected if it were always examined.

    Estimators that harvest changes of rank are biased here, since clicks cause those changes.
    """
    clicks = log.sum_by_rank(log.clicks)
    if not clicks[0] or not clicks[1:].any():
        return NO_BIAS
    expected_clicks = log.sum_by_rank(log.impressions * posterior.relevance[log.rows].clip(0.05))
    curve = np.where(clicks > 0, clicks / expected_clicks * expected_clicks[0] / clicks[0], np.nan)
    estimate = CurveEstimate(curve, clicks, expected_clicks)
    return Bias.from_curve("estimated", smooth_curve(estimate, "shrunk"))


def _update_posterior(
    prior: Posterior,
    posterior: Posterior,
    context: OnlineContext,
    batch: Batch,
    options: DebiasOptions,
) -> tuple[Posterior, Bias]:
    """`batch` holds all clicks so far."""
    log, known_bias = batch
    data = ClickData(context.traffic.documents, context.normaliser, log)
    if not log.clicks.any():
        return prior, NO_BIAS
    if not options.estimates_propensities:
        bias = ClickDataBuilder(data, data, (known_bias, known_bias)).resolve_biases(options)[0]
        return compute_posterior(prior, context.features, Evidence(data, bias)), bias
    for _ in range(EM_STEPS_PER_BATCH):
        bias = update_examination(log, posterior)
        posterior = compute_posterior(prior, context.features, Evidence(data, bias))
    return posterior, bias


def _add_blend(ranker: Ranker, context: OnlineContext, log: ClickLog, bias: Bias) -> Ranker:
    """Averages `ranker` with the default counterfactual learner. Both predict relative click rates.

    That learner stops early on held-out training queries, so it needs no additional sessions.
    """
    clicked_queries = np.unique(log.queries[log.clicks > 0])
    if len(clicked_queries) < MIN_BLEND_QUERIES:
        return ranker
    splits, parts = split_ids(clicked_queries, {"valid": 0.2}, context.seed), []
    valid_queries = clicked_queries[splits["valid"]]
    for queries in (np.setdiff1d(np.arange(len(log.query_sessions)), valid_queries), valid_queries):
        part, rows = log.take(queries)
        documents = Documents(context.traffic.documents.features[rows], part.offsets)
        parts.append(ClickData(documents, context.normaliser, part))
    factory = ClickDataBuilder(parts[0], parts[1], (bias, bias)).build_training_data
    blend = train_learner(LearnerOptions(), factory, context.columns, context.seed).ranker
    members = [(BLEND_WEIGHT * weight, model) for weight, model in blend.members]
    return replace(blend, members=[*members, (1 - BLEND_WEIGHT, ranker.members[0][1])])


def run_posterior_sampling(
    context: OnlineContext, options: PosteriorSamplingOptions
) -> Iterator[LearnerResult]:
    traffic, rng = context.traffic, create_rng(context.seed, "online learner")
    features, debias_options = context.features, DebiasOptions(propensity=options.propensity)
    row_count, feature_count = features.shape
    ridge = RIDGE_PER_FEATURE * max(1, int(np.count_nonzero(context.normaliser.scale)))
    posterior = prior = Posterior(
        INITIAL_SLOPE * context.fit_initial_weights(),
        ridge * np.eye(feature_count),
        np.zeros(row_count),
        np.ones(row_count),
    )
    history: list[Batch] = []
    for query_sessions in traffic.periods:
        with limit_blas_threads():
            for batch_sessions in split_sessions(query_sessions, BATCH_SIZES, rng):
                scores = posterior.sample_weights(rng).astype(np.float32) @ features.T
                if options.document_effects:
                    scores += posterior.document_effects
                batch = traffic.serve_rankers(list(scores), batch_sessions, rng, apply_policy=False)
                history = [merge_counts([*history, batch])]
                posterior, bias = _update_posterior(
                    prior, posterior, context, history[0], debias_options
                )
        details = {"propensity": bias.source, "examination": serialize_curve(bias.examination)}
        result = replace(context.build_linear_result(posterior.mean), details=details)
        if query_sessions is traffic.periods[-1]:
            result = replace(result, ranker=_add_blend(result.ranker, context, history[0][0], bias))
        yield result
