"""A tile of cluster sums that single moves update in place.

A move then costs time in the length of its document, where rebuilding the index would cost time in the size
of all the sums.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey.kernels.group_sums import ROUNDING_OFFSET
from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.simd import prefetch_element
from covey.kernels.similarity import Tile, TileIndex, get_dense_offset
from covey.kernels.sparse_rows import SparseRows, prefetch_row
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

MIN_GAIN = 1e-6  # A smaller gain may be a rounding error.
_MIN_FREE_POSTINGS = 2**16
# The fields of a cursor: the next row to move, and the range of postings that its thread may allocate.
_NEXT_ROW, _FREE_START, _FREE_STOP = range(3)


class ClusterState(NamedTuple):
    """What decides whether a move is accepted, by cluster."""

    squared_norms: Array
    sizes: Array


class LiveTile:
    """A `tile` whose posting lists can grow. `part_count` threads may update disjoint ranges of its terms."""

    def __init__(self, tile: Tile, part_count: int = 1) -> None:
        self.tile = tile
        self._capacity_ends = tile.index.directory[:, 1].copy()  # By term, where its posting list is full.
        self._cursors = np.zeros((part_count, 3), np.int64)

    def move_rows(
        self,
        parts: Sequence[SparseRows],
        labels: Array,
        targets: Array,
        pool: ThreadPool,
        state: ClusterState | None = None,
    ) -> Array:
        """Move unit rows, in order, from the clusters `labels` to `targets`. `parts` are ranges of their terms.

        With `state`, there is one part, and a row moves only if that gains and empties no cluster. `state` and
        `labels` are then updated in place. Return the dot products of each row with both sums before its move.
        """
        dots = np.empty((len(parts), len(labels), 2))
        cursors = self._cursors
        cursors[:, _NEXT_ROW] = 0

        def move_part(part: int) -> None:
            index = self.tile.index
            _move_rows(
                parts[part], labels, targets, index, self._capacity_ends, cursors[part], dots[part], state
            )

        unfinished_parts = np.arange(len(parts))
        while len(unfinished_parts):
            pool.map(move_part, unfinished_parts.tolist())
            unfinished_parts = np.flatnonzero(cursors[:, _NEXT_ROW] < len(labels))
            if len(unfinished_parts):
                self._grow_postings(unfinished_parts)
        return dots.sum(axis=0)

    def _grow_postings(self, parts: Array) -> None:
        """Give each of `parts` a new range of free postings."""
        index = self.tile.index
        size = len(index.targets)
        boundaries = size + (size + _MIN_FREE_POSTINGS) // len(self._cursors) * np.arange(len(parts) + 1)
        self._cursors[parts, _FREE_START], self._cursors[parts, _FREE_STOP] = boundaries[:-1], boundaries[1:]
        targets, weights = (np.empty(boundaries[-1], array.dtype) for array in (index.targets, index.weights))
        targets[:size], weights[:size] = index.targets, index.weights
        self.tile.index = index._replace(targets=targets, weights=weights)


@inline_no_alloc
def evaluate_move(
    source_square: float, target_square: float, source_dot: float, target_dot: float
) -> tuple[float, float, bool]:
    """Return the squared norms of two sums after a unit row moves between them, and whether that gains."""
    new_source_square = max(source_square - 2 * source_dot + 1, 0.0)
    new_target_square = max(target_square + 2 * target_dot + 1, 0.0)
    old_norms = np.sqrt(source_square) + np.sqrt(target_square)
    is_gain = np.sqrt(new_source_square) + np.sqrt(new_target_square) > old_norms + MIN_GAIN
    return new_source_square, new_target_square, is_gain


@kernel_no_alloc
def _move_rows(
    rows: SparseRows,
    labels: Array,
    targets: Array,
    index: TileIndex,
    capacity_ends: Array,
    cursor: Array,
    dots: Array,
    state: ClusterState | None,
) -> None:
    """Move the rows from that of `cursor`, and stop at one for which its free postings may not suffice."""
    row, free_offset, free_stop = cursor[_NEXT_ROW], cursor[_FREE_START], cursor[_FREE_STOP]
    while row < len(labels):
        source, target = labels[row], targets[row]
        prefetch_row(rows, row)
        _prefetch_weights(rows, row, index, source, target)
        source_dot, target_dot, required_capacity = _compute_dots(rows, row, index, source, target)
        if free_offset + required_capacity > free_stop:
            break
        dots[row, 0], dots[row, 1] = source_dot, target_dot
        is_accepted = True
        if state is not None:
            squares, sizes = state
            source_square, target_square, is_gain = evaluate_move(
                squares[source], squares[target], source_dot, target_dot
            )
            is_accepted = is_gain and sizes[source] > 1
            if is_accepted:
                labels[row], squares[source], squares[target] = target, source_square, target_square
                sizes[source] -= 1
                sizes[target] += 1
        if is_accepted:
            free_offset = _transfer_row(rows, row, index, capacity_ends, source, target, free_offset)
        row += 1
    cursor[_NEXT_ROW], cursor[_FREE_START] = row, free_offset


@inline_no_alloc
def _prefetch_weights(rows: SparseRows, row: int, index: TileIndex, source: int, target: int) -> None:
    """Prefetch what `_compute_dots` reads. This loop has no branch, so its cache misses overlap."""
    source_offset, target_offset = get_dense_offset(index, source), get_dense_offset(index, target)
    for offset in iter_offsets(rows.starts[row], rows.ends[row]):
        term = rows.terms[offset]
        start, is_dense = unsigned(index.directory[term, 0]), unsigned(index.directory[term, 1] == 0)
        dense_start = start * is_dense
        prefetch_element(index.dense, source_offset + dense_start)
        prefetch_element(index.dense, target_offset + dense_start)
        prefetch_element(index.targets, start - dense_start)
        prefetch_element(index.weights, start - dense_start)


@inline_no_alloc
def _compute_dots(
    rows: SparseRows, row: int, index: TileIndex, source: int, target: int
) -> tuple[float, float, int]:
    """Return a row's dot products with two sums, and the most postings that moving it could allocate."""
    source_offset, target_offset = get_dense_offset(index, source), get_dense_offset(index, target)
    source_dot = target_dot = 0.0
    required_capacity = 0
    zero = np.float32(0)
    for offset in iter_offsets(rows.starts[row], rows.ends[row]):
        term = rows.terms[offset]
        start, end = index.directory[term, 0], index.directory[term, 1]
        if end == 0:
            source_weight = index.dense[source_offset + start]
            target_weight = index.dense[target_offset + start]
        else:
            source_weight = target_weight = zero
            for posting in iter_offsets(start, end):
                source_weight += index.weights[posting] if index.targets[posting] == source else zero
                target_weight += index.weights[posting] if index.targets[posting] == target else zero
            required_capacity += 2 * (signed(end) - signed(start)) + 2
        # The products are rounded, so that the dots of all ranges of terms add up exactly.
        source_dot += (rows.weights[offset] * source_weight + ROUNDING_OFFSET) - ROUNDING_OFFSET
        target_dot += (rows.weights[offset] * target_weight + ROUNDING_OFFSET) - ROUNDING_OFFSET
    return source_dot, target_dot, required_capacity


