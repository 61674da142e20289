"""Infers and parses the notation of numbers in text columns: decimal marks, grouping and units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from ltr_cli.core.formatting import format_truncated

MISSING_WORDS = ("", "null", "nan", "na", "n/a", "#n/a", "none", "\\n", "-", "?")
_BOOLEAN_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_VALUES_BY_WORD = dict.fromkeys(MISSING_WORDS, float("nan")) | _BOOLEAN_WORDS
_GROUP_SPACES = " '\u2019\u00a0\u202f"
_SPACE_GROUPED_PATTERN = rf"(?m)^[+-]?[1-9]\d{{0,2}}(?:[{_GROUP_SPACES}]\d{{3}})+$"
_CURRENCY = (
    r"(?:[A-Z]{1,2})?\$|[€£¥₹₽₩₺₪]|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr|zł"
)
_KNOWN_UNIT = (
    rf"{_CURRENCY}|%|°[CF]?|[kKM]|[kKMGT]i?B|[mk]?g|lbs?|oz|[mck]?m|mi|ft|m?l|m?s|sec|min|h"
    r"|(?:second|minute|hour|day|week|month|year)s?"
)
_QUANTITY = re.compile(
    rf"(?P<sign>[+-]?)(?P<prefix>{_CURRENCY})?\s*(?P<number>[+-]?\d(?:[\d.,{_GROUP_SPACES}]*\d)?)"
    rf"(?:\s*(?P<known>{_KNOWN_UNIT})|\s+(?P<word>[^\W\d_]+))?"
)
_MIN_QUANTITY_FRACTION = 0.9


@dataclass(frozen=True)
class NumberFormat:
    decimal_mark: str | None = None
    """None for plain numbers. Otherwise the other mark, or a space, groups thousands."""
    unit: str = ""
    ambiguity: str = ""
    """Why the column cannot be read as numbers, and the fix."""

    def describe(self) -> str:
        notes = {",": ["decimal mark ',' (1.234 is 1234)"], ".": ["grouped thousands"], None: []}
        unit_note = "percentages as fractions" if self.unit == "%" else f"unit {self.unit}"
        return " and ".join(notes[self.decimal_mark] + ([unit_note] if self.unit else []))


def _build_grouped_pattern(decimal_mark: str) -> str:
    """Matches a number with grouped thousands, such as 1,234.5 for the mark `.`."""
    group_mark = "," if decimal_mark == "." else "."
    return (
        rf"^[+-]?[1-9]\d{{0,2}}(?:[{group_mark}{_GROUP_SPACES}]\d{{3}})+(?:[{decimal_mark}]\d*)?$"
    )


def infer_number_formats(
    samples: Mapping[str, Sequence[str]], separator: str | None
) -> dict[str, NumberFormat]:
    """Returns the format of each column of `samples`, which holds trimmed, non-null cells.

    A column whose own cells do not prove a decimal mark takes the one that the others prove.
    """
    formats, numbers = {}, {}
    for name, cells in samples.items():
        formats[name], numbers[name] = _split_unit(cells)
    marks = {name: _find_decimal_mark(cells) for name, cells in numbers.items()}
    proven_marks = set(marks.values()) - {None}
    shared_mark = proven_marks.pop() if len(proven_marks) == 1 else None
    for name, cells in numbers.items():
        mark = marks[name] or shared_mark or ("." if separator == "," else None)
        if mark == "," or (mark and re.search(rf"\d[,{_GROUP_SPACES}]\d", "\n".join(cells))):
            formats[name] = replace(formats[name], decimal_mark=mark)
        elif not mark and re.search(_SPACE_GROUPED_PATTERN, "\n".join(cells)):
            formats[name] = replace(
                formats[name], decimal_mark="." if "." in "".join(cells) else ","
            )
        elif not mark and separator == ";" and all(split := _split_grouped(cells, ".")):
            grouped, integer = split[0][0], split[1][0]
            ambiguity = (
                f"{grouped!r} beside {integer!r} could be {grouped} or {grouped.replace('.', '')}. "
                "Save the column without thousands separators, or with fixed decimals"
            )
            formats[name] = replace(formats[name], ambiguity=ambiguity)
    return formats


def _split_unit(cells: Sequence[str]) -> tuple[NumberFormat, Sequence[str]]:
    """Returns the format with the unit that `cells` share, and the cells without that unit."""
    if not re.search(r"[^-+\d.,eE\n]", "\n".join(cells)):
        return NumberFormat(), cells
    present = [cell for cell in cells if cell != "0" and cell.lower() not in MISSING_WORDS]
    matches = [match for cell in present if (match := _QUANTITY.fullmatch(cell[:100]))]
    units = [match["prefix"] or match["known"] or match["word"] or "" for match in matches]
    if len(matches) < _MIN_QUANTITY_FRACTION * len(present) or 2 * units.count("") >= len(units):
        return NumberFormat(), cells
    distinct_units = sorted({re.sub(r"(?<=\w{3})s$", "", unit) for unit in units})
    if len(distinct_units) == 1:
        return NumberFormat(unit=distinct_units[0]), [match["number"] for match in matches]
    if any(match["word"] for match in matches):  # Text that starts with a number.
        return NumberFormat(), cells
    names = format_truncated([unit or "no unit" for unit in distinct_units])
    return NumberFormat(ambiguity=f"the unit changes ({names}). Convert the values to one unit"), []


def _split_grouped(cells: Sequence[str], group_mark: str) -> tuple[list[str], list[str]]:
    """Returns cells like `2.839` and like `182`; or neither, if any number is of another form."""
    numbers = [cell for cell in cells if cell[-1:].isdigit() and cell not in ("0", "1", "-1")]
    grouped = [
        cell for cell in numbers if re.fullmatch(rf"-?[1-9]\d?\d?[{group_mark}]\d{{3}}", cell)
    ]
    integers = [cell for cell in numbers if re.fullmatch(r"-?\d{1,3}", cell)]
    return (grouped, integers) if len(grouped) + len(integers) == len(numbers) else ([], [])


def _find_decimal_mark(cells: Sequence[str]) -> str | None:
    """Returns the decimal mark that `cells` prove, if any. `1,234` or `1.234` alone proves none."""
    text = "\n".join(cells)
    proven_marks = set()
    for mark, other_mark in (".,", ",."):
        if mark not in text:
            continue
        ambiguous = rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
        decimal = rf"[+-]?[\d{other_mark}{_GROUP_SPACES}]*+[{mark}]\d+(?:[eE][+-]?\d+)?$"
        if re.search(rf"(?m)^(?!{ambiguous}){decimal}", text):
            proven_marks.add(mark)
            continue
        # No float format writes both a trailing zero (2.830) and bare integers (182, 57).
        grouped, integers = _split_grouped(cells, mark)
        has_trailing_zero = any(cell.endswith("0") for cell in grouped)
        has_two_groups = re.search(rf"(?m)^-?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){{2}}$", text)
        if has_two_groups or (has_trailing_zero and len(set(integers)) > 1):
            proven_marks.add(other_mark)
    return proven_marks.pop() if len(proven_marks) == 1 else None


def parse_numbers(cells: pl.Expr, number_format: NumberFormat) -> pl.Expr:
    """Converts text to Float64. A missing value is NaN, and any other non-number is null."""
    if unit := pl.escape_regex(number_format.unit):
        plural = "s?" if len(number_format.unit) > 2 else ""
        cells = cells.str.replace(rf"^\s*([+-]?){unit}\s*|\s*{unit}{plural}\s*$", "$1")
    if mark := number_format.decimal_mark:
        cells = cells.str.strip_chars()
        is_grouped = cells.str.contains(_build_grouped_pattern(mark))
        cells = (
            pl.when(is_grouped).then(cells.str.replace_all(rf"[^\d{mark}-]", "")).otherwise(cells)
        )
        if mark == ",":  # Swapped, so that a decimal point in this column is refused.
            cells = cells.str.replace_many([",", "."], [".", ","])
    numbers = cells.map_batches(_convert_batch, pl.Float64, is_elementwise=True)
    return numbers / 100 if number_format.unit == "%" else numbers


def _convert_batch(cells: pl.Series) -> pl.Series:
    """Handles spaces and words only in the batches that contain something besides numbers."""
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() == cells.null_count():
        return numbers.fill_null(float("nan"))
    words = cells.fill_null("").str.strip_chars().str.to_lowercase().str.replace("\u2212", "-")
    word_values = words.replace_strict(_VALUES_BY_WORD, default=None, return_dtype=pl.Float64)
    return words.cast(pl.Float64, strict=False).fill_null(word_values)
