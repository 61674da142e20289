"""Quotes and number notations in delimited text."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltr_cli.core.errors import UserError
from ltr_cli.io.tables import LINE_COLUMN, open_table


@pytest.fixture(scope="module")
def open_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def write_and_open(content):
        path.write_bytes(content.encode())
        return open_table(path)

    return write_and_open


def read_cells(table):
    return [list(row) for row in table.collect(table.rows.drop(LINE_COLUMN)).fill_null("").rows()]


def read_numbers(table, name="x"):
    return table.collect(table.rows.select(table.parse_number(name))).to_series().to_list()


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_stray_quotes_are_text(open_text, monkeypatch, separator, line_end):
    monkeypatch.setattr("ltr_cli.io.streams.BLOCK_BYTES", 200)
    titles = ["plain", "plain", '"Great product', 'TV 55"', '27" black', '"Best" buy', 'a "b" c']
    for seed in range(5):
        rng = np.random.default_rng(seed)
        rows = [[f"q{index}", str(rng.choice(titles)), "0"] for index in range(40)]
        rows = [row[seed % 3 :] + row[: seed % 3] for row in rows]
        content = line_end.join(map(separator.join, [["a", "b", "c"], *rows]))
        assert read_cells(open_text(content)) == rows


@given(st.lists(st.text('ab ,"\n\\', max_size=8), min_size=1, max_size=6), st.booleans())
def test_rfc_4180_cells_are_unchanged(open_text, texts, quote_all):
    rows = [[str(index), text] for index, text in enumerate(texts)]
    buffer = io.StringIO()
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    csv.writer(buffer, quoting=quoting).writerows([["id", "text"], *rows])
    assert read_cells(open_text(buffer.getvalue())) == rows


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('1,"Hello\nworld, again"', "Hello\nworld, again"),
        ('1, "a, b"', "a, b"),
        (r'1,"say \"a\", then b"', 'say "a", then b'),
    ],
)
def test_quoted_cell_may_contain_separators(open_text, line, expected):
    table = open_text(f'A "title\nid,text\n{line}\n2,b\n3,c\n')
    assert read_cells(table) == [["1", expected], ["2", "b"], ["3", "c"]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [('x,"open, y,z', "line 3: .* never closed"), ('x,"y,z\nx,y",z', "line 3: .* 2 rows")],
)
def test_ambiguous_quote_names_its_line(open_text, lines, message):
    with pytest.raises(UserError, match=message):
        open_text(f"a,b,c\nx,y,z\n{lines}\nx,y,z\nx,y,z\nx,y,z\n")


def test_repeated_header_is_not_a_row(open_text):
    assert read_cells(open_text("a,b\n1,2\na,b\na,4\n")) == [["1", "2"], ["a", "4"]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2.830", "182", "57"], [2830, 182, 57]),
        (["2,830", "182", "57"], [2830, 182, 57]),
        (["2.839", "1.000.001"], [2839, 1000001]),
        (["2.839", "0,5"], [2839, 0.5]),
        (["2.839", "0.5", "182"], [2.839, 0.5, 182]),
        (["2.830", "0", "1.500"], [2.83, 0, 1.5]),
        (["1 234,5", "\u22122"], [1234.5, -2]),
        (["30.38 EUR", "0", "-1.5 EUR"], [30.38, 0, -1.5]),
        (["1.030,38\u00a0€", "2,00\u00a0€"], [1030.38, 2]),
        (["$1,030.50", "-$2.00"], [1030.5, -2]),
        (["12.5%", "50%"], [0.125, 0.5]),
        (["1 star", "4 stars"], [1, 4]),
        (["120ms", "80ms"], [120, 80]),
        (["d1", "d2"], [None, None]),
        (["5 Elm", "7 Oak"], [None, None]),
    ],
)
def test_number_notation_is_inferred(open_text, cells, expected):
    assert read_numbers(open_text("q;x\n" + "".join(f"a;{cell}\n" for cell in cells))) == expected


@pytest.mark.parametrize("step", [1, -1])
def test_thousands_are_detected_in_sorted_file(open_text, step):
    values = list(range(0, 3000, 2))[::step]
    content = "q;x\n" + "".join(f"a;{value:,}\n".replace(",", ".") for value in values)
    assert read_numbers(open_text(content)) == values


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2.839", "182"], "could be 2.839 or 2839"),
        (["500 g", "2 kg"], r"unit changes \(g, kg\)"),
        (["1.2K", "3M", "950"], "unit changes"),
    ],
)
def test_ambiguous_notation_is_refused(open_text, cells, message):
    table = open_text("q;x\n" + "".join(f"7;{cell}\n" for cell in cells))
    assert read_numbers(table, "q") == [7] * len(cells)
    with pytest.raises(UserError, match=message):
        read_numbers(table)


def test_spaces_group_thousands_without_any_decimal_mark(open_text):
    assert list(read_numbers(open_text("id;x\na;1 040\nb;326\n"))) == [1040, 326]
