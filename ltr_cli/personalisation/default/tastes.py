"""Estimates how users differ: the covariance V of their deviations from the population's weights.

Within a page, click / examination = (w + d_user) . x + noise, with d_user ~ N(0, V). The noise of
two pages is independent, so the products of one user's page gradients estimate V without bias.
"""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, repeat_segments, sum_segments
from ltr_cli.personalisation.default.residuals import ClickResiduals

MAX_TASTE_RANK = 32
_MAX_COMPONENTS = 128
_SAMPLE_PAGES = 5000
_SPECTRUM_POWERS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0)
_DOWNWEIGHTED_HISTORY = 20
"""From this many pages on, a user's pairs of pages are too correlated to count fully."""


def compute_page_covariance(design: Floats, residuals: ClickResiduals) -> Floats:
    """Returns the mean of Z' E Z over a sample of pages; see `solve_user_weights`."""
    page_count = len(residuals.offsets) - 1
    sample = residuals.take(np.arange(0, page_count, 1 + page_count // _SAMPLE_PAGES))
    weights = sample.examination.astype(np.float64)
    rows = design[sample.rows].astype(np.float64)
    page_weights = sum_segments(weights, sample.offsets)[:, None]
    page_sums = sum_segments(rows * weights[:, None], sample.offsets)
    covariance = rows.T * weights @ rows - page_sums.T @ (page_sums / page_weights)
    return np.asarray(covariance / len(page_weights))


def compute_whitening(covariance: Floats) -> tuple[Floats, Floats]:
    """Returns the leading eigenvalues, and the basis in which `covariance` is the identity."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    kept = np.flatnonzero(eigenvalues > max(1e-5 * eigenvalues[-1], 1e-9))[-_MAX_COMPONENTS:]
    return eigenvalues[kept], eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])


def compute_page_gradients(design: Floats, residuals: ClickResiduals) -> Floats:
    """Returns Z' r for each page, shaped (pages, columns)."""
    from scipy.sparse import csr_array

    shape = len(residuals.offsets) - 1, len(design)
    return np.asarray(
        csr_array((residuals.values, residuals.rows, residuals.offsets), shape) @ design
    )


def _shrink_covariance(estimate: Floats, spectrum: Floats, standard_error: float) -> Floats:
    """Fits a power of the features' `spectrum`, and keeps the departures that exceed the noise."""
    shapes = (spectrum / spectrum.max()) ** np.array(_SPECTRUM_POWERS)[:, None]
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    scales = shapes @ np.diag(estimate)
    smooth_part = np.diag(shapes[scales.argmax()] * max(scales.max(), 0))
    # Noise moves an eigenvalue v to v + n * error^2 / v (Baik, Ben Arous and Péché 2005).
    eigenvalues, eigenvectors = np.linalg.eigh(estimate - smooth_part)
    excess = np.sqrt((eigenvalues**2 - 4 * len(spectrum) * standard_error**2).clip(0))
    return np.asarray(
        smooth_part + eigenvectors * np.copysign(excess, eigenvalues) @ eigenvectors.T
    )


def estimate_taste_basis(features: Floats, residuals: ClickResiduals, user_offsets: Ints) -> Floats:
    """Returns L, (features, rank), with L L' = V / noise variance.

    User u owns the pages user_offsets[u]:user_offsets[u + 1] of `residuals`.
    """
    spectrum, whitening = compute_whitening(compute_page_covariance(features, residuals))
    page_counts = np.diff(user_offsets).astype(np.float64)
    user_weights = 1 / (1 + page_counts / _DOWNWEIGHTED_HISTORY) ** 2
    pair_counts = page_counts * (page_counts - 1)
    if not len(spectrum) or not pair_counts.any():
        return np.zeros((features.shape[1], 1))
    gradients = compute_page_gradients(features, residuals) @ whitening
    user_gradients = sum_segments(gradients, user_offsets)
    page_weights = repeat_segments(user_weights, user_offsets)
    products = (
        user_gradients.T * user_weights @ user_gradients - gradients.T * page_weights @ gradients
    )
    total_weight = user_weights @ pair_counts
    noise_variance = float(np.square(gradients).mean()) or 1.0
    standard_error = noise_variance * np.sqrt(user_weights**2 @ pair_counts) / total_weight
    covariance = _shrink_covariance(products / total_weight, spectrum, float(standard_error))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / noise_variance)
    kept = np.flatnonzero(eigenvalues >= min(1e-2 * eigenvalues[-1], eigenvalues[-1]))[
        -MAX_TASTE_RANK:
    ]
    return np.asarray(whitening @ eigenvectors[:, kept] * np.sqrt(eigenvalues[kept].clip(0)))
