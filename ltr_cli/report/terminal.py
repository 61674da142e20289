"""Renders tables in a terminal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from ltr_cli.runs.results import ReportTable

_COLUMN_SEPARATOR = "  "


def format_cell(cell: object) -> str:
    """Returns one line of text without control characters."""
    text = f"{cell:.4f}" if isinstance(cell, float) else "" if cell is None else str(cell)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _pad_column(column: Sequence[str], is_left_aligned: bool) -> list[str]:
    width = max(map(cell_len, column))
    paddings = ((text, " " * (width - cell_len(text))) for text in column)
    return [text + padding if is_left_aligned else padding + text for text, padding in paddings]


@dataclass(frozen=True)
class _ColumnLayout:
    """Replaces Rich's own table, which takes seconds for thousands of rows.

    Columns that do not fit continue in another block, which repeats the label columns.
    """

    table: ReportTable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        label_count = self.table.labels
        rows = [map(format_cell, self.table.header)]
        rows += (map(format_cell, row) for row in self.table.rows)
        columns = [
            _pad_column(column, is_left_aligned=index < label_count)
            for index, column in enumerate(zip_longest(*rows, fillvalue=""))
        ]

        def fits_width(block: list[list[str]]) -> bool:
            header = _COLUMN_SEPARATOR.join(column[0] for column in block)
            return cell_len(header) <= options.max_width

        blocks = [columns[: label_count + 1]]
        for column in columns[label_count + 1 :]:
            if not fits_width([*blocks[-1], column]) and fits_width(
                [*columns[:label_count], column]
            ):
                blocks.append(columns[:label_count])
            blocks[-1].append(column)
        for index, block in enumerate(blocks):
            header, *lines = (
                _COLUMN_SEPARATOR.join(row).rstrip() for row in zip(*block, strict=True)
            )
            yield Text(f"\n{header}" if index else header, style="bold")
            yield Text("\n".join(lines))


def render_table(table: ReportTable, notes: Sequence[str] = ()) -> RenderableType:
    note_lines = (Text(format_cell(note), style="dim") for note in notes)
    return Group(Text(format_cell(table.title), style="bold"), _ColumnLayout(table), *note_lines)
