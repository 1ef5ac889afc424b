"""The sparse matrix layout that kernels use, and operations on its rows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from covey.kernels.indexing import Array, iter_offsets, unsigned
from covey.kernels.simd import prefetch_element
from covey.runtime.communicator import Communicator
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc


class SparseRows(NamedTuple):
    """Row r has the ascending term ids `terms[starts[r]:ends[r]]`, and `weights` at the same offsets.

    Unlike in CSR, rows may be stored in any order and with gaps, so selecting rows copies no entries.
    """

    starts: Array  # int64
    ends: Array  # int64
    terms: Array  # uint32
    weights: Array  # float32 or float64

    @property
    def row_count(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Array:
        return self.ends - self.starts

    def select_rows(self, selection: Any) -> SparseRows:
        """Return a view of the rows at `selection`, which is a slice, an index array or a mask."""
        return SparseRows(self.starts[selection], self.ends[selection], self.terms, self.weights)

    def pad_rows(self, row_count: int) -> SparseRows:
        """Return these rows followed by empty ones, `row_count` in total."""
        padding = np.zeros(row_count - self.row_count, np.int64)
        return self._replace(starts=np.append(self.starts, padding), ends=np.append(self.ends, padding))

    def split_columns(self, boundaries: Array) -> list[SparseRows]:
        """Return a view of the rows for each range of terms between `boundaries`, which cover all their terms."""
        if len(boundaries) == 2:
            return [self]
        offsets = np.empty((len(boundaries), self.row_count), np.int64)
        offsets[0], offsets[-1] = self.starts, self.ends
        _search_terms(self, boundaries[1:-1].astype(np.int64), offsets[1:-1])
        return [self._replace(starts=starts, ends=ends) for starts, ends in pairwise(offsets)]

    def compact_rows(self, dtype: DTypeLike | None = None) -> SparseRows:
        """Return a copy whose rows are stored in order, without gaps."""
        compacted = allocate_rows(self.lengths, dtype or self.weights.dtype)
        copy_rows(self, compacted)
        return compacted

    def compute_squared_norms(self) -> Array:
        """Return each row's squared L2 norm, in float64."""
        squared_norms = np.empty(self.row_count)
        _compute_squared_norms(self, squared_norms)
        return squared_norms

    def has_negative_weights(self) -> bool:
        return _has_negative_weights(self)

    def to_csr(self, term_count: int) -> csr_array:
        compacted = self.compact_rows()
        index_dtype = np.int32 if len(compacted.terms) < 2**31 else np.int64
        indptr = np.append(compacted.starts, len(compacted.terms)).astype(index_dtype)
        return csr_array(
            (compacted.weights, compacted.terms.view(np.int32), indptr), shape=(self.row_count, term_count)
        )


def wrap_csr(matrix: csr_array) -> SparseRows:
    """Return a view of a matrix of floats whose indices are sorted, distinct and in range."""
    indptr = matrix.indptr.astype(np.int64)
    terms = np.require(matrix.indices, np.int32, ["C", "W"]).view(np.uint32)
    return SparseRows(indptr[:-1], indptr[1:].copy(), terms, np.require(matrix.data, None, ["C", "W"]))


def allocate_rows(lengths: Array, dtype: DTypeLike, extra_capacity: int = 0) -> SparseRows:
    """Return uninitialized rows of the given `lengths`, with capacity for `extra_capacity` more entries."""
    ends = np.cumsum(lengths, dtype=np.int64)
    size = int(lengths.sum()) + extra_capacity
    return SparseRows(ends - lengths, ends, np.empty(size, np.uint32), np.empty(size, dtype))


