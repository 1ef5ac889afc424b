"""Scaling rows by powers of two, which is exact, to keep their dot products within the range of float32."""

from collections.abc import Iterator

import numpy as np

from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows

MAX_ROW_EXPONENT = 20  # The rows of a batch are scaled to between about 2**-20 and 2**20.
# Next to such rows, a sum outside 2**-80 to 2**80 is negligible or dominant to float64 precision.
MAX_SUM_EXPONENT = 80


def has_moderate_scale(rows: SparseRows) -> bool:
    """Return whether every row's length is within a factor of 2**MAX_ROW_EXPONENT of 1."""
    squares, limit = rows.compute_squared_norms(), 4.0**MAX_ROW_EXPONENT
    return bool(((squares >= 1 / limit) & (squares <= limit)).all())


def shift_exponents(rows: SparseRows, shifts: Array | int) -> SparseRows:
    """Return a copy of `rows` with each multiplied by 2 to the power of its entry in `shifts`."""
    result = rows.compact_rows()
    with np.errstate(under="ignore"):
        np.ldexp(
            result.weights,
            np.repeat(np.broadcast_to(shifts, rows.row_count), rows.lengths),
            out=result.weights,
        )
    return result


def split_by_scale(rows: SparseRows) -> Iterator[tuple[SparseRows, int]]:
    """Yield consecutive groups of the nonempty `rows`, each divided by 2**exponent, with that exponent."""
    compact_rows = rows.compact_rows()
    exponents = np.frexp(np.maximum.reduceat(np.abs(compact_rows.weights), compact_rows.starts))[1]
    start = 0
    while start < rows.row_count:
        maxima, minima = np.maximum.accumulate(exponents[start:]), np.minimum.accumulate(exponents[start:])
        row_count = int(np.count_nonzero(maxima - minima <= 2 * MAX_ROW_EXPONENT))
        exponent = int(maxima[row_count - 1] + minima[row_count - 1]) // 2
        yield shift_exponents(rows.select_rows(slice(start, start + row_count)), -exponent), exponent
        start += row_count
