"""Detection of bitwise identical sparse rows, by hashing."""

import numpy as np

from covey.kernels.indexing import Array, iter_offsets
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.jit import kernel_no_alloc

_HASH_MULTIPLIER = 0x1E3779B97F4A7C16


def find_first_occurrences(rows: SparseRows, row_indices: Array) -> Array:
    """Return, for each of `row_indices`, the first of them with an identical float64 row.

    After a hash collision, a row is reported as its own first occurrence.
    """
    hashes = np.zeros(len(row_indices), np.uint64)
    _hash_rows(rows.select_rows(row_indices), rows.weights.view(np.uint64), hashes)
    _, first_indices, hash_ids = np.unique(hashes, return_index=True, return_inverse=True)
    first_rows = row_indices[first_indices[hash_ids]]
    _reject_collisions(rows, row_indices, first_rows)
    return first_rows


@kernel_no_alloc
def _hash_rows(rows: SparseRows, weight_bits: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            term_hash = np.uint64(rows.terms[offset]) * np.uint64(_HASH_MULTIPLIER) + np.uint64(1)
            hashes[row] += weight_bits[offset] * term_hash


@kernel_no_alloc
def _reject_collisions(rows: SparseRows, row_indices: Array, first_rows: Array) -> None:
    starts, ends, terms, weights = rows
    for index, row in enumerate(row_indices):
        start, first_start = starts[row], starts[first_rows[index]]
        length = ends[row] - start
        is_equal = length == ends[first_rows[index]] - first_start
        for offset in range(length if is_equal and start != first_start else 0):
            is_equal &= terms[start + offset] == terms[first_start + offset]
            is_equal &= weights[start + offset] == weights[first_start + offset]
        if not is_equal:
            first_rows[index] = row
