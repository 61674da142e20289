"""Features from the log's own columns, and from tables keyed by query, document, user or page."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.click_logs import shapes
from ltr_cli.click_logs.encoding import HashIndex, combine_keys, find_codes, group_rows
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.precision import validate_feature_precision
from ltr_cli.click_logs.reading import hash_ids, parse_features
from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.encoding import fit_encoding
from ltr_cli.data.options import ColumnOptions
from ltr_cli.io.feature_logs import expand_feature_logs
from ltr_cli.io.ids import validate_id_join
from ltr_cli.io.nested import expand_nested_columns
from ltr_cli.io.roles import describe_roles, resolve_roles
from ltr_cli.io.tables import LINE_COLUMN, Table, open_table


@dataclass(frozen=True)
class KeyedFeatures:
    """The rows of the feature tables that have the same keys and features."""

    source: str
    keys: pl.DataFrame
    """A column of ids for each role in the key."""
    matrix: Floats
    columns: Columns


def expand_vector_names(table: Table, names: Sequence[str]) -> list[str]:
    """Replaces the name of a list column `x`, which has been expanded, by `x_0`, `x_1`, ..."""
    expanded = []
    for name in names:
        elements = takewhile(table.schema.__contains__, (f"{name}_{index}" for index in count()))
        expanded += [name] if table.find_column(name) else list(elements) or [name]
    return expanded


def fit_shared_encoding(
    tables: Sequence[Table], names: Sequence[str], key: str, categorical: Collection[str] = ()
) -> Columns:
    """Returns the features for the columns `names`, with the categories of all `tables`."""
    selections = []
    for table in tables:
        columns = [table.require_column("feature", name, (), key) for name in names]
        if len(set(columns)) < len(columns):
            raise UserError(f"{key} lists a column twice. List it once")
        aliases = (pl.col(old).alias(new) for old, new in zip(columns, names, strict=True))
        selections.append(table.rows.select(LINE_COLUMN, *aliases))
    combined = shapes.replace_rows(tables[0], pl.concat(selections, how="vertical_relaxed"))
    return fit_encoding(combined, names, categorical)


def open_feature_table(path: Path, options: ColumnOptions, log_table: LogTable) -> LogTable:
    """Resolves the key columns: those in `options`, those named as in the log, or aliases."""
    names = options.features or []
    table = shapes.flatten_objects(open_table(path), names)
    result_list = shapes.find_result_list(table, options.doc)
    if result_list and isinstance(getattr(table.schema[result_list], "inner", None), pl.Struct):
        table = shapes.explode_pages(table, result_list, {"click": None}, names)
    table, logged_features = expand_feature_logs(table)
    table = expand_nested_columns(table)
    requested = {}
    for role in ("page_view", "query", "doc", "user"):
        if name := log_table.columns.get(role):
            requested[role] = getattr(options, role, None) or table.find_column(name)
    requested = {r: name for r, name in requested.items() if name or r != "page_view"}
    columns = resolve_roles(table, requested, "dataset.columns", (), names, use_fallbacks=True)
    if "page_view" in columns:  # A page has one query and one user.
        columns = {role: columns[role] for role in ("page_view", "doc") if role in columns}
    has_other_id = not columns or logged_features or "page_view" in columns
    if has_other_id and "doc" not in columns and (name := table.find_column("_id", "id")):
        columns["doc"] = name
    session = "session" in log_table.columns and table.find_column(log_table.columns["session"])
    if session and "page_view" not in columns and (logged_features or "query" not in columns):
        columns["session"] = session
    if not columns:
        raise UserError(
            f"{path} has no id to join by. Name its key columns in dataset.columns.doc and "
            "dataset.columns.query"
        )
    return LogTable(table, columns, logged_features=tuple(logged_features))


def select_feature_names(tables: list[LogTable], options: ColumnOptions) -> list[list[str]]:
    """Returns the features of each table: those of `options.features` that it has."""
    selections = []
    for log_table in tables:
        table = log_table.table
        names = expand_vector_names(table, options.features or log_table.logged_features)
        names = [name for name in names if table.find_column(name) and name not in options.ignore]
        if not names:
            raise UserError(
                f"choose the features of {table.path} in dataset.columns.features, leaving out "
                f"whatever was recorded after ranking. Its columns are "
                f"{format_truncated(table.schema, 100)}"
            )
        selections.append(names)
    for name in options.features or []:
        is_selected = any({name, f"{name}_0"} & set(names) for names in selections)
        if not is_selected and name not in options.ignore:
            known_names = {column for log_table in tables for column in log_table.table.schema}
            error = build_unknown_name_error("column", name, known_names)
            raise UserError(f"{tables[0].table.path}: {error} (dataset.columns.features)")
    return selections


def read_keyed_features(tables: list[LogTable], options: ColumnOptions) -> list[KeyedFeatures]:
    groups: dict[tuple[tuple[str, ...], ...], list[LogTable]] = {}
    for table, names in zip(tables, select_feature_names(tables, options), strict=True):
        groups.setdefault((tuple(table.columns), tuple(names)), []).append(table)
    features = []
    for (roles, feature_names), group in groups.items():
        plain_tables, key = [log_table.table for log_table in group], "dataset.columns.features"
        columns = fit_shared_encoding(plain_tables, feature_names, key, options.categorical)
        keys, matrices = [], []
        for log_table in group:
            log_info(f"{log_table.table.path} is joined by {describe_roles(log_table.columns)}")
            input_names = [str(log_table.table.find_column(name)) for name in feature_names]
            for batch in log_table.iterate_batches(input_names):
                keys.append(pl.DataFrame([log_table.parse_valid(batch, role) for role in roles]))
                matrices.append(parse_features(log_table, columns, batch).to_numpy(order="c"))
                if len(matrices) == 1:
                    validate_feature_precision(log_table, columns, batch)
        source = format_truncated([table.path for table in plain_tables])
        if not keys:
            raise UserError(f"{source} has no data rows. Check the file name")
        features.append(KeyedFeatures(source, pl.concat(keys), np.concatenate(matrices), columns))
    return features


def concatenate_columns(parts: list[Columns]) -> Columns:
    names = [name for columns in parts for name in columns.names or []]
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise UserError(
            f"the feature {duplicates[0]!r} has two sources among clicks.features and the tables "
            "in dataset.train. Rename or remove one"
        )
    categories = {name: values for columns in parts for name, values in columns.categories.items()}
    return replace(parts[0], names=names, categories=categories)


def join_keyed_features(impressions: Impressions, sources: list[KeyedFeatures]) -> None:
    """Appends the features of `sources`. A row whose document has none at all gets the code -1."""
    rows = impressions.rows
    matrices = [source.matrix for source in sources]
    indices = [_find_feature_rows(impressions, source) for source in sources]
    describes_documents = ["doc" in source.keys and "user" not in source.keys for source in sources]
    if impressions.features is not None:
        matrices.insert(0, impressions.features)
        indices.insert(0, rows["features"])
        describes_documents.insert(0, True)
    combinations, first_rows = group_rows(*indices)
    indices = [index[first_rows] for index in indices]
    matrix = np.hstack(
        [
            np.where(index[:, None] >= 0, values[index], np.float32(np.nan))
            for values, index in zip(matrices, indices, strict=True)
        ]
    )
    hashes = pl.DataFrame(matrix).hash_rows().to_numpy()
    _, distinct_rows, codes = np.unique(hashes, return_index=True, return_inverse=True)
    matches = np.array(indices) >= 0
    if any(describes_documents):
        codes[~matches[describes_documents].any(axis=0)] = -1
    row_counts = np.bincount(combinations)
    for source, is_match in zip(sources, matches[-len(sources) :], strict=True):
        if missing_count := row_counts[~is_match & (codes >= 0)].sum():
            impressions.statistics.add_note(
                f"{missing_count:,} of the log's rows match no row of {source.source}, so its "
                "features are missing values there.",
                is_warning=True,
            )
    impressions.features = matrix[distinct_rows]
    rows["features"] = codes.astype(np.int32)[combinations]


def _find_feature_rows(impressions: Impressions, source: KeyedFeatures) -> Ints:
    """Returns the row of `source` for each row of the log, or -1."""
    _validate_unique_keys(source)
    table_keys, log_keys = [], []
    for ids in source.keys:
        role = ids.name
        if (dictionary := impressions.dictionaries.get(role)) is not None:
            validate_id_join(dictionary.drop_nulls(), ids, "the log", source.source)
            table_keys.append(find_codes(dictionary, ids))
        else:
            table_keys.append(hash_ids(ids, source.source))
        rows, pages = impressions.rows, impressions.pages
        log_keys.append(rows[role] if role == "doc" else pages[role][rows["page"]])
    index = HashIndex()
    first_rows = index.encode(combine_keys(*table_keys))[1]
    groups, group_rows_in_log = group_rows(*log_keys)
    codes = index.encode(combine_keys(*(keys[group_rows_in_log] for keys in log_keys)))[0]
    matches = np.append(first_rows, -1)[np.minimum(codes, len(first_rows))].astype(np.int32)
    if (matches < 0).all():
        raise UserError(
            f"no row of the log matches the features of {source.source}, which have keys like "
            f"{source.keys.row(0, named=True)}. Check clicks.columns and dataset.columns"
        )
    return matches[groups]


def _validate_unique_keys(source: KeyedFeatures) -> None:
    """Rows may repeat a key only with equal features."""
    hashes = pl.DataFrame(source.matrix).hash_rows()
    versions = source.keys.with_columns(hash=hashes).with_row_index("row", 1)
    versions = versions.unique([*source.keys.columns, "hash"], keep="first", maintain_order=True)
    conflicts = versions.filter(pl.struct(source.keys.columns).is_duplicated())
    if len(conflicts):
        key = conflicts.select(source.keys.columns).row(0, named=True)
        first, second = conflicts.filter(**key)["row"][:2]
        raise UserError(
            f"{source.source}: data rows {first} and {second} have the same key, {key}, but "
            "different features. Keep one of them, or add the column with the page's id"
        )
