"""Parses a column of times as seconds since 1970, inferring its format from all of its values."""

from datetime import UTC, datetime
from functools import partial

import polars as pl

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.io.tables import Table, open_table

SAMPLE_ROW_COUNT = 1000
SECONDS_PER_DAY = 86_400
MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS = 6.3e8, 4.2e9
"""1990 to 2103. A number in this range after scaling is an epoch time; any other is a counter."""
EPOCH_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_CLOCK_PATTERNS = (
    *(" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", ""),
    *(" %I:%M:%S %p", " %I:%M %p"),
)
_YEAR_FIRST = "%Y-%m-%d"
_ISO_PATTERNS = ("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S%.3fZ", "%Y-%m-%d %H:%M:%S")
_OTHER_DATE_PATTERNS = ("%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d")
_MONTH_NAME_PATTERNS = ("%d-%b-%Y", "%d %B %Y", "%B %d %Y", "%d-%b-%y")
_DIGIT_PATTERNS = {
    6: ("%y%m%d", "%d%m%y", "%m%d%y"),
    8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"),
    12: ("%Y%m%d%H%M", "%d%m%Y%H%M", "%m%d%Y%H%M"),
    14: ("%Y%m%d%H%M%S", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S"),
}
"""By digit count, the dates that are written without separators."""


def infer_time_parser(
    table: Table, name: str, pattern: str | None, key: str, siblings: list[pl.Series] | None = None
) -> tuple[pl.Expr, str]:
    """Returns an expression for column `name` in seconds (null if unreadable), and its format.

    `pattern` is the user's strftime pattern, and `key` the spec key that sets it. A time with no
    zone is UTC. `siblings` holds the distinct times of other files, which must share the format.
    """
    if table.schema[name] in (pl.Date, pl.Datetime):
        return pl.col(name).dt.epoch("us") / 1e6, "timestamps"
    text = table.parse_text(name)
    if pattern:
        return _map_text(text, partial(_parse_pattern, pattern=pattern)), pattern
    if needs_all_values(table, name):
        values = pl.concat(siblings or [read_distinct_times(table, name)])
        if date_pattern := _select_pattern(values, f"{table.path}, column {name!r}", key):
            return _map_text(text, partial(_parse_inferred, pattern=date_pattern)), date_pattern
    numbers = table.parse_number(name) if table.schema[name].is_numeric() else text
    numbers = numbers.cast(pl.Float64, strict=False).fill_nan(None)
    seconds = numbers
    for scale in list(EPOCH_UNITS.values())[1:]:
        is_epoch = (numbers / scale).is_between(MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS)
        seconds = pl.when(is_epoch).then(numbers / scale).otherwise(seconds)
    if not table.schema[name].is_numeric():
        seconds = seconds.fill_null(_map_text(text, partial(_parse_dates, pattern=_YEAR_FIRST)))
    return seconds, _describe_sample(_read_sample(table, name))


def needs_all_values(table: Table, name: str) -> bool:
    """Returns whether the column may hold dates whose field order only its values can show."""
    if table.schema[name].is_temporal():
        return False
    is_plain = r"^(\d{4}[-/.]\d\d?[-/.]\d|-?(\d{1,4}|\d{9,10}|\d{15,}|1\d{12}|\d+\.\d+)$)"
    sample = _read_sample(table, name)
    # 13 digits that start with 1 are epoch milliseconds, or a date that lost its leading zero.
    has_year = sample.str.contains(r"^1(0[1-9]|1[0-2])20\d{8}$").all()
    return has_year or not sample.str.contains(is_plain).all()


def read_distinct_times(table: Table, name: str) -> pl.Series:
    distinct_rows = table.rows.select(name).unique().select(table.parse_text(name))
    return table.collect(distinct_rows).to_series().drop_nulls()


def _read_sample(table: Table, name: str) -> pl.Series:
    sample = table.rows.head(SAMPLE_ROW_COUNT).select(table.parse_text(name))
    return table.collect(sample).to_series().drop_nulls()


def _describe_sample(sample: pl.Series) -> str:
    numbers = sample.cast(pl.Float64, strict=False)
    formats = ["year-first dates"] if numbers.has_nulls() else []
    for unit, scale in EPOCH_UNITS.items():
        if (numbers / scale).is_between(MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS).any():
            formats.append(f"epoch {unit}")
    return " and ".join(formats) or "plain numbers"


def _select_pattern(values: pl.Series, source: str, key: str) -> str | None:
    """Returns the only date pattern that reads `values`; None for numbers or year-first dates."""
    is_numeric = values.str.contains(r"^\d+$").all()
    if is_numeric:
        width = max(values.str.len_bytes(), default=0)
        patterns: tuple[str, ...] = _DIGIT_PATTERNS.get(width + width % 2, ())
        if len(values) < 3 and width <= 6:  # Too few values to tell a date from a counter.
            return None
    else:
        patterns = (*_OTHER_DATE_PATTERNS, *_MONTH_NAME_PATTERNS)
    readings = {pattern: _parse_inferred(values, pattern) for pattern in patterns}
    readings = {
        pattern: seconds
        for pattern, seconds in readings.items()
        if seconds.is_between(MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS).fill_null(False).all()
    }
    if not readings or not (is_numeric or _parse_dates(values, _YEAR_FIRST).has_nulls()):
        return None
    (pattern, seconds), *others = readings.items()
    if pattern.startswith("%Y"):
        return pattern
    for other_pattern, other_seconds in others:
        if not seconds.equals(other_seconds):
            example = values.filter(seconds != other_seconds).min()
            separator = next((mark for mark in "/." if mark in str(example)[:6]), "-")
            first, second = (p.replace("-", separator) for p in (pattern, other_pattern))
            raise UserError(
                f"{source}: the date {example!r} is ambiguous: it could be {first!r} or "
                f"{second!r}. Give its pattern in {key}, with any time of day, such as '%H:%M'"
            )
    return pattern


def _map_text(text: pl.Expr, parse: partial[pl.Series]) -> pl.Expr:
    return text.map_batches(parse, pl.Float64, is_elementwise=True)


def _parse_pattern(values: pl.Series, pattern: str) -> pl.Series:
    for width, patterns in _DIGIT_PATTERNS.items():
        if pattern in patterns:  # A date that was stored as a number lost its leading zero.
            values = values.str.replace(rf"^(\d{{{width - 1}}})$", "0$1")
    return values.str.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("us") / 1e6


def _parse_inferred(values: pl.Series, pattern: str) -> pl.Series:
    if any(pattern in patterns for patterns in _DIGIT_PATTERNS.values()):
        return _parse_pattern(values, pattern)
    return _parse_dates(values, pattern).fill_null(_parse_dates(values, _YEAR_FIRST))


def _parse_dates(values: pl.Series, pattern: str) -> pl.Series:
    """Parses dates of `pattern`, with `-`, `/` or `.` as the separator and any time of day."""
    for iso_pattern in _ISO_PATTERNS if pattern == _YEAR_FIRST else ():  # The common, fast case.
        first_value = values.drop_nulls().head(1)
        if (
            first_value.str.contains(r"^\d{4}-").all()
            and not _parse_pattern(first_value, iso_pattern).has_nulls()
        ):
            seconds = _parse_pattern(values, iso_pattern)
            if seconds.null_count() == values.null_count():
                return seconds
    is_year_first = values.str.contains(r"^\d{4}[-/.]\d")
    is_candidate = is_year_first if pattern == _YEAR_FIRST else ~is_year_first
    dates = pl.select(pl.when(is_candidate).then(values)).to_series()
    dates = dates.str.replace(r"^(\d+)[/.](\w+)[/.]", "$1-$2-").str.replace(r"(\d)T", "$1 ")
    dates = dates.str.replace(r" ?(UTC|Z)$", "").str.replace_all(", ", " ", literal=True)
    seconds = pl.repeat(None, len(values), dtype=pl.Float64, eager=True)
    for clock_pattern in _CLOCK_PATTERNS:
        if seconds.null_count() > dates.null_count():
            seconds = seconds.fill_null(_parse_pattern(dates, pattern + clock_pattern))
    return seconds


def format_time(seconds: float) -> str:
    if MIN_EPOCH_SECONDS <= seconds < 10 * MIN_EPOCH_SECONDS:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"{seconds:.15g}"


def compute_test_start(
    times: Floats, test_from: str | None, test_days: int | None, section: str
) -> float:
    """`times` are sorted. `test_days` counts calendar days in UTC, the last one included."""
    key = f"{section}.test_days" if test_days else f"{section}.test_from"
    if test_days:
        if times[0] < MIN_EPOCH_SECONDS:
            raise UserError(
                f"{key} needs dates, but times are plain numbers. Use {section}.test_from"
            )
        start = (times[-1] // SECONDS_PER_DAY - test_days + 1) * SECONDS_PER_DAY
    else:
        table = open_table({key: [test_from]})
        parser = infer_time_parser(table, key, None, "the form 2026-11-23")[0]
        start = table.collect(table.rows.select(parser)).item()
        if start is None:
            raise UserError(f"{key} is {test_from!r}. Write a date like 2026-11-23")
    if not times[0] < start <= times[-1]:
        raise UserError(
            f"{key} starts the test at {format_time(start)}, which leaves a split empty: the data "
            f"runs from {format_time(times[0])} to {format_time(times[-1])}"
        )
    return float(start)
