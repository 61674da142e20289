"""Decides which columns of a table are features."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.encoding import (
    find_numeric_columns,
    fit_encoding,
    is_categorical,
    parse_category,
)
from ltr_cli.data.options import ColumnOptions
from ltr_cli.io.roles import get_aliases
from ltr_cli.io.tables import Table, normalise_column_name

_ID_NAMES = ("id", "index", "idx", "row", "row_number", "fold", "split", "__index_level_0__")
_OUTCOME_NAMES = ("booking_bool", "gross_bookings_usd", "dwell", "dwell_time", "add_to_cart")
_OUTCOME_PATTERN = re.compile(
    r"(is|was|has|did)?(click(ed)?|purchased?|bought|book(ed|ing)|convert(ed)?|conversion|ordered"
    r"|relevant|addedtocart)(bool|flag)?"
)
_ID_PATTERN = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|sku)$|^unnamed: \d+$)|[a-z]I[dD]$")
_LABEL_TEXT_PATTERN = re.compile(r"label|relevance|judge?ment")
_GRADE_WORD_PATTERN = r"(?i)relevan|click|^(perfect|excellent|good|bad|poor|exact|positive)$"
_WEIGHT_PATTERN = re.compile(
    r"(sample|query|instance|group|row|example|ips|ipw|label|train(ing)?)?weights?"
)


def select_table_features(
    table: Table, options: ColumnOptions, roles: Mapping[str, str]
) -> Columns:
    """Returns the features that `options` lists, or else infers them. Logs the columns left out."""
    ignored = _require_columns(table, options.ignore, "ignore")
    categorical = _require_columns(table, options.categorical, "categorical")
    if options.features is None:
        names = [name for name in table.schema if name not in ignored]
        names = [name for name in names if name in categorical or name not in roles.values()]
        names = _infer_features(table, names, roles, categorical)
    else:
        names = _require_columns(table, options.features, "features")
        if len(set(names)) < len(names):
            raise UserError("dataset.columns.features lists a column twice. List it once")
        names = [name for name in names if name not in ignored]
    if roles.get("label") in names:
        raise UserError(f"{roles['label']!r} is the label, so it cannot be a feature")
    if unused := [name for name in categorical if name not in names + ignored]:
        raise UserError(
            f"dataset.columns.categorical has {unused[0]!r}, which is not in "
            "dataset.columns.features. Add it there, or remove it"
        )
    if not names:
        raise UserError(f"{table.path} has no numeric or categorical feature columns. Add some")
    log_info(f"{table.path}: features ({len(names):,}): {format_truncated(names, 30)}")
    return fit_encoding(table, names, categorical)


def _require_columns(table: Table, names: list[str], key: str) -> list[str]:
    """The name of a list or struct column stands for the columns that it was expanded to."""
    columns = []
    for name in names:
        pattern = re.compile(rf"{re.escape(name)}(_\d+|\..+)", re.IGNORECASE)
        expanded = [] if table.find_column(name) else list(filter(pattern.fullmatch, table.schema))
        columns += expanded or [table.require_column("", name, (), f"dataset.columns.{key}")]
    return columns


def _normalise_names(names: Collection[str], *roles: str) -> set[str]:
    aliases = [alias for role in roles for alias in get_aliases(role)]
    return set(map(normalise_column_name, [*names, *aliases]))


def _infer_features(
    table: Table, names: list[str], roles: Mapping[str, str], categorical: Collection[str]
) -> list[str]:
    id_keys = _normalise_names(_ID_NAMES, "query", "doc", "session", "user")
    outcome_keys = _normalise_names(_OUTCOME_NAMES, "label", "position", "click")
    text_keys = _normalise_names((), "title", "text")
    id_columns = [roles[role] for role in ("query", "doc") if role in roles]
    numeric = find_numeric_columns(table, [name for name in names if name not in categorical])

    def classify_column(name: str) -> str:
        key = normalise_column_name(name)
        if name in categorical:
            return "features"
        if key in id_keys or (name in numeric and _ID_PATTERN.search(name)):
            return "ids"
        if key in outcome_keys or _OUTCOME_PATTERN.fullmatch(key):
            return "outcomes"
        if _WEIGHT_PATTERN.fullmatch(key) and name in numeric:
            validate_constant_weights(table, name)
            return "constant weights"
        if name in numeric:
            return "features"
        if _LABEL_TEXT_PATTERN.search(key):
            return "outcomes"
        if key in text_keys or not is_categorical(table, name, id_columns):
            return "text, dates or lists"
        is_label = "label" in roles and _is_label_in_words(table, name, roles["label"])
        return "outcomes" if is_label else "features"

    groups = defaultdict(list)
    for name in names:
        groups[classify_column(name)].append(name)
    features = groups.pop("features", [])
    if groups:
        summary = "; ".join(f"{kind}: {format_truncated(groups[kind], 20)}" for kind in groups)
        log_info(
            f"{table.path}: not features ({summary}). To choose otherwise, set "
            "dataset.columns.features or dataset.columns.categorical"
        )
    return features


def _is_label_in_words(table: Table, name: str, label: str) -> bool:
    """Returns whether the column `name` spells out the grades, as `good` and `bad` do."""
    pairs = table.rows.select(word=parse_category(table, name), grade=table.parse_text(label))
    words = table.collect(pairs.drop_nulls().unique())["word"]
    return words.is_unique().all() and words.str.contains(_GRADE_WORD_PATTERN).any()


def validate_constant_weights(table: Table, name: str) -> None:
    if table.collect(table.rows.select(table.parse_number(name).n_unique())).item() > 1:
        raise UserError(
            f"{table.path}: column {name!r} may hold sample weights. In a spec, name it in "
            "dataset.columns.weight to weight queries, or add it to dataset.columns.ignore. If it "
            "is a feature, rename it or list it in dataset.columns.features"
        )


def match_numbered_columns(table: Table, ids: list[int]) -> list[str]:
    """Returns the column for each feature id, from names such as `f1` or `column_0`."""
    groups: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for name in table.schema:
        if match := re.fullmatch(r"(\D*)(\d{1,6})", name):
            groups[normalise_column_name(match[1])][int(match[2])] = name
    matches = []
    for names in groups.values():
        shifts = [shift for shift in (-1, 1) if names.keys() == {id_ + shift for id_ in ids}]
        if shifts and {min(ids), min(names)} == {0, 1}:  # They count from 0 and from 1.
            matches.append([names[id_ + shifts[0]] for id_ in ids])
        elif names.keys() >= set(ids) and (0 in ids or 0 not in names):
            matches.append([names[id_] for id_ in ids])
    if len(matches) != 1:
        raise UserError(
            f"{table.path}: the ranker takes {len(ids)} features by number, which do not match the "
            f"columns {format_truncated(table.schema, 10)}. Name exactly one set of columns "
            f"f{ids[0]} to f{ids[-1]}, or pass an array or an svmlight file in feature order"
        )
    return matches[0]
