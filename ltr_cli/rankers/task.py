"""The interface between learners and models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ltr_cli.core.arrays import Bools, Floats, Ints, select_rows, split_segment_blocks
from ltr_cli.core.npz import Arrays
from ltr_cli.data.dataset import Documents
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.rankers.objective import Objective
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.profile import FeatureProfile

_VALUES_PER_BLOCK = 1 << 23


@dataclass
class FeatureView:
    """The `rows` of a feature matrix. Raw, normalised and binned forms are built on demand."""

    source: Floats
    offsets: Ints
    normaliser: Normaliser
    rows: Ints | None = None
    binned: dict[tuple[int, bool], Any] = field(default_factory=dict)
    """The cache of `get_binned_data`."""
    excluded: Bools | None = None
    """The columns that the learner's `features` leaves out. They read as missing."""
    monotone_signs: Ints | None = None
    """For each column, the sign that a model's slope must have, or 0 if it is free."""

    @classmethod
    def from_documents(
        cls, documents: Documents, normaliser: Normaliser, row_mask: Bools | None = None
    ) -> Self:
        if row_mask is None or row_mask.all():
            return cls(documents.features, documents.offsets, normaliser)
        _, offsets = select_rows(documents.offsets, row_mask)
        return cls(documents.features, offsets, normaliser, np.flatnonzero(row_mask))

    def iterate_blocks(self) -> Iterator[FeatureView]:
        """Yields views of consecutive whole queries, which bound the memory of scoring."""
        size = 1 + _VALUES_PER_BLOCK // self.source.shape[1]
        if self.offsets[-1] <= size:  # Avoids the cost of splitting when serving one request.
            yield self
            return
        for rows, offsets in split_segment_blocks(self.offsets, size):
            if self.rows is None:
                yield replace(self, source=self.source[rows], offsets=offsets, binned={})
            else:
                yield replace(self, rows=self.rows[rows], offsets=offsets, binned={})

    def exclude_columns(self, excluded: Bools) -> FeatureView:
        """Returns a view in which the `excluded` columns are missing, and normalise to 0."""
        scale = np.where(excluded, np.float32(0), self.normaliser.scale)
        normaliser = replace(self.normaliser, scale=scale)
        return replace(self, normaliser=normaliser, binned={}, excluded=excluded)

    def get_raw_features(self) -> Floats:
        features = self.source if self.rows is None else self.source[self.rows]
        if self.excluded is None:
            return features
        return np.where(self.excluded, np.float32(np.nan), features)

    @cached_property
    def normalised(self) -> Floats:
        return self.normaliser.transform(self.source, self.rows)

    @cached_property
    def profile(self) -> FeatureProfile:
        return FeatureProfile.fit(self.source, self.offsets, self.rows)


@dataclass(frozen=True)
class TrainingTask:
    train: FeatureView
    objective: Objective
    valid: FeatureView
    validation_metric: Callable[[Floats], float]
    """Maps validation `scores` to a metric value; higher is better."""
    options: TrainingOptions
    rng: np.random.Generator


class Model(Protocol):
    kind: ClassVar[str]

    def score(self, inputs: FeatureView) -> Floats: ...

    def to_arrays(self) -> Arrays:
        """Returns the model's whole state as numeric and text arrays."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self: ...


class TrainingResult(NamedTuple):
    model: Model
    valid_scores: Floats
    curve: list[float]
    """The validation score after each round."""
    examination: Floats | None = None
    """The examination probability by rank that the objective learned, if any."""
