"""Detects the separator and the fields of a text file of records: a run, qrels or scores."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.io.delimited import split_line
from ltr_cli.io.formats import HEAD_BYTES, read_head
from ltr_cli.io.roles import MAX_TITLE_LINE_COUNT, find_candidates

TEXT_FIELDS = ("query", "doc", "subtopic", "iteration", "tag")
"""Every other field is a number."""
_SEPARATORS = "\t ;,"
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+|nan|inf|infinity)(e[+-]?\d+)?", re.IGNORECASE)
_MIXED_WHITESPACE = re.compile(r"\s*\S+ +(Q?0\s|\d+\s+0\s+0(\.0+)?$)")
"""TREC or SMART fields that are separated by spaces, even if tabs follow."""


@dataclass(frozen=True)
class RecordFormat:
    description: str
    """The expected content, for error messages."""
    fields_by_count: Mapping[int, tuple[str, ...]]
    """The fields of a line without a header, by their number. Any after `tag` are ignored."""
    id_roles: tuple[str, ...]
    """The id columns that a header must name."""
    value_roles: tuple[str, ...]
    """The numeric columns, of which a header must name at least one."""
    optional_roles: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.id_roles + self.value_roles + self.optional_roles


@dataclass(frozen=True)
class Layout:
    separator: str
    """A space stands for any sequence of spaces and tabs."""
    fields: tuple[str, ...]
    """The role of each field; empty for one that is not read."""
    first_line: int


def detect_layout(path: Path, record_format: RecordFormat) -> Layout | None:
    """Returns the layout that most of the first lines have, or None for a table with a header."""
    lines = _read_first_lines(path)
    for number, line in list(lines.items())[: MAX_TITLE_LINE_COUNT + 1]:
        if _NUMBER.fullmatch(re.split(r"[\s;,]", line)[-1]) or re.search(r"\sQ?0\s", line):
            continue  # A record.
        for separator in "\t;,| ":
            names = _split_fields(line, separator)
            roles = _match_roles(names, record_format)
            if roles.keys() >= set(record_format.id_roles) and (
                roles.keys() & set(record_format.value_roles)
            ):
                if separator != " ":
                    return None
                next_line = next((lines[other] for other in lines if other > number), line)
                if len(next_line.split()) == len(names) and not line.lstrip().startswith("#"):
                    roles_by_index = {index: role for role, index in roles.items()}
                    return Layout(
                        " ", tuple(roles_by_index.get(i, "") for i in range(len(names))), number + 1
                    )

    votes = Counter(
        (separator, fields)
        for separator in _SEPARATORS
        for line in lines.values()
        if (separator == " " or separator in line)
        and (fields := _match_record(line, separator, record_format))
    )
    separator, fields = max(votes, key=lambda key: (votes[key], len(key[1])), default=(" ", ()))
    for number, line in list(lines.items())[: MAX_TITLE_LINE_COUNT + 1]:
        if fields and _match_record(line, separator, record_format) == fields:
            # Two words fit `query doc`, so there a line without digits may still be a title.
            has_digits = [bool(re.search(r"\d", text)) for text in lines.values()]
            if len(fields) != 2 or re.search(r"\d", line) or sum(has_digits) * 2 < len(lines):
                return Layout(separator, fields, number)
        if not line.lstrip().startswith("#"):
            _validate_title(f"{path}, line {number}", line, separator, fields, record_format)
    raise UserError(f"{path} does not start with any record. Expected {record_format.description}")


def _read_first_lines(path: Path) -> dict[int, str]:
    """Returns the non-blank ones of the first 200 lines, by line number."""
    head = read_head(path)
    if b"\0" in head:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8")
    lines = head.splitlines()
    if len(head) >= HEAD_BYTES - 3 and len(lines) > 1:
        lines.pop()  # It may be incomplete.
    return {
        number: line.decode(errors="replace").rstrip()
        for number, line in enumerate(lines[:200], 1)
        if line.strip(b" \t,;")
    }


def _split_fields(line: str, separator: str) -> list[str]:
    cells = line.split() if separator == " " else split_line(line, separator)
    return [cell.strip() for cell in cells]


def _match_roles(names: list[str], record_format: RecordFormat) -> dict[str, int]:
    """Returns the index of each role that a header with `names` has."""
    return {
        role: names.index(candidates[0])
        for role in record_format.roles
        if (candidates := find_candidates(names, role, use_fallbacks=True))
    }


def _match_record(line: str, separator: str, record_format: RecordFormat) -> tuple[str, ...]:
    """Returns the fields that `line` has with this separator; none if it is not a record."""
    cells = _split_fields(line, separator)
    longest = max(record_format.fields_by_count.values(), key=len)
    count = min(len(cells), len(longest)) if "tag" in longest else len(cells)
    fields = record_format.fields_by_count.get(count, ())
    values = dict(zip(fields, cells, strict=False))
    numbers = [cell for name, cell in values.items() if name not in (*TEXT_FIELDS, "position")]
    if not fields or not all(values.values()) or not all(map(_NUMBER.fullmatch, numbers)):
        return ()
    if separator == " ":
        is_prose = count > 3 and not re.search(r"\d", "".join(cells[: count - 1]))
        if is_prose or cells[0] == "#" or cells[0].endswith((",", ";")):
            return ()
    elif count == 1 or (separator == "\t" and _MIXED_WHITESPACE.match(line)):
        return ()
    if "iteration" in values and "tag" not in values and values["iteration"] not in ("0", "Q0"):
        return ()
    return fields


def _validate_title(
    location: str, line: str, separator: str, fields: tuple[str, ...], record_format: RecordFormat
) -> None:
    """Refuses to skip an invalid record, or a header that contradicts the layout's `fields`."""
    words = re.split(r"[\s;,]+", line.strip())
    if re.search(r"\d", words[0]) or sum(bool(_NUMBER.fullmatch(word)) for word in words) > 1:
        raise UserError(f"{location}: expected {record_format.description}, not {line[:80]!r}")
    names = _split_fields(line, separator)
    if len(names) == len(fields) > 1:
        roles = _match_roles(names, record_format)
        is_value_unnamed = "position" in record_format.roles and roles.keys() <= {"query", "doc"}
        if any(fields[index] != role for role, index in roles.items()) or (
            roles and is_value_unnamed
        ):
            raise UserError(
                f"{location}: the header {line[:80]!r} must name the columns "
                f"{', '.join(record_format.id_roles)} and {' or '.join(record_format.value_roles)}"
            )
    log_info(f"{location}: skipped the title or header {line[:80]!r}")
