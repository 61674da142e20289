"""Reads and analyses the log of a real interleaving experiment or A/B test."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.io.ids import validate_ids
from ltr_cli.io.roles import describe_roles, resolve_roles
from ltr_cli.io.tables import LINE_COLUMN, Table, open_table
from ltr_cli.online_learning.comparison import (
    analyse_ab_test,
    analyse_interleaving,
    check_sample_ratio,
)

ROLES = ("team", "variant", "click", "session", "user", "query", "time", "position", "doc")
BASELINE_NAMES = ("control", "baseline", "production", "prod", "champion", "old")
MAX_MIXED_FRACTION = 0.05
"""If more users than this saw both variants, the test was not randomised by user."""


@dataclass(frozen=True)
class ComparisonRequest:
    columns: Mapping[str, str]
    """Column names by role. Other roles are inferred."""
    baseline: str | None = None
    candidate: str | None = None
    candidate_share: float | None = None


def _resolve_columns(table: Table, requested: Mapping[str, str]) -> dict[str, str]:
    if unknown_roles := requested.keys() - set(ROLES):
        raise build_unknown_name_error("role", min(unknown_roles), ROLES)
    roles: dict[str, str | None] = dict.fromkeys(ROLES)
    for role, name in requested.items():
        roles[role] = table.require_column(role, name, (), f"--column {role}=NAME")
    for role, other_role in (("team", "variant"), ("variant", "team")):
        if role in requested and other_role not in requested:
            del roles[other_role]
    columns = resolve_roles(table, roles, None, use_fallbacks=True)
    if "click" not in columns:
        raise UserError(f"{table.path} has no click column. Name it with --column click=NAME")
    if ("team" in columns) == ("variant" in columns):
        raise UserError(
            f"{table.path} needs either a team column (interleaving) or a variant column (A/B "
            "test). Name one with --column team=NAME or --column variant=NAME"
        )
    if "session" in columns or "user" not in columns:  # Only user + time stands in for a session.
        columns.pop("time", None)
    if "position" in columns:
        columns.pop("doc", None)
    log_info(f"{table.path}: {describe_roles(columns)}")
    return columns


def _read_rows(table: Table, columns: dict[str, str]) -> pl.DataFrame:
    """Returns one column for each role; the team or variant is in `arm`, in lower case."""
    expressions = {role: table.parse_id(name) for role, name in columns.items()}
    expressions["click"] = table.parse_flag(columns["click"])
    arm_role = "team" if "team" in columns else "variant"
    arm = expressions.pop(arm_role).str.to_lowercase()
    rows = table.collect(table.rows.select(LINE_COLUMN, arm=arm, **expressions))
    click, row_count = pl.col("click"), len(rows)
    rows = rows.filter(~(pl.col("arm").is_null() & click.is_nan().fill_null(False)))
    if len(rows) < row_count:
        log_info(f"{row_count - len(rows):,} rows have no {arm_role} and no click, and are omitted")
    checks = [
        ("click", ~(click >= 0).fill_null(False) | click.is_infinite(), "is not a click count")
    ]
    if arm_role == "variant":
        checks.append(("variant", pl.col("arm").is_null(), "names no variant. Remove the row"))
    if "session" in columns:
        checks.append(("session", pl.col("session").is_null(), "names no session. Remove the row"))
    for role, is_invalid, problem in checks:
        if len(invalid_rows := rows.filter(is_invalid)):
            raise table.build_cell_error(columns[role], invalid_rows[LINE_COLUMN][0], problem)
    for role in {"session", "user", "query"} & columns.keys():
        validate_ids(rows[role].unique(), table.path)
    if empty_count := rows["click"].is_nan().sum():
        log_info(f"{empty_count:,} empty click cells count as no click")
    rows = rows.with_columns(click.fill_nan(0))
    if not rows["click"].sum():
        raise UserError(f"{table.path} has no click in the column {columns['click']!r}")
    return rows


def _select_arms(names: list[str], request: ComparisonRequest) -> tuple[str, str]:
    baseline, candidate = (name and name.lower() for name in (request.baseline, request.candidate))
    for option, name in (("--baseline", baseline), ("--candidate", candidate)):
        if name and name not in names:
            raise build_unknown_name_error(option, name, names)
    others = [name for name in names if name not in (baseline, candidate)]
    others.sort(key=lambda name: (name not in BASELINE_NAMES, name))
    if not (baseline and candidate) and len(names) != 2:
        raise UserError(
            f"expected two teams or variants, but the log has {format_truncated(names, 10)}. "
            "Choose two with --baseline and --candidate"
        )
    if baseline and baseline == candidate:
        raise UserError("--baseline and --candidate must differ")
    return baseline or others[0], candidate or others[-1]


def _merge_repeated_slots(rows: pl.DataFrame, session_keys: list[str]) -> pl.DataFrame:
    """A click may be logged as a second row for its position. It is then counted once."""
    slot_keys = [role for role in ("position", "doc") if role in rows.columns]
    if not slot_keys or not rows.select(*session_keys, *slot_keys).is_duplicated().any():
        return rows
    slots = rows.group_by(*session_keys, *slot_keys).agg(
        pl.col("click", "arm").max(),
        is_conflict=(pl.col("arm").drop_nulls().n_unique() > 1)
        | ((pl.col("click") == 0).sum() > 1),
    )
    distinct_count = rows.select(pl.exclude(LINE_COLUMN)).n_unique()
    if slots["is_conflict"].any() and distinct_count > len(slots):
        raise UserError(
            f"a {slot_keys[0]} is shown more than once for one {' + '.join(session_keys)}. Name "
            "the column that identifies a result page with --column session=NAME"
        )
    log_info(
        f"{len(rows) - len(slots):,} rows repeat a {slot_keys[0]} of their page, and are merged"
    )
    return slots.drop("is_conflict")


def _aggregate_sessions(
    rows: pl.DataFrame, arms: tuple[str, str], is_ab_test: bool
) -> pl.DataFrame:
    """Returns one row for each result page, in an order that does not depend on the file's."""
    keys: list[str] = [
        role for role in ("user", "session", "time", "query") if role in rows.columns
    ]
    has_slots = "position" in rows.columns or "doc" in rows.columns
    if is_ab_test and not has_slots and "session" not in keys:
        log_info("The log has no session or position column, so each row is one session")
        rows = rows.sort(*keys, "arm", "click").with_row_index("session")
        keys.append("session")
    elif not {"session", "time"} & set(keys) and not (keys and has_slots):
        raise UserError("the log has no session column. Name it with --column session=NAME")
    if is_ab_test and has_slots and (rows["click"] > 0).all():
        raise UserError("the log has only clicks. Log the sessions without a click too")
    rows = _merge_repeated_slots(rows, keys)
    arm, click = pl.col("arm"), pl.col("click")
    sessions = rows.group_by(keys).agg(
        baseline_clicks=click.filter(arm == arms[0]).sum(),
        candidate_clicks=click.filter(arm == arms[1]).sum(),
        has_baseline=(arm == arms[0]).any(),
        has_candidate=(arm == arms[1]).any(),
    )
    selected = sessions.filter(pl.col("has_baseline") | pl.col("has_candidate") | (not is_ab_test))
    if omitted_count := len(sessions) - len(selected):
        log_info(f"{omitted_count:,} sessions of other variants are omitted")
    # A session without a user id is a cluster of its own.
    session = pl.struct(key for key in keys if key != "query" or "session" not in keys)
    cluster = session
    if "user" in keys:
        cluster = pl.struct("user", anonymous=pl.when(pl.col("user").is_null()).then(session))
    else:
        log_warning(
            "The log has no user column, so sessions are treated as independent. If users return, "
            "the interval is too narrow; name their ids with --column user=NAME"
        )
    indices = {"cluster": cluster.rank("dense") - 1, "visit": session.rank("dense") - 1}
    return selected.sort(keys).with_columns(**indices)


