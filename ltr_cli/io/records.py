"""Reads files with one short record per row: runs, qrels and scores."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.io.formats import detect_format
from ltr_cli.io.ids import normalise_id_series, validate_ids
from ltr_cli.io.record_layout import TEXT_FIELDS, Layout, RecordFormat, detect_layout
from ltr_cli.io.roles import describe_roles, find_candidates, resolve_roles
from ltr_cli.io.streams import iterate_line_blocks
from ltr_cli.io.tables import LINE_COLUMN, Table, open_table

_TABS_TO_SPACES = bytes.maketrans(b"\t", b" ")
_ID_FIELDS = ("query", "doc", "subtopic")


def read_records(path: Path, record_format: RecordFormat) -> pl.DataFrame:
    """Returns one column per role that the file has, and each record's `line`.

    Ids are normalised text and values are Float64. Only `position`, and a table's `label`, may be
    null. Blank lines, comments, titles and the header are omitted.
    """
    layout = detect_layout(path, record_format) if detect_format(path) in ("csv", "text") else None
    if layout:
        records = _read_lines(path, layout, record_format)
    else:
        records = read_table_records(open_table(path), record_format)
    if records.is_empty():
        raise UserError(f"{path} has a header and no records. Expected {record_format.description}")
    return records


def read_table_records(table: Table, record_format: RecordFormat) -> pl.DataFrame:
    """Like `read_records`, for a table whose column names give the roles."""
    table = _explode_results(table)
    requested = dict.fromkeys(record_format.roles)
    columns = resolve_roles(table, requested, None, record_format.id_roles, use_fallbacks=True)
    value_roles = [role for role in record_format.value_roles if role in columns]
    is_list_of_pairs = record_format.fields_by_count.get(len(table.schema)) == tuple(columns)
    if not value_roles and not is_list_of_pairs:
        role = record_format.value_roles[0]
        raise table.build_missing_column_error(role, [role], None)
    if len(table.schema) > len(columns) or list(columns) != list(columns.values()):
        log_info(f"{table.path}: {describe_roles(columns)}")
    cells = {
        role: table.parse_id(name) if role in TEXT_FIELDS else table.parse_number(name)
        for role, name in columns.items()
    }
    rows = table.rows
    if table.file_format == "csv" and len(table.schema) > 1:
        first_name, *_ = table.schema
        is_comment = pl.col(first_name).str.starts_with("#").fill_null(False)
        last_cells = cells[value_roles[0]].fill_nan(None) if value_roles else cells["doc"]
        rows = rows.filter(~(is_comment & last_cells.is_null()))
    records = table.collect(rows.select(**cells, line=LINE_COLUMN))

    for role, name in columns.items():
        is_invalid, problem = records[role].is_null(), "is not a number. Write it like 2 or -0.5"
        if role in TEXT_FIELDS:
            validate_ids(records[role], f"{table.path}, column {name!r}")
            problem = "is not an id. Give every row one"
            if "label" in columns:  # An unrated row needs no id.
                is_invalid &= records["label"].is_not_nan()
        elif role in value_roles[:1] and role != "label":
            is_invalid |= records[role].is_nan()
        if role in (*record_format.id_roles, *value_roles[:1]) and is_invalid.any():
            raise table.build_cell_error(name, records["line"].filter(is_invalid)[0], problem)
    return records.fill_nan(None)


def _explode_results(table: Table) -> Table:
    """Converts one row per query, with one list of result objects, to one row per result."""
    fields_by_column = {
        name: [field.name for field in item_type.fields]
        for name, dtype in table.schema.items()
        if isinstance(item_type := getattr(dtype, "inner", None), pl.Struct)
    }
    if len(fields_by_column) != 1 or find_candidates(table.schema, "doc"):
        return table
    [(name, field_names)] = fields_by_column.items()
    query_names = find_candidates(table.schema.keys() - field_names, "query", use_fallbacks=True)
    rows = table.rows.select(LINE_COLUMN, *query_names, name).filter(pl.col(name).list.len() > 0)
    rows = rows.explode(name).unnest(name)
    return replace(table, rows=rows, schema=dict(rows.drop(LINE_COLUMN).collect_schema()))


def _read_lines(path: Path, layout: Layout, record_format: RecordFormat) -> pl.DataFrame:
    parts, first_line = [], 1
    try:
        for block in iterate_line_blocks(path):
            cells = _split_block(block, layout).with_row_index("line", first_line)
            first_line += len(cells)
            records = _parse_cells(path, cells, layout, record_format)
            is_trimmed_ascii = layout.separator in " \t" and block.isascii() and b'"' not in block
            for ids in records.select(pl.selectors.string()):
                records = records.with_columns(normalise_id_series(ids, is_trimmed_ascii))
                if b"+" in block:
                    validate_ids(ids, path)
            parts.append(records)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise UserError(
            f"{path}: {cause}. Expected UTF-8 text with {record_format.description}"
        ) from error
    records = pl.concat(parts)
    return _drop_commented_records(path, records) if "query" in layout.fields else records


def _collapse_whitespace(block: bytes) -> bytes:
    if b"\t" in block:
        block = block.translate(_TABS_TO_SPACES)
    codes = np.frombuffer(block, np.uint8)
    is_redundant = codes == ord(" ")
    is_redundant[1:] &= codes[:-1] <= ord(" ")
    return codes[~is_redundant].tobytes() if is_redundant.any() else block


def _split_block(block: bytes, layout: Layout) -> pl.DataFrame:
    """Returns one row per line, with one extra column that is non-null for longer lines."""
    separator = layout.separator
    if b"\n" not in block:
        block = block.replace(b"\r", b"\n")
    if separator == " ":
        block = _collapse_whitespace(block)
    elif separator == "\t" and b" " in block:  # Concatenated files may use either separator.
        lines = block.split(b"\n")
        block = b"\n".join(line if b"\t" in line else b"\t".join(line.split()) for line in lines)
    header = separator.join(map(str, range(len(layout.fields) + 1)))
    cells = pl.read_csv(
        f"{header}\n".encode() + block,
        separator=separator,
        infer_schema=False,
        quote_char='"' if separator in ",;" else None,
        truncate_ragged_lines=True,
    )
    if b'"' in block:
        cells = cells.select(pl.all().str.replace(r'^\s*"(.*)"\s*$', "$1"))
    if separator != " " and b" " in block:
        cells = cells.select(pl.all().str.strip_chars().replace("", None))
    return cells


def _parse_cells(
    path: Path, cells: pl.DataFrame, layout: Layout, record_format: RecordFormat
) -> pl.DataFrame:
    """Returns the records among `cells`, with ids not yet normalised."""
    columns = {role: pl.col(str(index)) for index, role in enumerate(layout.fields) if role}
    numbers = {
        role: column.cast(pl.Float64, strict=False)
        for role, column in columns.items()
        if role not in TEXT_FIELDS
    }
    cells = cells.with_columns(**numbers)
    field_count = len(layout.fields)
    # Most blocks have only complete records, and need no row-by-row check.
    if not (
        cells["line"][0] >= layout.first_line
        and cells[str(field_count)].null_count() == len(cells)
        and not any(column.has_nulls() for column in cells.drop(str(field_count)))
        and not any(cells[role].is_nan().any() for role in numbers)
        and not cells["0"].str.starts_with("#").any()
    ):
        cells = cells.with_columns(pl.col(list(numbers)).fill_nan(None))
        cells = _select_valid_rows(path, cells, layout, record_format)
    ids = {role: column for role, column in columns.items() if role in _ID_FIELDS}
    return cells.select("line", *numbers, **ids)


def _select_valid_rows(
    path: Path, cells: pl.DataFrame, layout: Layout, record_format: RecordFormat
) -> pl.DataFrame:
    """Removes titles, blank lines and comments, and refuses any other line that is no record."""
    fields = layout.fields
    is_blank = pl.all_horizontal(pl.exclude("line").is_null())
    cells = cells.filter(pl.col("line") >= layout.first_line, ~is_blank)
    is_longer = pl.col(str(len(fields))).is_not_null()
    if "tag" in fields:  # A tag may have several words, but a space in an id shifts the score.
        has_numeric_tag = pl.col(str(len(fields) - 1)).cast(pl.Float64, strict=False).is_not_null()
        is_longer &= has_numeric_tag & (pl.col("position").is_null() | ~is_longer.all())
    is_malformed = pl.any_horizontal(
        is_longer, *(pl.col(str(i)).is_null() for i in range(len(fields)))
    )
    optional_roles = ("", *TEXT_FIELDS, "position" if "score" in fields else "")
    numeric_roles = [role for role in fields if role not in optional_roles]
    is_invalid = pl.any_horizontal(
        is_malformed, *(pl.col(role).is_null() for role in numeric_roles)
    )
    is_prose = pl.col("0") == "#"
    if len(fields) > 3 and layout.separator == " ":
        is_prose |= ~pl.col("1").str.contains(r"\d").fill_null(False)
    is_comment = pl.col("0").str.starts_with("#").fill_null(False) & (is_invalid | is_prose)
    cells = cells.filter(~is_comment)

    invalid_rows = cells.with_columns(is_malformed=is_malformed).filter(is_invalid)
    if invalid_rows.is_empty():
        return cells
    row = invalid_rows.row(0, named=True)
    if row["is_malformed"]:
        raise UserError(
            f"{path}, line {row['line']}: a field is missing or extra, as other lines have "
            f"{len(fields)}. Expected {record_format.description}; separate the fields with tabs "
            "if ids contain spaces"
        )
    role = next(role for role in numeric_roles if row[role] is None)
    raise UserError(
        f"{path}, line {row['line']}: the {role} {row[str(fields.index(role))][:40]!r} is not a "
        "number. Write numbers such as 2 or -0.5"
    )


def _drop_commented_records(path: Path, records: pl.DataFrame) -> pl.DataFrame:
    """`#10 envelope` is a query. `#7` is a disabled record of query 7, or among numeric ids."""
    has_hash = records["query"].str.starts_with("#")
    if not has_hash.any() or has_hash.all():
        return records
    other_queries = records["query"].filter(~has_hash).unique()
    query = pl.col("query").str.strip_chars_start("# ")
    is_disabled = query.is_in(other_queries.implode())
    if other_queries.str.contains(r"^\d+$").all():
        is_disabled |= query.str.contains(r"^\d+$")
    active_records = records.filter(~(pl.lit(has_hash) & is_disabled))
    if disabled_count := len(records) - len(active_records):
        log_info(f"{path}: records that are commented out with #: {disabled_count}")
    return active_records
