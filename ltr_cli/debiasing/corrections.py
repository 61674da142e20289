"""Estimators of each document's click probability once examined, R_d.

Notation: the query has N sessions; document d has n_dk impressions and c_dk clicks at rank k; and
P(click) = alpha_k * R_d + beta_k, where beta is 0 under the position-based model (PBM). Each
estimator maps `Evidence` to shape (rows,), with NaN for a row that it cannot estimate. Inverse
propensities are capped at `Evidence.max_weight`.
"""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, divide_or_default
from ltr_cli.core.errors import UserError
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.debiasing.evidence import Evidence
from ltr_cli.debiasing.relevance import predict_relevance


def _divide_by_sessions(evidence: Evidence, row_totals: Floats) -> Floats:
    return np.where(evidence.exposure > 0, divide_or_default(row_totals, evidence.sessions), np.nan)


def _apply_rank_weights(evidence: Evidence, cell_clicks: Floats | Ints) -> Floats:
    weighted_clicks = cell_clicks * evidence.compute_inverse_propensities(evidence.examination)
    return _divide_by_sessions(evidence, evidence.log.by_row(weighted_clicks))


def _apply_policy_weights(evidence: Evidence, cell_clicks: Floats) -> Floats:
    propensities = divide_or_default(evidence.exposure, evidence.sessions)
    weights = evidence.compute_inverse_propensities(propensities)
    return _divide_by_sessions(evidence, evidence.log.by_row(cell_clicks) * weights)


def estimate_ips(evidence: Evidence) -> Floats:
    """Inverse propensity scoring (Wang 2016; Joachims 2017), shape (rows,).

    R_d = sum_k c_dk / alpha_k / N. Unbiased under PBM if every session shows d.
    """
    return _apply_rank_weights(evidence, evidence.log.clicks)


def estimate_snips(evidence: Evidence) -> Floats:
    """Self-normalised IPS (Swaminathan and Joachims 2015), shape (rows,).

    R_d = IPS_d / Z, where Z is the whole log's inverse-propensity-weighted clicks per session.
    """
    rates = estimate_ips(evidence)
    normaliser = np.nansum(rates * evidence.sessions) / evidence.log.query_sessions.sum()
    return np.asarray(rates / (normaliser or 1.0))


def estimate_policy_aware(evidence: Evidence) -> Floats:
    """Policy-aware IPS (Oosterhuis and de Rijke 2020), shape (rows,).

    R_d = sum_k c_dk / sum_k n_dk * alpha_k. Unbiased under PBM if some session shows d.
    """
    return _apply_policy_weights(
        evidence, np.where(evidence.examination > 0, evidence.log.clicks, 0.0)
    )


def estimate_affine(evidence: Evidence) -> Floats:
    """The affine correction for trust bias (Vardasbi, Oosterhuis and de Rijke 2020), shape (rows,).

    R_d = sum_k (c_dk - n_dk * beta_k) / alpha_k / N, which can be negative.
    """
    return _apply_rank_weights(evidence, evidence.adjusted_clicks)


def estimate_intervention_aware(evidence: Evidence) -> Floats:
    """The affine and policy-aware corrections (Oosterhuis and de Rijke 2021), shape (rows,).

    R_d = sum_k (c_dk - n_dk * beta_k) / sum_k n_dk * alpha_k; IPS under PBM on a fixed ranking.
    """
    return _apply_policy_weights(evidence, evidence.adjusted_clicks)


def estimate_direct(evidence: Evidence) -> Floats:
    """The direct method (Oosterhuis 2023), shape (rows,), never NaN.

    R_d = m_d, a logistic regression of the corrected click rates on the features.
    """
    return predict_relevance(evidence)


def estimate_doubly_robust(evidence: Evidence) -> Floats:
    """The doubly robust estimator (Oosterhuis 2023), shape (rows,), never NaN.

    R_d = m_d + sum_k (c_dk - n_dk * (alpha_k * m_d + beta_k)) / sum_k n_dk * alpha_k, with m_d
    from the direct method. It does not protect against a wrong alpha or beta.
    """
    predictions, log = predict_relevance(evidence), evidence.log
    expected_clicks = log.impressions * evidence.examination * predictions[log.rows]
    residuals = _apply_policy_weights(evidence, evidence.adjusted_clicks - expected_clicks)
    return predictions + np.nan_to_num(residuals)


@compile_kernel
def _accumulate_weighted_clicks(
    offsets: Ints,
    cells: Ints,
    clicks: Ints,
    probabilities: Floats,
    max_weight: float,
    cell_totals: Floats,
) -> None:
    """Columns of `probabilities`: continuing after a skip, after a click, then examination."""
    for session in range(len(offsets) - 1):
        reach, state = 1.0, 0
        for slot in range(offsets[session], offsets[session + 1]):
            cell = cells[slot]
            if clicks[slot]:
                cell_totals[cell] += min(1 / (reach * probabilities[cell, 2 + state]), max_weight)
                state = min(slot - offsets[session] + 1, probabilities.shape[1] - 3)
            reach *= probabilities[cell, 1 if clicks[slot] else 0]


def estimate_cascade_ips(evidence: Evidence) -> Floats:
    """IPS for cascade models (Vardasbi, de Rijke and Markov 2020), shape (rows,).

    R_d = sum over d's clicks of 1 / P(examined | the session's earlier clicks) / N. Under DCM that
    probability is the product of the continuation probabilities at the earlier clicked ranks.
    """
    log, browsing = evidence.log, evidence.bias.browsing
    if browsing is None or not browsing.after_click.all():
        raise UserError(
            "cascade_ips needs a click model whose users can continue after a click; set "
            "`propensity` to one, such as {model: dcm}"
        )
    probabilities = np.column_stack(
        [browsing.after_skip, browsing.after_click, browsing.examination]
    )
    cell_totals, max_weight = np.zeros(len(log.rows)), float(evidence.max_weight)
    for block in log.iterate_session_blocks():
        _accumulate_weighted_clicks(
            block.offsets, block.cells, block.clicks, probabilities, max_weight, cell_totals
        )
    return _divide_by_sessions(evidence, log.by_row(cell_totals))
