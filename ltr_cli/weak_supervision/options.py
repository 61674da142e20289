"""The sections of a text experiment's spec: BM25, weak labels and text learners."""

from math import sqrt
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ltr_cli.core.errors import InvalidKeyError
from ltr_cli.core.options import OneOrMany, Options

Language = Literal[
    "english", "arabic", "armenian", "basque", "catalan", "czech", "danish",
    "dutch", "esperanto", "estonian", "finnish", "french", "german", "greek",
    "hindi", "hungarian", "indonesian", "irish", "italian", "lithuanian", "nepali",
    "norwegian", "persian", "polish", "portuguese", "romanian", "russian", "serbian",
    "spanish", "swedish", "tamil", "turkish", "ukrainian", "yiddish", "none",
]  # fmt: skip
_LITERAL_FIRST = Field(union_mode="left_to_right")

_PAPER_DEFAULTS = {
    "mix": 0.0,
    "pretrained": None,
    "dimensions": 128,
    "dropout": 0.1,
    "term_learning_rate": 0.3,
}


def list_changed_keys(options: Options) -> list[str]:
    """Returns the keys whose values differ from their defaults. A stored spec sets every key."""
    return [
        key
        for key, field in type(options).model_fields.items()
        if getattr(options, key) != field.get_default(call_default_factory=True)
    ]


def compute_student_reliability(doc_count: int) -> float:
    """Scales a student's weight: with fixed capacity, it learns less of each of more documents."""
    return sqrt(min(1, 20_000 / doc_count))


class BM25Options(Options):
    """The index, and BM25 as Lucene defines it."""

    k1: float = Field(1.2, ge=0, le=1000)
    """Term frequency saturation. Higher values give repeated terms more weight."""
    b: float = Field(0.75, ge=0, le=1)
    """The strength of document length normalisation."""
    language: Language = "english"
    """Selects the case folding, Snowball stemmer and stop words. `none` uses neither of the last
    two, and suits Chinese, Japanese, Korean and Thai."""
    stop_words: bool = True
    """Whether the language's stop words are removed. Single letters never are."""


class FeedbackOptions(Options):
    """RM3: expands a query with the terms of its top documents."""

    documents: int = Field(10, ge=1, le=1000)
    """The number of top documents that are assumed relevant."""
    terms: int = Field(30, ge=1, le=1000)
    """The number of expansion terms."""
    query_weight: float = Field(0.5, ge=0, le=1)
    """The original query's weight in the expanded query."""
    idf: bool = True
    """Weights a document's terms by IDF as well as by count. `false` is the original RM3."""


