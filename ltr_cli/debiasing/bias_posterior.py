"""Position and trust bias from exploration, with their uncertainty.

    P(click on d at rank k) = theta_k * (m + lambda_k * (g_d - m))

theta is the click curve of a document of mean relevance m, and lambda_k is the sensitivity of rank
k to relevance: 1 under the position-based model, and lower at the top ranks under trust bias. This
is the affine model of Vardasbi 2020, with alpha = theta * lambda and beta = m * (theta - alpha), in
parameters that exploration determines almost independently of each other.

log theta is piecewise linear in log k, and log lambda_k = -trust / k + drift * log k, under a wide
Gaussian prior. Each g_d is profiled out by weighted least squares, so only the differences between
one document's ranks count. Trust bias shows in how those differences depend on relevance. Relevance
is therefore predicted from impressions that are held out of the fit (an instrumental variable),
since the noise of a document's own click rate would be mistaken for trust.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, Ints, divide_or_default
from ltr_cli.core.rng import create_rng
from ltr_cli.debiasing.exploration import MovePattern, compute_home_ranks, compute_page_lengths

EXPLORATION_SOURCE = "exploration"
PRIOR_EXPONENT, EXPONENT_SD = 0.7, 1.5
CURVATURE_SD = 0.5
"""Of the change in the local exponent of theta for each unit of log k."""
LOCAL_EXPONENT_SD, STEP_SD = 0.2, 0.05
"""Of each interval's own deviation, in the local exponent and in log theta."""
TRUST_SD, DRIFT_SD = 1.2, 0.1
MAX_TRUST, TRUST_TOLERANCE = 3.5, 0.4
MAX_IDENTIFIED_EXPONENT_ERROR = 0.25
_RELEVANCE_BINS, _MAX_HOME_CLASS = 4, 6
_MAX_ITERATIONS, _MAX_STEP, _TOLERANCE = 40, 0.5, 2e-3


class CurveBasis(NamedTuple):
    """Parameters are trust, drift, and the local exponent of theta between each pair of knots."""

    matrix: Floats
    """Maps parameters to log theta followed by log lambda, shape (2 * ranks, parameters)."""
    prior_mean: Floats
    prior_precision: Floats


def build_curve_basis(depth: int) -> CurveBasis:
    ranks = np.arange(1, depth + 1)
    knots = np.log(np.append(ranks[:10], 10 * 1.4 ** np.arange(1, np.log(depth / 10) * 3 + 1)))
    widths, centres = np.diff(knots), (knots[1:] + knots[:-1]) / 2 - 1
    matrix = np.zeros((2 * depth, 2 + len(widths)))
    matrix[:depth, 2:] = -(np.log(ranks)[:, None] - knots[:-1]).clip(0, widths)
    matrix[depth:, 0], matrix[depth:, 1] = -1 / ranks, np.log(ranks)
    covariance = np.diag(
        [TRUST_SD**2, DRIFT_SD**2, *LOCAL_EXPONENT_SD**2 + (STEP_SD / widths) ** 2]
    )
    covariance[2:, 2:] += EXPONENT_SD**2 + CURVATURE_SD**2 * np.outer(centres, centres)
    prior_mean = np.append([0.0, 0.0], np.full(len(widths), PRIOR_EXPONENT))
    return CurveBasis(matrix, prior_mean, np.linalg.inv(covariance))


