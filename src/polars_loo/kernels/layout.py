"""Moving values into observation order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_loo.kernels import simd
from polars_loo.kernels.jit import Floats, Ints, kernel, readonly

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
def _pick_columns(source: NDArray[Any], columns: Ints, out: Floats, offset: int) -> None:
    n_rows = len(source)
    # Rows that lie apart are read 16 at a time, so that each write fills whole cache lines.
    step = 16 if abs(source.strides[0]) > abs(source.strides[1]) else n_rows
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        for row in range(stop, min(stop + step, n_rows)):
            for j in range(min(len(columns), 4)):
                simd.prefetch(source[row, columns[j] :], 0)
        for j in range(len(columns)):
            column = np.uint64(columns[j])
            for i in range(start, stop):
                out[np.uint64(j), np.uint64(offset + i)] = source[np.uint64(i), column]


def pick_columns(values: NDArray[Any], columns: Ints, out: Floats, offset: int) -> None:
    """Copy some columns of a matrix with any strides into the rows of `out`, from `offset` on."""
    _pick_columns(readonly(values), columns, out, offset)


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
def mix_in(words: Ints, numbers: NDArray[Any], first: bool) -> None:
    """The multiplier's low 16 bits are the golden section, which keeps chains' draws apart."""
    for i in range(len(numbers)):
        words[i] = np.int64(numbers[i]) + (0 if first else words[i] * 0x5851F42D4C959E37)


@kernel
def encode(
    prints: Ints, start: int, table: Ints, count: int, codes: Codes, firsts: Codes
) -> tuple[int, int]:
    """Number distinct `prints` in order of appearance, in an open-addressed table.

    The table holds pairs of a print and its code plus 1. Stops when it is half full, and returns
    the position reached and the count of codes. The position of each new print is appended to
    `firsts`, whose first item counts them.
    """
    mask, one, last, code = np.uint64(len(table) - 1), np.uint64(1), 0, -1
    for i in range(np.uint64(start), np.uint64(len(prints))):
        word = prints[np.uint64(i)]
        if word == last and code >= 0:
            codes[np.uint64(i)] = code
            continue
        # Keys that count up get neighbouring slots; after a clash, the stride is a true hash.
        slot = np.uint64(2 * word) & mask
        while table[slot] != word or not table[slot + one]:
            if table[slot + one]:
                stride = (word ^ (word >> 32)) * 0x2545F4914F6CDD1D >> 32 | 1
                slot = (slot + np.uint64(2 * stride)) & mask
            elif 4 * count >= len(table):
                return np.int64(i), count  # type: ignore[return-value]
            else:
                count += 1
                table[slot], table[slot + one] = word, count
                firsts[0] += 1
                firsts[firsts[0]] = i
        last, code = word, table[slot + one] - 1
        codes[np.uint64(i)] = code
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
    cells: Floats,
    marks: NDArray[np.uint8],
) -> None:
    """Put filed values back into a flattened matrix, and count them in `marks`.

    Their first bucket begins at `first_row` of the matrix, or before it.
    """
    width, places = len(columns), np.uint32((1 << _DRAW_BITS) - 1)
    for bucket in range(len(starts) - 1):
        top, stop = first_row + (bucket << BUCKET_BITS), starts[bucket + 1] - starts[0]
        for i in range(starts[bucket] - starts[0], stop):
            soon = slots[np.uint32(min(i + 24, stop - 1))]
            ahead = (top + np.int64(soon >> _DRAW_BITS)) * width + columns[np.uint32(soon & places)]
            simd.prefetch(cells, ahead)
            simd.prefetch(marks, ahead)
            slot = slots[np.uint32(i)]
            row = top + np.int64(slot >> _DRAW_BITS)
            cell = np.uint64(row * width + columns[np.uint32(slot & places)])
            if cell < np.uint64(len(cells)):
                cells[cell], marks[cell] = values[np.uint32(i)], min(marks[cell] + 1, 2)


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
    in_a_row = True
    for j in range(len(draws)):
        in_a_row &= draws[j] == draws[0] + j
    for i in range(len(rows)):
        soon = rows[min(i + 4, len(rows) - 1)]
        for j in range(0, min(len(draws), 64) + 7, 8):
            simd.prefetch(out[soon], draws[0] + j)
        simd.prefetch(seen[soon], draws[0])
        row, marks, given = out[rows[i]], seen[rows[i]], values[i * len(draws) :]
        if in_a_row:  # These loops vectorise.
            row, marks = row[draws[0] :], marks[draws[0] :]
            for j in range(len(draws)):
                row[j] += given[j]
            for j in range(len(draws)):
                marks[j] += marks[j] < 2
            continue
        for j in range(len(draws)):
            draw = np.uint32(draws[j])
            row[draw] += given[j]
            marks[draw] = min(marks[draw] + 1, 2)