def _check_assignment(sessions: pl.DataFrame, share: float) -> dict[str, Any]:
    """The randomised unit is the largest one that never spans both variants."""
    for unit, keys in (("users", "cluster"), ("sessions", "visit"), ("pages", None)):
        units = sessions.group_by(keys).agg(pl.col("^has_.*$").any()) if keys else sessions
        counts = int(units["has_baseline"].sum()), int(units["has_candidate"].sum())
        mixed_count = sum(counts) - len(units)
        if mixed_count:
            log_info(f"{mixed_count:,} of {len(units):,} {unit} saw both variants")
        if mixed_count <= MAX_MIXED_FRACTION * len(units):
            break
    is_user = unit == "users" and "user" in sessions.columns
    unit_name = "users" if is_user else "sessions"
    return {"unit": unit_name} | check_sample_ratio(
        counts[0] - mixed_count, counts[1] - mixed_count, share
    )


def analyse_comparison_log(source: object, request: ComparisonRequest) -> dict[str, Any]:
    """Returns the result of the design that the log's columns imply, as JSON content."""
    table = open_table(source)
    columns = _resolve_columns(table, request.columns)
    rows, is_ab_test = _read_rows(table, columns), "variant" in columns
    arms = _select_arms(rows["arm"].drop_nulls().unique().sort().to_list(), request)
    if uncredited_count := rows.filter(~pl.col("arm").is_in(arms).fill_null(False)).height:
        log_info(f"{uncredited_count:,} rows belong to neither {arms[0]} nor {arms[1]}")
    sessions = _aggregate_sessions(rows, arms, is_ab_test)
    baseline_clicks, candidate_clicks, is_candidate, clusters = (
        sessions[name].to_numpy()
        for name in ("baseline_clicks", "candidate_clicks", "has_candidate", "cluster")
    )
    names = {"baseline": arms[0], "candidate": arms[1]}
    mixed_count = int((sessions["has_baseline"] & sessions["has_candidate"]).sum())
    if not is_ab_test:
        if request.candidate_share is not None:
            raise UserError("--share applies only to an A/B log, which has a variant column")
        if not mixed_count:
            raise UserError(
                "no session has both teams. Log every result with its team; for an A/B test, use "
                f"--column variant={columns['team']}"
            )
        return names | analyse_interleaving(candidate_clicks - baseline_clicks, clusters)
    if mixed_count:
        raise UserError(
            f"{mixed_count:,} sessions have both variants. Remove them; for interleaving, use "
            f"--column team={columns['variant']}"
        )
    result = analyse_ab_test(baseline_clicks + candidate_clicks, is_candidate, clusters)
    ratio = result["sample_ratio"] = _check_assignment(sessions, request.candidate_share or 0.5)
    if ratio["mismatch"]:
        result["conclusion"] = "inconclusive"
        log_warning(
            f"Sample ratio mismatch: {arms[1]} has {ratio['candidate']:,} {ratio['unit']} and "
            f"{arms[0]} has {ratio['baseline']:,} (p = {ratio['p_value']:.1g}), so the estimate "
            "may be biased. Check the assignment and logging, or give the planned split in --share"
        )
    return names | result
