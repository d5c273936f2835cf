"""Moving values into observation order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import simd
from .jit import Floats, Ints, kernel, readonly

Codes = NDArray[np.int32]
Bytes = NDArray[np.uint8]

# A scattered value is filed under its observation's bucket, with one word that holds the
# observation's place in the bucket and the draw.
BUCKET_BITS, _DRAW_BITS = 8, 24


@kernel
def _transpose(source: NDArray[Any], out: NDArray[Any]) -> None:
    """Eight source rows at a time, so that each write fills a cache line."""
    n_rows, n_columns = source.shape
    ahead = 8 * source.strides[0] // source.itemsize
    for start in range(0, n_rows - 7, 8):
        for first in range(0, n_columns, 8):
            for k in range(8):
                simd.prefetch(source[start + k, first:], ahead)
            for column in range(first, min(first + 8, n_columns)):
                for k in range(8):
                    out[np.uint64(column), np.uint64(start + k)] = source[
                        np.uint64(start + k), np.uint64(column)
                    ]
    for row in range(n_rows - n_rows % 8, n_rows):
        for column in range(n_columns):
            out[column, row] = source[row, column]


def contiguous(values: NDArray[Any], dtype: Any = np.float64) -> NDArray[Any]:
    """A matrix in C order; itself if it is already."""
    by_column = abs(values.strides[0]) < abs(values.strides[1]) and min(values.shape) > 1
    # NumPy's own transpose is several times slower, but not worth a compilation for little data.
    if by_column and values.size > 2**16 and values.dtype in (np.float32, np.float64):
        out = np.empty(values.shape, dtype)
        _transpose(readonly(values.T), out)
        return out
    return np.require(values, dtype, ["C", "A"])


@kernel
def bytes_repeat(x: Bytes, phase: int, period: int, shift: int, pattern: Bytes) -> bool:
    """Whether each period of x is `pattern`; or, if that is empty, one item of `shift` bytes.

    x starts `phase` bytes into a period.
    """
    start = 0
    while start < len(x):
        stop = min(start + period - phase, len(x))
        own = x[start + shift : stop]
        expected = pattern[phase:] if len(pattern) else x[start:]
        differences = np.uint8(0)
        for i in range(len(own)):
            differences = np.uint8(differences | np.uint8(own[i] ^ expected[i]))
        if differences:
            return False
        start, phase = stop, 0
    return True


def rows_repeat(matrix: NDArray[Any]) -> bool:
    """Whether every row has the same bytes as the first."""
    raw = readonly(np.ascontiguousarray(matrix).view(np.uint8))
    return bytes_repeat(raw[1:].ravel(), 0, raw.shape[1], 0, raw[0])


@kernel
def mix_in(words: Ints, numbers: NDArray[Any]) -> None:
    for i in range(len(numbers)):
        words[i] = words[i] * 0x5851F42D4C957F2D + np.int64(numbers[i])


@kernel
def encode(
    prints: Ints, start: int, table: Ints, count: int, codes: Codes, firsts: Codes
) -> tuple[int, int]:
    """Number distinct `prints` in order of appearance, in an open-addressed (print, code) table.

    Stops when the table is half full, and returns the position reached and the count of codes.
    The position of each new print is appended to `firsts`, whose first item counts them.
    """
    mask = len(table) - 1
    for i in range(start, len(prints)):
        word = prints[i]
        # Keys that count up get neighbouring slots; after a clash, the stride is a true hash.
        slot = word & mask
        while table[slot, 1] >= 0 and table[slot, 0] != word:
            slot = (slot + ((word ^ (word >> 32)) * 0x2545F4914F6CDD1D >> 32 | 1)) & mask
        if table[slot, 1] < 0:
            if 2 * count >= len(table):
                return i, count
            table[slot, 0], table[slot, 1] = word, count
            count += 1
            firsts[0] += 1
            firsts[firsts[0]] = i
        codes[i] = table[slot, 1]
    return len(prints), count


@kernel
def count_off(codes: Codes, counts: Codes, out: Codes) -> None:
    """For each code, how often it has come before."""
    for i in range(len(codes)):
        out[i] = counts[codes[i]]
        counts[codes[i]] += 1


@kernel
def _file(
    obs: Codes,
    draws: Codes,
    values: NDArray[Any],
    ends: Ints,
    slots: NDArray[np.uint32],
    out: NDArray[Any],
) -> None:
    for i in range(len(obs)):
        ends[np.uint32(obs[i] >> BUCKET_BITS) + 2] += 1
    for bucket in range(2, len(ends)):
        ends[bucket] += ends[bucket - 1]
    for i in range(len(obs)):
        cursor = np.uint32(obs[i] >> BUCKET_BITS) + 1
        place = np.uint64(ends[cursor])
        ends[cursor] += 1
        slots[place], out[place] = (obs[i] << _DRAW_BITS) | draws[i], values[i]


def file_by_bucket(
    obs: Codes, draws: Codes, values: NDArray[Any]
) -> tuple[Ints, NDArray[np.uint32], NDArray[Any]]:
    """Sort values by bucket. Returns where each bucket starts, the slots and the values."""
    ends = np.zeros((int(obs.max()) >> BUCKET_BITS) + 3, np.int64)
    slots, out = np.empty(len(obs), np.uint32), np.empty_like(values)
    _file(obs, draws, readonly(values), ends, slots, out)
    return ends[:-1], slots, out


@kernel
def place_scattered(
    starts: Codes,
    first_row: int,
    columns: Codes,
    slots: NDArray[np.uint32],
    values: NDArray[Any],
    out: Floats,
    seen: NDArray[np.uint8],
) -> None:
    """Put back filed values, whose first bucket begins at `first_row` of `out`, or before it."""
    for bucket in range(len(starts) - 1):
        for i in range(starts[bucket] - starts[0], starts[bucket + 1] - starts[0]):
            row = first_row + (bucket << BUCKET_BITS) + np.int64(slots[i] >> _DRAW_BITS)
            if 0 <= row < len(out):
                draw = np.uint32(columns[np.uint32(slots[i] & ((1 << _DRAW_BITS) - 1))])
                out[row, draw] = values[i]
                seen[row, draw] = min(seen[row, draw] + 1, 2)


@kernel
def add_rows(targets: Ints, values: Floats, out: Floats) -> None:
    """Add each row of `values` to its row of `out`."""
    for i in range(len(targets)):
        row, given = out[targets[i]], values[i]
        for j in range(len(given)):
            row[j] += given[j]


@kernel
def place_rectangle(
    rows: Codes, draws: Codes, values: NDArray[Any], out: Floats, seen: NDArray[np.uint8]
) -> None:
    """Add a flattened rows × draws rectangle to `out`."""
    for i in range(len(rows)):
        row, marks, given = out[rows[i]], seen[rows[i]], values[i * len(draws) :]
        for j in range(len(draws)):
            draw = np.uint32(draws[j])
            row[draw] += given[j]
            marks[draw] = min(marks[draw] + 1, 2)
