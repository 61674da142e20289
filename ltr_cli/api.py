"""The Python interface."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from pydantic import Field, ValidationError

from ltr_cli.core.errors import UserError
from ltr_cli.core.options import Options
from ltr_cli.core.progress import record_messages
from ltr_cli.data.features.arrays import build_training_splits
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.evaluation.options import EvaluationOptions
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.logged.spec import LoggedSpec
from ltr_cli.experiments.runner import run_spec
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import train_learner
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.training_data import build_label_training_data
from ltr_cli.runs.directory import Run
from ltr_cli.runs.rankers import AnyRanker, load_ranker
from ltr_cli.runs.results import RunContext
from ltr_cli.specs.raw_spec import RawSpec
from ltr_cli.sweeps.directory import Sweep

__all__ = ["Ranker", "Run", "Sweep", "UserError", "fit", "fit_from_clicks", "load", "run"]

_NON_TRAINING_CLICK_KEYS = frozenset(
    {"log", "features", "test", "test_fraction", "test_from", "test_days", "segments"}
)


def run(
    spec: str | Path | Mapping[str, Any], *overrides: str, out: str | Path | None = None
) -> Run:
    """Runs a spec file or mapping, as `ltr run` does."""
    with record_messages() as messages:
        validated_spec = read_spec(spec, overrides)
    return run_spec(validated_spec, Path(out) if out else None, RunContext(messages=messages))


def load(path: str | Path, ranker: str | None = None, plugins: Collection[str] = ()) -> AnyRanker:
    """Loads a ranker of any kind from a run directory, or from a file that its `save` wrote."""
    plugins = [plugins] if isinstance(plugins, str) else plugins
    if not Path(path).is_file():
        return Run(path).load_ranker(ranker, plugins)
    if ranker is not None:
        raise UserError(f"{path} holds one ranker, so ranker={ranker!r} does not apply. Remove it")
    return load_ranker(Path(path), plugins)


class _FitOptions(Options):
    seed: int = Field(ge=0, lt=2**63)
    evaluation: EvaluationOptions
    learner: LearnerOptions


def _validate_fit_options(content: dict[str, Any]) -> _FitOptions:
    try:
        options = _FitOptions.model_validate(content)
    except ValidationError as error:
        raise UserError(RawSpec(content, "fit").format_errors(error)) from None
    learner = options.learner
    if click_keys := learner.find_click_keys():
        raise UserError(
            f"fit trains on labels, so `{min(click_keys)}` does not apply. Remove it, or call "
            "fit_from_clicks"
        )
    return options


def fit(
    features: ArrayLike,
    labels: ArrayLike,
    queries: ArrayLike,
    *,
    valid: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
    metric: str = "ndcg@10",
    convention: str | Mapping[str, Any] = "default",
    seed: int = 0,
    **learner: Any,
) -> Ranker:
    """Trains on labelled rows, in any order. `queries` holds each row's query id.

    `valid` is (features, labels, queries); without it, a fifth of the queries is held out.
    `metric` and `convention` define the validation score, as a spec's `evaluation` does. The other
    keywords are a learner's keys, such as method="lambdamart".
    """
    evaluation = {"metrics": metric, "convention": convention}
    options = _validate_fit_options({"seed": seed, "evaluation": evaluation, "learner": learner})
    train, validation, columns = build_training_splits(
        features, labels, queries, valid, options.seed
    )
    normaliser = Normaliser.fit(train.documents.features)
    is_value = options.learner.objective == "value"
    data = build_label_training_data(train, validation, normaliser, options.evaluation, is_value)
    return train_learner(options.learner, lambda _: data, columns, options.seed).ranker


def fit_from_clicks(
    frame: Any,
    features: Sequence[str],
    *,
    clicks: Mapping[str, Any] | None = None,
    seed: int = 0,
    **learner: Any,
) -> Ranker:
    """Trains on a data frame of impressions, as `ltr run` does on a log, without a test split.

    `features` names its feature columns. `clicks` holds other keys of a spec's `clicks` section,
    such as {"columns": {"query": "search_id"}}. The other keywords are a learner's keys.
    """
    from ltr_cli.experiments.logged.pipeline import LoggedPipeline

    clicks = dict(clicks or {})
    if unsupported_keys := clicks.keys() & _NON_TRAINING_CLICK_KEYS:
        raise UserError(
            f"fit_from_clicks does not take clicks.{min(unsupported_keys)}. Remove it, or call run"
        )
    feature_names = [features] if isinstance(features, str) else list(features)
    clicks |= {"log": frame, "features": feature_names, "test_fraction": 0}
    content = {"seed": seed, "clicks": clicks, "learners": {"learner": learner}}
    spec = RawSpec(content, "fit_from_clicks").validate(LoggedSpec)
    return LoggedPipeline(spec, RunContext()).fit_learner("learner").ranker
