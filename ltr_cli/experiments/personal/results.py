"""Turns the scores of users' test pages into results. The unit of every interval is the user."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_segment_ids,
    divide_or_default,
    repeat_segments,
    select_segments,
)
from ltr_cli.evaluation.evaluate import Evaluation, evaluate, is_higher_better
from ltr_cli.evaluation.options import EvaluationOptions
from ltr_cli.evaluation.significance import interval
from ltr_cli.experiments.personal.spec import GLOBAL
from ltr_cli.personalisation.histories import Episodes, Histories
from ltr_cli.runs.results import Chart, FileWriters, ReportTable, Series, compute_digest
from ltr_cli.runs.trec_files import build_trec_writers_from_rows

_TOLERANCE = 1e-9
_MAX_CURVE_QUERIES = 30
"""The most earlier queries on the online curve."""
_HISTORY_BANDS = {"light (1-4)": (1, 4), "medium (5-10)": (5, 10), "heavy (11+)": (11, np.inf)}


@dataclass(frozen=True)
class EvaluationPages:
    """The pages that some episodes are tested on, and what counts as relevant there."""

    histories: Histories
    relevance: Floats
    """For every slot of the histories."""
    episodes: Episodes
    options: EvaluationOptions

    @cached_property
    def slots(self) -> tuple[Ints, Ints]:
        return select_segments(self.histories.offsets, self.episodes.test_pages)

    @cached_property
    def users(self) -> tuple[Ints, Ints]:
        """The users who are tested, and each page's index into them."""
        users, user_indices = np.unique(self.episodes.users, return_inverse=True)
        return users, user_indices[self.episodes.page_episodes]

    @cached_property
    def history_lengths(self) -> Ints:
        """For each page, how many queries its user had issued when its ranker was made."""
        episodes = self.episodes
        return (episodes.test_start - self.histories.user_offsets[episodes.users])[
            episodes.page_episodes
        ]

    def compute_digest(self) -> str:
        histories, (slots, offsets), (users, user_indices) = self.histories, self.slots, self.users
        pages = histories.rows[slots], offsets, self.relevance[slots]
        return compute_digest(histories.user_ids[users], user_indices, *pages)

    def evaluate_pages(self, scores: Floats) -> Evaluation:
        (slots, offsets), options = self.slots, self.options
        return evaluate(scores, self.relevance[slots], offsets, options.metrics, options.convention)

    def average_by_user(self, per_page: Floats, page_mask: Bools | bool = True) -> Floats:
        """Each user's mean over the pages in `page_mask`; NaN if none of them has a value."""
        (users, user_indices), is_counted = self.users, ~np.isnan(per_page) & page_mask
        count = partial(np.bincount, user_indices[is_counted], minlength=len(users))
        return divide_or_default(count(per_page[is_counted]), count(), np.nan)

    def aggregate_users(self, pages: Evaluation) -> Evaluation:
        values = {
            metric: self.average_by_user(values) for metric, values in pages.per_query.items()
        }
        means = {metric: float(np.nanmean(values)) for metric, values in values.items()}
        return Evaluation(values, means, pages.scored, pages.skipped)

    def build_series(self, label: str, groups: list[Floats], x: list[float] | list[str]) -> Series:
        """The mean and interval of each group of per-user values."""
        points = [(None,) * 3 if np.isnan(values).all() else interval(values) for values in groups]
        y, low, high = ([point[part] for point in points] for part in range(3))
        return Series(label, x, y, low, high)

    def build_trec_writers(self, scores: dict[str, Floats]) -> FileWriters:
        """A query is `user#page number`, and a document is the rank at which it was shown."""
        histories, (slots, offsets) = self.histories, self.slots
        users = compute_segment_ids(histories.user_offsets)[pages := self.episodes.test_pages]
        page_numbers = (pages - histories.user_offsets[users] + 1).astype(str)
        queries = np.char.add(np.char.add(histories.user_ids[users], "#"), page_numbers)
        docs = histories.ranks[slots].astype(str)
        return build_trec_writers_from_rows(
            repeat_segments(queries, offsets), docs, self.relevance[slots], scores
        )


