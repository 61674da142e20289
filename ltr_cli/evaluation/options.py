"""The `evaluation` section of a spec: which metrics, and the conventions that they follow."""

from typing import Any

from pydantic import Field, field_validator

from ltr_cli.core.errors import UserError
from ltr_cli.core.options import Names, Options
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.names import expand_metric_names, parse_metric

VALUE_METRIC = "dcg@10"
"""The metric for labels that are amounts: with linear gain, it normalises no query."""


class EvaluationOptions(Options):
    """How rankings are scored."""

    metrics: Names = Field(["ndcg@10", "map", "mrr", "err@10"], min_length=1)
    """The metrics to report. The first one guides early stopping and tuning."""
    convention: Convention = Field(default_factory=lambda: Convention())
    """default, trec_eval, beir, lightgbm or letor, or a mapping such as {empty: zero}."""

    @field_validator("metrics")
    @classmethod
    def _validate_metrics(cls, raw_names: list[str]) -> list[str]:
        names = expand_metric_names(raw_names)
        for name in names:
            if parse_metric(name).definition.aggregation != "mean":
                raise UserError(f"{name!r} is not a mean over queries, so only `ltr eval` gives it")
        return names


def apply_linear_gain(spec_content: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Makes linear gain, and `defaults`, the defaults of an unvalidated spec's `evaluation`."""
    evaluation = spec_content.get("evaluation") or {}
    if not isinstance(evaluation, dict):
        return spec_content
    convention = evaluation.get("convention") or {}
    convention = {"name": convention} if isinstance(convention, str) else convention
    if isinstance(convention, dict):
        convention = {"gain": "linear"} | convention
    return spec_content | {"evaluation": defaults | evaluation | {"convention": convention}}
