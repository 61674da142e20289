"""Gives baselines their features of a dataset's splits, including those that learners lack."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ltr_cli.core.errors import UserError
from ltr_cli.data.benchmarks.feature_names import FEATURE_NAMES
from ltr_cli.data.dataset import Columns, Documents, Split
from ltr_cli.data.features.synthetic import generate_synthetic_dataset
from ltr_cli.data.load import locate_files, read_split
from ltr_cli.data.options import ColumnOptions, DatasetOptions
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.baselines import Baseline, gather_documents, replace_features


@dataclass(frozen=True)
class BaselineInputs:
    options: DatasetOptions
    columns: Columns
    """The features that `options` selects."""
    is_synthetic: bool

    def bind_columns(self, baseline: Baseline) -> Ranker:
        available = columns = self.columns
        if columns.ids and (names := self.options.feature_names):  # Ignored ones have names too.
            names, first_id = FEATURE_NAMES.get(" ".join(names), names), min(*columns.ids, 1)
            ids = list(range(first_id, first_id + len(names)))
            available = replace(columns, ids=ids, names=names)
        return baseline.bind_columns(columns, available)

    def build_documents(self, expected: Columns, split: Split, split_name: str) -> Documents:
        """Returns the `expected` features of `split`, whose rows are in the split `split_name`."""
        try:
            return gather_documents(split.documents, self.columns, expected)
        except UserError:
            source = self._read_source(expected, split_name)
        indices = np.argsort(source.input_rows)[split.input_rows]
        return Documents(source.documents.features[indices], split.offsets)

    def _read_source(self, expected: Columns, split_name: str) -> Split:
        if self.is_synthetic:
            options = self.options.model_copy(update={"columns": ColumnOptions()})
            data = generate_synthetic_dataset(options)
            split: Split = getattr(data, split_name)
            documents = gather_documents(split.documents, data.columns, expected)
            return replace(split, documents=documents)
        paths = locate_files(self.options)[0]
        files = list(chain(*paths.values())) if self.options.folds else paths.get(split_name)
        return read_split(files or paths["train"], replace_features(self.columns, expected))[0]
