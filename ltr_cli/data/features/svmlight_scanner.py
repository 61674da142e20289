"""The compiled parser of svmlight lines.

No input causes an out-of-bounds read: the text ends with a line feed, no loop within a line skips
one, and a byte is read only if the previous byte is not a line feed.
Offsets are unsigned, which avoids numba's check for negative indices.
"""

import numpy as np
from numpy import uint16, uint64

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.data.dataset import FLOAT32_MAX

MAX_FEATURE_ID = 100_000
OK, BAD_LABEL, BAD_QUERY, BAD_PAIR, BAD_VALUE, DUPLICATE_ID, ID_TOO_LARGE = range(7)
_QUERY_START, _QUERY_STOP, _END = range(3)

_TAB, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _COLON, _E, _Q, _I, _D = b"\t #+-.:eqid"
_LINE_FEED, _RETURN = b"\n\r"
_LOWER_CASE = 32
_UINT_ZERO, _ONE, _TEN, _DIGIT_ZERO = uint64(0), uint64(1), uint64(10), uint64(ord("0"))
_NULL, _NAN, _NA, _NONE, _INF, _INFINITY = (
    int.from_bytes(word) for word in (b"null", b"nan", b"na", b"none", b"inf", b"infinity")
)
_MAX_EXACT_DIGITS = uint64(19)
_CHUNK_BYTES = 1 << 15
_POWERS_OF_TEN = np.array([float(10**power) for power in range(309)])


@compile_kernel
def _is_delimiter(byte: int) -> bool:
    return byte in (_SPACE, _TAB, _LINE_FEED, _RETURN, _HASH)


@compile_kernel
def _parse_number(text: Ints, offset: uint64) -> tuple[float, uint64]:
    """Returns a number in any notation and the offset after it, which is 0 if it is invalid."""
    sign = -1.0 if text[offset] == _MINUS else 1.0
    if text[offset] == _MINUS or text[offset] == _PLUS:
        offset += _ONE
    value, power, digits, has_point = 0.0, 0, 0, False
    while text[offset] - _DIGIT_ZERO < _TEN or (text[offset] == _POINT and not has_point):
        if text[offset] == _POINT:
            has_point = True
        else:
            digits += 1
            power -= has_point
            if value < 1e18:
                value = value * 10 + (text[offset] - _DIGIT_ZERO)
            else:
                power += 1
        offset += _ONE
    if digits == 0:
        word = 0
        while not _is_delimiter(text[offset]) and digits < 8:
            word = word << 8 | text[offset] | _LOWER_CASE
            digits += 1
            offset += _ONE
        if has_point or word not in (_NULL, _NAN, _NA, _NONE, _INF, _INFINITY):
            return 0.0, _UINT_ZERO
        value = np.inf if word in (_INF, _INFINITY) else np.nan
    elif text[offset] | _LOWER_CASE == _E:
        offset += _ONE
        exponent_sign = -1 if text[offset] == _MINUS else 1
        if text[offset] == _MINUS or text[offset] == _PLUS:
            offset += _ONE
        if text[offset] - _DIGIT_ZERO >= _TEN:
            return 0.0, _UINT_ZERO
        exponent = 0
        while text[offset] - _DIGIT_ZERO < _TEN:
            if exponent < 1 << 40:
                exponent = exponent * 10 + int(np.int64(text[offset] - _DIGIT_ZERO))
            offset += _ONE
        power += exponent_sign * exponent
    scale = _POWERS_OF_TEN[abs(power) if abs(power) < len(_POWERS_OF_TEN) else -1]
    value = value * scale if power > 0 else value / scale
    if value > FLOAT32_MAX:
        value = FLOAT32_MAX
    return sign * value, offset if _is_delimiter(text[offset]) else _UINT_ZERO


@compile_kernel
def count_lines(text: Ints) -> tuple[int, int]:
    """Returns the number of lines in `text`, and the number of non-empty lines."""
    line_count, nonempty_count = int(text[-1] == _LINE_FEED), 0
    for chunk_start in range(0, len(text) - 1, _CHUNK_BYTES):
        chunk_lines, chunk_nonempty = uint16(0), uint16(0)  # 16-bit counters vectorise best.
        for offset in range(
            uint64(chunk_start), uint64(min(chunk_start + _CHUNK_BYTES, len(text) - 1))
        ):
            byte, next_byte = text[offset], text[offset + _ONE]
            is_end = (byte == _LINE_FEED) | (byte == _RETURN)
            is_next_end = (next_byte == _LINE_FEED) | (next_byte == _RETURN)
            chunk_lines = uint16(
                chunk_lines + ((byte == _LINE_FEED) | is_end & (next_byte != _LINE_FEED))
            )
            chunk_nonempty = uint16(chunk_nonempty + (is_next_end & ~is_end))
        line_count, nonempty_count = (
            line_count + int(np.int64(chunk_lines)),
            nonempty_count + int(np.int64(chunk_nonempty)),
        )
    return line_count, nonempty_count


