"""False-positive rate and power of the paired t-test, on synthetic per-query differences.

`python -m benchmarks.significance_power [TRIAL_COUNT]` prints a Markdown table.
"""

import sys

import numpy as np
from scipy.special import stdtr

from ltr_cli.evaluation.significance import paired_t_test

ALPHA = 0.05
QUERIES_PER_FOLD = 110
QUERY_SD, NOISE_SD = 0.15, 0.1
"""With the run and fold effects below, similar to NDCG@10 differences on MQ2008."""
SCENARIOS = {
    # Folds, seeds, the true difference, and the standard deviations of the effects.
    "queries only": (5, 3, 0.025, {}),
    "runs": (5, 3, 0.035, {"run_sd": 0.03}),
    "runs and folds": (5, 3, 0.045, {"run_sd": 0.03, "fold_sd": 0.01}),
    "large fold effect": (5, 3, 0.06, {"run_sd": 0.01, "fold_sd": 0.04}),
    "runs, 13% shared by a seed's folds": (5, 3, 0.045, {"run_sd": 0.028, "seed_sd": 0.011}),
    "runs, 50% shared": (5, 3, 0.06, {"run_sd": 0.021, "seed_sd": 0.021}),
    "runs, all shared": (5, 3, 0.09, {"seed_sd": 0.03}),
    "runs, all shared, 10 seeds": (5, 10, 0.04, {"seed_sd": 0.03}),
    "runs, one seed": (5, 1, 0.055, {"run_sd": 0.03}),
    "runs, one fold": (1, 3, 0.09, {"run_sd": 0.03}),
    "runs, one fold, 10 seeds": (1, 10, 0.055, {"run_sd": 0.03}),
}


def generate_differences(rng, fold_count, seed_count, run_sd=0, fold_sd=0, seed_sd=0):
    """Returns (seeds, folds, queries) differences with expectation 0."""
    shape = seed_count, fold_count, QUERIES_PER_FOLD
    return (
        rng.normal(0, NOISE_SD, shape)
        + rng.normal(0, QUERY_SD, shape[1:])
        + rng.normal(0, fold_sd, (fold_count, 1))
        + rng.normal(0, run_sd, (seed_count, fold_count, 1))
        + rng.normal(0, seed_sd, (seed_count, 1, 1))
    )


def compute_student_p_value(sample):
    if sample.size < 2:
        return np.nan
    statistic = sample.mean() / sample.std(ddof=1) * np.sqrt(sample.size)
    return 2 * stdtr(sample.size - 1, -abs(statistic))


def compute_ltr_p_value(differences, use_folds=True):
    seed_count, fold_count, query_count = differences.shape
    values = differences.reshape(seed_count, -1)
    fold_sizes = [query_count] * fold_count if use_folds else None
    return paired_t_test(values, np.zeros_like(values), fold_sizes=fold_sizes)


TESTS = {
    "ltr": compute_ltr_p_value,
    "ltr without folds": lambda values: compute_ltr_p_value(values, use_folds=False),
    "t over queries": lambda values: compute_student_p_value(values.mean(0)),
    "t over runs": lambda values: compute_student_p_value(values.mean(2)),
    "t over folds": lambda values: compute_student_p_value(values.mean((0, 2))),
}


def simulate_rejection_rates(scenario, test_name, trial_count):
    """Returns the false-positive rate and the power."""
    fold_count, seed_count, effect, deviations = SCENARIOS[scenario]
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(trial_count):
        differences = generate_differences(rng, fold_count, seed_count, **deviations)
        p_values.append([TESTS[test_name](differences + shift) for shift in (0, effect)])
    return np.where(np.isnan(p_values), np.nan, np.less(p_values, ALPHA)).mean(0)


def print_table(trial_count):
    print(f"| Variation | Folds x seeds | Difference | {' | '.join(TESTS)} |")
    print("|---" * (len(TESTS) + 3) + "|")
    for scenario, (fold_count, seed_count, effect, _) in SCENARIOS.items():
        rates = (simulate_rejection_rates(scenario, name, trial_count) for name in TESTS)
        cells = ["" if np.isnan(size) else f"{size:.1%} / {power:.0%}" for size, power in rates]
        print(f"| {scenario} | {fold_count} x {seed_count} | {effect} | {' | '.join(cells)} |")


if __name__ == "__main__":
    print_table(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
