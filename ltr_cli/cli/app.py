"""The `ltr` program: its commands and exit statuses."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Annotated

import typer

from ltr_cli.cli import (
    INTERRUPTED_STATUS,
    clicks,
    data,
    evaluate,
    explain,
    export,
    gate,
    interleave,
    logs,
    paper,
    predict,
    results,
    run,
    sweep,
)
from ltr_cli.cli.console import print_error, print_result, show_progress
from ltr_cli.cli.repeated_options import StrictGroup
from ltr_cli.core.errors import UserError

app = typer.Typer(
    cls=StrictGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.command("run")(run.run_experiment)
app.command("sweep")(sweep.run_grid)
app.command("compare")(results.compare_results)
app.command("report")(results.create_report)
app.command("paper")(paper.create_paper_files)
app.command("list")(results.list_runs)
app.command("show")(results.show_result)
app.command("init")(run.copy_examples)
app.command("schema")(run.print_schema)
app.command("predict")(predict.predict_scores)
app.command("export")(export.export_ranker)
app.command("explain")(explain.explain_ranker)
app.command("gate")(gate.gate_ranker)
app.command("propensity")(logs.estimate_propensity)
app.command("eval")(evaluate.evaluate)
app.command("interleave")(interleave.interleave_rankers)
app.add_typer(clicks.app, name="clicks")
app.add_typer(data.app, name="data")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_result(f"ltr {version('ltr-cli')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Learning-to-rank experiments from labels, clicks and weak supervision."""


@contextmanager
def _exit_on_interrupt() -> Iterator[None]:
    """Exits quietly after Ctrl-C, even if a library converted it into another exception."""
    is_interrupted = False

    def handle_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    previous_handler = signal.getsignal(signal.SIGINT)
    if previous_handler is signal.default_int_handler:  # A background job ignores SIGINT.
        signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    except BaseException as error:
        if is_interrupted or isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED_STATUS)
        raise
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # Results are UTF-8 in any locale, as inputs are.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # OpenMP's threads otherwise spin for so long that a busy machine slows trees tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Imports allocate many objects and free none, so frequent cycle collection is wasted.
    gc.set_threshold(50_000)
    try:
        with _exit_on_interrupt(), show_progress():
            app()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python must not flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        print_error(error)
        sys.exit(2)
