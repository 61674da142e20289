"""Expands the feature logs of search engines into numeric columns."""

from dataclasses import replace

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.io.tables import LINE_COLUMN, MAX_COLUMN_COUNT, Table

_SOLR_NAMES = ("[features]", "[fv]", "features", "fv")
_SOLR_PAIR = r"[^,;]+=[^,;=]*"
_OPENSEARCH_NAME = "_ltrlog"
_JSON_ENTRY = r"\{[^{}]*\}"


def expand_feature_logs(table: Table) -> tuple[Table, list[str]]:
    """Replaces a feature log by one column a feature. Also returns their sorted names.

    Solr's `[features]` is text such as `bm25=1.5,price=20`. OpenSearch's `_ltrlog` is a list of
    objects with `name` and `value`, nested or as JSON text. A feature that a row's log omits is 0,
    which is how both engines score it. A row with no log has missing values.
    """
    column, pairs = _find_feature_log(table)
    if column is None:
        return table, []
    keys = pairs.list.eval(pl.element().str.replace(r"=[^=]*$", "").str.strip_chars())
    distinct_keys = table.collect(table.rows.select(key=keys).explode("key").unique())
    names = sorted(distinct_keys["key"].drop_nulls())
    if len(names) > MAX_COLUMN_COUNT:
        raise UserError(
            f"{table.path}: column {column!r} has {len(names):,} feature names, more than the "
            f"limit of {MAX_COLUMN_COUNT:,}"
        )
    # Each pair on a line of its own, so that one regular expression extracts a feature.
    rows = table.rows.with_columns(pairs.list.join("\n").replace("", None).alias(column))
    values = [
        pl.when(pl.col(column).is_not_null())
        .then(
            pl.col(column)
            .str.extract(rf"(?m)^ *{pl.escape_regex(name)} *=([^=\n]+)$")
            .fill_null("0")
        )
        .alias(name)
        for name in names
    ]
    rows = rows.with_columns(values).select(pl.exclude(column) if column not in names else pl.all())
    log_info(f"{table.path}: features logged in {column}: {format_truncated(names, 10)}")
    schema = dict(rows.drop(LINE_COLUMN).collect_schema())
    return replace(table, rows=rows, schema=schema), names


def _find_feature_log(table: Table) -> tuple[str | None, pl.Expr]:
    """Returns the column of the feature log, and each row's list of `name=value` strings."""
    for column, dtype in table.schema.items():
        base_name = column.rpartition(".")[2]
        if base_name == _OPENSEARCH_NAME:
            text = pl.struct(column).struct.json_encode() if dtype.is_nested() else pl.col(column)
            name = pl.element().str.extract(r"""["']name["']\s*:\s*["']([^"']*)""")
            value = pl.element().str.extract(r"""["']value["']\s*:\s*["']?([^"',}\s]*)""")
            pair = name + "=" + value.replace(["null", "None"], None).fill_null("0")
            return column, text.str.extract_all(_JSON_ENTRY).list.eval(pair).list.drop_nulls()
        if base_name.lower() in _SOLR_NAMES and dtype == pl.String:
            sample = table.collect(table.rows.select(column).drop_nulls().head(100)).to_series()
            if sample.str.contains("=", literal=True).any():
                return column, pl.col(column).str.extract_all(_SOLR_PAIR)
    return None, pl.lit(None)
