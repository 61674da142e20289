"""Tiers: trees whose steps exceed any difference between the scores of the other members.

As ordinary trees they hold wherever a ranker is scored, and in every export.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import ClassVar, Self

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.npz import Arrays
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.rankers.models.forest import format_tree
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.models.network import Network
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.task import Model

MAX_TIER_COUNT = 2048
"""Of all combinations of levels. With more, float32 exports would lose the order within a tier."""
_DEFAULT_LEVELS = np.arange(10, dtype=np.float32), np.arange(2, dtype=np.float32)
"""Levels that training may lack, as `in_stock` = 0 in a log. The first set that fits is used."""
_MARGIN = 1.05
"""Covers float32 rounding, and the step functions that replace a linear model in an export."""


@dataclass(frozen=True)
class Tiers(Trees):
    kind: ClassVar[str] = "tiers"
    levels: dict[int, Floats]
    """The increasing values that have a tier of their own, by column, in order of precedence."""

    @classmethod
    def from_values(cls, values_by_column: Mapping[int, Floats], score_range: float) -> Self:
        """`values_by_column` holds distinct training values. A missing value ranks last."""
        for defaults in _DEFAULT_LEVELS:
            levels = {c: np.union1d(values, defaults) for c, values in values_by_column.items()}
            tier_count = prod(len(values) + 1 for values in levels.values())
            if tier_count <= MAX_TIER_COUNT:
                break
        else:
            raise UserError(
                f"the learner's `tiers` give {tier_count:,} combinations of values, past the limit "
                f"of {MAX_TIER_COUNT:,}. Use flags or grades with few values"
            )
        trees, step = [], _MARGIN * score_range or 1.0
        for column, values in reversed(levels.items()):
            bounds = np.append(values[0] - max(1, abs(values[0])), values).astype(np.float64)
            # The best tier in training adds 0, which keeps its scores precise in float32.
            best_value = max(values_by_column[column], default=0)
            for threshold in (bounds[:-1] + bounds[1:]) / 2:
                leaves = [-step, 0.0] if threshold < best_value else [0.0, step]
                trees.append(format_tree([column], [threshold], [True], [(~0, ~1)], leaves))
            step *= len(values) + 1
        return cls("".join(trees), levels)

    def find_unknown_values(self, features: Floats) -> dict[int, list[float]]:
        """Returns, by column, the values in `features` that share the tier of the nearest level."""
        unknown_values = {
            column: set(values[~np.isnan(values)].tolist()).difference(levels.tolist())
            for column, levels in self.levels.items()
            for values in [features[:, column]]
        }
        return {column: sorted(values) for column, values in unknown_values.items() if values}

    def to_arrays(self) -> Arrays:
        levels = {f"levels.{column}": values for column, values in self.levels.items()}
        return super().to_arrays() | {"columns": np.array(list(self.levels))} | levels

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        levels = {column: arrays[f"levels.{column}"] for column in arrays["columns"].tolist()}
        return cls(arrays["text"].tobytes().decode(), levels)


def bound_score_range(members: Iterable[tuple[float, Model]], normaliser: Normaliser) -> float:
    """Returns an upper bound on the difference between any two scores of a sum of `members`."""
    bounds = normaliser.transform(np.vstack([normaliser.low, normaliser.high])).astype(np.float64)
    widths = bounds[1].clip(0) - bounds[0].clip(max=0)  # A missing value normalises to 0.

    def bound_model(model: Model) -> float:
        if isinstance(model, Trees):
            values, starts = model.forest.values, model.forest.offsets[:-1]
            return float(
                (np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)).sum()
            )
        if isinstance(model, Linear):
            return float(np.abs(model.weights[:-1]) @ widths)
        assert isinstance(model, Network)
        layer_widths = widths  # ReLU widens no interval.
        for name in [*(f"layers.{index}" for index in range(len(model.options.hidden))), "head"]:
            layer_widths = np.abs(model.state[f"{name}.weight"]) @ layer_widths
        return float(layer_widths.sum())

    return sum(abs(weight) * bound_model(model) for weight, model in members)
