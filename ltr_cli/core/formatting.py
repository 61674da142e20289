"""Formats values for messages."""

from collections.abc import Collection
from itertools import islice


def format_truncated(items: Collection[object], limit: int = 3, separator: str = ", ") -> str:
    """Joins the first `limit` items and counts the rest: `a, b, c and 7 more`, or `none`."""
    suffix = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return separator.join(map(str, islice(items, limit))) + suffix if len(items) else "none"
