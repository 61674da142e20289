"""Converts table columns to features: numbers as they are, and categories as indicators."""

import math
from collections.abc import Collection, Sequence

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Columns
from ltr_cli.io.numbers import MISSING_WORDS
from ltr_cli.io.tables import Table

SAMPLE_ROW_COUNT = 1000
MAX_INDICATOR_COUNT = 64
"""Per categorical column. Less frequent categories are missing values."""
MAX_INFERRED_CATEGORY_COUNT = 1000
MIN_ROWS_PER_CATEGORY = 4
MAX_MEAN_CATEGORY_LENGTH = 40
_NUMBER_PATTERN = r"^\W{0,2}\d[\d.,'\s]*\W{0,2}$"
_DATE_PATTERN = r"^\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{2,4}|^\d{1,2}:\d\d"


def find_numeric_columns(table: Table, names: Sequence[str]) -> set[str]:
    """Text is numeric if most cells are, so that a typo is refused rather than losing a column."""
    schema = table.schema
    numeric = {name for name in names if schema[name].is_numeric() or schema[name] == pl.Boolean}
    text_names = [name for name in names if schema[name] == pl.String]
    if not text_names:
        return numeric
    head = table.collect(table.rows.select(text_names).head(SAMPLE_ROW_COUNT))
    for cells in head:
        sample = cells.drop_nulls()
        if sample.is_empty() and len(cells) == SAMPLE_ROW_COUNT:
            query = table.rows.select(cells.name).drop_nulls().head(SAMPLE_ROW_COUNT)
            sample = table.collect(query).to_series()
        if not sample.cast(pl.Float64, strict=False).has_nulls() or _is_numeric(table, sample):
            numeric.add(cells.name)
    return numeric


def _is_numeric(table: Table, sample: pl.Series) -> bool:
    text = table.parse_text(sample.name)
    if _is_date(sample):
        return False
    try:
        numbers = table.parse_number(sample.name)
    except UserError:  # Numbers with two readings, which are refused when they are parsed.
        return True
    is_number = numbers.is_not_null() | text.str.contains(_NUMBER_PATTERN)
    is_present = numbers.is_not_nan().fill_null(True)
    fraction = sample.to_frame().select(is_number.filter(is_present).mean()).item()
    return fraction is None or bool(fraction >= 0.5)


def _is_date(cells: pl.Series) -> bool:
    return bool(2 * cells.str.contains(_DATE_PATTERN).sum() > len(cells))


def parse_category(table: Table, name: str) -> pl.Expr:
    """Returns each cell's category as text, or null if it is missing. `none` is a category."""
    text = table.parse_text(name).str.normalize("NFC").str.replace(r"^(-?\d+)\.0$", "$1")
    missing_words = [word for word in MISSING_WORDS if word != "none"]
    return pl.when(~text.str.to_lowercase().is_in(missing_words)).then(text)


def count_categories(table: Table, name: str) -> pl.DataFrame:
    """Returns each `category`, in its commonest spelling, and its `len`, most frequent first."""
    categories = table.rows.select(category=parse_category(table, name)).drop_nulls()
    spellings = table.collect(categories.group_by("category").len())
    counts = (
        spellings.sort("len", "category", descending=[True, False])
        .group_by(key=_fold_case(pl.col("category")))
        .agg(pl.first("category"), pl.sum("len"))
    )
    return counts.sort("len", "key", descending=[True, False])


def _fold_case(categories: pl.Expr) -> pl.Expr:
    return categories.str.normalize("NFKC").str.to_lowercase()


def _compute_keys(categories: list[str]) -> list[str]:
    return pl.select(_fold_case(pl.lit(pl.Series(categories)))).to_series().to_list()


