import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ltr_cli
from ltr_cli.core.errors import UserError
from ltr_cli.data.features.encoding import MAX_INDICATOR_COUNT
from ltr_cli.data.load import read_split
from ltr_cli.data.options import ColumnOptions


@pytest.fixture
def brands(frame):
    """The best brand is in the middle of the alphabet, so no ordinal code can rank linearly."""
    brand = pl.col("label").replace_strict({0: "zeta", 1: "acme", 2: "mé"})
    return frame.with_columns(brand=brand).drop("signal")


@pytest.mark.parametrize("learner", ["{method: ranksvm}", "{method: lambdamart, min_leaf: 5}"])
def test_stored_ranker_encodes_files_and_frames(ltr, brands, learner, write_file):
    brands.write_csv("data.csv")
    write_file("spec.yaml", f"dataset: {{path: data.csv}}\nlearners: {{m: {learner}}}\n")
    ltr("run", "spec.yaml", "--out", "run")
    candidates = pl.DataFrame({"Brand": ["me\u0301", " ACME", "zeta", "new", None], "noise": 0.5})
    candidates.write_csv("candidates.csv")
    result = ltr("predict", "run", "candidates.csv")
    scores = np.array(result.out.split(), float)
    assert scores[0] > scores[1] > scores[2]
    assert scores[3] == scores[4]
    assert "read as missing: new" in result.err
    ranker = ltr_cli.load("run")
    for rows in (candidates, candidates.to_pandas().astype({"Brand": "category"})):
        assert_allclose(ranker.predict(rows), scores, rtol=1e-6)


def test_fit_encodes_text_column(brands):
    features = brands.select("noise", "brand").to_pandas()
    ranker = ltr_cli.fit(features, brands["label"], brands["qid"], method="regression")
    assert ranker.columns.names == ["noise", "brand=acme", "brand=mé", "brand=zeta"]
    assert np.corrcoef(ranker.predict(features), brands["label"])[0, 1] > 0.99


def test_text_dates_and_id_aliases_are_not_categorical(brands, load_frames):
    columns = {
        "keywords": "about " + pl.col("qid"),
        "url": "/" + pl.col("doc_id"),
        "summary": pl.format("item {}", pl.int_range(180)),
        "day": pl.format("2024-01-0{}", pl.col("label") + 1),
        "label_name": "brand",
        "verdict": pl.col("label").replace_strict({0: "Bad", 1: "Fair", 2: "Good"}),
    }
    assert list(load_frames(path=brands.with_columns(**columns)).columns.categories) == ["brand"]
    with pytest.raises(UserError, match="holds text"):
        load_frames(path=brands.with_columns(**columns), columns={"features": "summary"})


def test_numeric_codes_are_categorical_when_declared(write_file):
    options = ColumnOptions(categorical="shop_id")
    _, columns = read_split(write_file("a.csv", "qid,shop_id\n1,7\n1,12.0\n"), options=options)
    split, _ = read_split(write_file("b.csv", "shop_id\n12\nNULL\n"), columns)
    assert columns.names == ["shop_id=12", "shop_id=7"]
    assert_array_equal(split.documents.features, [[1, 0], [np.nan, np.nan]])


def test_only_most_frequent_categories_are_encoded(write_file, log):
    rows = "".join(f"1,c{index}\n" * (5 + index) for index in range(MAX_INDICATOR_COUNT + 2))
    split, columns = read_split(write_file("f.csv", "qid,kind\n" + rows))
    assert columns.feature_count == MAX_INDICATOR_COUNT
    assert np.isnan(split.documents.features[:, 0]).sum() == 11
    assert "2 rarer categories (11 rows)" in log.text
