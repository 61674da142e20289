"""Builds the charts of a comparison, and the diagnostic charts of one run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.progress import log_info
from ltr_cli.evaluation.names import PRECISION_RECALL_CURVE
from ltr_cli.report.entries import MISSING, Settings, group_by, list_keys
from ltr_cli.report.estimates import Estimate
from ltr_cli.report.labels import mark_oracle
from ltr_cli.report.rows import Row, format_ranker_label
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import Chart, Series
from ltr_cli.sweeps.grid import format_point, format_value

MAX_PANEL_COUNT = 6


def build_series(label: str, x: list[Any], estimates: list[Estimate]) -> Series:
    means: list[float | None] = [estimate.mean for estimate in estimates]
    lower_bounds = [estimate.lower_bound for estimate in estimates]
    upper_bounds = [estimate.upper_bound for estimate in estimates]
    return Series(label, x, means, lower_bounds, upper_bounds)


def _omit_key(settings: Settings, omitted_key: str) -> Settings:
    return {key: value for key, value in settings.items() if key != omitted_key}


def validate_plot_keys(keys: Sequence[str], varying_keys: Sequence[str]) -> None:
    for key in keys:
        if not varying_keys:
            raise UserError("no key varies in these runs, apart from seeds and folds. Remove --by")
        if key not in varying_keys:
            raise build_unknown_name_error("--by", key, varying_keys)


@dataclass(frozen=True)
class MetricCharts:
    """Builds the charts of one metric."""

    metric: str
    estimates: dict[Row, Estimate]
    get_display_name: Callable[[str], str] = str
    format_settings: Callable[[Settings], str] = format_point

    def iterate_key_charts(self, key: str) -> Iterator[Chart]:
        """Yields the metric against `key`, for each setting of the other keys."""
        panels = group_by(self.estimates, lambda row: (*_omit_key(row.run_settings, key).items(),))
        for rows in panels:
            values = list(dict.fromkeys(row.settings[key] for row in rows if key in row.settings))
            if len(values) < 2:
                continue
            x_values: dict[Any, float | str]
            if all(type(value) in (int, float) for value in values):
                x_values = {value: float(value) for value in sorted(values)}
            else:
                x_values = {value: self.get_display_name(format_value(value)) for value in values}
            lines = group_by(
                rows, lambda row: (row.ranker, *_omit_key(row.ranker_settings, key).items())
            )
            series = [self._build_line(line_rows, key, x_values) for line_rows in lines]
            fixed_settings = _omit_key(rows[0].run_settings, key)
            name = "-".join(filter(None, [self.metric, "by", key, format_point(fixed_settings)]))
            title = self.format_settings(fixed_settings) or f"{self.metric} by {key}"
            x_label, y_label = map(self.get_display_name, (key, self.metric))
            yield Chart(name, title, x_label, y_label, series)

    def _build_line(self, rows: list[Row], key: str, x_values: dict[Any, Any]) -> Series:
        """A ranker that does not have `key` gives a horizontal line."""
        rows_by_value = {row.settings.get(key, MISSING): row for row in rows}
        points = {
            x: row
            for value, x in x_values.items()
            if (row := rows_by_value.get(value) or rows_by_value.get(MISSING))
        }
        name = self.get_display_name(rows[0].ranker)
        label = format_ranker_label(name, _omit_key(rows[0].ranker_settings, key))
        label = mark_oracle(label, any(row.is_oracle for row in rows))
        return build_series(label, list(points), [self.estimates[row] for row in points.values()])

    def iterate_ranker_charts(self) -> Iterator[Chart]:
        """Yields the metric of each ranker, for each block."""
        for rows in group_by(self.estimates, lambda row: row.block_key):
            series = [
                build_series(row.marked_label, [row.marked_label], [self.estimates[row]])
                for row in rows
            ]
            settings = format_point(rows[0].run_settings)
            title = settings or f"{self.metric} by ranker"
            yield Chart(f"{self.metric}-{settings}", title, "", self.metric, series, "scatter")

    def build_key_charts(
        self, requested_keys: Sequence[str], varying_keys: Sequence[str]
    ) -> list[Chart]:
        """Without `requested_keys`, builds at most `MAX_PANEL_COUNT` for each varying key."""
        charts = []
        for key in dict.fromkeys(requested_keys or varying_keys):
            panels = list(self.iterate_key_charts(key))
            if not requested_keys and len(panels) > MAX_PANEL_COUNT:
                log_info(
                    f"Drew {MAX_PANEL_COUNT} of {len(panels)} plots by {key}; --by {key} draws all"
                )
                panels = panels[:MAX_PANEL_COUNT]
            charts += panels
        return charts


def list_varying_keys(rows: Sequence[Row]) -> list[str]:
    return list_keys(row.settings for row in rows)


def iterate_learning_curves(run: Run) -> Iterator[Chart]:
    """Yields one chart for each validation metric."""
    curves, validation = run.read_json("curves"), run.read_json("validation")
    metrics = {
        name: next(iter(validation[name]), "value") for name in curves if len(curves[name]) > 1
    }
    for names in group_by(metrics, metrics.get):
        metric = metrics[names[0]]
        series = [
            Series(name, [float(index + 1) for index in range(len(curves[name]))], curves[name])
            for name in names
        ]
        yield Chart(
            f"learning-{metric}", "Learning curves", "round", f"validation {metric}", series
        )


def _build_precision_recall_chart(run: Run) -> Chart:
    recalls = [float(metric.partition("@")[2]) for metric in PRECISION_RECALL_CURVE]
    series = [
        Series(name, recalls, [means[metric] for metric in PRECISION_RECALL_CURVE])
        for name, other_means in run.details["other_metrics"].items()
        if (means := other_means | run.metrics[name]).keys() >= set(PRECISION_RECALL_CURVE)
    ]
    return Chart(
        "precision-recall", "Precision and recall", "recall", "interpolated precision", series
    )


def build_run_charts(run: Run) -> list[Chart]:
    charts = []
    for chart in [*run.charts, *iterate_learning_curves(run), _build_precision_recall_chart(run)]:
        marked_series = [
            replace(series, label=mark_oracle(series.label, series.label in run.oracle_rankers))
            for series in chart.series
            if series.x
        ]
        if marked_series:
            charts.append(replace(chart, series=marked_series))
    return charts
