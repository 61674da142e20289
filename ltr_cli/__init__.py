"""Learning-to-rank experiments: `run` a spec, `fit` on arrays, or `load` a stored ranker."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ltr_cli.api import fit, fit_from_clicks, load, run
    from ltr_cli.core.errors import UserError
    from ltr_cli.rankers.ranker import Ranker
    from ltr_cli.runs.directory import Run
    from ltr_cli.sweeps.directory import Sweep

__all__ = ["Ranker", "Run", "Sweep", "UserError", "fit", "fit_from_clicks", "load", "run"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'ltr_cli' has no attribute {name!r}")
    return getattr(import_module("ltr_cli.api"), name)
