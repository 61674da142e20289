"""`ltr interleave` on a spec or a run: compares two of its rankers on simulated test queries."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.rng import create_rng
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.experiments.kinds import get_experiment_kind, read_spec
from ltr_cli.experiments.ranking.pipeline import RankingPipeline
from ltr_cli.experiments.ranking.spec import INITIAL, SKYLINE, RankingSpec
from ltr_cli.online_learning.comparison_simulation import simulate_comparison
from ltr_cli.online_learning.traffic import Traffic
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import RunContext


def _read_ranking_spec(source: Path, overrides: Sequence[str]) -> RankingSpec:
    spec = read_spec(Run(source).spec if source.is_dir() else source, overrides)
    if not isinstance(spec, RankingSpec):
        raise UserError(f"{source} has no labelled feature dataset to simulate users on")
    if spec.sweep:
        raise UserError(f"{source} holds a `sweep`. Set sweep=null, or name one of its runs")
    return spec


def _select_rankers(spec: RankingSpec, baseline: str | None, candidate: str | None) -> list[str]:
    names = (
        [INITIAL, *spec.learners, *spec.get_label_learners()] if spec.clicks else [*spec.learners]
    )
    for option, name in (("--baseline", baseline), ("--candidate", candidate)):
        if name and name not in names:
            raise build_unknown_name_error(option, name, names)
    baseline = baseline or next((name for name in names if name != candidate), names[0])
    others = [name for name in spec.learners if name != baseline]
    if not candidate and len(others) != 1 and "default" not in others:
        raise UserError(f"choose two rankers with --baseline and --candidate: {', '.join(names)}")
    return [baseline, candidate or ("default" if "default" in others else others[0])]


def compare_rankers(
    source: Path,
    overrides: Sequence[str],
    baseline: str | None,
    candidate: str | None,
    session_count: int,
    plugins: Collection[str],
) -> dict[str, Any]:
    """A run's stored rankers are loaded, and a spec's are trained. Returns JSON content."""
    run = Run(source) if source.is_dir() else None
    if run and run.summary and not all(key.startswith("clicks") for key in overrides):
        raise UserError("a run's rankers are already trained, so only `clicks` keys can change")
    spec = _read_ranking_spec(source, [] if run else overrides)
    names, context = _select_rankers(spec, baseline, candidate), RunContext()
    users = spec.clicks or SimulationOptions()
    if run:  # The run's learners are left out, since they may reject another click model.
        content = {"dataset": run.spec["dataset"], "clicks": users.model_dump()}
        users = cast(RankingSpec, read_spec(content, overrides)).clicks or SimulationOptions()
    pipeline = RankingPipeline(spec, context)
    pipeline.sort_test_rows()
    if not run:
        learners = {name: options for name, options in spec.learners.items() if name in names}
        changes = {"learners": learners, "skyline": spec.skyline if SKYLINE in names else None}
        results = get_experiment_kind(spec).run_experiment(spec.model_copy(update=changes), context)
    test, scores = pipeline.data.test, []
    for name in names:
        if spec.clicks and name == INITIAL:
            scores.append(pipeline.compute_production_scores("test")[0])
        else:
            ranker = run.load_ranker(name, plugins) if run else results.rankers[name].model
            scores.append(cast(Ranker, ranker).score(test.documents))
    convention, rng = spec.evaluation.convention, create_rng(spec.seed, "interleaving")
    traffic = Traffic(test, pipeline.top_grade, users, convention, [session_count], rng)
    metric = spec.evaluation.metrics[0]
    true_values = [
        evaluate(row, test.labels, test.offsets, [metric], convention, doc_ids=test.doc_ids).means[
            metric
        ]
        for row in scores
    ]
    return {
        "baseline": names[0],
        "candidate": names[1],
        "dataset": pipeline.data.name,
        "synthetic": pipeline.data.synthetic,
        "click_model": users.model,
        "truth": {"metric": metric, "baseline": true_values[0], "candidate": true_values[1]},
        **simulate_comparison(traffic, np.array(scores, np.float64)[:, traffic.rows], rng),
    }