def is_categorical(table: Table, name: str, id_columns: Collection[str] = ()) -> bool:
    """Distinguishes categories from free text, dates, and other names for an id column's values."""
    if table.schema[name] != pl.String:
        return False
    counts = count_categories(table, name)
    categories, row_count = counts["category"], int(counts["len"].sum())
    if not 2 <= len(counts) <= min(MAX_INFERRED_CATEGORY_COUNT, row_count / MIN_ROWS_PER_CATEGORY):
        return False
    total_length = int(categories.str.len_chars().sum())
    if _is_date(categories) or total_length > MAX_MEAN_CATEGORY_LENGTH * len(counts):
        return False
    for id_column in id_columns:
        pairs = table.rows.select(id=id_column, category=parse_category(table, name))
        distinct_pairs = table.collect(pairs.drop_nulls().unique())
        if len(distinct_pairs) == distinct_pairs["id"].n_unique() == len(counts):
            return False
    return True


def fit_encoding(table: Table, names: Sequence[str], categorical: Collection[str] = ()) -> Columns:
    """Returns the features of the columns `names`. Text and `categorical` columns are encoded."""
    numeric = find_numeric_columns(table, [name for name in names if name not in categorical])
    feature_names, categories = [], {}
    for name in names:
        if name in numeric:
            feature_names.append(name)
            continue
        categories[name] = _select_categories(table, name, name in categorical)
        feature_names += [f"{name}={category}" for category in categories[name]]
    if len(set(feature_names)) < len(feature_names):
        raise UserError(f"{table.path}: a column is named like `column=category`. Rename it")
    return Columns(None, feature_names, categories=categories)


def _select_categories(table: Table, name: str, is_declared: bool) -> list[str]:
    prefix = f"{table.path}: column {name!r}"
    if table.schema[name].is_nested():
        raise UserError(f"{prefix} holds lists that are not feature vectors. Exclude it")
    counts = count_categories(table, name)
    row_count = int(counts["len"].sum())
    if counts.is_empty():
        raise UserError(f"{prefix} is categorical, but every cell is missing. Exclude it")
    is_free_text = len(counts) > max(MIN_ROWS_PER_CATEGORY, row_count / 2)
    if not is_declared and (is_free_text or _is_date(counts["category"])):
        raise UserError(
            f"{prefix} holds text or dates such as {counts['category'][0][:40]!r}, which are not "
            "numbers or repeated categories. Convert it to numbers, or exclude it"
        )
    categories = counts.head(MAX_INDICATOR_COUNT).sort("key")["category"].to_list()
    message = f"{prefix} is categorical: {format_truncated(categories, 5)}"
    if rare_row_count := counts["len"][MAX_INDICATOR_COUNT:].sum():
        rare_count = len(counts) - MAX_INDICATOR_COUNT
        message += f"; {rare_count:,} rarer categories ({rare_row_count:,} rows) are missing values"
    log_info(message)
    return categories


def find_input_columns(table: Table, columns: Columns) -> dict[str, str]:
    """Returns the column of `table` for each of `columns.input_names`."""
    hint = "a feature that the training data has"
    return {name: table.require_column("feature", name, (), hint) for name in columns.input_names}


def build_feature_expressions(table: Table, columns: Columns) -> list[pl.Expr]:
    """Returns a Float64 expression for each of `columns.names`: NaN if missing, null if invalid."""
    table_names, indicators = find_input_columns(table, columns), columns.indicators
    codes = {
        name: _fold_case(parse_category(table, table_names[name])).replace_strict(
            _compute_keys(categories), range(len(categories)), default=None, return_dtype=pl.Int32
        )
        for name, categories in columns.categories.items()
    }
    expressions = []
    for name in columns.names or []:
        if name in indicators:
            column, category = indicators[name]
            is_match = codes[column] == columns.categories[column].index(category)
            expressions.append(is_match.cast(pl.Float64).fill_null(math.nan).alias(name))
        else:
            expressions.append(table.parse_number(table_names[name]).alias(name))
    return expressions


def report_unseen_categories(table: Table, columns: Columns) -> None:
    table_names = find_input_columns(table, columns) if columns.categories else {}
    for name, categories in columns.categories.items():
        counts = count_categories(table, table_names[name])
        unseen = counts.filter(~pl.col("key").is_in(_compute_keys(categories)))
        if len(unseen):
            log_info(
                f"{table.path}: {unseen['len'].sum():,} rows have a {name!r} that is not an "
                "encoded category, and is read as missing: "
                f"{format_truncated(unseen['category'].to_list())}"
            )
