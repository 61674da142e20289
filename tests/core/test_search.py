import pytest

from ltr_cli.core.errors import UserError
from ltr_cli.core.search import Trial, expand_grid, search_hyperparameters


def test_search_selects_first_best_eligible_trial():
    def run_trial(point):
        return Trial(point, point["a"], point["b"], is_eligible=point["a"] < 3)

    best, records = search_hyperparameters(expand_grid({"a": [1, 2, 3], "b": "xy"}), run_trial)
    assert (best.settings, best.result) == ({"a": 2, "b": "x"}, "x")
    assert [record["validation"] for record in records] == [1, 1, 2, 2, 3, 3]


def test_oversized_grid_raises_before_expansion():
    with pytest.raises(UserError, match="1,000,000,000,000 combinations"):
        expand_grid(dict.fromkeys("abcd", range(1000)))
