"""Serialises curves by rank to JSON, and reads them."""

from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError, validate_format_version
from ltr_cli.core.files import read_json

FORMAT = 1


def serialize_curve(curve: Floats) -> list[float | None]:
    """Returns `curve` as a list, with None in place of NaN."""
    return [None if np.isnan(value) else float(value) for value in curve]


def read_curve(path: Path) -> Floats:
    """Reads the key `examination` of a JSON file, such as one from `ltr propensity`."""
    try:
        content = read_json(path)
        curve = np.array(content["examination"], np.float64)
        validate_format_version(content.get("format", FORMAT), FORMAT, path)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. `ltr propensity --out` writes one") from error
    except KeyError, TypeError, ValueError:
        curve = np.empty(0)
    if curve.ndim != 1 or not (curve > 0).any() or (curve <= 0).any() or np.isinf(curve).any():
        raise UserError(f'{path}: expected JSON such as {{"examination": [1, 0.5, 0.33]}}')
    return curve


def read_curve_uncertainty(path: Path) -> tuple[bool, Floats | None]:
    """Returns whether the file's log identified the curve, and its 95% bounds if it has any.

    The bounds have shape (2, ranks). A file that names no method counts as identified.
    """
    content, rank_count = read_json(path), len(read_curve(path))
    is_identified = (
        content.get("method") != "regression" and content.get("identifiable") is not False
    )
    try:
        bounds = np.array([content["low"], content["high"]], np.float64)
    except KeyError, TypeError, ValueError:
        return is_identified, None
    is_usable = bounds.shape == (2, rank_count) and (bounds > 0).any()
    return is_identified, bounds if is_usable else None
