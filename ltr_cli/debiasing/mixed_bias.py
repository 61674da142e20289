"""The bias of a log whose segments, such as devices, each have their own examination curve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.clicks.models import index_curve
from ltr_cli.core.arrays import Floats, Ints, divide_or_default

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SCALING_ITERATIONS, _PRIOR_CLICKS = 10, 5.0


@dataclass(frozen=True, kw_only=True)
class MixedBias(Bias):
    """Applies to one log. `examination` and `offset` are the curves of all its traffic."""

    shares: csr_array
    """The fraction of each cell's impressions by component and rank."""
    components: Sequence[Bias]
    scales: Floats
    """The factor on each component's examination: how readily that segment clicks."""
    impressions: Floats
    """Shape (components, ranks)."""
    clicks: Floats
    """Shape (components,)."""

    def _estimate_mean_relevance(self, components: Sequence[Bias]) -> Floats:
        exposure, trusted_clicks = (
            (curves * self.impressions).sum(axis=1)
            for curves in _stack_curves(components, self.impressions.shape[1])
        )
        adjusted_clicks = (self.clicks - trusted_clicks).clip(0) + _PRIOR_CLICKS
        return divide_or_default(adjusted_clicks, exposure, 1.0)

    def replace_components(self, components: Sequence[Bias]) -> MixedBias:
        """Rescales `components`, so that the segments keep their mean relevance."""
        old, new = map(self._estimate_mean_relevance, (self.components, components))
        return replace(self, components=components, scales=self.scales * new / old)


def _stack_curves(biases: Sequence[Bias], depth: int) -> tuple[Floats, Floats]:
    """Returns examination and offsets, each with shape (biases, depth)."""
    ranks = np.arange(1, depth + 1)
    examination = np.array([index_curve(bias.examination, ranks) for bias in biases])
    offsets = np.array([index_curve(bias.offset, ranks) for bias in biases])
    return np.nan_to_num(examination).clip(0), offsets


def compute_cell_bias(bias: Bias, log: ClickLog) -> tuple[Floats, Floats]:
    """Returns each cell's examination and offset. A rank that has no estimate gives 0."""
    if isinstance(bias, MixedBias):
        examination, offsets = _stack_curves(bias.components, log.depth)
        examination *= bias.scales[:, None]
        return bias.shares @ examination.ravel(), bias.shares @ offsets.ravel()
    examination, offsets = (curve[0, log.ranks - 1] for curve in _stack_curves([bias], log.depth))
    return examination if bias.by_cell is None else bias.by_cell, offsets


def _find_cells(log: ClickLog, part: ClickLog) -> Ints:
    """Returns the index in `log` of each cell of `part`, which has the same rows."""
    keys = ((c.rows * (log.depth + 1) + c.ranks) * 2 + c.randomised for c in (log, part))
    return np.searchsorted(next(keys), next(keys))


def mix_biases(log: ClickLog, pooled: Bias, segments: Sequence[tuple[ClickLog, Bias]]) -> MixedBias:
    """`segments` are disjoint parts of `log`. The last component, `pooled`, covers the rest.

    The scales are fitted on the documents that several segments saw, as a Poisson model with an
    effect for each row and each segment. They stay 1 where no document is shared.
    """
    from scipy.sparse import csr_array

    parts = [(_find_cells(log, part), part.impressions, part.clicks) for part, _ in segments]
    remainder = np.array([log.impressions, log.clicks])
    for cells, *counts in parts:
        remainder[:, cells] -= counts
    cells = np.flatnonzero(remainder[0])
    parts.append((cells, remainder[0, cells], remainder[1, cells]))
    cells, impressions, clicks = map(np.concatenate, zip(*parts, strict=True))
    components = [*(bias for _, bias in segments), pooled]
    indices = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    rows, columns = log.rows[cells], indices * log.depth + log.ranks[cells] - 1
    examination, offsets = (c.ravel()[columns] for c in _stack_curves(components, log.depth))
    exposure, adjusted_clicks = impressions * examination, clicks - impressions * offsets
    observed = np.bincount(indices, adjusted_clicks, len(parts)).clip(0) + _PRIOR_CLICKS
    row_clicks, scales = np.bincount(rows, adjusted_clicks), np.ones(len(parts))
    for _ in range(_SCALING_ITERATIONS):
        relevance = divide_or_default(row_clicks, np.bincount(rows, exposure * scales[indices]))
        expected = np.bincount(indices, exposure * relevance[rows], len(parts)).clip(0)
        scales = observed / (expected + _PRIOR_CLICKS)
    shape = len(log.rows), len(parts) * log.depth
    return MixedBias(
        pooled.source,
        pooled.examination,
        pooled.offset,
        shares=csr_array((impressions / log.impressions[cells], (cells, columns)), shape),
        components=components,
        impressions=np.bincount(columns, impressions, shape[1]).reshape(-1, log.depth),
        clicks=np.bincount(indices, clicks, len(parts)).astype(np.float64),
        scales=scales / np.average(scales[indices], weights=impressions),
    )
