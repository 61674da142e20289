"""Reads a caller's data frame as a feature table."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns, Texts
from ltr_cli.data.features.encoding import find_numeric_columns, fit_encoding, is_categorical
from ltr_cli.data.features.inference import select_table_features, validate_constant_weights
from ltr_cli.data.features.rows import ParsedRows
from ltr_cli.data.features.tables import (
    ROLES,
    match_stored_columns,
    open_feature_table,
    parse_table,
    read_exact_values,
)
from ltr_cli.data.options import ColumnOptions
from ltr_cli.io.roles import find_candidates
from ltr_cli.io.tables import Table, open_table


def _open_frame(frame: Any) -> Table:
    if isinstance(frame, np.ndarray):  # A structured array.
        frame = {name: frame[name] for name in frame.dtype.names or ()}
    return open_feature_table(frame)


def parse_frame(frame: Any, stored: Columns | None) -> ParsedRows:
    """Reads the `stored` columns of `frame`, or else infers its features.

    A frame with a query, label or document column is a complete table, and is read as a file is.
    In any other frame, every column is a feature.
    """
    table = _open_frame(frame)
    if stored is not None:
        return parse_table(table, match_stored_columns(table, stored), {})
    candidates = {role: find_candidates(table.schema, role) for role in ROLES}
    roles = {role: names[0] for role, names in candidates.items() if names}
    if roles:
        columns = select_table_features(table, ColumnOptions(), roles)
    else:
        columns = _encode_all_columns(table)
    rows = parse_table(table, columns, {"doc": roles["doc"]} if "doc" in roles else {})
    return replace(rows, columns=replace(rows.columns, query=roles.get("query")))


def _encode_all_columns(table: Table) -> Columns:
    names = list(table.schema)
    if not names:
        raise UserError("the data frame has no columns")
    numeric = find_numeric_columns(table, names)
    for name in find_candidates(numeric, "weight"):
        validate_constant_weights(table, name)
    for name in names:
        if name not in numeric and not is_categorical(table, name):
            raise UserError(
                f"column {name!r} of the data frame holds text, dates or lists, which are not "
                "numbers or repeated categories. Convert it to numbers, or drop it"
            )
    return fit_encoding(table, names)


def read_exact_frame(frame: Any, columns: Columns, indices: Ints, row_count: int) -> Floats:
    return read_exact_values(_open_frame(frame), columns, indices, row_count)


def parse_query_ids(values: NDArray[Any]) -> Texts:
    """Returns ids of any type as text, as in a file. A missing id is empty."""
    table = open_table({"queries": values})
    ids = table.collect(table.rows.select(table.parse_id("queries"))).to_series()
    return ids.fill_null("").to_numpy().astype(np.str_)
