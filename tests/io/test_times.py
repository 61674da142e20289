from datetime import UTC, datetime

import polars as pl
import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.io.tables import open_table
from ltr_cli.io.times import infer_time_parser

DATES = [datetime(2024, month, day, tzinfo=UTC) for month, day in ((1, 2), (1, 25), (11, 3))]


def parse_times(values, pattern=None):
    table = open_table({"time": values})
    seconds, _ = infer_time_parser(table, "time", pattern, "clicks.time_format")
    return table.collect(table.rows.select(seconds)).to_series().to_list()


@pytest.mark.parametrize(
    "pattern",
    [
        *("%s", "%s000", "%s000000", "%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S%.3fZ"),
        *("%F %T+00:00", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m%d%H%M%S", "%d%m%Y%H%M", "%d.%m.%Y"),
        *("%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M:%S", "%d %b %Y", "%B %d, %Y", "%d-%b-%Y"),
    ],
)
def test_unambiguous_format_is_inferred(pattern):
    text = pl.Series(DATES).dt.strftime(pattern)
    expected = [date.timestamp() for date in DATES]
    assert parse_times(text.to_list()) == expected
    if text.str.contains(r"^\d+$").all():
        assert parse_times(text.cast(pl.Int64).to_list()) == expected


def test_epoch_units_may_change_within_a_column():
    assert parse_times([1_700_000_002, 1_700_000_001_000]) == [1_700_000_002, 1_700_000_001]
    assert parse_times(["1700000002", "2023-11-14T22:13:21Z"]) == [1_700_000_002, 1_700_000_001]


@pytest.mark.parametrize("values", [[3, 1, 2], [45000.5, 45001.0], [100000, 100001, 100002]])
def test_counters_are_unchanged(values):
    assert parse_times(values) == values


@pytest.mark.parametrize(
    ("values", "pattern"),
    [(["01/02/2024", "03/02/2024"], "%d/%m/%Y"), ([1022024, 3022024], "%d%m%Y")],
)
def test_ambiguous_dates_require_a_pattern(values, pattern):
    with pytest.raises(UserError, match=r"ambiguous.*clicks.time_format"):
        parse_times(values)
    expected = [datetime(2024, 2, day, tzinfo=UTC).timestamp() for day in (1, 3)]
    assert parse_times(values, pattern) == expected
