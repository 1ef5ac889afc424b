"""The float64 mean vectors of the clusters of a growing tree. The dot product of two is their group average."""

from typing import NamedTuple

import numpy as np

from covey.kernels.indexing import Array, iter_offsets, unsigned
from covey.kernels.sparse_rows import SparseRows, allocate_rows, compute_row_dot, copy_rows
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.runtime.partitioning import compute_balanced_boundaries

# The indices of `ClusterMeans.counters`. An entry is one term and its weight in `rows`.
NODE_COUNT, LIVE_ENTRY_COUNT, _USED_ENTRY_COUNT, _LEAF_ENTRY_COUNT = range(4)
_MIN_DIVIDED_PAIRS = 32  # Fewer pairs take less time than their messages, and one often dominates.


class ClusterMeans(NamedTuple):
    """The means and sizes by node, in a union-find forest. A live node is its own parent."""

    rows: SparseRows
    sizes: Array
    parents: Array
    first_leaves: Array  # One leaf of each node.
    counters: Array


def create_leaf_means(leaves: SparseRows, sizes: Array) -> ClusterMeans:
    """Return a forest of `leaves`, each the mean of `sizes` documents."""
    leaf_count = leaves.row_count
    lengths = np.append(leaves.lengths, np.zeros(leaf_count, np.int64))
    entry_count = int(lengths.sum())
    # A round of merges needs capacity for a copy of all children. Pages that are never written use no memory.
    rows = allocate_rows(lengths, np.float64, entry_count + 1)
    copy_rows(leaves, rows)
    counters = np.full(4, entry_count)
    counters[NODE_COUNT] = leaf_count
    return ClusterMeans(
        rows=rows,
        sizes=np.append(sizes, np.zeros(leaf_count)).astype(np.float64),
        parents=np.arange(2 * leaf_count, dtype=np.int32),
        first_leaves=np.arange(2 * leaf_count, dtype=np.int32),
        counters=counters,
    )


@kernel_no_alloc
def compute_similarity(rows: SparseRows, first: int, second: int) -> float:
    """Return the dot product of two rows, iterating over the shorter one."""
    if rows.ends[first] - rows.starts[first] > rows.ends[second] - rows.starts[second]:
        first, second = second, first
    return compute_row_dot(rows, first, rows, second)


@kernel_no_alloc
def create_node(means: ClusterMeans, left: int, right: int) -> int:
    """Return a new node that joins the live nodes `left` and `right`. It has no row until `compute_means`."""
    node = means.counters[NODE_COUNT]
    means.sizes[node] = means.sizes[left] + means.sizes[right]
    means.first_leaves[node] = means.first_leaves[left]
    means.parents[left] = means.parents[right] = node
    means.counters[NODE_COUNT] += 1
    return node


def compute_means(means: ClusterMeans, pairs: Array, context: ExecutionContext) -> Array:
    """Compute the rows of the newest nodes, whose children are the disjoint `pairs`. Collective.

    Return the similarity of each pair. Many pairs are divided among the ranks and threads.
    """
    comm, rows, pair_count = context.comm, means.rows, len(pairs)
    first_node = int(means.counters[NODE_COUNT]) - pair_count
    similarities = np.empty(pair_count)
    offsets = np.empty(pair_count + 1, np.int64)
    _reserve_rows(means, pairs, offsets)

    def merge_range(start: int, stop: int) -> None:
        _merge_pairs(means, pairs[start:stop], first_node + start, similarities[start:stop])

    if pair_count < _MIN_DIVIDED_PAIRS:
        merge_range(0, pair_count)
    else:
        costs = np.diff(offsets)
        boundaries = compute_balanced_boundaries(costs, comm.size)
        start, stop = boundaries[comm.rank : comm.rank + 2].tolist()
        context.pool.map_slices(
            lambda chunk: merge_range(start + chunk.start, start + chunk.stop), costs[start:stop]
        )
        for array in (rows.terms, rows.weights):
            comm.allgather_ranges(array[offsets[0] : offsets[-1]], offsets[boundaries] - offsets[0])
        for array in (rows.ends[first_node : first_node + pair_count], similarities):
            comm.allgather_ranges(array, boundaries)
    means.counters[LIVE_ENTRY_COUNT] -= (offsets[1:] - rows.ends[first_node : first_node + pair_count]).sum()
    return similarities


