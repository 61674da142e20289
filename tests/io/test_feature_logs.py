import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ltr_cli.io.feature_logs import expand_feature_logs
from ltr_cli.io.tables import open_table

OPENSEARCH_LOGS = [
    [{"entry": [{"name": "title", "value": 1.5}, {"name": "price(usd)", "value": -2e-07}]}],
    [{"entry": [{"name": "title"}, {"value": 3, "name": "price(usd)"}]}],
    None,
]


@pytest.mark.parametrize(
    ("column", "logs"),
    [
        ("[features]", ["title=1.5,price(usd)=-2.0E-7", "price(usd)=3.0", None]),
        ("_ltrlog", OPENSEARCH_LOGS),
        ("_ltrlog", [log and json.dumps(log) for log in OPENSEARCH_LOGS]),
    ],
)
def test_omitted_feature_is_zero_and_absent_log_is_missing(column, logs, tmp_path):
    path = tmp_path / "hits.jsonl"
    path.write_text("".join(json.dumps({"id": "a", column: log}) + "\n" for log in logs))
    table, names = expand_feature_logs(open_table(path))
    assert names == ["price(usd)", "title"]
    values = table.collect(table.rows.select(map(table.parse_number, names))).to_numpy()
    assert_array_equal(values, [[-2e-7, 1.5], [3, 0], [np.nan, np.nan]])
