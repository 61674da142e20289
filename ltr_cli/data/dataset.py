"""Ranking data in memory: ragged lists of documents, never padded or truncated.

Every array is writable, so that each kernel compiles once. Those from the cache are mapped
copy-on-write: a write never reaches the disk.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ltr_cli.core.arrays import Floats, Ints, select_segments

type Texts = NDArray[np.str_]

FLOAT32_MAX = float(np.finfo(np.float32).max)
UNJUDGED = -1.0


@dataclass(frozen=True)
class Documents:
    """A model's input, without labels. Query q owns rows offsets[q]:offsets[q + 1]."""

    features: Floats
    """Raw float32 values, (rows, features), C-ordered. NaN is missing; nothing is infinite."""
    offsets: Ints

    @property
    def query_count(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True)
class Split:
    """Labelled documents, grouped by query."""

    documents: Documents
    labels: Floats
    """One float32 grade per row. A negative grade means unjudged."""
    query_ids: Texts
    input_rows: Ints
    """Each row's 0-based data row in the concatenation of the split's files."""
    doc_ids: Texts | None = None
    query_weights: Floats | None = None
    """One weight per query, on any scale. None if all are equal."""
    has_gains: bool = False
    """Whether each label is already a gain, from `dataset.gains`."""

    @property
    def offsets(self) -> Ints:
        return self.documents.offsets

    def take(self, queries: Ints) -> Split:
        """Returns a copy of the queries with these indices, as `numpy.take` does."""
        rows, offsets = select_segments(self.offsets, queries)
        return Split(
            Documents(self.documents.features[rows], offsets),
            self.labels[rows],
            self.query_ids[queries],
            self.input_rows[rows],
            None if self.doc_ids is None else self.doc_ids[rows],
            None if self.query_weights is None else self.query_weights[queries],
            self.has_gains,
        )


@dataclass(frozen=True)
class Columns:
    """Describes the feature matrix. A ranker stores it, to read new data in the same way."""

    ids: list[int] | None
    """The svmlight feature id of each column; None if the data came from a table."""
    names: list[str] | None
    """The name of each column, where known. Tables are matched by it."""
    query: str | None = None
    """The name of a table's query column; likewise `label` and `doc`."""
    label: str | None = None
    doc: str | None = None
    categories: dict[str, list[str]] = field(default_factory=dict)
    """The categories of each categorical column. Each has an indicator, named `column=category`,
    in `names`. All indicators of a column are NaN where its category is missing or unseen."""
    weight: str | None = None
    """The name of a table's column of query weights."""
    gains: dict[str, float] = field(default_factory=dict)
    """The gain that replaces each grade, if `dataset.gains` is set."""

    @property
    def feature_count(self) -> int:
        return len(self.ids or self.names or [])

    @property
    def indicators(self) -> dict[str, tuple[str, str]]:
        """The column and the category of each indicator feature, by feature name."""
        return {
            f"{column}={category}": (column, category)
            for column, categories in self.categories.items()
            for category in categories
        }

    @property
    def input_names(self) -> list[str]:
        """The table columns from which the features are computed."""
        columns = {name: column for name, (column, _) in self.indicators.items()}
        return list(dict.fromkeys(columns.get(name, name) for name in self.names or []))


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Split
    valid: Split
    test: Split
    columns: Columns
    checksums: dict[str, str] = field(default_factory=dict)
    """A digest of each file's content, by path."""
    synthetic: bool = False
