"""Checks the forecasts of `ltr clicks plan-exploration` on synthetic users.

`python -m benchmarks.offline_planning` plans from a log without exploration, and then simulates
each planned experiment. The error is the difference between a ranker's estimated change under the
fitted bias and under the true one.
"""

from dataclasses import replace

import numpy as np

from benchmarks.offline_logs import MAX_GRADE, Scenario, SimulatedLog, load_dataset
from ltr_cli.clicks.simulation.simulator import simulate_clicks
from ltr_cli.debiasing.bias_selection import BiasEvidence
from ltr_cli.debiasing.exploration import compute_production_ranks
from ltr_cli.debiasing.exploration_plan import plan_exploration
from ltr_cli.debiasing.offline import OfflineTest
from ltr_cli.debiasing.placement import Slots

SHARE, MARGIN = 0.1, 0.03


def check_forecasts(data, scenario, trial_count):
    """Yields each whole-page design's forecast, its errors in each trial, and its true loss."""
    simulated, rng = SimulatedLog(data, scenario, seed=0), np.random.default_rng(1)
    log, (labels, production_scores) = simulated.logs[0], simulated.periods[0]
    scores = np.where(log.shown, data.documents.features[:, :4].sum(axis=1), -np.inf)
    slots = Slots(log, compute_production_ranks(log, "fixed"))
    test = OfflineTest(slots, np.arange(len(data.query_ids)), np.ones(len(scores)))
    placements = {"ranker": slots.place_rows(scores)}

    def simulate_log(**keys):
        options = simulated.options.model_copy(update=keys)
        return simulate_clicks([production_scores], labels, data.offsets, MAX_GRADE, options, rng)

    def estimate_change(bias):
        totals = next(test.iterate_totals(placements, [bias]))
        return totals["ranker"].central.sum() / totals["logged"].central.sum() - 1

    production, true_bias = simulate_log(sessions=10**12)
    true_change = estimate_change(replace(true_bias, browsing=None))
    for forecast in plan_exploration(log, scores, SHARE, MARGIN).forecasts:
        if forecast.design.depth == log.depth:
            policy, errors = forecast.design.kind, []
            for _ in range(trial_count):
                experiment = simulate_log(policy=policy, explore=SHARE, sessions=forecast.sessions)
                bias = BiasEvidence([experiment[0]], None, log.depth).central_bias
                errors.append(estimate_change(bias) - true_change)
            explored = simulate_log(policy=policy, sessions=10**12)[0]
            yield forecast, np.array(errors), 1 - explored.clicks.sum() / production.clicks.sum()


if __name__ == "__main__":
    print(
        f"| Synthetic users | Design | Sessions | Errors within {MARGIN:.0%} | 95th percentile "
        f"| Forecast loss | True loss |\n|---|---|{'--:|' * 5}"
    )
    for model, hidden in (("pbm", 0), ("pbm", 1), ("trust", 0.5)):
        scenario = Scenario(hidden, "none", {"model": model})
        for forecast, errors, loss in check_forecasts(load_dataset("synthetic"), scenario, 40):
            print(
                f"| {model}, hidden {hidden} | {forecast.design.kind} | "
                f"{forecast.min_sessions:,} to {forecast.sessions:,} | "
                f"{np.mean(abs(errors) <= MARGIN):.0%} | {np.quantile(abs(errors), 0.95):.1%} "
                f"| {forecast.min_loss:.1%} to {forecast.max_loss:.1%} | {loss:.1%} |",
                flush=True,
            )