class WeakLabelOptions(Options):
    """The training queries, and the ranker that labels them."""

    queries: Annotated[Literal["terms", "titles"] | Path, _LITERAL_FIRST] = "terms"
    """`terms` sampled from documents, their `titles`, or the file of a query log."""
    count: int = Field(200_000, ge=10, le=100_000_000)
    """The maximum number of training queries."""
    min_terms: int = Field(3, ge=1)
    """terms: the minimum number of terms sampled for a query."""
    max_terms: int = Field(10, ge=1, le=1000)
    """terms: the maximum number of terms sampled for a query."""
    teacher: Annotated[Literal["bm25", "rm3"] | Path, _LITERAL_FIRST] = "bm25"
    """`bm25`, `rm3`, or the file of a TREC run over the query log."""
    depth: int = Field(1000, ge=2, le=100_000)
    """score, rank and rankprob: the depth of the teacher's ranking that they train on."""
    kept: int = Field(40, ge=2)
    """The number of those ranks that are kept: the first few, then at growing gaps."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        for key in ("min_terms", "max_terms"):
            if self.queries != "terms" and key in list_changed_keys(self):
                raise InvalidKeyError(f"`{key}` applies only to `queries: terms`. Remove it", key)
        if self.min_terms > self.max_terms:
            message = f"`min_terms` ({self.min_terms}) is above `max_terms` ({self.max_terms})"
            raise InvalidKeyError(f"{message}. Lower it", "min_terms")
        if isinstance(self.teacher, Path) and not isinstance(self.queries, Path):
            raise InvalidKeyError(
                f"`teacher` is not bm25 or rm3, so {str(self.teacher)!r} is read as a TREC run. "
                "Name the file of its queries in `queries`",
                "teacher",
            )
        return self


class TextLearnerOptions(Options):
    """One text ranker. Some defaults depend on the objective; `ltr run --dry-run` shows them."""

    objective: Literal["softmax", "score", "rank", "rankprob"] = "softmax"
    """`softmax` scores by cosine. The others are the networks of Dehghani et al. (2017)."""
    input: Literal["embed", "sparse", "dense"] = "embed"
    """Weighted term embeddings, term counts, or the statistics that BM25 uses."""
    supervision: Literal["weak", "judged", "fine_tuned", "controlled"] = "weak"
    """Weak labels; judgments; one and then the other; or weak labels weighted by a confidence
    network that learns from judgments. All but `weak` are cross-validated by query."""
    mix: Annotated[float, Field(ge=0, lt=1)] | None = None
    """BM25's fraction of the final score. Unless it is 0, the student is also reported alone.
    `null` is 0.35, and more above 20,000 documents; with `encoder`, it selects the fusion."""

    pretrained: Annotated[Literal["corpus"] | Path | None, _LITERAL_FIRST] = "corpus"
    """embed: start from the `corpus`'s latent semantic vectors, a word2vec or GloVe text file, or
    random vectors (`null`)."""
    embeddings: Literal["learned", "fixed"] = "learned"
    """embed: whether training changes the vectors."""
    term_weights: Literal["learned", "idf", "uniform"] = "learned"
    """embed: how a text's terms are averaged."""
    dimensions: int = Field(256, ge=1, le=4096)
    """The size of a text's vector. A file of embeddings determines it instead."""
    vocabulary: int = Field(200_000, ge=1)
    """embed and sparse: the number of most frequent terms that have a vector."""
    hidden: Annotated[list[PositiveInt], OneOrMany] = Field([256, 64], min_length=1)
    """score, rank and rankprob: the sizes of the hidden layers."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """The fraction of hidden units dropped in training; for softmax, of a document's terms."""
    opponents: int = Field(32, ge=2)
    """rankprob: the number of evenly spaced candidates that each is compared with when ranking."""
    positives: int = Field(10, ge=1, le=1000)
    """softmax: the number of the teacher's top documents that are a query's positives."""
    temperature: float = Field(0.2, ge=0.01)
    """softmax: divides the teacher's scores, relative to its top score. Lower is sharper."""
    scale: float = Field(4.0, gt=0)
    """softmax: multiplies the cosines. Lower gives smoother, more topical vectors."""
    fill: bool = True
    """softmax: where BM25 matches fewer than `depth` documents, adds the nearest others."""

    rounds: int = Field(12, ge=1)
    """The maximum number of training rounds."""
    steps: int = Field(200, ge=1)
    """Steps in a round on weak labels. A round on judgments alone has a tenth as many."""
    patience: int = Field(3, ge=1)
    """Stop after this many rounds without a lower loss on validation queries."""
    batch_queries: int = Field(256, ge=2, le=16384)
    """Queries per step."""
    learning_rate: float = Field(0.001, gt=0)
    """Adam's learning rate, for the hidden layers."""
    term_learning_rate: float = Field(0.2, gt=0)
    """Adagrad's learning rate, for the terms' vectors and weights."""
    fine_tuning_rate: float = Field(0.25, gt=0)
    """fine_tuned: multiplies both learning rates for training on judgments."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device to train on."""

    def compute_mix(self, doc_count: int) -> float:
        if self.mix is not None:
            return self.mix
        return round(1 - 0.65 * compute_student_reliability(doc_count), 4)

    def get_inapplicable_keys(self) -> list[str]:
        """Returns the keys that differ from their defaults but that this learner does not read."""
        is_softmax = self.objective == "softmax"
        has_trained_tables = self.input == "sparse" or (
            self.input == "embed" and "learned" in (self.embeddings, self.term_weights)
        )
        is_used = {
            "dimensions": self.input != "dense" and not isinstance(self.pretrained, Path),
            "vocabulary": self.input != "dense",
            "opponents": self.objective == "rankprob",
            "term_learning_rate": has_trained_tables,
            "fine_tuning_rate": self.supervision == "fine_tuned",
            **dict.fromkeys(("hidden", "learning_rate"), not is_softmax),
            **dict.fromkeys(("scale", "fill"), is_softmax),
            **dict.fromkeys(("positives", "temperature"), is_softmax and self.uses_weak_labels),
        }
        defaults = TextLearnerOptions(objective=self.objective)
        return [
            key
            for key in is_used
            if not is_used[key] and getattr(self, key) != getattr(defaults, key)
        ]

    @property
    def uses_weak_labels(self) -> bool:
        return self.supervision != "judged"

    @model_validator(mode="before")
    @classmethod
    def _apply_objective_defaults(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, dict) and raw_value.get("objective", "softmax") != "softmax":
            return _PAPER_DEFAULTS | raw_value
        return {} if raw_value is None else raw_value

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.input != "embed":
            if self.objective == "softmax":
                message = f"`input` {self.input} needs the objective score, rank or rankprob"
                raise InvalidKeyError(message, "input")
            if self.pretrained or (self.embeddings, self.term_weights) != ("learned", "learned"):
                message = "pretrained, embeddings and term_weights need `input: embed`"
                raise InvalidKeyError(message, "input")
        if self.embeddings == "fixed" and not self.pretrained:
            message = "`embeddings` are fixed, so set `pretrained` to corpus or a file"
            raise InvalidKeyError(message, "embeddings")
        if self.supervision == "controlled" and self.objective != "rankprob":
            message = "`supervision` controlled needs `objective: rankprob`"
            raise InvalidKeyError(message, "supervision")
        return self
