import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from tests.click_logs.log_fixtures import get_counts, load_log, load_train

EVENTS = pl.DataFrame(
    [
        ("s1", "a", "click", 5),
        ("s1", "a", "Result Click", None),
        ("s1", "a", "purchase", 30),
        ("s2", "b", "purchase", 12),
        ("s1", "c", "click", None),
        ("s1", "unknown", "click", None),
        ("s9", "a", "click", None),
        (None, "a", "click", None),
    ],
    ["session", "doc", "type", "revenue"],
    orient="row",
)


@pytest.fixture
def impressions(small_log):
    return small_log.drop("click")


def test_unmatched_and_repeated_events_are_counted(impressions, caplog):
    imported = load_log(impressions, events=EVENTS)
    statistics = imported.statistics
    assert (statistics.events, statistics.repeated_clicks) == (8, 1)
    assert (statistics.events_without_page, statistics.events_without_document) == (2, 2)
    counts = get_counts(imported.splits["train"])
    assert [key for key, (_, clicks) in counts.items() if clicks] == [("shoes", "a", 1)]
    assert "not clicks: 2 purchase" in caplog.text


def test_click_events_selects_types(impressions):
    counts = get_counts(load_train(impressions, events=EVENTS, click_events="purchase"))
    assert (counts["shoes", "a", 1], counts["shoes", "b", 1]) == ((2, 1), (1, 1))


def test_values_come_from_purchases(impressions):
    train = load_train(impressions, events=EVENTS, columns={"value": "revenue"})
    assert_array_equal(train.values, [0, 0, 30, 0, 12, 0])


def test_event_columns_override_names(impressions):
    events = EVENTS.rename({"session": "visit", "doc": "article"})
    names = {"session": "visit", "doc": "article"}
    assert load_train(impressions, events=events, event_columns=names).log.clicks.sum() == 1


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (EVENTS.drop("session"), {}, "clicks.event_columns.session"),
        (EVENTS.drop("doc"), {}, "clicks.event_columns.doc"),
        (EVENTS.filter(type="purchase"), {}, "clicks.click_events; the events have purchase"),
        (EVENTS, {"click_events": "tap"}, "no event has the type 'tap'"),
        (EVENTS.filter(session="s9"), {}, "no click event matches"),
        (EVENTS, {"columns": {"value": "amount"}}, "clicks.columns.value"),
        (pl.DataFrame({"query": ["7"], "doc": ["a"]}), {}, "leading zeros"),
        ([], {}, "no click column.*--events"),
    ],
)
def test_unusable_events_raise_user_error(impressions, events, options, message):
    with pytest.raises(UserError, match=message):
        load_log(impressions, events=events, **options)


def test_event_that_matches_several_pages_needs_a_tie_breaker(impressions):
    visits = impressions.filter(pl.col("session") != "s3").rename({"session": "search_id"})
    visits = visits.with_columns(user=pl.lit("u"))
    event = {"user": ["u"], "doc": ["b"]}
    with pytest.raises(UserError, match="match several pages"):
        load_log(visits, events=event)
    assert get_counts(load_train(visits, events=event | {"position": [2]}))["shoes", "b", 2][1] == 1
