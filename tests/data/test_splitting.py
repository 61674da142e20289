import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltr_cli.core.errors import UserError
from ltr_cli.data.splitting import split_ids

FRACTIONS = {"test": 0.2, "valid": 0.25}


@given(st.lists(st.integers(0, 50), min_size=3).filter(lambda ids: len(set(ids)) > 2), st.randoms())
def test_splits_partition_ids_independently_of_row_order(ids, random):
    def select_ids(ids):
        return {name: set(ids[rows]) for name, rows in split_ids(ids, FRACTIONS, 0).items()}

    splits = select_ids(np.array(ids))
    assert splits == select_ids(np.array(random.sample(ids, len(ids))))
    assert all(splits.values())
    assert sorted(id_ for split in splits.values() for id_ in split) == sorted(set(ids))


def test_each_fraction_applies_to_remaining_ids():
    sizes = {name: len(rows) for name, rows in split_ids(np.arange(100), FRACTIONS, 0).items()}
    assert sizes == {"test": 20, "valid": 20, "train": 60}


def test_folds_test_every_id_once():
    folds = [split_ids(np.arange(23), {}, 0, fold=(number, 5))["test"] for number in range(1, 6)]
    assert sorted(np.concatenate(folds)) == list(range(23))


def test_too_few_ids_raise_user_error():
    with pytest.raises(UserError, match=r"too few queries \(2\)"):
        split_ids(["a", "b"], FRACTIONS, 0)
