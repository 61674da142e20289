"""Normalises and validates ids, in the same way for every kind of file so that they join."""

import polars as pl

from ltr_cli.core.errors import UserError

_UNNORMALISED_PATTERN = r"[^ -~]|^[ ']| $|^$|\.0$"
_SCIENTIFIC_PATTERN = r"^-?\d(?:[.,]\d+)?[eE]\+\d{2,3}$"
_INVISIBLE_CHARACTERS = {"\u00a0": " ", "\u202f": " ", "\u200b": "", "\u2060": "", "\ufeff": ""}


def normalise_ids(ids: pl.Expr) -> pl.Expr:
    """Applies `normalise_id_series` to a text expression."""
    return ids.map_batches(normalise_id_series, pl.String, is_elementwise=True)


def normalise_id_series(ids: pl.Series, is_trimmed_ascii: bool = False) -> pl.Series:
    """Returns text `ids` trimmed, in Unicode NFC and without invisible spaces; empty ones are null.

    `12.0`, which pandas writes for integers in a column with gaps, becomes `12`, and `'=a`, the CSV
    escape for a formula, becomes `=a`. Letter case and leading zeros are significant.
    `is_trimmed_ascii` asserts what the caller already knows, which allows a faster check.
    """
    if is_trimmed_ascii:
        may_change = ids.str.ends_with(".0") | ids.str.starts_with("'")
    else:
        may_change = ids.str.contains(_UNNORMALISED_PATTERN)
    if not may_change.any():
        return ids
    normalised = (
        pl.first()
        .str.replace_many(_INVISIBLE_CHARACTERS)
        .str.normalize("NFC")
        .str.strip_chars()
        .str.replace(r"^(-?(?:0|[1-9][0-9]*))\.0$", "$1")
        .str.replace(r"^'\s*([-+=@])", "$1")
        .replace("", None)
    )
    return ids.to_frame().select(normalised).to_series()


def validate_ids(ids: pl.Series, source: object) -> None:
    """Refuses ids that were rounded to scientific notation. `source` names the file and column."""
    candidates = ids.filter(ids.str.contains("+", literal=True))
    rounded = candidates.filter(candidates.str.contains(_SCIENTIFIC_PATTERN))
    if len(rounded):
        raise UserError(
            f"{source}: the id {rounded[0]!r} is in scientific notation, so it has lost digits and "
            "distinct ids may have merged. Export the file again with the id column as text"
        )


def strip_leading_zeros(ids: pl.Expr) -> pl.Expr:
    """Maps `0007` to `7`. Ids that are not all digits are unchanged."""
    return ids.str.replace(r"^0+([0-9]+)$", "$1")


def find_zero_padding_mismatch(left: pl.Series, right: pl.Series) -> tuple[str, str] | None:
    """Returns a left and a right id that match only without their leading zeros, if any do."""
    both = pl.concat([left.alias("id"), right.alias("id")])
    lengths = both.str.len_bytes()
    if lengths.min() == lengths.max():
        return None
    padded = both.filter(both.str.starts_with("0")).unique()
    padded = padded.filter(padded.str.contains("^0[0-9]+$"))
    if padded.is_empty():
        return None
    spellings = pl.concat([padded, pl.select(strip_leading_zeros(pl.lit(padded))).to_series()])
    left, right = (ids.filter(ids.is_in(spellings.implode())) for ids in (left, right))
    left_ids, right_ids = (ids.unique().to_frame("id") for ids in (left, right))
    key = strip_leading_zeros(pl.col("id")).alias("key")
    left_only = left_ids.join(right_ids, on="id", how="anti").with_columns(key)
    right_only = right_ids.join(left_ids, on="id", how="anti").with_columns(key)
    pairs = left_only.join(right_only, on="key").select("id", "id_right").sort("id", "id_right")
    return pairs.row(0) if len(pairs) else None


def validate_id_join(
    left: pl.Series,
    right: pl.Series,
    left_source: object,
    right_source: object,
    hint: str = "Write the ids in the same way in both",
) -> None:
    """Refuses ids that match only without leading zeros. `hint` names the key that settles it."""
    if pair := find_zero_padding_mismatch(left, right):
        raise UserError(
            f"the id {pair[0]!r} in {left_source} matches {pair[1]!r} in {right_source} only "
            f"without leading zeros, which spreadsheets remove. {hint}"
        )
