"""Feeds damaged text to the parser, and compares it with a plain Python reading of the format.

Run it with NUMBA_BOUNDSCHECK=1 and an empty NUMBA_CACHE_DIR: `python fuzz_svmlight.py CASES`.
"""

import random
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ltr_cli.core.errors import UserError
from ltr_cli.data.features.svmlight import read_svmlight
from ltr_cli.io import streams

SEED = b"2 qid:a 1:0.5 3:-7e2 #docid = x\n0 qid:b 2:NULL 12:33.25 0:1\r\n\n1 qid:a 1:.5 4:-1 2:5.\n"
FRAGMENTS = [
    *(bytes([byte]) for byte in b"0123456789 \t\r\n#:.-+eEq\0\xff\x1a"),
    *(b"qid:", b"nan", b"inf", b"Infinity", b"9" * 25, b"0" * 25, b"e999", b"e-999", b"100001:1"),
]
NUMBER = re.compile(rb"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|null|nan?|none|inf|infinity)", re.I)
FLOAT32_MAX = float(np.finfo(np.float32).max)


def parse_number(word):
    if not NUMBER.fullmatch(word):
        raise ValueError(word)
    return (
        np.nan
        if word.lstrip(b"+-")[:1] in b"nN"
        else np.clip(float(word), -FLOAT32_MAX, FLOAT32_MAX)
    )


def parse_reference(text):
    """Each row's label, query id and features. Raises ValueError for a file to refuse."""
    rows = []
    for line in text.splitlines():
        if not (words := re.findall(rb"[^ \t]+", line.partition(b"#")[0])):
            continue
        label = None if b":" in words[0] else parse_number(words.pop(0))
        query, features = None, {}
        for key, value in (word.split(b":", 1) for word in words):
            if key.lower() == b"qid" and value and b"\0" not in value and query is None:
                query = value
            elif (
                key.isdigit() and len(key) < 20 and int(key) <= 100_000 and int(key) not in features
            ):
                features[int(key)] = parse_number(value)
            else:
                raise ValueError(key)
        if label is not None and not abs(label) < FLOAT32_MAX:
            raise ValueError(label)
        rows.append((label, query, features))
    if len({(label is None, query is None) for label, query, _ in rows}) != 1:
        raise ValueError("no rows, or rows of different kinds")
    return rows


def check_text(path, text):
    """Returns whether the text was accepted."""
    path.write_bytes(text)
    try:
        expected = parse_reference(text)
    except ValueError:
        expected = None
    try:
        rows = read_svmlight(path)
    except UserError:
        assert expected is None, text
        return False
    assert expected is not None, text
    matrix = np.zeros((len(expected), len(rows.columns.ids)), np.float32)
    for row, (_, _, features) in zip(matrix, expected, strict=True):
        row[[rows.columns.ids.index(key) for key in features]] = list(features.values())
    assert np.array_equal(rows.features, matrix, equal_nan=True), text
    if expected[0][0] is not None:
        assert np.array_equal(rows.labels, np.float32([label for label, _, _ in expected])), text
    return True


def main(cases):
    rng, accepted = random.Random(0), 0
    with TemporaryDirectory() as directory:
        for _ in range(cases):
            text = bytearray(SEED)
            for _ in range(rng.choice([1, 1, 2, 3, 20])):
                offset = rng.randrange(len(text) + 1)
                text[offset : offset + rng.choice([0, 0, 1, 3, 99])] = rng.choice(
                    [*FRAGMENTS, rng.randbytes(2)]
                )
            streams.BLOCK_BYTES = rng.choice([7, 40, 1000])
            accepted += check_text(Path(directory, "case"), bytes(text))
    print(accepted)


if __name__ == "__main__":
    main(int(sys.argv[1]))
