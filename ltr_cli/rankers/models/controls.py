"""Untrained models, used as controls for the initial ranker."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.npz import Arrays
from ltr_cli.data.dataset import FLOAT32_MAX
from ltr_cli.rankers.task import FeatureView


@dataclass(frozen=True)
class SingleFeature:
    """Scores by one raw feature. Missing values rank last."""

    kind: ClassVar[str] = "feature"
    column: int

    def score(self, inputs: FeatureView) -> Floats:
        values = inputs.get_raw_features()[:, self.column]
        return np.nan_to_num(values.astype(np.float64), nan=-FLOAT32_MAX)

    def to_arrays(self) -> Arrays:
        return {"column": np.array(self.column)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(int(arrays["column"]))


@dataclass(frozen=True)
class RandomScorer:
    """Scores by a seeded hash of the features, so a document keeps its score in any file."""

    kind: ClassVar[str] = "random"
    seed: int

    def score(self, inputs: FeatureView) -> Floats:
        rng = np.random.default_rng(self.seed)
        hashes = np.zeros(inputs.offsets[-1], np.uint64)
        for bits in (inputs.get_raw_features() + np.float32(0)).view(np.uint32).T:
            hashes = (hashes ^ bits) * (rng.integers(2**64, dtype=np.uint64) | np.uint64(1))
            hashes ^= hashes >> np.uint64(32)
        return hashes / 2.0**64

    def to_arrays(self) -> Arrays:
        return {"seed": np.array(self.seed)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(int(arrays["seed"]))
