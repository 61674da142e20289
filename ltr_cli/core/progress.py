"""Status lines and warnings, as log records. The command line prints them on standard error."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

LOGGER = logging.getLogger("ltr")
_stage_prefix = ContextVar("stage_prefix", default="")


class Message(NamedTuple):
    level: Literal["info", "warning"]
    text: str


# Process-wide rather than a ContextVar, so that messages from worker threads are recorded too.
_recorders: dict[object, list[Message]] = {}


@contextmanager
def record_messages() -> Iterator[list[Message]]:
    """Collects each `log_info` and `log_warning` in the block, whatever the logger's level."""
    key = object()
    _recorders[key] = []
    try:
        yield _recorders[key]
    finally:
        del _recorders[key]


def append_recorded_messages(messages: Iterable[Message]) -> None:
    """Adds `messages` to every active recorder without logging them."""
    messages = list(messages)
    for recorder in list(_recorders.values()):
        recorder.extend(messages)


@contextmanager
def log_stage(stage: str) -> Iterator[None]:
    """Logs `stage` as the status, and prefixes it to each status logged in the block."""
    log_status(stage)
    token = _stage_prefix.set(f"{_stage_prefix.get()}{stage}: ")
    try:
        yield
    finally:
        _stage_prefix.reset(token)


def log_status(message: str) -> None:
    """Logs transient progress, which replaces the previous status in a terminal."""
    LOGGER.debug("%s%s", _stage_prefix.get(), message)


def log_info(message: str) -> None:
    """Logs a permanent line, such as a value that was inferred from the input."""
    append_recorded_messages([Message("info", message)])
    LOGGER.info("%s", message)


def log_warning(message: str) -> None:
    append_recorded_messages([Message("warning", message)])
    LOGGER.warning("%s", message)