@kernel_no_alloc
def _reserve_rows(means: ClusterMeans, pairs: Array, offsets: Array) -> None:
    """Give the node of each of `pairs` capacity for both children, and write the `offsets` between those ranges."""
    rows, counters = means.rows, means.counters
    first_node = counters[NODE_COUNT] - len(pairs)
    offsets[0] = 0
    for pair in range(len(pairs)):
        left, right = pairs[pair, 0], pairs[pair, 1]
        offsets[pair + 1] = (
            offsets[pair] + rows.ends[left] - rows.starts[left] + rows.ends[right] - rows.starts[right]
        )
    used_count = counters[_USED_ENTRY_COUNT]
    if used_count + offsets[-1] > len(rows.terms) or used_count > counters[_LEAF_ENTRY_COUNT] * 5 // 4:
        _compact_means(means, first_node)
    for pair in range(len(offsets)):
        offsets[pair] += counters[_USED_ENTRY_COUNT]
    for pair in range(len(pairs)):
        rows.starts[first_node + pair] = offsets[pair]
    counters[_USED_ENTRY_COUNT] = offsets[-1]


@kernel_no_alloc
def _merge_pairs(means: ClusterMeans, pairs: Array, first_node: int, similarities: Array) -> None:
    for pair in range(len(pairs)):
        similarities[pair] = _merge_rows(means, pairs[pair, 0], pairs[pair, 1], first_node + pair)


@inline_no_alloc
def _merge_rows(means: ClusterMeans, left: int, right: int, node: int) -> float:
    """Write the row of `node` from those of its children `left` and `right`, and return their similarity."""
    rows = means.rows
    starts, ends, terms, weights = rows
    left_fraction, right_fraction = (
        means.sizes[left] / means.sizes[node],
        means.sizes[right] / means.sizes[node],
    )
    left_offset, left_end = unsigned(starts[left]), unsigned(ends[left])
    right_offset, right_end = unsigned(starts[right]), unsigned(ends[right])
    write_offset = unsigned(starts[node])
    one = unsigned(1)
    similarity = 0.0
    while left_offset < left_end and right_offset < right_end:
        # Copy the run of each row that precedes the other's next term, then add the run of common terms.
        next_term = terms[right_offset]
        while left_offset < left_end and terms[left_offset] < next_term:
            terms[write_offset], weights[write_offset] = (
                terms[left_offset],
                weights[left_offset] * left_fraction,
            )
            left_offset += one
            write_offset += one
        if left_offset == left_end:
            break
        next_term = terms[left_offset]
        while right_offset < right_end and terms[right_offset] < next_term:
            weight = weights[right_offset] * right_fraction
            terms[write_offset], weights[write_offset] = terms[right_offset], weight
            right_offset += one
            write_offset += one
        while (
            left_offset < left_end and right_offset < right_end and terms[left_offset] == terms[right_offset]
        ):
            similarity += weights[left_offset] * weights[right_offset]
            weight = weights[left_offset] * left_fraction + weights[right_offset] * right_fraction
            terms[write_offset], weights[write_offset] = terms[left_offset], weight
            left_offset += one
            right_offset += one
            write_offset += one
    write_offset = _copy_scaled_entries(rows, left_offset, left_end, write_offset, left_fraction)
    ends[node] = _copy_scaled_entries(rows, right_offset, right_end, write_offset, right_fraction)
    return similarity


@inline_no_alloc
def _copy_scaled_entries(rows: SparseRows, start: int, stop: int, write_offset: int, scale: float) -> int:
    """Copy the entries in [start, stop), times `scale`, to `write_offset`. Return the offset after them."""
    for offset in iter_offsets(start, stop):
        rows.terms[write_offset], rows.weights[write_offset] = (
            rows.terms[offset],
            rows.weights[offset] * scale,
        )
        write_offset += unsigned(1)
    return write_offset


@inline_no_alloc
def _compact_means(means: ClusterMeans, node_count: int) -> None:
    """Reclaim the entries of the nodes that merged into one of the first `node_count`.

    Rows are stored in node order, so this can be done in place.
    """
    rows = means.rows
    write_offset = unsigned(0)
    for node in range(node_count):
        if means.parents[node] == node or means.parents[node] >= node_count:
            start = unsigned(rows.starts[node])
            rows.starts[node] = write_offset
            write_offset = _copy_scaled_entries(rows, start, unsigned(rows.ends[node]), write_offset, 1.0)
            rows.ends[node] = write_offset
    means.counters[_USED_ENTRY_COUNT] = write_offset
