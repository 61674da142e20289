"""The `clicks` section that names a real log, and the `dataset` section that goes with it."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ltr_cli.click_logs.sources import LogSources, expand_path
from ltr_cli.core.errors import InvalidKeyError, UserError
from ltr_cli.core.options import Names, Options
from ltr_cli.data.options import DatasetOptions

MAX_PAGE_LENGTH = 1000
DEFAULT_FRACTION = 0.2


class EventColumns(Options):
    """The columns of an event table. By default those of the log, or else known aliases."""

    query: str | None = None
    """The query's id or text."""
    doc: str | None = None
    """The document's id."""
    position: str | None = None
    """The position at which the document was shown, from 0 or from 1."""
    click: str | None = None
    """0 or 1; or, beside `impressions`, the number of clicks."""
    page_view: str | None = None
    """The id of one result page."""
    session: str | None = None
    """The id of a visit, or of one result page."""
    user: str | None = None
    """The user's id. With `time`, it identifies pages that have no id."""
    time: str | None = None
    """A timestamp, a date or a number."""
    event: str | None = None
    """The type of the event, such as `click` or `purchase`."""


class LogColumns(EventColumns):
    """The column of each role. A role that is not named is inferred from the column names."""

    row: str | None = None
    """In place of `doc`: the document's 0-based data row in the feature files."""
    impressions: str | None = None
    """In a log that is already aggregated: how often the document was shown at that position."""
    page: str | None = None
    """In paginated results: the page number, from 0 or from 1."""
    offset: str | None = None
    """In paginated results: the number of results on earlier pages."""
    propensity: str | None = None
    """The probability that the impression was examined. `propensity: known` uses it."""
    randomised: str | None = None
    """1 or true where the page was uniformly shuffled."""
    value: str | None = None
    """The value of the impression, such as revenue, in the log or in its events. Empty is 0."""


class LogOptions(Options):
    """A real click log: impressions, result pages or counts, and optionally separate events."""

    log: LogSources = Field(min_length=1)
    """One or more tables, directories or glob patterns."""
    columns: LogColumns = Field(default_factory=lambda: LogColumns())
    """The column of each role."""
    events: LogSources = Field(default_factory=list)
    """Tables of events to join to the log's impressions."""
    event_columns: EventColumns = Field(default_factory=lambda: EventColumns())
    """The columns of `events` whose names differ from those in the log."""
    click_events: Names = Field(default_factory=list)
    """The event types that count as clicks. By default those with `click` in their name."""
    features: Names = Field(default_factory=list)
    """The log's feature columns. By default those of a search engine's feature log, if any."""
    average_features: bool = False
    """Averages features that change between impressions, in place of one list a session."""
    first_position: Literal[0, 1, "mixed"] | None = None
    """The position of the top result. By default inferred for each file; `mixed`, for each page."""
    repeated_positions: Literal["merge", "separate", "drop"] | None = None
    """Rows that share a position on a page: one impression, separate views, or a page to drop."""
    top_k: int | None = Field(None, ge=1, le=MAX_PAGE_LENGTH)
    """Excludes the impressions below this rank."""
    time_format: str | None = None
    """The strftime pattern of dates that are ambiguous, such as `%d/%m/%Y %H:%M`."""
    exclude_users: Names = Field(default_factory=list)
    """The ids of users whose sessions are excluded."""
    exclude_bots: bool = True
    """Excludes users who click nearly every result."""

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        if self.columns.row and self.columns.doc:
            raise InvalidKeyError("`columns.row` replaces `doc`. Remove one", "columns.row")
        if self.columns.page and self.columns.offset:
            raise InvalidKeyError("`offset` replaces `page`. Remove one", "columns.offset")
        sources = self.list_sources()
        paths = Counter(source.resolve() for source in sources if isinstance(source, Path))
        if duplicates := [path for path, count in paths.items() if count > 1]:
            raise UserError(f"{duplicates[0].name} is listed twice. List each file once")
        return self

    def get_split_sources(self) -> list[list[Path]]:
        """Returns the sources of training clicks, then of validation and test clicks if any."""
        return [self.log]

    def list_sources(self) -> list[Path]:
        return [source for group in (*self.get_split_sources(), self.events) for source in group]