class MetricChanges:
    """How each learner's first metric differs from the global ranker's, page by page."""

    def __init__(self, test_data: EvaluationPages, pages: dict[str, Evaluation]) -> None:
        self.test_data, self.metric = test_data, test_data.options.metrics[0]
        global_values = pages[GLOBAL].per_query[self.metric]
        self.changes = {
            name: evaluation.per_query[self.metric] - global_values
            for name, evaluation in pages.items()
            if name != GLOBAL
        }

    def _compute_shares(self, changes: Floats) -> list[float]:
        """The shares improved and harmed."""
        gains = changes[~np.isnan(changes)] * (1 if is_higher_better(self.metric) else -1)
        return [float(np.mean(gains > _TOLERANCE)), float(np.mean(gains < -_TOLERANCE))]

    def build_table(self) -> ReportTable:
        rows: list[list[str | float | int | None]] = []
        for name, changes in self.changes.items():
            user_values = self.test_data.average_by_user(changes)
            mean, low, high = interval(user_values)
            shares = [
                f"{share:.0%}"
                for values in (changes, user_values)
                for share in self._compute_shares(values)
            ]
            rows.append([name, mean, f"{low:.4f} to {high:.4f}", *shares])
        counts = [
            f"{unit} {direction}" for unit in ("queries", "users") for direction in ("up", "down")
        ]
        header = ["ranker", "change", "95% interval", *counts]
        return ReportTable(f"Change in {self.metric} from {GLOBAL}", header, rows)

    def build_subset_chart(self, name: str, title: str, x: str, parts: dict[str, Bools]) -> Chart:
        series = [
            self.test_data.build_series(
                ranker,
                [self.test_data.average_by_user(changes, part) for part in parts.values()],
                list(parts),
            )
            for ranker, changes in self.changes.items()
        ]
        return Chart(name, title, x, f"change in {self.metric} from {GLOBAL}", series, "bar")

    def build_breakdowns(self) -> tuple[list[ReportTable], list[Chart]]:
        test_data = self.test_data
        history_lengths, is_repeated = (
            test_data.history_lengths,
            test_data.histories.is_repeated[test_data.episodes.test_pages],
        )
        bands = {
            band: (low <= history_lengths) & (history_lengths <= high)
            for band, (low, high) in _HISTORY_BANDS.items()
        }
        charts = [
            self.build_subset_chart("history", "Light and heavy users", "earlier queries", bands),
            self.build_subset_chart(
                "repeats",
                "Repeated and new queries",
                "query",
                {"repeated": is_repeated, "new": ~is_repeated},
            ),
        ]
        parts = [str(part) for chart in charts for part in chart.series[0].x]
        rows: list[list[str | float | int | None]] = [
            [by_history.label, *by_history.y, *by_repeat.y]
            for by_history, by_repeat in zip(*(chart.series for chart in charts), strict=True)
        ]
        title = f"Change in {self.metric} by the user's earlier queries, and by kind of query"
        tables = [self.build_table(), ReportTable(title, ["ranker", *parts], rows)]
        return tables, [*charts, self._build_share_chart()]

    def build_online_curve(self) -> Chart:
        test_data, history_lengths = self.test_data, self.test_data.history_lengths
        counts = [
            float(count)
            for count in range(1, min(_MAX_CURVE_QUERIES, int(history_lengths.max())) + 1)
        ]
        series = [
            test_data.build_series(
                name,
                [test_data.average_by_user(changes, history_lengths == n) for n in counts],
                counts,
            )
            for name, changes in self.changes.items()
        ]
        return build_curve_chart("Online adaptation", "earlier queries", self.metric, series)

    def _build_share_chart(self) -> Chart:
        categories = ["queries improved", "queries harmed", "users improved", "users harmed"]
        series = [
            Series(
                name,
                categories,
                [
                    *self._compute_shares(changes),
                    *self._compute_shares(self.test_data.average_by_user(changes)),
                ],
            )
            for name, changes in self.changes.items()
        ]
        return Chart("shares", "Improved and harmed", f"against {GLOBAL}", "share", series, "bar")


def build_gain_table(gains: dict[str, Floats]) -> ReportTable:
    rows: list[list[str | float | int | None]] = []
    for name, user_values in gains.items():
        mean, low, high = interval(user_values)
        rows.append([name, mean, f"{low:.4f} to {high:.4f}"])
    title = f"Change from {GLOBAL} in DCG on inverse-propensity weighted clicks"
    return ReportTable(title, ["ranker", "change", "95% interval"], rows)


def build_curve_chart(title: str, x_label: str, metric: str, series: list[Series]) -> Chart:
    return Chart("adaptation", title, x_label, f"change in {metric} from {GLOBAL}", series)
