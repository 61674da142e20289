"""The spec of an experiment on text, with weak labels."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from ltr_cli.core.errors import InvalidKeyError
from ltr_cli.core.options import Names
from ltr_cli.data.corpora.options import CollectionOptions
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.options import EvaluationOptions
from ltr_cli.specs.base import validate_learner_names
from ltr_cli.specs.baseline_options import BaselineSpec
from ltr_cli.weak_supervision.options import (
    BM25Options,
    FeedbackOptions,
    TextLearnerOptions,
    WeakLabelOptions,
    list_changed_keys,
)

BM25, RM3, ENCODER, HYBRID = "bm25", "rm3", "encoder", "hybrid"


def is_text_spec(content: dict[str, Any]) -> bool:
    dataset = content.get("dataset")
    has_corpus = isinstance(dataset, dict) and "corpus" in dataset
    return has_corpus or "weak_labels" in content or "encoder" in content


def get_student_name(learner: str) -> str:
    """Returns the name under which a mixed learner's student is reported alone."""
    return "student" if learner == "default" else f"{learner}_student"


class TextEvaluationOptions(EvaluationOptions):
    """How rankings are scored."""

    metrics: Names = Field(["map", "ndcg@10", "ndcg@20", "precision@20"], min_length=1)
    """The metrics to report."""
    convention: Convention = Field(default_factory=lambda: Convention(name="trec_eval"))
    """trec_eval, beir, default, lightgbm or letor, or a mapping such as {threshold: 2}."""

    @field_validator("convention", mode="before")
    @classmethod
    def _apply_default_preset(cls, raw_value: Any) -> Any:
        return {"name": "trec_eval"} | raw_value if isinstance(raw_value, dict) else raw_value


class TextSpec(BaselineSpec):
    """Text rankers that learn from a teacher's rankings, with few judgments or none."""

    dataset: CollectionOptions
    """The documents, and the queries and judgments to evaluate on."""
    weak_labels: WeakLabelOptions = Field(default_factory=lambda: WeakLabelOptions())
    """The training queries and their teacher."""
    encoder: str | Path | None = None
    """A sentence-transformers model: a directory, `name` or `name@revision`. It adds the rankers
    `encoder` and `hybrid`, and the default learner uses it."""
    bm25: BM25Options = Field(default_factory=lambda: BM25Options())
    """The index, and the BM25 baseline."""
    rm3: FeedbackOptions = Field(default_factory=lambda: FeedbackOptions())
    """BM25 with pseudo-relevance feedback, as a baseline, a teacher and a part of the fusion."""
    depth: int = Field(1000, ge=1, le=100_000)
    """The number of documents in a ranking. Students rerank this many of BM25's top documents."""
    folds: int = Field(5, ge=2, le=100)
    """The number of cross-validation folds, for learners that use judgments."""
    learners: dict[str, TextLearnerOptions] = Field(
        default_factory=lambda: {"default": TextLearnerOptions()}
    )
    """The learners, by their names in the results. `{}` leaves only the baselines."""
    evaluation: TextEvaluationOptions = Field(default_factory=lambda: TextEvaluationOptions())
    """The metrics, and their conventions."""

    @field_validator("weak_labels", mode="before")
    @classmethod
    def _replace_null(cls, raw_value: Any) -> Any:
        return {} if raw_value is None else raw_value

    @field_validator("encoder")
    @classmethod
    def _parse_encoder(cls, value: str | Path | None) -> str | Path | None:
        """Returns a directory as a `Path`, so that a sweep tracks its files."""
        if value is None:
            return None
        if not str(value).strip():
            raise InvalidKeyError("expected a model's name or directory; got an empty string")
        return Path(value).expanduser() if Path(value).expanduser().is_dir() else str(value)

    @model_validator(mode="after")
    def _validate_learners(self) -> Self:
        reserved = [BM25, RM3, ENCODER, HYBRID] if self.encoder else [BM25, RM3]
        reserved += [
            get_student_name(name) for name, learner in self.learners.items() if learner.mix != 0
        ]
        validate_learner_names(self.learners, reserved)
        self.validate_baseline_names(reserved)
        for name, learner in self.learners.items():
            if learner.supervision == "controlled" and self.weak_labels.teacher != BM25:
                raise InvalidKeyError(
                    f"{name!r}: the confidence network learns from BM25's scores, so it needs "
                    "`weak_labels: {teacher: bm25}`",
                    f"learners.{name}.supervision",
                )
        return self

    def list_unused_keys(self) -> list[str]:
        """Returns the changed keys that none of these learners reads.

        They are not refused, since an override or a sweep may select other learners or objectives.
        """
        learners = self.learners.values()
        objectives = {learner.objective for learner in learners if learner.uses_weak_labels}
        keys = [
            f"weak_labels.{key}"
            for key in list_changed_keys(self.weak_labels)
            if not objectives or (key in ("depth", "kept") and objectives == {"softmax"})
        ]
        if all(learner.supervision == "weak" for learner in learners):
            if self.folds != type(self).model_fields["folds"].default:
                keys.append("folds")
            if self.dataset.seed and self.dataset.corpus:
                keys.append("dataset.seed")
        for name, learner in self.learners.items():
            keys += [f"learners.{name}.{key}" for key in learner.get_inapplicable_keys()]
        return keys
