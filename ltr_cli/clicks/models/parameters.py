"""The spec keys of the click models, and the probabilities that they define."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.options import Options

Probability = Annotated[float, Field(ge=0, le=1)]

AI_CURVE = np.array([0.68, 0.61, 0.48, 0.34, 0.28, 0.20, 0.11, 0.10, 0.08, 0.06])
"""Examination by rank from eye tracking, as used by Ai et al. 2018."""

CURVES: dict[str, Callable[[Ints, float], Floats]] = {
    "inverse_rank": lambda ranks, _: np.asarray(1 / ranks),
    "ai": lambda ranks, _: index_curve(AI_CURVE, ranks),
    "exponential": lambda ranks, decay: decay ** (ranks - 1.0),
}


class ClickModelKeys(Options):
    """The keys that a click model reads. `ClickModelOptions` also validates `model`."""

    model: str = "pbm"
    """pbm, trust, cascade, dcm, dbn, sdbn, ubm, a .json file from `ltr clicks fit-models`, or a
    plug-in as `module:name`."""
    eta: float = Field(1.0, ge=0, le=20)
    """pbm, trust, dcm, ubm: the strength of position bias, as a power of the curve. 0 is none."""
    curve: str | list[Probability] = "inverse_rank"
    """pbm, trust: examination by rank. inverse_rank, ai, exponential, or a list from rank 1.
    Ranks past the end of a list get its last value."""
    decay: float = Field(0.7, gt=0, le=1)
    """The exponential curve: the ratio of each rank's examination to that of the rank above."""
    relevance: Literal["graded", "binary", "linear"] = "graded"
    """How a grade y becomes a click probability: by 2^y - 1, by a threshold, or by y."""
    threshold: float | None = Field(None, gt=0)
    """Binary relevance: the lowest relevant grade. By default three quarters of the top grade."""
    noise: Probability = 0.1
    """The probability that an examined document of grade 0 is clicked. Not for dbn and sdbn."""
    trust: Probability = 0.65
    """trust: the probability that an irrelevant first result is clicked."""
    user: Literal["perfect", "navigational", "informational"] = "navigational"
    """dbn, sdbn: the table of click and satisfaction probabilities."""
    persistence: Probability = 0.9
    """dbn: the probability that an unsatisfied user continues."""
    return_rate: Probability = 0.6
    """dcm: the probability of continuing after a click at rank 1."""

    @field_validator("curve", mode="before")
    @classmethod
    def _validate_curve(cls, curve: Any) -> Any:
        if isinstance(curve, str) and curve not in CURVES:
            raise build_unknown_name_error("curve", curve, CURVES)
        if curve == []:
            raise UserError("`curve` is empty; give one probability for each rank")
        return curve


@dataclass(frozen=True)
class ShownResults:
    """Displayed documents. Each array is shaped (results,)."""

    ranks: Ints
    """From 1."""
    grades: Floats
    top_grade: float

    @property
    def distinct_ranks(self) -> Ints:
        """1 to the largest rank."""
        return np.arange(1, self.ranks.max(initial=1) + 1)


ATTRACTION_KEYS = frozenset({"relevance", "threshold", "noise"})
EXAMINATION_KEYS = frozenset({"curve", "decay", "eta"})


def index_curve(curve: Floats, ranks: Ints) -> Floats:
    """Returns `curve` at 1-based `ranks`. Its last value applies to all larger ranks."""
    return np.asarray(curve[np.minimum(ranks, len(curve)) - 1], np.float64)


def compute_examination(ranks: Ints, options: ClickModelKeys) -> Floats:
    """Returns curve(rank)^eta."""
    if isinstance(options.curve, str):
        return CURVES[options.curve](ranks, options.decay) ** options.eta
    return index_curve(np.array(options.curve), ranks) ** options.eta


def attraction(results: ShownResults, options: ClickModelKeys) -> Floats:
    """Returns P(click | examined) for each result: `noise` at grade 0, and 1 at the top grade."""
    grades, top_grade = results.grades, results.top_grade
    if options.relevance == "graded":
        relevance = (np.exp2(grades - top_grade) - np.exp2(-top_grade)) / (1 - np.exp2(-top_grade))
    elif options.relevance == "binary":
        relevance = grades >= (options.threshold or 0.75 * top_grade)
    else:
        relevance = grades / top_grade
    return np.asarray(options.noise + (1 - options.noise) * relevance)
