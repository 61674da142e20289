"""Adapting to many synthetic users at once, against one scikit-learn fit per user."""

import shutil
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import ltr_cli
from benchmarks.measure import LTR, WORK_DIRECTORY, Row, measure_best_time, run_process
from ltr_cli.core.arrays import compute_segment_ids
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.personal.pipeline import PersonalPipeline
from ltr_cli.personalisation.adaptation import build_problems
from ltr_cli.personalisation.histories import concatenate_ranges
from ltr_cli.personalisation.options import Hyperparameters
from ltr_cli.personalisation.solver import solve_hinge, solve_ranknet
from ltr_cli.runs.results import RunContext

HYPERPARAMETERS = Hyperparameters(groups=32, shift=0.9, c=0.3)
LOSSES = {
    "RankSVM": (solve_hinge, lambda m: np.maximum(0, 1 - m), partial(LinearSVC, loss="hinge")),
    "RankNet": (
        solve_ranknet,
        lambda m: np.logaddexp(0, -m),
        partial(LogisticRegression, solver="liblinear"),
    ),
}


def build_user_problems(users):
    """scikit-learn cannot start from a global score, so neither side does here."""
    content = {"dataset": {"name": "synthetic"}, "protocol": {"adapt_queries": 10}}
    pipeline = PersonalPipeline(read_spec(content | {"users": {"count": 2 * users}}), RunContext())
    context, episodes = pipeline.context, pipeline.tuning_episodes
    offsets = context.get_preferences(HYPERPARAMETERS.preferences).offsets
    starts, stops = offsets[episodes.history_start], offsets[episodes.test_start]
    pairs, pair_offsets = concatenate_ranges(starts[stops > starts + 1], stops[stops > starts + 1])
    problems = build_problems(
        context,
        HYPERPARAMETERS,
        context.project(context.build_basis(HYPERPARAMETERS)),
        pairs,
        pair_offsets,
    )
    return replace(problems, base_margins=np.zeros(len(pairs)))


def compare_with_sklearn(problems, name):
    solve, loss, model = LOSSES[name]
    differences = (
        problems.features[problems.preferred] - problems.features[problems.other]
    ).astype(np.float64)
    signs = (-1) ** np.arange(len(differences))  # It needs two classes.
    boundaries = problems.offsets[1:-1]
    tasks = list(
        zip(
            np.split(differences * signs[:, None], boundaries),
            np.split(signs, boundaries),
            strict=True,
        )
    )
    weights_by_solver = {}

    def solve_with_ltr():
        weights_by_solver["ltr"] = solve(problems).weights

    def solve_with_sklearn():
        with warnings.catch_warnings(action="ignore"):  # liblinear is fastest, but deprecated.
            fits = [model(C=HYPERPARAMETERS.c, fit_intercept=False).fit(*task) for task in tasks]
        weights_by_solver["sklearn"] = np.vstack([fit.coef_ for fit in fits])

    def compute_objective(weights):
        margins = np.einsum("ij,ij->i", differences, weights[compute_segment_ids(problems.offsets)])
        return (weights**2).sum() / 2 + HYPERPARAMETERS.c * loss(margins).sum()

    seconds, peer_seconds = (
        measure_best_time(solve_with_ltr, 5),
        measure_best_time(solve_with_sklearn, 2),
    )
    objectives = [compute_objective(weights) for weights in weights_by_solver.values()]
    note = "objective {:.2f} against {:.2f}".format(*objectives)
    work = f"{name} for each of {len(tasks):,} synthetic users"
    return Row(work, seconds, f"scikit-learn {model.func.__name__}", peer_seconds, note)


def time_whole_run(user_count):
    spec, output_directory = WORK_DIRECTORY / "personal.yaml", WORK_DIRECTORY / "personal-run"
    spec.write_text(
        "dataset: {name: synthetic}\nprotocol: {adapt_queries: 10}\n"
        f"users: {{count: {user_count}, tuning_share: {2000 / user_count}}}\n"
        "learners: {default: {}}\n"
    )
    shutil.rmtree(output_directory, ignore_errors=True)
    process = run_process(LTR, "run", spec, "--out", output_directory)
    stored = next(output_directory.glob("models/*default.npz")).stat().st_size / user_count
    note = f"{process.gigabytes:.2f} GB; {stored:.0f} bytes stored per user"
    yield Row(f"`ltr run`, {user_count:,} synthetic users", process.seconds, note=note)
    ranker = ltr_cli.load(output_directory)
    features = np.random.default_rng(0).normal(size=(10, ranker.base.feature_count))

    def serve_user():
        ranker.add_clicks("new user", features, clicks=np.arange(10) == 3)
        ranker.predict(features, user="new user")

    yield Row(
        "Add one page of clicks to that ranker, and predict", measure_best_time(serve_user, 10)
    )


def run_benchmark(full):
    problems = build_user_problems(10_000 if full else 3000)
    for name in LOSSES:
        yield compare_with_sklearn(problems, name)
    for user_count in (100_000, 1_000_000) if full else (10_000, 20_000):
        yield from time_whole_run(user_count)
