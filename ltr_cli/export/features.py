"""Describes how a search engine obtains each of a ranker's features."""

from dataclasses import dataclass

from ltr_cli.rankers.ranker import PRODUCTION_RANK, Ranker

PRODUCTION_RANKS_PARAMETER = "production_ranks"
"""The request parameter that gives a `reranker` each document's first-pass rank."""


@dataclass(frozen=True)
class EngineFeature:
    name: str
    field: str
    """The document field that the template reads."""
    category: str | None = None
    """For an indicator: the value of `field` at which it is 1."""
    categories: tuple[str, ...] = ()
    """For an indicator: all values of `field` seen in training. Any other is missing."""

    @property
    def is_production_rank(self) -> bool:
        return self.name == PRODUCTION_RANK


def describe_features(ranker: Ranker) -> list[EngineFeature]:
    """Returns one description per column, in the ranker's order."""
    indicators = {
        name: EngineFeature(name, field, category, tuple(ranker.columns.categories[field]))
        for name, (field, category) in ranker.columns.indicators.items()
    }
    return [indicators.get(name, EngineFeature(name, name)) for name in ranker.feature_names]
