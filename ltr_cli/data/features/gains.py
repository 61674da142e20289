"""Replaces grades by the gains that `dataset.gains` gives them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import UNJUDGED
from ltr_cli.data.features.rows import ParsedRows


def normalise_grade(grade: str) -> str:
    """Letter case and the notation of a number do not distinguish grades."""
    with suppress(ValueError):
        return f"{float(grade):g}"
    return grade.strip().casefold()


def build_gain_lookup(gains: Mapping[str, float]) -> dict[str, float]:
    """Returns the gain of each normalised grade. -1 stays unjudged, unless it has a gain."""
    lookup = {normalise_grade(grade): gain for grade, gain in gains.items()}
    return {normalise_grade(str(UNJUDGED)): np.nan} | lookup


def apply_gains(path: Path, rows: ParsedRows, gains: dict[str, float]) -> ParsedRows:
    """Maps the numeric labels of a file that is not a table."""
    if not gains or rows.labels is None:
        return rows
    grades, indices = np.unique(rows.labels, return_inverse=True)
    lookup, names = build_gain_lookup(gains), [normalise_grade(str(grade)) for grade in grades]
    if unknown := [name for name in names if name not in lookup]:
        raise UserError(f"{path}: the label {unknown[0]} has no gain. Add it to dataset.gains")
    labels = np.array([lookup[name] for name in names], np.float32)[indices]
    return replace(rows, labels=labels, columns=replace(rows.columns, gains=gains))