@inline_no_alloc
def _transfer_row(
    rows: SparseRows,
    row: int,
    index: TileIndex,
    capacity_ends: Array,
    source: int,
    target: int,
    free_offset: int,
) -> int:
    """Subtract a row from the sum `source` and add it to `target`. Return the new `free_offset`."""
    source_offset, target_offset = get_dense_offset(index, source), get_dense_offset(index, target)
    clusters, weights = index.targets, index.weights
    for offset in iter_offsets(rows.starts[row], rows.ends[row]):
        term, weight = rows.terms[offset], rows.weights[offset]
        start, end = signed(index.directory[term, 0]), signed(index.directory[term, 1])
        if end == 0:
            index.dense[source_offset + unsigned(start)] -= weight
            index.dense[target_offset + unsigned(start)] += weight
            continue
        has_target = False
        for posting in iter_offsets(start, end):
            is_target = clusters[posting] == target
            weights[posting] += weight * (np.float32(is_target) - np.float32(clusters[posting] == source))
            has_target |= is_target
        if has_target:
            continue
        if end == capacity_ends[term]:
            # Relocate the full list to the free postings, with double the capacity.
            length = end - start
            for step in range(length):
                clusters[free_offset + step] = clusters[start + step]
                weights[free_offset + step] = weights[start + step]
            index.directory[term, 0], end = free_offset, free_offset + length
            free_offset += 2 * length + 2
            capacity_ends[term] = free_offset
        clusters[end], weights[end] = target, weight
        index.directory[term, 1] = end + 1
    return free_offset