class SplitLogOptions(LogOptions):
    """A real click log, and how clicks are held out from it."""

    valid: LogSources = Field(default_factory=list)
    """Validation clicks. Without any, they are held out from `log`."""
    test: LogSources = Field(default_factory=list)
    """Test clicks, for the offline A/B test. Without any, they are held out from `log`."""
    split: Literal["query", "time"] = "query"
    """What is held out: random queries, or the latest impressions."""
    test_fraction: float | None = Field(None, ge=0, lt=1)
    """The share held out for testing. By default 0.2, or 0 beside labelled test data."""
    test_from: str | None = None
    """Holds out the sessions from this date or time on, such as 2026-11-23."""
    test_days: int | None = Field(None, ge=1)
    """Holds out the sessions of this many last days of the log."""
    valid_fraction: float = Field(DEFAULT_FRACTION, gt=0, lt=1)
    """The share of the rest that is held out for validation."""
    seed: int = Field(0, ge=0)
    """Selects the held-out queries. The run's own seed does not."""
    refit: bool | None = None
    """After the test, refits the stored rankers on the whole log. By default true for a split by
    time; false keeps the fit that was tested."""
    allow_overlap: bool = False
    """Accepts test sessions that also occur in training or validation, which is leakage."""
    segments: Names = Field(default_factory=list)
    """Columns of the log, such as the device, by whose values results are broken down.
    `query_frequency` gives head, torso and tail queries."""

    @model_validator(mode="before")
    @classmethod
    def _imply_time_split(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        if raw_value.get("test_from") is not None:  # It may be a date or a number.
            return {"split": "time"} | raw_value | {"test_from": str(raw_value["test_from"])}
        return {"split": "time"} | raw_value if raw_value.get("test_days") else raw_value

    @model_validator(mode="after")
    def _validate_split(self) -> Self:
        test_keys = ("test", "test_fraction", "test_from", "test_days")
        if len(keys := [key for key in test_keys if getattr(self, key) not in (None, [])]) > 1:
            message = f"`{keys[1]}` and `{keys[0]}` each select the test clicks. Remove one"
            raise InvalidKeyError(message, keys[1])
        if self.split == "query" and (self.test_from or self.test_days):
            raise InvalidKeyError(f"`{keys[0]}` splits by time. Remove `split: query`", "split")
        if self.valid and self.valid_fraction != DEFAULT_FRACTION:
            message = "`valid_fraction` holds out nothing beside `valid` files. Remove one"
            raise InvalidKeyError(message, "valid_fraction")
        has_all_files = self.valid and self.test
        if self.seed and (self.split == "time" or has_all_files):
            message = "`seed` selects held-out queries, but none are drawn at random. Remove it"
            raise InvalidKeyError(message, "seed")
        if self.split == "time" and has_all_files:
            message = "`split` holds out nothing beside `valid` and `test` files. Remove it"
            raise InvalidKeyError(message, "split")
        return self

    def get_split_sources(self) -> list[list[Path]]:
        return [self.log, self.valid, self.test]


class JoinedDatasetOptions(DatasetOptions):
    """The features that a log is joined to, and labelled test data. Either may be left out."""

    @field_validator("train")
    @classmethod
    def _expand_paths(cls, paths: list[Path]) -> list[Path]:
        return [file for path in paths for file in expand_path(path)]

    @property
    def has_features(self) -> bool:
        return bool(self.train or self.path or not self.test)

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        self.validate_defaults(["test_from", "test_days"], "belongs under `clicks`, beside a log")
        self.validate_defaults(["gains"], "does not apply beside a log")
        if self.columns.weight:
            raise InvalidKeyError(
                "`weight` does not apply beside a log. Remove it", "columns.weight"
            )
        if self.has_features or self.valid:
            super()._validate_source()  # type: ignore[operator]
        return self
