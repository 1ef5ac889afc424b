"""The similarity kernel: dot products of blocks of sparse queries with an indexed tile of targets.

A term that occurs in many of a tile's targets is stored as a dense row, and accumulated in vector registers,
`SIMD_WIDTH` targets at a time. The other terms are stored as posting lists. A score depends on the query, the
target and the set of dense terms, and never on the block or the thread.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.simd import (
    REGISTER_BLOCK_WIDTH,
    SIMD_WIDTH,
    load_vector,
    make_zero_vector,
    multiply_add,
    prefetch_element,
    store_vector,
)
from covey.kernels.sparse_rows import SparseRows, prefetch_row
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

TIE_TOLERANCE = 1e-13  # Float64 similarities that differ by less are equal.
TILE_SIZE = 4096  # Targets per tile, so that one query's scores fit in the L1 cache.
MIN_DENSE_FRACTION = 0.05  # From this fraction of the targets, a cached dense row is faster than postings.
# The dense rows of a wide tile overflow the L2 cache, and so are faster only from a higher fraction.
_MIN_WIDE_TARGETS = 1024
_MIN_WIDE_DENSE_FRACTION = 0.09
_NARROW_WIDTH = 16  # The strip width of a tile with few targets: one cache line of float32.
MAX_NARROW_TARGETS = 2 * _NARROW_WIDTH
_SCORES_PER_BLOCK = 2**19
_ENTRIES_PER_BLOCK = 2**16
_MAX_ENTRIES_PER_BLOCK = 2**19


class TileIndex(NamedTuple):
    """An inverted index of a tile's targets."""

    directory: Array  # (term_count, 2): (start, end) of a term's postings, or (offset of its dense row, 0)
    dense: Array  # (strips, dense_term_count, strip_width), flattened
    targets: Array  # The target of each posting
    weights: Array  # The weight of each posting
    dense_term_count: int
    strip_width: int  # The targets that are accumulated together
    target_count: int


class QueryBuffers(NamedTuple):
    """A block of queries, split into dense and sparse terms. The `ends` arrays are CSR row pointers."""

    dense_ends: Array
    dense_offsets: Array
    dense_weights: Array
    sparse_ends: Array
    posting_ranges: Array
    sparse_weights: Array


