"""A real log's single sessions, with the user and the time of each."""

from dataclasses import dataclass

import numpy as np

from ltr_cli.click_logs.features import FeatureFiles
from ltr_cli.click_logs.load import import_log
from ltr_cli.click_logs.options import JoinedDatasetOptions, LogOptions
from ltr_cli.core.arrays import Bools, Floats, Ints, select_segments
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns, Split, Texts


@dataclass(frozen=True)
class UserSessions:
    """Session i owns slots offsets[i]:offsets[i + 1], best rank first."""

    split: Split
    """The documents, without labels."""
    columns: Columns
    users: Texts
    times: Floats
    """In seconds, or the log's own numbers."""
    queries: Ints
    """Each session's list in `split`, whose `query_ids` may repeat."""
    offsets: Ints
    rows: Ints
    """Each slot's row in `split`."""
    ranks: Ints
    clicks: Ints
    randomised: Bools
    feature_files: FeatureFiles | None
    notes: list[str]
    """What was left out or assumed."""
    name: str
    checksums: dict[str, str]
    """Of every file that was read."""


def read_user_sessions(
    options: LogOptions, dataset: JoinedDatasetOptions | None = None
) -> UserSessions:
    imported = import_log(options, dataset, hold_out=False, requires_time=True)
    train = imported.splits["train"]
    rows, log = train.recorded_rows, train.counts
    if "user" not in rows.dictionaries:
        raise UserError(f"{options.log[0]} has no user column. Name it in clicks.columns.user")
    if not rows.has_sessions:
        raise UserError(f"{options.log[0]} holds counts, but single impressions are needed")
    lists, pages = train.build_pages()
    users = rows.dictionaries["user"].gather(rows.page_users[pages])
    if users.has_nulls():
        imported.statistics.add_note(f"{users.null_count():,} sessions with no user are left out.")
    sessions = np.flatnonzero(users.is_not_null().to_numpy())
    slots, offsets = select_segments(lists.offsets, sessions)
    cells = lists.cells[slots]
    return UserSessions(
        train.split,
        imported.columns,
        users.drop_nulls().to_numpy().astype(np.str_),
        rows.page_times[pages[sessions]],
        log.queries[cells[offsets[:-1]]],
        offsets,
        log.rows[cells],
        log.ranks[cells],
        lists.clicks[slots],
        log.randomised[cells],
        imported.feature_files,
        imported.statistics.notes,
        imported.name,
        imported.checksums,
    )
