"""Parameter types that several commands share."""

from typing import Annotated

from typer import Option

Force = Annotated[
    bool,
    Option("--force", help="Replace an existing output file. Never an input, or a file of a run."),
]
