"""Synthetic svmlight files shaped like the large benchmarks. They are written once and kept."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import WORK_DIRECTORY
from ltr_cli.core.arrays import compute_offsets, compute_segment_ids
from ltr_cli.core.files import write_atomically
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.data.features.synthetic import SHAPES, SyntheticDataGenerator
from ltr_cli.io.streams import map_buffered

MAX_PAIR_BYTES = 32
_SPACE, _COLON, _POINT, _MINUS, _ZERO, _LINE_FEED = b" :.-0\n"
_QID = tuple(b" qid:")


class SplitPaths(NamedTuple):
    train: Path
    valid: Path
    test: Path


def generate_yahoo_like(fraction=1.0):
    """Sparse features in [0, 1]. At full size, 710,000 rows in about 2 GB."""
    return _generate_files("yahoo", (19_944, 2_994, 6_983), fraction, decimals=5)


def generate_mslr_like(fraction=1.0):
    """136 dense raw features. At full size, WEB30K's 3.8 million rows in about 5 GB."""
    return _generate_files("mslr", (18_919, 6_306, 6_306), fraction, decimals=4)


def _generate_files(like, full_sizes, fraction, decimals):
    directory = WORK_DIRECTORY / f"synthetic-{like}-{fraction:g}"
    files = SplitPaths(*(directory / f"{split}.txt" for split in SplitPaths._fields))
    counts = [max(2, round(size * fraction)) for size in full_sizes]
    for path, query_count, id_offset in zip(
        files, counts, compute_offsets(np.array(counts)), strict=False
    ):
        if not path.exists():
            _write_svmlight(
                path,
                SyntheticDataGenerator(SHAPES[like], seed=0),
                query_count,
                id_offset + 1,
                decimals,
            )
    return files


def _write_svmlight(path, generator, query_count, first_id, decimals):
    sizes = generator.sample_list_sizes(path.stem, query_count)

    def format_batch(batch):
        features, grades = generator.generate_batch(path.stem, sizes, batch)
        ids = first_id + batch.start + compute_segment_ids(compute_offsets(sizes[batch]))
        text = np.empty((features.size + len(features)) * MAX_PAIR_BYTES, np.uint8)
        is_sparse = generator.shape.density < 1
        return text[: _format_rows(features, grades, ids, 10**decimals, is_sparse, text)]

    with write_atomically(path) as temporary_path, temporary_path.open("wb") as output:
        output.writelines(map_buffered(format_batch, generator.split_batches(sizes)))


@compile_kernel
def _write_digits(text, offset, number):
    stop, quotient = offset + 1, number // 10
    while quotient:
        stop, quotient = stop + 1, quotient // 10
    for index in range(stop - 1, offset - 1, -1):
        text[index] = _ZERO + number % 10
        number //= 10
    return stop


@compile_kernel
def _format_rows(features, grades, query_ids, unit, is_sparse, text):
    offset = np.int64(0)
    for row in range(len(features)):
        offset = _write_digits(text, offset, int(grades[row]))
        for letter in _QID:
            text[offset] = letter
            offset += 1
        offset = _write_digits(text, offset, query_ids[row])
        for column in range(features.shape[1]):
            value = features[row, column]
            if is_sparse and value == 0:
                continue
            text[offset] = _SPACE
            offset = _write_digits(text, offset + 1, column + 1)
            text[offset], text[offset + 1] = _COLON, _MINUS
            integer_part, fraction = divmod(int(abs(value) * unit + 0.5), unit)
            offset = _write_digits(text, offset + 1 + (value < 0), integer_part)
            if fraction:  # The leading 1 keeps the fraction's zeros, and is replaced by the point.
                point, offset = offset, _write_digits(text, offset, unit + fraction)
                text[point] = _POINT
                while text[offset - 1] == _ZERO:
                    offset -= 1
        text[offset] = _LINE_FEED
        offset += 1
    return offset
