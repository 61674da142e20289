"""Counts what happened to the rows of a log during its import."""

from dataclasses import dataclass, field

from ltr_cli.core.progress import log_info, log_warning


@dataclass
class ImportStatistics:
    """The field names are stored in a run's details."""

    rows: int = 0
    """Input rows, with each result in a page's list as one row."""
    below_top_k: int = 0
    unmatched: int = 0
    """Rows that match no features."""
    unmatched_clicks: int = 0
    merged_rows: int = 0
    """Click rows and duplicates that were merged into their impressions."""
    excluded_user_rows: int = 0
    events: int = 0
    events_without_page: int = 0
    events_without_document: int = 0
    repeated_clicks: int = 0
    notes: list[str] = field(default_factory=list)

    def add_note(self, message: str, is_warning: bool = False) -> None:
        """Logs `message`, and keeps it for the notes under a run's results."""
        (log_warning if is_warning else log_info)(message)
        self.notes.append(message)
