import polars as pl
import pytest

from ltr_cli.core.csv_text import escape_csv_frame, escape_csv_text

FORMULAS = ["=1+1", " @SUM(A1)", "-2+3", "+cmd", "\t=1", "-1\n"]
PLAIN_TEXTS = ["-1", "+1.5e3", "a=b", "", "naïve"]
EXPECTED = [f"'{text}" for text in FORMULAS] + PLAIN_TEXTS


def test_escape_csv_text_prefixes_only_formulas():
    assert list(map(escape_csv_text, FORMULAS + PLAIN_TEXTS)) == EXPECTED


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_escape_csv_frame_matches_escape_csv_text(dtype):
    texts = pl.Series("=id", [*FORMULAS, *PLAIN_TEXTS, None], dtype)
    escaped = escape_csv_frame(texts.to_frame().with_columns(score=-1.5))
    assert escaped.to_dict(as_series=False) == {
        "'=id": [*EXPECTED, None],
        "score": [-1.5] * len(texts),
    }
