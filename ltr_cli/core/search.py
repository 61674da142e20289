"""The hyperparameter search of every kind of experiment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from ltr_cli.core.errors import UserError
from ltr_cli.core.rng import create_rng

MAX_GRID_SIZE = 1000


def expand_grid(
    grid: Mapping[str, Sequence[Any]], max_size: int = MAX_GRID_SIZE
) -> list[dict[str, Any]]:
    """Returns every combination of the values in `grid`; the last key varies fastest."""
    if (size := prod(map(len, grid.values()))) > max_size:
        raise UserError(
            f"the grid has {size:,} combinations, and the limit is {max_size:,}. List fewer values"
        )
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def compute_quantile(self, probability: float) -> float:
        return round(self.low + probability * (self.high - self.low), 2)


@dataclass(frozen=True)
class LogUniform:
    low: float
    high: float
    is_integer: bool = False

    def compute_quantile(self, probability: float) -> float:
        value: float = self.low * (self.high / self.low) ** probability
        return round(value) if self.is_integer else float(f"{value:.3g}")


@dataclass(frozen=True)
class Choice:
    values: Sequence[Any]

    def compute_quantile(self, probability: float) -> Any:
        return self.values[int(probability * len(self.values))]


type Distribution = Uniform | LogUniform | Choice


def sample_points(
    space: Mapping[str, Distribution], grid: Mapping[str, Sequence[Any]], count: int, seed: int
) -> list[dict[str, Any]]:
    """Returns `count` random points, or each point of `grid` if there is no more to sample.

    Points cycle through `grid` in random order. The first omits the keys of `space`, which keep
    their defaults. A larger `count` extends the points of a smaller one.
    """
    grid_points = expand_grid(grid)
    order = create_rng(seed, "search grid").permutation(len(grid_points))
    if not space:
        return [grid_points[index] for index in order[:count]]
    points = [dict(grid_points[order[index % len(order)]]) for index in range(count)]
    for key, distribution in space.items():
        probabilities = create_rng(seed, f"search {key}").random(count - 1).tolist()
        for point, probability in zip(points[1:], probabilities, strict=True):
            point[key] = distribution.compute_quantile(probability)
    return points


@dataclass(frozen=True)
class Trial[Result]:
    """One evaluated candidate."""

    settings: dict[str, Any]
    validation_score: float
    """Higher is better."""
    result: Result
    is_eligible: bool = True
    """An ineligible trial is selected only if no trial is eligible."""
    details: dict[str, Any] = field(default_factory=dict)


def search_hyperparameters[Candidate, Result](
    candidates: Iterable[Candidate], run_trial: Callable[[Candidate], Trial[Result]]
) -> tuple[Trial[Result], list[dict[str, Any]]]:
    """Returns the best trial (the first of equals) and a JSON record of every trial.

    Only the best `result` so far stays in memory.
    """
    records = []

    def record_trial(candidate: Candidate) -> Trial[Result]:
        trial = run_trial(candidate)
        record = {"settings": trial.settings, "validation": trial.validation_score}
        records.append(record | trial.details)
        return trial

    trials = map(record_trial, candidates)
    return max(trials, key=lambda trial: (trial.is_eligible, trial.validation_score)), records
