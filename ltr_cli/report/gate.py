"""Decides whether a run's ranker is better than its baseline."""

from typing import Any

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.runs.directory import Run

PRODUCTION = "logged"


def get_gate_decision(run: Run, ranker: str | None, baseline: str | None) -> dict[str, Any]:
    """Returns the stored comparison of `ranker` with `baseline` on the ranker's objective."""
    if run.summary["kind"] != "logged" or not run.has_json("offline_evaluation"):
        raise UserError(
            f"{run.path} has no offline_evaluation.json, which runs on a click log write. Run a "
            "spec with clicks.log; for labelled results, use `ltr compare`"
        )
    entries = run.read_json("offline_evaluation")["rankers"]
    ranker, baseline = ranker or run.get_default_ranker_name(), baseline or PRODUCTION
    if ranker not in entries:
        raise build_unknown_name_error("ranker", ranker, entries)
    by_baseline = {PRODUCTION: entries[ranker]} | run.details["offline"]["rankers"][ranker][
        "against"
    ]
    if baseline not in by_baseline:
        raise build_unknown_name_error("baseline", baseline, by_baseline)
    objective = run.details["rankers"][ranker]["objective"]
    entry = by_baseline[baseline]["value"] if objective == "value" else by_baseline[baseline]
    keys = "relative_change", "lower_bound", "upper_bound", "conclusion"
    return {"ranker": ranker, "against": baseline, "objective": objective} | {
        key: entry[key] for key in keys
    }
