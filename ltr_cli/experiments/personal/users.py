"""Where a personalisation experiment's users and global ranker come from."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ltr_cli.click_logs.options import JoinedDatasetOptions
from ltr_cli.click_logs.sessions import UserSessions, read_user_sessions
from ltr_cli.core.arrays import repeat_segments
from ltr_cli.core.errors import UserError
from ltr_cli.core.rng import create_rng
from ltr_cli.data.dataset import Columns, Dataset
from ltr_cli.data.load import load_dataset
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.data.options import DatasetOptions
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.evidence import ClickData
from ltr_cli.debiasing.options import DebiasOptions
from ltr_cli.experiments.personal.spec import GLOBAL, PersonalSpec
from ltr_cli.io.streams import compute_checksum, strip_compression_suffix
from ltr_cli.learners.training import LearnerResult, train_learner
from ltr_cli.personalisation.histories import split_tuning_episodes
from ltr_cli.personalisation.logged_users import LoggedUsers
from ltr_cli.personalisation.options import PageOptions, UserLogOptions
from ltr_cli.personalisation.population import Population, simulate_users
from ltr_cli.rankers.training_data import TrainingData, build_label_training_data
from ltr_cli.runs.results import RunContext


@dataclass(frozen=True)
class PopulationData:
    name: str
    checksums: dict[str, str]
    training_data: TrainingData
    """What the global ranker learned from."""
    base: LearnerResult
    population: Population
    notes: list[str]


def _train_global_ranker(
    spec: PersonalSpec, training_data: TrainingData, columns: Columns
) -> LearnerResult:
    """Uses `users.seed`: the ranker decides the pages, which must not vary with `seed`."""
    return train_learner(spec.global_ranker, lambda _: training_data, columns, spec.users.seed)


def _train_on_labels(
    spec: PersonalSpec, options: DatasetOptions, run_context: RunContext
) -> tuple[Dataset, TrainingData, LearnerResult]:
    data = run_context.compute_cached("load", options, partial(load_dataset, options))
    features = data.train.documents.features
    normaliser = run_context.compute_cached("normalise", options, partial(Normaliser.fit, features))
    training_data = build_label_training_data(data.train, data.valid, normaliser, spec.evaluation)
    inputs = options, spec.global_ranker, spec.evaluation, spec.users.seed
    fit = partial(_train_global_ranker, spec, training_data, data.columns)
    return data, training_data, run_context.compute_cached("global ranker", inputs, fit)


def simulate_population(
    spec: PersonalSpec, click_options: PageOptions, run_context: RunContext
) -> PopulationData:
    assert spec.dataset
    data, training_data, base = _train_on_labels(spec, spec.dataset, run_context)
    users, fold, is_judged_by_clicks = (
        spec.users,
        spec.dataset.fold,
        spec.protocol.judge == "clicks",
    )
    # Clicks that are the test's judgments must not change with the run's seed.
    click_rng = create_rng(users.seed if is_judged_by_clicks else spec.seed, f"clicks {fold}")
    with run_context.time_stage("users"):
        rng = create_rng(users.seed, f"users of fold {fold}")
        population = simulate_users(data, base.ranker, users, click_options, rng, click_rng)
    if not population.histories.clicks.any():
        raise UserError("no simulated user clicked. Raise clicks.noise or users.count")
    notes = [f"Synthetic users, with {users.tastes} tastes and {click_options.model} clicks."]
    population = replace(population, grades=None) if is_judged_by_clicks else population
    return PopulationData(data.name, data.checksums, training_data, base, population, notes)


def _get_labelled_dataset(
    spec: PersonalSpec, log: UserLogOptions, sessions: UserSessions
) -> DatasetOptions | None:
    """Beside a log's own features, a dataset holds labels. One that is joined to may hold none."""
    if spec.dataset and log.features:
        columns = spec.dataset.columns.model_copy(update={"features": log.features})
        return spec.dataset.model_copy(update={"columns": columns})
    has_labels = (
        sessions.feature_files and (sessions.feature_files.splits["train"].labels > 0).any()
    )
    return spec.dataset if has_labels else None


def load_population(
    spec: PersonalSpec, log: UserLogOptions, run_context: RunContext
) -> PopulationData:
    """The position bias, and a global ranker that has no labels, come from the tuning users."""
    joined_dataset = (
        JoinedDatasetOptions(**dict(spec.dataset)) if spec.dataset and not log.features else None
    )
    sessions = run_context.compute_cached(
        "import", (log, joined_dataset), partial(read_user_sessions, log, joined_dataset)
    )
    users, documents = LoggedUsers(sessions, spec.users), sessions.split.documents
    histories = users.histories
    train_pages = repeat_segments(histories.is_tuning, histories.user_offsets)
    valid_pages = np.zeros_like(train_pages)
    valid_pages[split_tuning_episodes(histories, spec.protocol).test_pages] = True
    train_pages &= ~valid_pages
    train, checksums = (
        users.aggregate_clicks(train_pages),
        {str(path): compute_checksum(path) for path in log.log},
    )
    checksums |= sessions.feature_files.checksums if sessions.feature_files else {}

    if options := _get_labelled_dataset(spec, log, sessions):
        data, training_data, base = _train_on_labels(spec, options, run_context)
        normaliser, checksums = base.ranker.normaliser, checksums | data.checksums
        if log.features and data.columns.feature_count != len(log.features):
            raise UserError(
                f"dataset has {data.columns.feature_count} features, and clicks.features lists "
                f"{len(log.features)}. List the same features, in the same order"
            )
    else:
        normaliser = Normaliser.fit(documents.features[train.shown])
        for name in (
            name for name, keys in spec.learners.items() if "source" in keys.get_used_keys()
        ):
            raise UserError(f"{name!r} needs labelled queries. Add a `dataset`, or remove it")
    clicks = (
        ClickData(documents, normaliser, click_log)
        for click_log in (train, users.aggregate_clicks(valid_pages))
    )
    data_builder = ClickDataBuilder(
        next(clicks), next(clicks), pooled=users.aggregate_clicks(train_pages, pooled=True)
    )
    debias_options = DebiasOptions(propensity=log.propensity)
    with run_context.time_stage("users"):
        bias = data_builder.resolve_biases(debias_options)[0]
        features = normaliser.transform(documents.features)
    if not options:
        with run_context.time_stage("global ranker"):
            training_data = data_builder.build_training_data(debias_options)
            base = _train_global_ranker(spec, training_data, sessions.columns)
    origin = "the dataset's labels" if options else "the tuning users' earlier clicks"
    notes = [
        f"A log of {len(histories.user_ids):,} users; propensities: {bias.source}. {GLOBAL} was "
        f"learned from {origin}.",
        *sessions.notes,
    ]
    population = Population(
        replace(histories, features=features, examination=bias.examination),
        None,
        documents.features,
    )
    return PopulationData(
        strip_compression_suffix(log.log[0]).stem, checksums, training_data, base, population, notes
    )
