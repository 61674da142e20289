"""The `dataset` section of a spec."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ltr_cli.core.errors import InvalidKeyError, UserError, build_unknown_name_error
from ltr_cli.core.options import Names, OneOrMany, Options
from ltr_cli.data.benchmarks.catalogue import BENCHMARKS

SYNTHETIC = "synthetic"
_SYNTHETIC_KEYS = ("like", "queries", "features", "documents")
_FILE_KEYS = (
    *("test_fraction", "valid_fraction", "test_from", "test_days"),
    *("query_ids", "duplicates", "negative_labels", "gains"),
)

Paths = Annotated[list[Path], OneOrMany]


class ColumnOptions(Options):
    """The roles of a table's columns, and the features to use in any format."""

    query: str | None = None
    """The column of query ids. By default one with a standard name, such as `qid` or `query_id`."""
    label: str | None = None
    """The column of grades. By default one with a standard name, such as `label` or `relevance`."""
    doc: str | None = None
    """The column of document ids. By default one with a standard name, such as `doc_id`, if any."""
    weight: str | None = None
    """The column of query weights. By default one such as `query_weight`, if any."""
    time: str | None = None
    """The column of times for `test_from` or `test_days`. By default one such as `date`."""
    features: Names | None = None
    """The features, by name or svmlight id. By default every numeric or categorical column that is
    not an id or an outcome."""
    ignore: Names = Field(default_factory=list)
    """Features to exclude, by name or svmlight id."""
    categorical: Names = Field(default_factory=list)
    """Columns to encode as categories, such as numeric codes. Text columns are detected."""


class DatasetOptions(Options):
    """Where the feature vectors and labels come from, and how they are split."""

    name: str | None = Field(None, pattern=r"^[^/\\]+$")
    """A benchmark from `ltr data list`, or `synthetic`. Beside `path` or `train`, any title."""
    path: Path | None = None
    """A directory in a benchmark's layout, or one file to split by query."""
    train: Paths = Field(default_factory=list)
    """The training file or files."""
    valid: Paths = Field(default_factory=list)
    """The validation file or files. Without any, training queries are held out."""
    test: Paths = Field(default_factory=list)
    """The test file or files. Without any, training queries are held out."""
    fold: int = Field(1, ge=1)
    """Which of a benchmark's folds, or of `folds`, to use, from 1."""
    folds: int | None = Field(None, ge=2, le=1000)
    """Pools all queries and splits them into this many parts. Part `fold` is the test split."""
    test_fraction: float = Field(0.2, gt=0, lt=1)
    """The fraction of queries held out for testing when there is no test file and no `folds`."""
    test_from: Annotated[str, BeforeValidator(str)] | None = None
    """Holds out the queries from this date or time on, such as 2026-11-23."""
    test_days: int | None = Field(None, ge=1)
    """Holds out the queries of this many last days."""
    time_format: str | None = None
    """The strftime pattern of dates that are ambiguous, such as `%d/%m/%Y`."""
    refit: bool | None = None
    """After the test, refits the stored rankers on all labels. By default true for a split by
    date; false keeps the fit that was tested."""
    valid_fraction: float = Field(0.2, gt=0, lt=1)
    """The fraction of training queries held out when there is no validation file."""
    seed: int = Field(0, ge=0)
    """Determines held-out queries and synthetic data. The run's own seed changes neither."""
    allow_overlap: bool = False
    """Accepts test queries that also occur in training or validation, which is leakage."""
    query_ids: Literal["shared", "per_file"] | None = None
    """Whether equal query ids in two files are the same query. By default they are, unless each
    file numbers its queries from 0 or 1."""
    duplicates: Literal["drop", "keep"] | None = None
    """What to do with repeated rows of a query. By default, copies with a document id are dropped,
    and ambiguous repeats are refused."""
    negative_labels: Literal["unjudged", "grades"] | None = None
    """Whether a negative label marks an unjudged row, or all labels are shifted to start at 0. By
    default `grades` if the only labels are -1 and +1, and otherwise `unjudged`."""
    gains: dict[str, Annotated[float, Field(ge=0, le=1e30)]] | None = Field(None, min_length=1)
    """The gain of each grade, which may be a word or a letter: {E: 1, S: 0.1, C: 0.01, I: 0}."""
    columns: ColumnOptions = Field(default_factory=ColumnOptions)
    """The roles of a table's columns, and the features to use."""
    feature_names: Names | None = None
    """Names for svmlight features, in order of id; or `mslr` or `letor4` for theirs."""
    stand_in: bool = False
    """Runs on synthetic data, and says so, if the named benchmark has not been added."""
    like: Literal["yahoo", "mslr"] | None = None
    """Synthetic data: the benchmark whose features, list lengths and grades to imitate."""
    queries: int = Field(1000, ge=2, le=10_000_000)
    """Synthetic data: training queries. Validation gets a quarter as many, and test half."""
    features: int | None = Field(None, ge=1, le=10_000)
    """Synthetic data: the number of features. 50, or as many as `like` has."""
    documents: int | None = Field(None, ge=2, le=100_000)
    """Synthetic data: the mean length of a list. 40, or that of `like`."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.valid or self.test) and not self.train:
            raise InvalidKeyError(
                "`valid` and `test` need `train`. Name the training file too",
                "valid" if self.valid else "test",
            )
        if self.path and self.train:
            raise InvalidKeyError("give either `path` or `train`, not both", "path")
        if self.path or self.train:
            if self.name == SYNTHETIC:
                raise InvalidKeyError(
                    "`name: synthetic` reads no files. Remove the name or the files", "name"
                )
        elif self.name is None:
            raise UserError("give `train` and `test` files, a `path`, or a `name`")
        elif self.name.lower() not in BENCHMARKS and self.name != SYNTHETIC:
            error = build_unknown_name_error("dataset", self.name, [*BENCHMARKS, SYNTHETIC])
            raise InvalidKeyError(error, "name")
        if self.folds and self.fold > self.folds:
            raise InvalidKeyError(
                f"`fold` is {self.fold}, but there are only {self.folds} `folds`", "fold"
            )
        return self

    @model_validator(mode="after")
    def _validate_applicable_keys(self) -> Self:
        if self.name == SYNTHETIC:
            self.validate_defaults(_FILE_KEYS, "does not apply to synthetic data")
        elif not self.stand_in:
            self.validate_defaults(_SYNTHETIC_KEYS, "applies only to synthetic data")
        return self

    @property
    def splits_by_time(self) -> bool:
        return bool(self.test_from or self.test_days)

    @model_validator(mode="after")
    def _validate_time_keys(self) -> Self:
        if self.splits_by_time:
            key = "test_from" if self.test_from else "test_days"
            other_keys = {"test_days", "test_fraction", "folds", "test", "valid"} - {key}
            self.validate_defaults(sorted(other_keys), f"conflicts with `{key}`")
        elif self.columns.time or self.time_format:
            key = "columns.time" if self.columns.time else "time_format"
            raise InvalidKeyError(f"`{key}` needs `test_from` or `test_days`. Add one", key)
        return self

    def validate_defaults(self, keys: Iterable[str], reason: str) -> None:
        """Refuses a non-default value for any of `keys`, which would have no effect."""
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].get_default(
                call_default_factory=True
            ):
                raise InvalidKeyError(f"the dataset's `{key}` {reason}. Remove it", key)
