"""Standardises raw features, for linear and neural models."""

from dataclasses import dataclass

import numpy as np
from numpy import float32, int32

from ltr_cli.core.arrays import Floats, Ints, split_row_blocks
from ltr_cli.core.kernels import compile_vectorised_kernel
from ltr_cli.core.threads import map_parallel
from ltr_cli.data.dataset import FLOAT32_MAX

MAX_SAMPLE_ROWS = 50_000
BLOCK_VALUE_COUNT = 1 << 20
MAX_DEVIATIONS = 6.0
"""A column is clipped at this many standard deviations from its mean."""
MIN_HEAVY_TAIL_KURTOSIS = 6.0
MIN_SENTINEL = 1e30
"""Larger values, like Istella's 1.8e308, are sentinels, which do not affect a column's scale."""
_MIN_RANGE = 1e-30


@dataclass(frozen=True)
class Normaliser:
    """Applies this formula, with one float32 value of each field per column:

    x = clip(raw, low, high)
    y = sign(x) * log(1 + |x| * gain) if gain > 0 else x
    z = 0 if raw is NaN else (y - centre) * scale
    """

    low: Floats
    high: Floats
    gain: Floats
    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, features: Floats) -> Normaliser:
        """Fits on a sample of rows, and on all rows for a column that is constant in the sample."""
        rows = np.linspace(0, len(features) - 1, min(len(features), MAX_SAMPLE_ROWS)).astype(
            np.int64
        )
        columns = np.empty((features.shape[1], len(rows)), float32)
        for block in split_row_blocks(len(rows), 256):  # Blocks that fit in the CPU's cache.
            columns[:, block] = features[rows[block]].T
        fields = np.array([_fit_column(column) for column in columns], float32).reshape(-1, 5)
        constant_columns = np.flatnonzero(fields[:, -1] == 0)
        if len(rows) < len(features) and len(constant_columns):
            is_varying = np.fmin.reduce(features) < np.fmax.reduce(features)
            for index in constant_columns[is_varying[constant_columns]]:
                fields[index] = _fit_column(np.ascontiguousarray(features[:, index]))
        return cls(*np.ascontiguousarray(fields.T))

    def transform(self, features: Floats, rows: Ints | None = None) -> Floats:
        """Returns the normalised features of `rows`, or of every row, as a new float32 matrix."""
        features = np.require(features, float32, ["C", "W"])
        rows = np.arange(len(features)) if rows is None else np.require(rows, np.int64, ["C", "W"])
        if features.shape[1:] != self.scale.shape:
            raise ValueError(
                f"expected {len(self.scale)} features per row; got {features.shape[1:]}"
            )
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(features):
            raise IndexError(
                f"`rows` must be in [0, {len(features)}); got {rows.min()} to {rows.max()}"
            )
        fields = np.array([self.low, self.high, self.gain, self.centre, self.scale], float32)
        result = np.empty((len(rows), len(self.scale)), float32)
        blocks = split_row_blocks(len(rows), 1 + BLOCK_VALUE_COUNT // max(1, len(self.scale)))
        map_parallel(
            lambda block: _transform_rows(features, rows[block], fields, result[block]), blocks
        )
        return result


def _compute_kurtosis(values: Floats) -> float:
    squares = np.square(values - values.mean())
    return float(np.square(squares / max(squares.mean(), 1e-100)).mean())


def _apply_signed_log(values: Floats, gain: float) -> Floats:
    return np.copysign(np.log(1 + np.abs(values) * gain), values) if gain else values


def _fit_column(column: Floats) -> tuple[float, float, float, float, float]:
    values = column[~np.isnan(column)].astype(np.float64).clip(-FLOAT32_MAX, FLOAT32_MAX)
    if not len(values) or np.ptp(values) < _MIN_RANGE:
        return 0, 0, 0, 0, 0
    inliers = values[np.abs(values) < MIN_SENTINEL]
    if not len(inliers) or np.ptp(inliers) < _MIN_RANGE:
        inliers = values

    gain = 0.0
    if (kurtosis := _compute_kurtosis(inliers)) > MIN_HEAVY_TAIL_KURTOSIS:
        # Dividing by the median magnitude makes the transform scale-invariant.
        magnitudes = np.abs(inliers[inliers != 0])
        candidate_gain = 1 / np.clip(
            np.median(magnitudes[:: 1 + len(magnitudes) // 2000]), 1 / MIN_SENTINEL, MIN_SENTINEL
        )
        if (
            _compute_kurtosis(transformed := _apply_signed_log(inliers, candidate_gain))
            < kurtosis / 2
        ):
            gain, inliers = float(candidate_gain), transformed

    deviation = inliers.std()
    bounds = inliers.mean() + MAX_DEVIATIONS * deviation * np.array([-1, 1])
    if gain:
        bounds = np.copysign(np.expm1(np.minimum(np.abs(bounds), 80)) / gain, bounds)
    low, high = bounds.clip(-FLOAT32_MAX / 2, FLOAT32_MAX / 2)
    clipped = _apply_signed_log(values.clip(low, high), gain)
    return low, high, gain, float(clipped.mean()), 1 / float(max(deviation, clipped.std()))


@compile_vectorised_kernel
def _transform_rows(features: Floats, rows: Ints, fields: Floats, result: Floats) -> None:
    low, high, gain, centre, scale = fields[0], fields[1], fields[2], fields[3], fields[4]
    for index in range(len(rows)):
        source, target = features[rows[index]], result[index]
        for column in range(len(source)):
            raw = source[column]
            x = low[column] if raw < low[column] else raw
            x = high[column] if x > high[column] else x
            # The logarithm is inlined, because a library call would not vectorise:
            # log(m * 2^e) = e log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor 1.42 of 1.
            bits = float32(float32(1) + abs(x) * gain[column]).view(int32)
            exponent = int32(bits - 0x3F3504F3) >> 23
            mantissa = int32(bits - (exponent << 23)).view(float32)
            ratio = (mantissa - float32(1)) / (mantissa + float32(1))
            square = ratio * ratio
            series = float32(2 / 3) + square * (float32(2 / 5) + square * float32(2 / 7))
            log = float32(int32(exponent)) * float32(0.6931471805599453)
            log += ratio * (float32(2) + square * series)
            y = (-log if x < 0 else log) if gain[column] > 0 else x
            target[column] = (y - centre[column]) * scale[column] if raw == raw else float32(0)
