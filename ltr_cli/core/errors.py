"""Defines `UserError`, raised for invalid input."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Invalid input. The message names the file and line or the key, the cause and the fix."""


class InvalidKeyError(UserError):
    """An error about one key of the section being validated, so that its line can be reported."""

    def __init__(self, message: object, key: str = "") -> None:
        super().__init__(str(message))
        self.key = key


def validate_format_version(stored_version: int, supported_version: int, source: object) -> None:
    if stored_version > supported_version:
        raise UserError(f"{source} was written by a later version of ltr; upgrade to open it")


def build_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> UserError:
    """Returns the error for a `name` that is not in `choices`, with the closest match."""
    names = sorted(choices)
    matches = get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f"Did you mean {matches[0]!r}? " if matches else ""
    return UserError(f"unknown {kind} {name!r}. {hint}Choose from: {', '.join(names)}")