def allgather_rows(rows: SparseRows, comm: Communicator) -> SparseRows:
    """Return the `rows` of all ranks, concatenated in rank order. Collective."""
    if comm.size == 1:
        return rows
    lengths, dtypes = zip(*comm.allgather((rows.lengths, rows.weights.dtype.str)), strict=True)
    result = allocate_rows(np.concatenate(lengths), dtypes[0])
    first_row = sum(map(len, lengths[: comm.rank]))
    copy_rows(rows, result.select_rows(slice(first_row, first_row + rows.row_count)))
    boundaries = np.cumsum([0, *(rank_lengths.sum() for rank_lengths in lengths)])
    comm.allgather_ranges(result.terms, boundaries)
    comm.allgather_ranges(result.weights, boundaries)
    return result


def alltoall_rows(
    parts: Sequence[SparseRows], comm: Communicator, dtype: DTypeLike | None = None
) -> SparseRows:
    """Send `parts[r]` to rank r as `dtype`, and return the received rows in order of sender. Collective.

    There must be several ranks, and all `parts` must be views of the same entries.
    """
    starts, ends = np.concatenate([part[:2] for part in parts], axis=1)
    sent = parts[0]._replace(starts=starts, ends=ends).compact_rows(dtype)
    sent_lengths = [part.lengths for part in parts]
    received_lengths = comm.alltoall(sent_lengths)
    received = allocate_rows(np.concatenate(received_lengths), sent.weights.dtype)
    send_counts = [int(lengths.sum()) for lengths in sent_lengths]
    receive_counts = [int(lengths.sum()) for lengths in received_lengths]
    comm.alltoall_ranges(sent.terms, send_counts, received.terms, receive_counts)
    comm.alltoall_ranges(sent.weights, send_counts, received.weights, receive_counts)
    return received


def exchange_rows(rows: SparseRows, owner_ranks: Array, comm: Communicator) -> SparseRows:
    """Send row i to rank `owner_ranks[i]`, and return the received rows in order of sender. Collective."""
    parts = [rows.select_rows(owner_ranks == rank) for rank in range(comm.size)]
    return parts[0] if comm.size == 1 else alltoall_rows(parts, comm)


@kernel_no_alloc
def _search_terms(rows: SparseRows, terms: Array, offsets: Array) -> None:
    """Set `offsets[i, row]` to the offset of the row's first term that is at least `terms[i]`, which ascend."""
    for row in range(len(rows.starts)):
        prefetch_row(rows, row)
        offset = rows.starts[row]
        for index, term in enumerate(terms):
            offset = offsets[index, row] = _find_lower_bound(
                rows.terms, offset, rows.ends[row] - offset, term
            )


@inline_no_alloc
def _find_lower_bound(terms: Array, offset: int, length: int, term: int) -> int:
    """Return the first offset in `terms[offset : offset + length]` with at least `term`, without a branch."""
    while length > 0:
        half = length >> 1
        offset += (length - half) * (terms[unsigned(offset + half)] < term)
        length = half
    return offset


@kernel_no_alloc
def copy_rows(source: SparseRows, target: SparseRows) -> None:
    """Copy each row of `source` to the offset in `target.starts`, and set `target.ends`."""
    for row in range(len(source.starts)):
        prefetch_row(source, row)
        start, write_offset = source.starts[row], target.starts[row]
        length = source.ends[row] - start
        for offset in iter_offsets(0, length):
            target.terms[unsigned(write_offset) + offset] = source.terms[unsigned(start) + offset]
        for offset in iter_offsets(0, length):
            target.weights[unsigned(write_offset) + offset] = source.weights[unsigned(start) + offset]
        target.ends[row] = write_offset + length


@kernel_no_alloc
def _compute_squared_norms(rows: SparseRows, squared_norms: Array) -> None:
    for row in range(len(squared_norms)):
        squared_norms[row] = _sum_squares(rows.weights, rows.starts[row], rows.ends[row], 1.0)


@kernel_no_alloc
def _has_negative_weights(rows: SparseRows) -> bool:
    has_negative = False
    for row in range(len(rows.starts)):
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            has_negative |= rows.weights[offset] < 0
    return has_negative


