"""A learner's `features`: the columns that it may use."""

import re
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ltr_cli.core.arrays import Bools
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.options import OneOrMany, Options
from ltr_cli.data.dataset import Columns
from ltr_cli.rankers.objective import Targets
from ltr_cli.rankers.task import FeatureView
from ltr_cli.rankers.training_data import TrainingData


class FeatureSelection(Options):
    """Each entry is a name, a number or a range such as 21-25. A number is a feature's svmlight id,
    or its position from 1 among a table's features."""

    include: Annotated[list[int | str], OneOrMany, Field(min_length=1)] | None = None
    """The features to use. By default all."""
    exclude: Annotated[list[int | str], OneOrMany] = Field(default_factory=list)
    """The features to leave out of those."""

    def find_excluded_columns(self, columns: Columns) -> Bools:
        excluded = match_columns(self.exclude, columns)
        if self.include is not None:
            excluded |= ~match_columns(self.include, columns)
        if excluded.all():
            raise UserError("the learner's `features` excludes every feature. Keep at least one")
        return excluded


def match_columns(entries: list[int | str], columns: Columns, key: str = "features") -> Bools:
    """Returns the mask of the columns that `entries` name. A categorical name matches them all."""
    names = columns.names or []
    numbers = np.array(columns.ids or range(1, columns.feature_count + 1))
    mask = np.zeros(len(numbers), bool)
    for entry in map(str, entries):
        indicator_names = {
            name for name, (column, _) in columns.indicators.items() if column == entry
        }
        if entry in names or indicator_names:
            mask |= [name == entry or name in indicator_names for name in names]
        elif match := re.fullmatch(r"(\d+)(?: *- *(\d+))?", entry):
            first, last = int(match[1]), int(match[2] or match[1])
            is_in_range = (first <= numbers) & (numbers <= last)
            if not is_in_range.any() or last > numbers.max():
                raise UserError(
                    f"the learner's `{key}` names {entry}, which is not among the features, "
                    f"numbered {numbers.min()} to {numbers.max()}"
                )
            mask |= is_in_range
        elif names:
            raise build_unknown_name_error("feature", entry, names)
        else:
            raise UserError(
                f"the learner's `{key}` names {entry!r}, but the data has no feature names. "
                f"Use the numbers {numbers.min()} to {numbers.max()}"
            )
    return mask


def exclude_features(training_data: TrainingData, excluded: Bools) -> TrainingData:
    """Returns `training_data` with the `excluded` columns missing from every feature view."""

    def build_logged_order() -> tuple[FeatureView, Targets]:
        assert training_data.build_logged_order
        inputs, targets = training_data.build_logged_order()
        return inputs.exclude_columns(excluded), targets

    return replace(
        training_data,
        train=training_data.train.exclude_columns(excluded),
        valid=training_data.valid.exclude_columns(excluded),
        build_logged_order=build_logged_order if training_data.build_logged_order else None,
    )