@compile_kernel
def scan_lines(
    text: Ints, first_id: int, features: Floats, labels: Floats, spans: Ints, last_row_by_id: Ints
) -> tuple[int, int, uint64]:
    """Parses until `text` or `features` ends. Returns an error code, the row count and an offset.

    Column 0 of `features` is id `first_id`; other ids are only recorded in `last_row_by_id`,
    which holds MAX_FEATURE_ID + 1 zeros. `spans` receives the offsets of each row's query id and
    of its end or comment. A row without a label leaves `labels` unchanged.
    """
    feature_count = uint64(features.shape[1])
    row, offset = 0, _UINT_ZERO
    while offset < uint64(len(text)) and row < len(features):
        if _is_delimiter(text[offset]):
            if text[offset] == _HASH:
                while text[offset] != _LINE_FEED and text[offset] != _RETURN:
                    offset += _ONE
            offset += _ONE
            continue
        stop = offset
        while not _is_delimiter(text[stop]) and text[stop] != _COLON:
            stop += _ONE
        if text[stop] != _COLON:
            label, stop = _parse_number(text, offset)
            if stop == _UINT_ZERO or not abs(label) < FLOAT32_MAX:
                return BAD_LABEL, row, offset
            labels[row] = label
            offset = stop
        values = features[row]
        while True:
            start = offset
            feature_id = _UINT_ZERO
            while text[offset] - _DIGIT_ZERO < _TEN:
                feature_id = feature_id * _TEN + (text[offset] - _DIGIT_ZERO)
                offset += _ONE
            if offset == start:
                if text[offset] == _SPACE or text[offset] == _TAB:
                    offset += _ONE
                    continue
                if _is_delimiter(text[offset]):
                    spans[row, _END] = offset
                    break
                for letter in (_Q, _I, _D, _COLON):
                    if text[offset] | _LOWER_CASE * (letter != _COLON) != letter:
                        return BAD_PAIR, row, start
                    offset += _ONE
                if _is_delimiter(text[offset]) or spans[row, _QUERY_START]:
                    return BAD_QUERY, row, start
                spans[row, _QUERY_START] = offset
                while not _is_delimiter(text[offset]):
                    if not text[offset]:  # A crash can leave a file padded with zero bytes.
                        return BAD_QUERY, row, start
                    offset += _ONE
                spans[row, _QUERY_STOP] = offset
                continue
            if text[offset] != _COLON:
                return BAD_PAIR, row, start
            if feature_id > uint64(MAX_FEATURE_ID) or offset - start > _MAX_EXACT_DIGITS:
                return ID_TOO_LARGE, row, start
            if last_row_by_id[feature_id] == row + 1:
                return DUPLICATE_ID, row, start
            last_row_by_id[feature_id] = row + 1

            # Nearly every value is plain digits and a point, with a space after it.
            offset += _ONE
            value_start = offset
            digits = text[offset] - _DIGIT_ZERO
            is_negative = False
            if digits >= _TEN and text[offset] == _MINUS:  # As a branch, it delays no later load.
                is_negative = True
                offset += _ONE
                digits = text[offset] - _DIGIT_ZERO
            is_plain = digits < _TEN
            decimals = _UINT_ZERO
            if is_plain:
                offset += _ONE
                while text[offset] - _DIGIT_ZERO < _TEN:
                    digits = digits * _TEN + (text[offset] - _DIGIT_ZERO)
                    offset += _ONE
                if text[offset] == _POINT:
                    offset += _ONE
                    point = offset
                    while text[offset] - _DIGIT_ZERO < _TEN:
                        digits = digits * _TEN + (text[offset] - _DIGIT_ZERO)
                        offset += _ONE
                    decimals = offset - point
            if is_plain and text[offset] == _SPACE and offset - value_start < _MAX_EXACT_DIGITS:
                value = np.int64(digits) / _POWERS_OF_TEN[decimals]
                value = -value if is_negative else value
                offset += _ONE
            else:
                value, offset = _parse_number(text, value_start)
                if offset == _UINT_ZERO:
                    return BAD_VALUE, row, start
            column = feature_id - uint64(first_id)
            if column < feature_count:
                values[column] = value
        row += 1
    return OK, row, offset