@kernel_no_alloc
def scale_rows(source: SparseRows, target: SparseRows, normalize: bool) -> None:
    """Like `copy_rows`, but drop zeros and, if `normalize` is true, scale each row to unit L2 norm."""
    for row in range(len(source.starts)):
        start, end = source.starts[row], source.ends[row]
        scale = prescale = 1.0
        if normalize:
            total = _sum_squares(source.weights, start, end, prescale)
            if not 1e-200 < total < 1e200:
                # Dividing by the largest magnitude first prevents overflow and underflow of the squares.
                max_magnitude = 1e-300
                for offset in iter_offsets(start, end):
                    max_magnitude = max(max_magnitude, abs(np.float64(source.weights[offset])))
                prescale = 1 / max_magnitude
                total = _sum_squares(source.weights, start, end, prescale)
            scale = 1 / np.sqrt(total)
        zero_count = 0
        for offset in iter_offsets(start, end):
            zero_count += source.weights[offset] == 0
        write_offset = unsigned(target.starts[row])
        target.ends[row] = target.starts[row] + end - start - zero_count
        if zero_count == 0:
            # These loops have no branch, so they vectorize.
            for step in iter_offsets(0, end - start):
                target.terms[write_offset + step] = source.terms[unsigned(start) + step]
            for step in iter_offsets(0, end - start):
                target.weights[write_offset + step] = (
                    source.weights[unsigned(start) + step] * prescale * scale
                )
            continue
        for offset in iter_offsets(start, end):
            if source.weights[offset] != 0:
                target.terms[write_offset] = source.terms[offset]
                target.weights[write_offset] = source.weights[offset] * prescale * scale
                write_offset += unsigned(1)


@inline_no_alloc
def _sum_squares(weights: Array, start: int, end: int, scale: float) -> float:
    """Return the float64 sum of `(scale * weights[start:end]) ** 2`."""
    # Two independent accumulators hide half of the latency of addition.
    even_total = odd_total = 0.0
    for pair in iter_offsets(0, (end - start) // 2):
        offset = unsigned(start) + pair + pair
        even_total += (scale * weights[offset]) ** 2
        odd_total += (scale * weights[offset + unsigned(1)]) ** 2
    if (end - start) % 2:
        even_total += (scale * weights[end - 1]) ** 2
    return even_total + odd_total


@inline_no_alloc
def prefetch_row(rows: SparseRows, row: int) -> None:
    """Prefetch row `row + 2`, for a loop over rows that are not contiguous in memory."""
    if row + 2 < len(rows.starts):
        for offset in range(rows.starts[row + 2], min(rows.ends[row + 2], rows.starts[row + 2] + 128), 16):
            prefetch_element(rows.terms, offset)
            prefetch_element(rows.weights, offset)


@inline_no_alloc
def compute_row_dot(short_rows: SparseRows, short_row: int, long_rows: SparseRows, long_row: int) -> float:
    """Return the dot product of two rows, accumulated in float64 in term order.

    Each term of `short_row` is located in `long_row` by galloping search, followed by a branchless binary search.
    """
    total = 0.0
    offset, stop = long_rows.starts[long_row], long_rows.ends[long_row]
    stride = max(1, (stop - offset) // max(1, short_rows.ends[short_row] - short_rows.starts[short_row]))
    for short_offset in iter_offsets(short_rows.starts[short_row], short_rows.ends[short_row]):
        term = short_rows.terms[short_offset]
        step = stride
        while offset + step < stop and long_rows.terms[unsigned(offset + step)] < term:
            offset += step
            step *= 2
        offset = _find_lower_bound(long_rows.terms, offset, min(step, stop - offset), term)
        if offset < stop and long_rows.terms[unsigned(offset)] == term:
            total += np.float64(short_rows.weights[short_offset]) * long_rows.weights[unsigned(offset)]
    return total