@dataclass(frozen=True)
class BiasPosterior:
    """A Gaussian (Laplace) approximation."""

    basis: CurveBasis
    mean: Floats
    information: Floats
    """The precision that the data contribute, shape (parameters, parameters)."""
    mean_relevance: float

    @property
    def covariance(self) -> Floats:
        return np.linalg.inv(self.information + self.basis.prior_precision)

    @property
    def is_identified(self) -> bool:
        """Whether the data determine the mean exponent from rank 1 down to some other rank."""
        rows = np.split(self.basis.matrix, 2)[0][1:]
        errors = np.sqrt((rows @ self.covariance * rows).sum(axis=1)) / -rows.sum(axis=1)
        return bool((errors < MAX_IDENTIFIED_EXPONENT_ERROR).any())

    def build_bias(self, parameters: Floats) -> Bias:
        curve, sensitivity = np.split(np.exp(self.basis.matrix @ parameters), 2)
        offset = curve * self.mean_relevance * (1 - sensitivity)
        return Bias(EXPLORATION_SOURCE, curve * sensitivity, offset)

    def sample_biases(self, count: int, rng: np.random.Generator) -> list[Bias]:
        """Draws antithetic, whitened samples, with `trust` truncated to its plausible range."""
        from scipy.special import ndtr, ndtri

        draws = rng.normal(size=(max((count + 1) // 2, len(self.mean)), len(self.mean)))
        draws = np.linalg.qr(draws)[0] * np.sqrt(len(draws))
        draws = np.vstack([draws, -draws])
        factor, trust = np.linalg.cholesky(self.covariance), self.mean[0]
        limits = min(trust, 0) - TRUST_TOLERANCE, max(trust + TRUST_TOLERANCE, MAX_TRUST)
        low, high = ndtr((np.array(limits) - trust) / factor[0, 0])
        draws[:, 0] = ndtri(low + (high - low) * ndtr(draws[:, 0]))
        return [self.build_bias(parameters) for parameters in self.mean + draws @ factor.T]

    def differs_from(self, other: BiasPosterior, level: float = 0.01) -> bool:
        """A Wald test on trust, and on theta at the second and at the last rank."""
        from scipy.special import chdtri

        depth = len(self.basis.matrix) // 2
        contrasts = self.basis.matrix[sorted({min(1, depth - 1), depth - 1, depth} - {0})]
        difference = contrasts @ (self.mean - other.mean)
        covariance = contrasts @ (self.covariance + other.covariance) @ contrasts.T
        statistic = difference @ np.linalg.solve(covariance, difference)
        return bool(statistic > chdtri(len(difference), level))


class _Observations(NamedTuple):
    """The cells that enter the fit. The cells of one group share their relevance."""

    cells: Ints
    groups: Ints
    impressions: Floats
    clicks: Floats


def _split_observations(
    log: ClickLog, pattern: MovePattern, home_ranks: Ints, bins: Ints
) -> tuple[_Observations, Ints, Ints]:
    """Returns the observations, and each cell's held-out impressions and clicks."""
    if pattern == "observational":
        held_impressions, held_clicks = (c * ~log.randomised for c in (log.impressions, log.clicks))
    else:
        is_home = ~log.randomised & (log.ranks == home_ranks[log.rows])
        held_impressions = log.impressions // 2 * is_home
        # Hypergeometric sampling makes the two halves independent. It accepts counts below 1e9.
        is_small = log.impressions < 10**9
        counts = np.array([log.clicks, log.impressions - log.clicks, held_impressions]) * is_small
        held_clicks = create_rng(0, "instrument").hypergeometric(*counts)
        held_clicks += log.clicks // 2 * (is_home & ~is_small)
    # A query with one session shows no document twice. Its shuffled results are exchangeable
    # with those of other pages of the same length and predicted relevance.
    is_single = log.randomised & (log.query_sessions[log.queries] == 1)
    strata = compute_page_lengths(log)[log.queries] * _RELEVANCE_BINS + bins[log.rows]
    groups = np.where(is_single, log.offsets[-1] + strata, log.rows)
    impressions = log.impressions - held_impressions
    cells = np.flatnonzero(impressions)
    cells = cells[np.bincount(groups[cells])[groups[cells]] > 1]
    observations = _Observations(
        cells,
        np.unique(groups[cells], return_inverse=True)[1],
        impressions[cells].astype(np.float64),
        (log.clicks - held_clicks)[cells].astype(np.float64),
    )
    return observations, held_impressions, held_clicks


def _predict_relevance(
    log: ClickLog, bias: Bias, classes: Ints, impressions: Ints, clicks: Ints, mean: float
) -> Floats:
    """The empirical Bayes estimate of each row's g from its class and its held-out counts."""
    slopes, offsets = bias.examination[log.ranks - 1], bias.offset[log.ranks - 1]
    class_clicks, class_exposure = (
        np.bincount(classes, log.by_row(values))
        for values in (log.clicks - log.impressions * offsets, log.impressions * slopes)
    )
    priors = np.maximum((class_clicks + 5) / (class_exposure + 5 / mean), 0.05 * mean)
    rates = slopes * priors[classes[log.rows]] + offsets
    weights = slopes / _compute_variance(rates, slopes * mean + offsets)
    scores = log.by_row(weights * (clicks - impressions * rates))
    precisions = log.by_row(weights * impressions * slopes)
    variances = divide_or_default(
        np.bincount(classes, scores**2 - precisions), np.bincount(classes, precisions**2)
    ).clip(0.02 * priors**2, 4 * priors**2)
    return np.asarray(priors[classes] + scores / (precisions + 1 / variances[classes]))


def _compute_variance(rates: Floats, mean_rates: Floats) -> Floats:
    """The Bernoulli variance, bounded away from 0."""
    return np.asarray(np.maximum(rates, 0.2 * mean_rates) * np.maximum(1 - rates, 0.3))


def _compute_scores(
    log: ClickLog, data: _Observations, posterior: BiasPosterior, predictions: Floats
) -> tuple[Floats, Floats]:
    """Returns each query's score vector, shape (queries, parameters), and the information."""
    from scipy.sparse import csr_array

    bias, basis, mean = (
        posterior.build_bias(posterior.mean),
        posterior.basis,
        posterior.mean_relevance,
    )
    indices, depth = log.ranks[data.cells] - 1, len(bias.examination)
    slopes, offsets = bias.examination[indices], bias.offset[indices]
    relevance = predictions[log.rows[data.cells]]
    rates = slopes * relevance + offsets
    weights = data.impressions / _compute_variance(rates, slopes * mean + offsets)
    adjusted_rates = data.clicks / data.impressions - offsets
    precisions = np.bincount(data.groups, weights * slopes**2)
    estimates = np.bincount(data.groups, weights * slopes * adjusted_rates) / precisions
    residuals = adjusted_rates - slopes * estimates[data.groups]
    derivatives = np.append(rates, slopes * (relevance - mean))
    columns = np.append(indices, depth + indices)

    def sum_derivatives(factors: Floats, segments: Ints) -> csr_array:
        entries = derivatives * np.tile(factors, 2), (np.tile(segments, 2), columns)
        return csr_array(entries, shape=(segments.max() + 1, 2 * depth))

    jacobian = sum_derivatives(np.sqrt(weights), np.arange(len(indices)))
    profiled = sum_derivatives(weights * slopes / np.sqrt(precisions[data.groups]), data.groups)
    information = (jacobian.T @ jacobian - profiled.T @ profiled).toarray()
    scores = sum_derivatives(weights * residuals, log.queries[data.cells]) @ basis.matrix
    return scores, basis.matrix.T @ information @ basis.matrix


def fit_bias_posterior(
    log: ClickLog, pattern: MovePattern, depth: int, feature_scores: Floats | None = None
) -> BiasPosterior:
    """Fits ranks 1 to `depth` by Fisher scoring. Without exploration, returns the prior.

    `feature_scores`, shape (rows,), is any prediction of relevance. It only adds power.
    """
    basis, home_ranks = build_curve_basis(depth), compute_home_ranks(log)
    bins = np.zeros(log.offsets[-1], np.int64)
    if feature_scores is not None:
        levels = np.arange(1, _RELEVANCE_BINS) / _RELEVANCE_BINS
        bins = np.searchsorted(np.quantile(feature_scores[log.shown], levels), feature_scores)
    data, *held_out = _split_observations(log, pattern, home_ranks, bins)
    classes = np.minimum(home_ranks, _MAX_HOME_CLASS) * _RELEVANCE_BINS + bins
    parameters, information = basis.prior_mean, np.zeros_like(basis.prior_precision)
    if not data.clicks.any():
        return BiasPosterior(basis, parameters, information, 0.0)
    for iteration in range(_MAX_ITERATIONS):
        curve = np.exp(basis.matrix[:depth] @ parameters)
        mean = float(log.clicks.sum() / (log.impressions @ curve[log.ranks - 1]))
        posterior = BiasPosterior(basis, parameters, information, mean)
        predictions = _predict_relevance(
            log, posterior.build_bias(parameters), classes, held_out[0], held_out[1], mean
        )
        scores, information = _compute_scores(log, data, posterior, predictions)
        covariance = np.linalg.inv(information + basis.prior_precision)
        gradient = scores.sum(axis=0) - basis.prior_precision @ (parameters - basis.prior_mean)
        step = covariance @ gradient
        step_size = np.abs(basis.matrix @ step).max()
        if step_size < _TOLERANCE:
            break
        # The instrument changes with the parameters, so late steps are damped to end any cycle.
        parameters = parameters + step * min(1 if iteration < 8 else 0.5, _MAX_STEP / step_size)
    # Repeated users or a wrong model make queries vary more than Bernoulli noise does.
    dispersion = divide_or_default(
        np.trace(scores.T @ scores @ covariance), np.trace(information @ covariance)
    )
    return BiasPosterior(basis, parameters, information / max(1.0, float(dispersion)), mean)
