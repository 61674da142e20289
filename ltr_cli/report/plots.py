"""Draws charts with matplotlib, without a display and without changing its global state."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from io import BytesIO
from math import ceil
from pathlib import Path
from textwrap import fill, shorten
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ltr_cli.core.errors import UserError
from ltr_cli.core.files import write_atomically
from ltr_cli.report.labels import ORACLE_MARK
from ltr_cli.report.terminal import format_cell
from ltr_cli.runs.results import Chart, Series

type Style = dict[str, Any]

# Okabe and Ito's colour-blind-safe palette. Markers and dashes distinguish series in greyscale.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d")
_MARKERS = "os^DvPX<>hp"
_LINE_STYLES = ("-", (0, (4, 1)), (0, (4, 1, 1, 1)), (0, (2, 1)), (0, (4, 1, 1, 1, 1, 1)))
_FLOOR_STYLE: Style = {"color": "#8a8a8a", "linestyle": ":", "marker": "x"}
_SKYLINE_STYLE: Style = {"color": "#222222", "linestyle": (0, (7, 3)), "marker": "*"}
_ERROR_BAR_STYLE: Style = {"elinewidth": 0.5, "capsize": 1.5, "capthick": 0.5}
_BAR_GROUP_WIDTH = 0.7
_LINE_GROUP_FRACTION = 0.06
"""The share of the x range over which the error bars at one value are spread."""
_MAX_MARKER_COUNT = 30
_MIN_LOG_SCALE_RATIO = 50
_CHARACTERS_PER_INCH_POINT = 120
"""The number of characters in one inch, times the font size in points."""
_RC_PARAMS: dict[Any, Any] = {
    "text.usetex": False,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "lines.markersize": 4,
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "ltr",
}
# Without a date, equal charts give equal files.
_METADATA_BY_FORMAT: dict[str, Any] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}


@dataclass(frozen=True)
class FigureLayout:
    width: float = 5.6
    """In inches."""
    font_size: float = 9
    is_for_print: bool = False
    """Puts the legend below the axes, and draws error bars instead of overlapping bands."""

    @property
    def line_length(self) -> int:
        """The number of characters that fit across the figure."""
        return int(self.width * _CHARACTERS_PER_INCH_POINT / self.font_size)


class Palette:
    """Gives each label the same style in every chart."""

    def __init__(self, floors: Collection[str] = (), skylines: Collection[str] = ()) -> None:
        self._control_styles = dict.fromkeys(floors, _FLOOR_STYLE)
        self._control_styles |= dict.fromkeys([*skylines, "true"], _SKYLINE_STYLE)
        self._indices: dict[str, int] = {}

    def get_style(self, label: str) -> Style:
        label = label.removesuffix(f" {ORACLE_MARK}")
        if label in self._control_styles:
            return self._control_styles[label]
        index = self._indices.setdefault(label, len(self._indices))
        return {
            "color": _COLOURS[index % len(_COLOURS)],
            "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "markerfacecolor": "white" if index % 2 else None,
        }


def _wrap_text(text: str, line_length: int) -> str:
    """Also escapes `$`, which would start a formula."""
    lines = fill(format_cell(text), line_length, max_lines=3, placeholder="...")
    return lines.replace("$", r"\$")


def _draw_series(
    axes: Axes, chart: Chart, series: Series, x: Any, style: Style, layout: FigureLayout
) -> Any:
    y, low, high = (np.array(v or [], np.float64) for v in (series.y, series.low, series.high))
    has_bounds = len(low) and len(high) and not np.isnan(low).all()
    errors = np.maximum([y - low, high - y], 0) if has_bounds else None
    is_dense = len(y) > _MAX_MARKER_COUNT
    if chart.style == "bar":
        return axes.bar(
            x, y, _BAR_GROUP_WIDTH / len(chart.series), yerr=errors, color=style["color"]
        )
    if chart.style == "scatter" or isinstance(series.x[0], str):
        style = style | {"linestyle": "none"}
        if is_dense:
            style |= {"markersize": 2, "alpha": 0.4}
        return axes.errorbar(x, y, errors, capsize=2, elinewidth=0.8, **style)[0]
    # The wide interval of a floor would hide the learners.
    if errors is not None and style not in (_FLOOR_STYLE, _SKYLINE_STYLE):
        if layout.is_for_print:
            axes.errorbar(x, y, errors, fmt="none", ecolor=style["color"], **_ERROR_BAR_STYLE)
        else:
            axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
    return axes.plot(x, y, **(style | {"marker": ""} if is_dense else style))[0]


def _has_log_scale(chart: Chart, x_values: list[Any]) -> bool:
    spans_magnitudes = max(x_values) >= _MIN_LOG_SCALE_RATIO * min(x_values) > 0
    return bool(chart.style == "line" and len(x_values) < _MAX_MARKER_COUNT and spans_magnitudes)


def _compute_x_positions(
    chart: Chart, index: int, x_values: list[Any], layout: FigureLayout
) -> Any:
    """Offsets series `index` horizontally where its bars would overlap those of the others."""
    series = chart.series[index]
    offset = (index - (len(chart.series) - 1) / 2) / len(chart.series)
    if any(isinstance(x, str) for x in x_values):
        spacing = _BAR_GROUP_WIDTH if _needs_legend(chart) else 0
        return np.array(list(map(x_values.index, series.x))) + spacing * offset
    x = np.array(series.x, np.float64)
    if chart.style == "bar":
        return x + _BAR_GROUP_WIDTH * offset
    if not layout.is_for_print:
        return x
    if _has_log_scale(chart, x_values):
        return x * (max(x_values) / min(x_values)) ** (_LINE_GROUP_FRACTION * offset)
    return x + (max(x_values) - min(x_values)) * _LINE_GROUP_FRACTION * offset


def _needs_legend(chart: Chart) -> bool:
    """False where the x axis already names each series."""
    return any(series.x != [series.label] for series in chart.series)


def _configure_x_axis(axes: Axes, chart: Chart, x_values: list[Any], layout: FigureLayout) -> None:
    if any(isinstance(x, str) for x in x_values):
        labels = [_wrap_text(str(x), 30) for x in x_values]
        labels_overlap = max(map(len, labels)) * len(labels) > 0.75 * layout.line_length
        rotation: Style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(labels)), labels, **(rotation if labels_overlap else {}))
        axes.set_xlim(-0.5, len(labels) - 0.5)
        return
    if _has_log_scale(chart, x_values):
        axes.set_xscale("log")
    elif all(float(x).is_integer() for x in x_values):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))


def _add_legend(figure: Figure, handles: list[Any], chart: Chart, layout: FigureLayout) -> None:
    if not layout.is_for_print:
        labels = [_wrap_text(series.label, 24) for series in chart.series]
        options: Style = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "handlelength": 3}
        figure.axes[0].legend(handles, labels, frameon=False, **options)
        return
    labels = [_wrap_text(series.label, layout.line_length - 8) for series in chart.series]
    column_count = max(1, layout.line_length // (max(map(len, labels)) + 6))
    row_count = ceil(len(labels) / column_count)
    figure.set_figheight(figure.get_figheight() + row_count * layout.font_size / 50)
    options = {"loc": "outside lower center", "columnspacing": 1, "handlelength": 3}
    figure.legend(handles, labels, ncols=ceil(len(labels) / row_count), frameon=False, **options)


def _build_figure(chart: Chart, palette: Palette, source: str, layout: FigureLayout) -> Figure:
    figure = Figure(figsize=(layout.width, min(0.625 * layout.width, 3.5)), layout="constrained")
    axes = figure.subplots()
    x_values = list(dict.fromkeys(x for series in chart.series for x in series.x))
    handles = []
    for index, series in enumerate(chart.series):
        x = _compute_x_positions(chart, index, x_values, layout)
        style = palette.get_style(series.label)
        handles.append(_draw_series(axes, chart, series, x, style, layout))
    _configure_x_axis(axes, chart, x_values, layout)
    axes.grid(axis="y")
    axes.set_title(_wrap_text(chart.title, int(0.7 * layout.line_length)), loc="left")
    axes.set_xlabel(_wrap_text(chart.x_label, int(0.8 * layout.line_length)))
    axes.set_ylabel(_wrap_text(chart.y_label, int(0.6 * layout.line_length)))
    if source:
        text = _wrap_text(shorten(source, 90), 90)
        figure.supxlabel(text, x=0.99, ha="right", size=7, color="#666666")
    if _needs_legend(chart):
        _add_legend(figure, handles, chart, layout)
    return figure


def render_chart(
    chart: Chart,
    palette: Palette,
    formats: Sequence[str],
    source: str = "",
    layout: FigureLayout | None = None,
) -> dict[str, bytes]:
    """Returns the image in each of `formats`. `source` is printed in its corner."""
    images, layout = {}, layout or FigureLayout()
    with rc_context(_RC_PARAMS | {"font.size": layout.font_size}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        figure = _build_figure(chart, palette, source, layout)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # Computes the layout once, not once per format.
        for image_format in formats:
            metadata = _METADATA_BY_FORMAT[image_format]
            figure.savefig(buffer := BytesIO(), format=image_format, dpi=300, metadata=metadata)
            images[image_format] = buffer.getvalue()
    return images


def save_chart(chart: Chart, path: Path, source: str = "") -> None:
    if (image_format := path.suffix.lower()[1:]) not in _METADATA_BY_FORMAT:
        raise UserError(f"{path} must end in .png, .pdf or .svg, which decides the plot's format")
    with write_atomically(path) as temporary_path:
        images = render_chart(chart, Palette(), [image_format], source)
        temporary_path.write_bytes(images[image_format])
