"""Results go to standard output; progress and errors to standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.status import Status
from rich.text import Text

from ltr_cli.core.progress import LOGGER

# Users' names and paths must never be read as Rich markup or emoji codes.
_error_console = Console(stderr=True, markup=False, emoji=False, highlight=False)
_spinner = Status("", console=_error_console)


def print_result(result: RenderableType) -> None:
    """Prints a result. Output that is not a terminal has no width limit."""
    _spinner.stop()
    width = None if sys.stdout.isatty() else 10_000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    console.print(result, soft_wrap=isinstance(result, str))


def print_error(error: Exception) -> None:
    text = str(error)
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    _error_console.print(_build_line("error: ", "bold red", text), soft_wrap=True)


def _build_line(prefix: str, prefix_style: str, text: str) -> Text:
    """Replaces control characters, which a message may quote from an input file."""
    return Text.assemble(
        (prefix, prefix_style), re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", text)
    )


class _ProgressHandler(logging.Handler):
    """Prints each distinct warning once, since every cell of a sweep may repeat it."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno >= logging.WARNING:
            if text in self._printed_warnings:
                return
            self._printed_warnings.add(text)
            _error_console.print(_build_line("warning: ", "yellow", text), soft_wrap=True)
        elif record.levelno == logging.INFO:
            _error_console.print(_build_line("", "", text), style="dim", soft_wrap=True)
        elif _error_console.is_terminal:
            _spinner.update(Text(text))
            _spinner.start()


@contextmanager
def show_progress() -> Iterator[None]:
    handler = _ProgressHandler()
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.addHandler(handler)
    try:
        yield
    finally:
        _spinner.stop()
        LOGGER.removeHandler(handler)
