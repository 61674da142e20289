"""Parses metric names: ltr's (`ndcg@10`), trec_eval's (`P.5,10`) and ir_measures' (`AP`)."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import inf

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.evaluation.metrics import METRICS, RECALL_LEVELS, MetricDefinition

PRECISION_RECALL_CURVE = [f"iprec@{level:.1f}" for level in RECALL_LEVELS]

ALIASES = {
    "ap": "map",
    "f": "f1",
    "iprec_at_recall": "iprec",
    "map_cut": "map",
    "ndcg_cut": "ndcg",
    "p": "precision",
    "r": "recall",
    "r_precision": "rprec",
    "r-precision": "rprec",
    "recip_rank": "mrr",
    "rr": "mrr",
    "set_f": "f1",
    "set_p": "precision",
    "set_recall": "recall",
}

_TREC_CUTOFFS = [5, 10, 15, 20, 30, 100, 200, 500, 1000]
_TREC_CURVE = [f"iprec_at_recall_{level:.2f}" for level in RECALL_LEVELS]
FAMILIES = {
    "p": [f"P_{cutoff}" for cutoff in _TREC_CUTOFFS],
    "ndcg_cut": [f"ndcg_cut_{cutoff}" for cutoff in _TREC_CUTOFFS],
    "map_cut": [f"map_cut_{cutoff}" for cutoff in _TREC_CUTOFFS],
    "iprec": PRECISION_RECALL_CURVE,
    "iprec_at_recall": _TREC_CURVE,
}
"""Names that stand for several metrics."""
FAMILIES["official"] = [
    *["num_q", "num_ret", "num_rel", "num_rel_ret", "map", "gm_map", "Rprec", "bpref"],
    *["recip_rank", *_TREC_CURVE, *FAMILIES["p"]],
]

_NUMBER = r"\d{1,9}(?:\.\d+)?"
_NAME = re.compile(rf"(?P<base>f(?P<beta>{_NUMBER})|.*?)(?:[@_.](?P<number>{_NUMBER}))?", re.DOTALL)


@dataclass(frozen=True)
class Metric:
    definition: MetricDefinition
    arguments: dict[str, float | None]


@cache
def parse_metric(name: str) -> Metric:
    match = _NAME.fullmatch(name.lower())
    assert match  # The pattern matches any text.
    base, number, beta = match["base"], match["number"], float(match["beta"] or 1)
    if base == "set_f" and number:  # trec_eval's parameter is the square of beta.
        beta, number = float(number) ** 0.5, None
    definition = METRICS.get("f1" if match["beta"] else ALIASES.get(base, base))
    if definition is None:
        if base.partition("@")[0] in METRICS | ALIASES:
            raise UserError(f"{name!r}: a cut-off is a whole number from 1, as in ndcg@10")
        raise build_unknown_name_error("metric", name[: len(base)], METRICS)
    arguments: dict[str, float | None] = {"beta": beta} if "beta" in definition.parameters else {}
    if "level" in definition.parameters:
        if number is None or float(number) > 1:
            raise UserError(f"{name!r} needs a recall level from 0 to 1, as in iprec@0.5")
        arguments["level"] = float(number)
    elif "cutoff" in definition.parameters:
        if number and not (number.isdigit() and int(number)):
            raise UserError(f"{name!r}: a cut-off is a whole number from 1, as in {base}@10")
        arguments["cutoff"] = int(number) if number else None
    elif number:
        raise UserError(f"{name!r}: this metric takes no cut-off. Write {base!r}")
    return Metric(definition, arguments)


def get_metric_range(name: str) -> tuple[float, float]:
    """Returns the bounds of a metric's values; infinite if `name` is not a ranking metric."""
    try:
        return parse_metric(name).definition.value_range
    except UserError:
        return -inf, inf


def expand_metric_names(raw_names: Iterable[str]) -> list[str]:
    """Validates `raw_names`, expands families and lists like `ndcg@1,3`, and removes duplicates."""
    names: list[str] = []
    for text in raw_names:
        prefix = ""
        for name in text.replace(",", " ").split() or [text]:
            if prefix and re.fullmatch(_NUMBER, name):
                name = prefix + name
            prefix = re.sub(rf"{_NUMBER}$", "", name)
            names += FAMILIES.get(name.lower(), [name])
    for name in names:
        parse_metric(name)
    return list(dict.fromkeys(names))


def add_precision_recall_metrics(metrics: list[str]) -> list[str]:
    """Returns `metrics`, followed by the points of the precision-recall curve that it lacks."""
    return list(dict.fromkeys([*metrics, *PRECISION_RECALL_CURVE]))
