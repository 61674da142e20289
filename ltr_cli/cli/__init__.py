"""The command line. Each command imports its dependencies when it runs."""

import sys


def _handle_uncaught_exception(*exception_info: object) -> None:
    """Exits quietly on a Ctrl-C that arrives during the imports, before `main` can catch it."""
    if exception_info[0] is KeyboardInterrupt and not hasattr(sys, "ps1"):
        raise SystemExit(INTERRUPTED_STATUS)
    _previous_excepthook(*exception_info)  # type: ignore[arg-type]


INTERRUPTED_STATUS = 130
_previous_excepthook, sys.excepthook = sys.excepthook, _handle_uncaught_exception
