import bz2
import gzip
import lzma
import os
import subprocess
import sys
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.svmlight import read_svmlight
from ltr_cli.data.load import read_split
from ltr_cli.io import streams


@pytest.mark.parametrize(
    "name", ["mq2008/S1.txt", "mslr-sample/test.txt", "lightgbm-rank/rank.test"]
)
def test_real_files_match_scikit_learn(public_data, name):
    from sklearn.datasets import load_svmlight_file

    features, labels = load_svmlight_file(public_data / name, zero_based=False)
    split, _ = read_split(public_data / name)
    assert_array_equal(split.documents.features, features.toarray().astype("f4")[split.input_rows])
    assert_array_equal(split.labels, labels[split.input_rows])


@given(
    st.lists(st.floats(-1e38, 1e38), min_size=1, max_size=30),
    st.sampled_from(["{!r}", "{:.6f}", "{:+.3E}", "{:.0f}", "{:.30f}", "{:g}"]),
)
def test_numbers_match_python_float(tmp_path_factory, values, number_format):
    words = [number_format.format(value) for value in values]
    path = tmp_path_factory.getbasetemp() / "numbers"
    path.write_text("0 qid:1 " + " ".join(f"{id}:{word}" for id, word in enumerate(words, 1)))
    assert_array_equal(read_svmlight(path).features[0], np.float32([float(word) for word in words]))


def test_fuzzed_text_matches_reference_parser_within_bounds(tmp_path):
    command = [sys.executable, Path(__file__).with_name("fuzz_svmlight.py"), "1500"]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 150 < int(result.stdout) < 1350


@pytest.mark.parametrize("threads", ["1", "3"])
def test_late_feature_ids_widen_earlier_blocks(write_file, monkeypatch, threads):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 100)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    expected = np.zeros((200, 22), np.float32)
    ids = [0 if row == 150 else 1 + row // 10 + row % 2 for row in range(200)]
    expected[np.arange(200), ids] = np.arange(200) + 1
    text = "".join(f"1 qid:{row // 30} {id}:{row + 1}\n" for row, id in enumerate(ids))
    split, _ = read_split(write_file("f", text))
    assert_array_equal(split.documents.features, expected)
    assert np.diff(split.offsets).tolist() == [30] * 6 + [20]
    with pytest.raises(UserError, match="line 203: 'x'"):
        read_split(write_file("f", text + "\r\n#\nx\n"))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_file_matches_plain_file(write_file, format_queries, suffix, module):
    text = format_queries(range(50)).encode()
    rows = read_svmlight(write_file(f"f.txt.{suffix}", module.compress(text)))
    assert_array_equal(rows.features, read_svmlight(write_file("f.txt", text)).features)
    assert rows.checksum == sha256(text).hexdigest()
    with pytest.raises(UserError, match="download it again"):
        read_svmlight(write_file(f"cut.{suffix}", module.compress(text)[:-20]))


@pytest.mark.parametrize("text", ["", "\ufeff", "\n# Only a comment\n"])
def test_file_without_rows_is_refused(write_file, text):
    with pytest.raises(UserError, match="no data rows"):
        read_split(write_file("f", text))


def test_overlong_line_is_refused(write_file):
    with pytest.raises(UserError, match="line longer than the limit"):
        read_split(write_file("f", b"1" * (streams.BLOCK_BYTES + streams.MAX_LINE_BYTES)))


def test_group_file_defines_queries(write_file):
    path = write_file("rank.train", "1 1:1\n0 1:2\n2 2:3\n")
    with pytest.raises(UserError, match=r"rank\.train\.query beside it"):
        read_split(path)
    write_file("rank.train.query", "\ufeff2\r\n\r\n1 \r\n")
    assert read_split(path)[0].offsets.tolist() == [0, 2, 3]
    write_file("rank.train.query", "2\n2\n")
    with pytest.raises(UserError, match=r"adds up to 4 rows, but .* has 3"):
        read_split(path)
    write_file("rank.train.query", "4\n-1\n")
    with pytest.raises(UserError, match="line 2"):
        read_split(path)


def test_ordinal_ids_are_not_merged_across_files(write_file, format_queries):
    files = [
        write_file("a", format_queries([1, 2])),
        write_file("b", format_queries([1, 2], offset=9)),
    ]
    split, _ = read_split(files)
    assert split.query_ids.tolist() == ["1", "2", "1@2", "2@2"]


def test_query_continues_across_files(write_file, format_queries):
    split, _ = read_split(
        [write_file("a", format_queries([7, 8])), write_file("b", format_queries([7], offset=9))]
    )
    assert split.input_rows.tolist() == [0, 1, 2, 6, 7, 8, 3, 4, 5]
    assert split.documents.features[:, 0].tolist() == [0, 1, 2, 9, 10, 11, 0, 1, 2]


def test_file_is_aligned_to_stored_columns(write_file, caplog):
    _, columns = read_split(write_file("train", "1 qid:1 1:1 3:1\n"))
    stored = Columns(**asdict(columns))
    split, _ = read_split(write_file("narrow", "qid:9 2:5\n"), stored)
    assert split.documents.features.tolist() == [[0, 5, 0]]
    assert split.labels.tolist() == [-1]
    assert not caplog.text
    split, _ = read_split(write_file("wide", "0:9 1:1 4:9\n3:3\n"), stored)
    assert split.documents.features.tolist() == [[1, 0, 0], [0, 0, 3]]
    assert "does not know" in caplog.text