def pad_to_simd_width(count: int) -> int:
    """Round `count` up to a multiple of `SIMD_WIDTH`."""
    return -(-count // SIMD_WIDTH) * SIMD_WIDTH


def allocate_aligned(size: int, dtype: DTypeLike, zeroed: bool = True) -> Array:
    """Return `size` zeros, or else uninitialized elements, aligned to a 64-byte cache line."""
    buffer = (np.zeros if zeroed else np.empty)(size + SIMD_WIDTH, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + size]


def count_document_frequencies(rows: SparseRows, term_count: int) -> Array:
    """Return the number of `rows` that contain each term."""
    frequencies = np.zeros(term_count, np.uint32)
    _count_terms(rows.starts, rows.ends, rows.terms, frequencies)
    return frequencies


def select_dense_terms(frequencies: Array, row_count: int, min_fraction: float | None = None) -> Array:
    """Return a mask of the terms to store as dense rows, from their `frequencies` in `row_count` rows.

    Those are in at least `min_fraction` of the rows, whose default suits rows that resemble the queries.
    """
    if row_count <= MAX_NARROW_TARGETS:
        return frequencies >= 1
    if min_fraction is None:
        min_fraction = MIN_DENSE_FRACTION if row_count < _MIN_WIDE_TARGETS else _MIN_WIDE_DENSE_FRACTION
    return frequencies >= math.ceil(min_fraction * pad_to_simd_width(row_count))


def allocate_index(
    frequencies: Array, target_count: int, dtype: DTypeLike, frequent: Array | None = None
) -> TileIndex:
    """Return an empty index, with capacity for each term in `frequencies[term]` of the targets."""
    if frequent is None:
        frequent = select_dense_terms(frequencies, target_count)
    directory = np.empty((len(frequencies), 2), np.uint32)
    strip_width = _NARROW_WIDTH if target_count <= MAX_NARROW_TARGETS else SIMD_WIDTH
    strip_count = -(-target_count // strip_width)
    dense_term_count, posting_count = _build_directory(frequencies, frequent, strip_width, directory)
    return TileIndex(
        directory=directory,
        dense=allocate_aligned(strip_count * dense_term_count * strip_width, dtype),
        targets=np.empty(posting_count + 1, np.uint16 if target_count <= 2**16 else np.uint32),
        weights=np.empty(posting_count + 1, dtype),
        dense_term_count=dense_term_count,
        strip_width=strip_width,
        target_count=target_count,
    )


class Tile:
    """Up to about `TILE_SIZE` target rows, indexed by term.

    Parameters
    ----------
    targets : SparseRows
        The rows to index.
    term_count : int
        The number of columns.
    dtype : dtype, default=np.float32
        The type of the weights and scores.
    frequent : bool array of shape (term_count,), default=None
        The terms to store as dense rows; by default, `select_dense_terms` of `targets`. Tiles with the
        same mask give a pair the same score, whichever of its rows is the query.
    """

    def __init__(
        self,
        targets: SparseRows,
        term_count: int,
        dtype: DTypeLike = np.float32,
        frequent: Array | None = None,
    ) -> None:
        frequencies = count_document_frequencies(targets, term_count)
        self.index = allocate_index(frequencies, targets.row_count, dtype, frequent)
        self.insert_rows(targets)

    @classmethod
    def from_index(cls, index: TileIndex) -> Self:
        tile = cls.__new__(cls)
        tile.index = index
        return tile

    @property
    def target_count(self) -> int:
        return self.index.target_count

    @property
    def width(self) -> int:
        """The number of scores that are written for each query."""
        return pad_to_simd_width(self.target_count)

    def insert_rows(self, targets: SparseRows) -> None:
        """Index the entries of `targets`, one row for each target. Threads may insert disjoint terms."""
        _fill_index(targets, self.index)

    def allocate_buffers(self, entry_count: int, query_count: int) -> QueryBuffers:
        """Return buffers for `score_block`, for `query_count` queries with `entry_count` entries in total."""
        capacity = entry_count + 1  # The branchless split writes one entry past the end.
        dtype = self.index.weights.dtype
        return QueryBuffers(
            dense_ends=np.zeros(query_count + 1, np.int64),
            dense_offsets=np.empty(capacity, np.uint32),
            dense_weights=np.empty(capacity, dtype),
            sparse_ends=np.zeros(query_count + 1, np.int64),
            posting_ranges=np.empty((capacity, 2), np.uint32),
            sparse_weights=np.empty(capacity, dtype),
        )

    def iter_score_blocks(
        self, queries: SparseRows, out: Array | None = None, column: int = 0
    ) -> Iterator[tuple[int, Array]]:
        """Yield the index of each block's first query, and the block's dot products with the targets.

        The scores have one row per query and at least `width` columns, and are 0 from column `target_count`
        to `width`. The next block overwrites them, unless `out` is passed: a contiguous array with one row
        per query, to which they are written starting at `column`.
        """
        dtype, width = self.index.weights.dtype, self.width
        lengths = queries.lengths
        mean_length = max(1, int(lengths.sum()) // max(1, queries.row_count))
        # Each block reads most of the dense rows, so blocks grow when those no longer fit in the cache.
        block_entry_count = min(max(_ENTRIES_PER_BLOCK, len(self.index.dense) // 32), _MAX_ENTRIES_PER_BLOCK)
        block_size = max(
            4,
            min(
                queries.row_count,
                max(_SCORES_PER_BLOCK, 2 * block_entry_count) // width,
                max(128, block_entry_count // mean_length),
            ),
        )
        block_starts = np.arange(0, queries.row_count, block_size)
        entry_count = int(np.add.reduceat(lengths, block_starts).max()) if queries.row_count else 0
        buffers = self.allocate_buffers(entry_count, block_size)
        if out is None:
            # Pad the row stride, because a power of two would map all rows to the same cache sets.
            score_buffer = allocate_aligned(block_size * (width + 16), dtype).reshape(block_size, -1)
        for start in block_starts.tolist():
            block = queries.select_rows(slice(start, start + block_size))
            scores = score_buffer[: block.row_count] if out is None else out[start : start + block.row_count]
            self._score_block(block, buffers, scores, column)
            yield start, scores

    def _score_block(self, queries: SparseRows, buffers: QueryBuffers, scores: Array, column: int) -> None:
        score_block(queries, self.index, buffers, self.width, scores, column)


@kernel_no_alloc
def _count_terms(starts: Array, ends: Array, terms: Array, frequencies: Array) -> None:
    for row in range(len(starts)):
        for offset in iter_offsets(starts[row], ends[row]):
            frequencies[terms[offset]] += 1


@kernel_no_alloc
def _build_directory(
    frequencies: Array, dense_term_mask: Array, strip_width: int, directory: Array
) -> tuple[int, int]:
    """Point each term at its dense row or its empty posting list, and return the counts of both.

    Postings start at offset 1, because an end offset of 0 marks a dense term.
    """
    dense_term_count = posting_count = 0
    for term in range(len(frequencies)):
        is_dense = dense_term_mask[term]
        directory[term, 0] = dense_term_count * strip_width if is_dense else posting_count + 1
        directory[term, 1] = 0 if is_dense else posting_count + 1
        dense_term_count += is_dense
        posting_count += 0 if is_dense else signed(frequencies[term])
    return dense_term_count, posting_count


@inline_no_alloc
def get_dense_offset(index: TileIndex, target: int) -> int:
    """Return the offset in `index.dense` of a target's weight for the first dense term."""
    lane = target & (index.strip_width - 1)
    return unsigned((target - lane) * index.dense_term_count + lane)


@kernel_no_alloc
def _fill_index(targets: SparseRows, index: TileIndex) -> None:
    for target in range(len(targets.starts)):
        lane = get_dense_offset(index, target)
        for offset in iter_offsets(targets.starts[target], targets.ends[target]):
            term = targets.terms[offset]
            end = index.directory[term, 1]
            if end == 0:
                index.dense[lane + index.directory[term, 0]] = targets.weights[offset]
            else:
                index.targets[end], index.weights[end] = target, targets.weights[offset]
                index.directory[term, 1] = end + 1


@kernel_no_alloc
def score_block(
    queries: SparseRows, index: TileIndex, buffers: QueryBuffers, width: int, scores: Array, column: int
) -> None:
    """Write the dot products of `queries` with a tile to the rows of `scores`, starting at `column`."""
    if index.strip_width == _NARROW_WIDTH:
        _score_narrow_tile(queries, index, scores, column)
        return
    directory = index.directory
    dense_count = sparse_count = unsigned(0)
    for query in range(len(queries.starts)):
        query_start, query_end = queries.starts[query], queries.ends[query]
        if query_end - query_start == index.dense_term_count == len(directory):
            # The query has every term and all are dense, so a vectorized copy replaces the lookups.
            for column_index in iter_offsets(0, len(directory)):
                buffers.dense_offsets[dense_count + column_index] = column_index * unsigned(index.strip_width)
            for column_index in iter_offsets(0, len(directory)):
                weight = queries.weights[unsigned(query_start) + column_index]
                buffers.dense_weights[dense_count + column_index] = weight
            dense_count += unsigned(len(directory))
            query_start = query_end
        for offset in iter_offsets(query_start, query_end):
            # Write to both lists and advance only one, because a branch would be unpredictable.
            term, weight = queries.terms[offset], queries.weights[offset]
            start, end = directory[term, 0], directory[term, 1]
            buffers.dense_offsets[dense_count], buffers.dense_weights[dense_count] = start, weight
            buffers.posting_ranges[sparse_count, 0], buffers.posting_ranges[sparse_count, 1] = start, end
            buffers.sparse_weights[sparse_count] = weight
            dense_count += unsigned(end == 0)
            sparse_count += unsigned(end > start)
        buffers.dense_ends[query + 1], buffers.sparse_ends[query + 1] = dense_count, sparse_count
    _multiply_wide_strips(buffers, index, width, scores, column)
    add_postings(buffers, index, scores, column)


@inline_no_alloc
def score_row(rows: SparseRows, row: int, index: TileIndex, buffers: QueryBuffers, scores: Array) -> None:
    """Write the dot products of one row with a tile to `scores`, which has shape (1, tile width)."""
    query = SparseRows(rows.starts[row : row + 1], rows.ends[row : row + 1], rows.terms, rows.weights)
    score_block(query, index, buffers, scores.shape[1], scores, signed(0))


@inline_no_alloc
def _score_narrow_tile(queries: SparseRows, index: TileIndex, scores: Array, column: int) -> None:
    """Set `SIMD_WIDTH` columns of `scores`. With at most two strips, splitting the queries would cost more."""
    directory, dense, stride = index.directory, index.dense, scores.shape[1]
    second_strip = unsigned(_NARROW_WIDTH * index.dense_term_count)
    has_two_strips = index.target_count > _NARROW_WIDTH
    for query in range(len(queries.starts)):
        prefetch_row(queries, query)
        first_total = second_total = zeros = make_zero_vector(dense, _NARROW_WIDTH)
        has_postings = False
        for offset in iter_offsets(queries.starts[query], queries.ends[query]):
            term, weight = queries.terms[offset], queries.weights[offset]
            start, end = directory[term, 0], directory[term, 1]
            has_postings |= end > start
            if end == 0:
                first_total = multiply_add(weight, load_vector(dense, start, _NARROW_WIDTH), first_total)
                if has_two_strips:
                    term_weights = load_vector(dense, second_strip + start, _NARROW_WIDTH)
                    second_total = multiply_add(weight, term_weights, second_total)
        write_offset = query * stride + column
        store_vector(scores, write_offset, first_total)
        store_vector(scores, write_offset + _NARROW_WIDTH, second_total)
        for lane in range(2 * _NARROW_WIDTH, SIMD_WIDTH, _NARROW_WIDTH):
            store_vector(scores, write_offset + lane, zeros)
        if has_postings:
            for offset in iter_offsets(queries.starts[query], queries.ends[query]):
                term, weight = queries.terms[offset], dense.dtype.type(queries.weights[offset])
                for posting in iter_offsets(directory[term, 0], directory[term, 1]):
                    scores[query, column + index.targets[posting]] += weight * index.weights[posting]


@inline_no_alloc
def _multiply_wide_strips(
    buffers: QueryBuffers, index: TileIndex, width: int, scores: Array, column: int
) -> None:
    """Set `scores` to the products over dense terms."""
    query_count, stride = scores.shape
    dense, dense_term_count = index.dense, index.dense_term_count
    ends, weights = buffers.dense_ends, buffers.dense_weights
    for lane in range(0, width, SIMD_WIDTH):
        dense_start = lane * dense_term_count
        query = 0
        while query < query_count:
            write_offset = query * stride + column + lane
            query_start = ends[query]
            if query + 6 <= query_count and ends[query + 6] - query_start == 6 * dense_term_count:
                for lane_offset in range(0, SIMD_WIDTH, REGISTER_BLOCK_WIDTH):
                    _multiply_six_queries(
                        weights,
                        query_start,
                        index,
                        dense_start + lane_offset,
                        scores,
                        write_offset + lane_offset,
                    )
                query += 6
            else:
                total = make_zero_vector(dense, SIMD_WIDTH)
                for offset in iter_offsets(query_start, ends[query + 1]):
                    term_weights = load_vector(
                        dense, dense_start + signed(buffers.dense_offsets[offset]), SIMD_WIDTH
                    )
                    total = multiply_add(weights[offset], term_weights, total)
                store_vector(scores, write_offset, total)
                query += 1


@inline_no_alloc
def _multiply_six_queries(
    weights: Array, query_start: int, index: TileIndex, dense_start: int, scores: Array, write_offset: int
) -> None:
    """Score six queries that have every dense term, such as embeddings, against `REGISTER_BLOCK_WIDTH` targets.

    Register blocking: the queries share each load, and their accumulators hide the latency of multiply-add.
    """
    length, stride = index.dense_term_count, scores.shape[1]
    sum_0 = sum_1 = sum_2 = sum_3 = sum_4 = sum_5 = make_zero_vector(index.dense, REGISTER_BLOCK_WIDTH)
    for term in range(length):
        targets = load_vector(index.dense, dense_start + term * SIMD_WIDTH, REGISTER_BLOCK_WIDTH)
        offset = query_start + term
        sum_0 = multiply_add(weights[unsigned(offset)], targets, sum_0)
        sum_1 = multiply_add(weights[unsigned(offset + length)], targets, sum_1)
        sum_2 = multiply_add(weights[unsigned(offset + 2 * length)], targets, sum_2)
        sum_3 = multiply_add(weights[unsigned(offset + 3 * length)], targets, sum_3)
        sum_4 = multiply_add(weights[unsigned(offset + 4 * length)], targets, sum_4)
        sum_5 = multiply_add(weights[unsigned(offset + 5 * length)], targets, sum_5)
    store_vector(scores, write_offset, sum_0)
    store_vector(scores, write_offset + stride, sum_1)
    store_vector(scores, write_offset + 2 * stride, sum_2)
    store_vector(scores, write_offset + 3 * stride, sum_3)
    store_vector(scores, write_offset + 4 * stride, sum_4)
    store_vector(scores, write_offset + 5 * stride, sum_5)


@inline_no_alloc
def add_postings(buffers: QueryBuffers, index: TileIndex, scores: Array, column: int) -> None:
    """Add the products over the terms that have posting lists to `scores`."""
    query_count = len(scores)
    last_offset = unsigned(max(buffers.sparse_ends[query_count] - 1, 0))
    for query in range(query_count):
        sums = scores[query, column:]
        for offset in iter_offsets(buffers.sparse_ends[query], buffers.sparse_ends[query + 1]):
            prefetch_offset = buffers.posting_ranges[min(offset + unsigned(8), last_offset), 0]
            prefetch_element(index.targets, prefetch_offset)
            prefetch_element(index.weights, prefetch_offset)
            weight = buffers.sparse_weights[offset]
            for posting in iter_offsets(buffers.posting_ranges[offset, 0], buffers.posting_ranges[offset, 1]):
                sums[index.targets[posting]] += weight * index.weights[posting]
