"""A learner's `monotone` and `tiers`: rules that its ranker keeps for every input."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.options import OneOrMany, Options
from ltr_cli.data.dataset import Columns
from ltr_cli.learners.feature_selection import match_columns
from ltr_cli.rankers.models.tiers import Tiers, bound_score_range
from ltr_cli.rankers.ranker import Ranker

type Direction = Literal["increasing", "decreasing"]

_SIGNS = {"increasing": 1, "decreasing": -1}
RULE_MODELS = {
    "monotone": ("blend", "linear", "trees"),
    "tiers": ("blend", "linear", "trees", "mlp"),
}
"""The models that can keep each rule."""


class RuleOptions(Options):
    monotone: dict[str, Direction] = Field(default_factory=dict)
    """By feature: the only direction in which the score may move as that feature rises."""
    tiers: Annotated[list[str], OneOrMany] = Field(
        default_factory=list, exclude_if=lambda value: not value
    )
    """Features that order documents before the score does. A higher value ranks first."""

    def build_monotone_signs(self, columns: Columns) -> Ints | None:
        """Returns 1, -1 or 0 for each column, or None without constraints."""
        signs = np.zeros(columns.feature_count, np.int64)
        for name, direction in self.monotone.items():
            indices, sign = _find_columns(name, columns, "monotone"), _SIGNS[direction]
            if (signs[indices] == -sign).any():
                raise UserError(f"the learner's `monotone` gives {name!r} both directions")
            signs[indices] = sign
        return signs if self.monotone else None

    def find_tier_columns(self, columns: Columns) -> list[int]:
        indices = (_find_columns(name, columns, "tiers").tolist() for name in self.tiers)
        return list(dict.fromkeys(index for group in indices for index in group))


def _find_columns(name: str, columns: Columns, key: str) -> Ints:
    if name in columns.categories:
        raise UserError(
            f"the learner's `{key}` names {name!r}, whose categories have no order. Name one "
            f"category, such as '{name}={columns.categories[name][0]}', or use a numeric column"
        )
    try:
        return np.flatnonzero(match_columns([name], columns, key))
    except UserError as error:
        raise UserError(f"`{key}` takes only features of the data: {error}") from None


def merge_rules(learners: Iterable[RuleOptions]) -> RuleOptions:
    """Returns the rules of all `learners`. Where two disagree, the earlier one decides."""
    monotone: dict[str, Direction] = {}
    tiers: list[str] = []
    for learner in learners:
        monotone = learner.monotone | monotone
        tiers += [name for name in learner.tiers if name not in tiers]
    return RuleOptions(monotone=monotone, tiers=tiers)


def add_tiers(ranker: Ranker, tier_columns: list[int], matrices: Sequence[Floats]) -> Ranker:
    """Returns `ranker` with tiers for the values that `tier_columns` take in `matrices`."""
    if not tier_columns:
        return ranker
    values_by_column = {}
    for column in tier_columns:
        values = np.unique(np.concatenate([features[:, column] for features in matrices]))
        values_by_column[column] = values[~np.isnan(values)]
    score_range = bound_score_range(ranker.members, ranker.normaliser)
    tiers = Tiers.from_values(values_by_column, score_range)
    return replace(ranker, members=[*ranker.members, (1.0, tiers)])
