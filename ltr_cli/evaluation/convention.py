"""The conventions on which evaluation tools differ."""

from typing import Any, Literal

from pydantic import Field, GetJsonSchemaHandler, model_validator

from ltr_cli.core.errors import build_unknown_name_error
from ltr_cli.core.options import Options

_TREC_EVAL: dict[str, Any] = {
    "gain": "linear",
    "ties": "doc_id",
    "empty": "zero",
    "threshold": 1,
    "recall_levels": "nearest",
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "trec_eval": _TREC_EVAL,
    "beir": _TREC_EVAL | {"self_matches": "removed"},
    "lightgbm": {"ties": "input", "empty": "one", "map_divisor": "reachable"},
    "letor": {"ties": "input", "empty": "zero", "discount": "letor", "short_lists": "zero"},
}
"""How each preset differs from the defaults of `Convention`."""


class Convention(Options):
    """The choices on which evaluation tools differ: a preset's name, or changes to a preset."""

    name: str = "default"
    """The preset that supplies the other keys: default, trec_eval, beir, lightgbm or letor."""
    gain: Literal["exponential", "linear"] = "exponential"
    """The gain of a grade y in DCG and NDCG: 2^y - 1, or y."""
    ties: Literal["average", "doc_id", "input"] = "average"
    """Equal scores: the mean over their orders, descending document id (the mean where documents
    have no ids), or input order."""
    empty: Literal["skip", "zero", "one"] = "skip"
    """A query with no relevant document is left out, scores 0, or scores 1 in NDCG and MAP."""
    threshold: float | None = Field(None, gt=0)
    """The lowest grade that binary metrics count as relevant. By default, any grade above 0."""
    unjudged: Literal["irrelevant", "removed"] = "irrelevant"
    """An unjudged document takes up a rank, or is removed from the ranking first."""
    discount: Literal["log2", "letor"] = "log2"
    """1 / log2(1 + rank), or LETOR's 1 / log2(rank) with no discount at rank 1."""
    short_lists: Literal["score", "zero"] = "score"
    """NDCG@k of a list of fewer than k documents is computed as usual, or is 0."""
    map_divisor: Literal["relevant", "reachable"] = "relevant"
    """MAP@k divides by the number of relevant documents, or by at most k."""
    recall_levels: Literal["reached", "nearest"] = "reached"
    """Interpolated precision rounds the number of documents that a recall level needs up, or to the
    nearest."""
    top_grade: float | None = Field(None, gt=0)
    """The top of the grade scale, for ERR. By default, the highest grade in the data."""
    self_matches: Literal["kept", "removed"] = "kept"
    """In text retrieval, a retrieved document with its query's id keeps its rank or is removed."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, str):
            raw_value = {"name": raw_value}
        if not isinstance(raw_value, dict):
            return raw_value
        name = str(raw_value.get("name", "default"))
        if name not in PRESETS:
            raise build_unknown_name_error("convention", name, PRESETS)
        return PRESETS[name] | raw_value

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: Any, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {"anyOf": [{"enum": list(PRESETS)}, handler(schema)]}

    def describe(self) -> str:
        """Returns the preset's name, with any keys that were changed."""
        preset = Convention(name=self.name)
        changes = [f"{key}={value}" for key, value in self if value != getattr(preset, key)]
        return f"{self.name} ({', '.join(changes)})" if changes else self.name
