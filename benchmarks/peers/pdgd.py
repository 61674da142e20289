"""Linear PDGD in plain NumPy, vectorised within each session, under PBM with eta 1."""

import numpy as np


def run_numpy_pdgd(features, labels, offsets, session_count, rng, learning_rate=0.1):
    weights, examination = np.zeros(features.shape[1]), 1 / np.arange(1, 11)
    attraction = 0.1 + 0.9 * (2**labels - 1) / (2 ** labels.max() - 1)
    for query in rng.integers(len(offsets) - 1, size=session_count):
        start, stop = offsets[query], offsets[query + 1]
        scores = features[start:stop] @ weights
        order = np.argsort(-scores - rng.gumbel(size=len(scores)))
        rows = start + order[:10]
        clicks = rng.random(len(rows)) < examination[: len(rows)] * attraction[rows]
        if not clicks.any():
            continue
        depth = min(np.flatnonzero(clicks)[-1] + 2, len(rows))
        clicked, skipped = np.nonzero(clicks[:depth, None] > clicks[:depth])
        masses = np.exp(scores[order] - scores.max())
        totals = np.cumsum(masses[::-1])[::-1][:depth]
        upper, lower = np.minimum(clicked, skipped)[:, None], np.maximum(clicked, skipped)[:, None]
        is_between = (upper < np.arange(depth)) & (np.arange(depth) <= lower)
        odds = np.prod(1 + is_between * (masses[upper] - masses[lower]) / totals, axis=1)
        preference = masses[clicked] / (masses[clicked] + masses[skipped])
        steps = learning_rate * preference * (1 - preference) / (1 + odds)
        weights += steps @ (features[rows[clicked]] - features[rows[skipped]])
    return weights
